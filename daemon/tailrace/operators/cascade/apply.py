"""A lane's records as a cascade's steps: a parent's removal, and a child that may have come after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tailrace.dynamo.images import Side, image_of, images_of
from tailrace.errors import BadRecord
from tailrace.operators.cascade.family import Family
from tailrace.operators.cascade.purge import CHILDREN_AT_ONCE
from tailrace.operators.entries.batch import CursorBatch
from tailrace.operators.entries.families import FamilyFanOut
from tailrace.operators.entries.links import Link, children_partition
from tailrace.operators.entries.steps import Look, Step, StepInHand, WriteEntries, replacing
from tailrace.operators.entries.store import Entry
from tailrace.operators.entries.transactions import Commit
from tailrace.operators.view_rows import note_faults
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Item, Key
from tailrace.rows.references import fault_in, require_whole_parent
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures, RecordFailure, detached
from tailrace.state.lane_context import LaneContext


class CascadeApplier:
    """Makes the batches of a cascade."""

    def __init__(self, family: Family) -> None:
        self.flush_seconds = 0  # no two records share a write, so none gains by waiting
        self._family = family

    def batch(self, lane: LaneContext) -> "CascadeBatch":
        return CascadeBatch(self._family, lane)


class CascadeBatch:
    """The steps of a run of records."""

    def __init__(self, family: Family, lane: LaneContext) -> None:
        self._family = family
        self._cascade = family.cascade
        self._lane = lane
        self._steps = CursorBatch(family.store, lane)
        # By parent: its record's steps, and where those of the removal begin.
        self._removals: dict[Key, tuple[list[Step], int]] = {}
        self._failures = BatchFailures(may_pause=False)
        self.weight = 0

    def add(self, record: LogRecord, version: int) -> None:
        steps: list[Step] = []
        # The load has seen to each child of the cut, but no cut shows a removal.
        if not self._lane.is_loaded(record):
            steps += self._child_steps(record)
            faults = (self._family.fault(record, side) for side in Side)
            self.weight += note_faults(self._failures, record, version, *faults)
        parent = self._family.removed_parent(record)
        if fault := fault_in(require_whole_parent, parent):
            steps.append(Look(partial(_report_orphans, self._family, _passed_by(record, version, fault))))
        elif parent is not None:
            self._removals[record.key] = steps, len(steps)
            steps += self._removal_steps(record)
        elif self._family.is_return(record):
            steps.append(self._return_step(record.key))
        self.weight += self._steps.add(record, steps)

    async def apply(self, after: Position, last: Position) -> None:
        await self._lane.fence.report(self._failures)
        await self._steps.apply()

    def _child_steps(self, record: LogRecord) -> list[Step]:
        name = self._cascade.name
        old, new = map(self._family.link, images_of(self._cascade.child, record))
        steps = replacing(old.entry(name) if old else None, new.entry(name) if new else None)
        if new and steps:
            steps.append(Look(partial(_purge_if_late, self._family, new)))
        return steps

    def _removal_steps(self, record: LogRecord) -> list[Step]:
        family = self._family
        purge = _PurgeChildren(
            partition=children_partition(self._cascade.name, record.key),
            table=self._cascade.child.table,
            context=family.context,
            parent=record.key,
            family=family,
        )
        return [WriteEntries(put=family.tombstones.entry(record.key, record.created)), purge]

    def _return_step(self, parent: Key) -> Step:
        """Calls off a removal in this batch. If the parent is absent again, that may be by no removal."""
        if parent not in self._removals:
            return Look(partial(_drop_tombstone, self._family, parent))
        steps, first = self._removals.pop(parent)
        del steps[first:]
        # This moves the cursor, or another worker could still write the tombstone.
        return WriteEntries(drop=self._family.tombstones.key(parent))


def _passed_by(record: LogRecord, version: int, fault: BadRecord) -> RecordFailure:
    """Returns a letter that, unlike the item's own, does not close because the item has gone."""
    reason = (
        f"this parent was deleted while it was malformed, so its children stay ({fault}). If they should go, "
        "run `tailrace verify --repair --delete-orphans`; then discard this letter"
    )
    return RecordFailure("change", reason, detached(record), version, idempotency_key=record.token)


async def _report_orphans(family: Family, letter: RecordFailure, hand: StepInHand) -> None:
    children = children_partition(family.cascade.name, letter.record.key)
    if (await hand.store.page(children, after="", room=0, group=1)).entries:
        await hand.lane.fence.file([letter])


async def _drop_tombstone(family: Family, parent: Key, hand: StepInHand) -> None:
    """An earlier removal must not count for a parent's next life."""
    if await family.tombstones.among([parent]):
        await hand.commit.send(hand.store.table.name, 1, [hand.store.delete(family.tombstones.key(parent))])


async def _purge_if_late(family: Family, child: Link, hand: StepInHand) -> None:
    """Without a tombstone the parent may be yet to come, or its removal will find this child's entry."""
    if child.parent and await family.tombstones.among([child.parent]):
        await family.purge.of_few(child.parent, [child], hand.commit)


@dataclass(frozen=True, kw_only=True)
class _PurgeChildren(FamilyFanOut):
    """It ends where it is if the parent has come back."""

    family: Family

    most_at_once = CHILDREN_AT_ONCE

    def link_of_item(self, key: Key, item: Item) -> Link | None:
        return self.family.link(image_of(self.family.cascade.child, key, item))

    async def reach(self, hand: StepInHand, entries: Sequence[Entry], commit: Commit) -> bool:
        return (
            await self.family.purge.of_few(self.parent, await self.links(hand, entries), commit) is not None
        )
