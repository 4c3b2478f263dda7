"""A lane's records as the steps that keep the copies right: a child's check, and a parent's fan-out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from tailrace.dynamo.images import Side, images_of
from tailrace.operators.entries.batch import CursorBatch
from tailrace.operators.entries.families import FamilyFanOut
from tailrace.operators.entries.links import Link, children_partition
from tailrace.operators.entries.steps import Look, Step, StepInHand, replacing
from tailrace.operators.entries.store import Entry
from tailrace.operators.entries.transactions import Commit
from tailrace.operators.lookup.children import Child, lent_or_nothing
from tailrace.operators.lookup.copies import Copies
from tailrace.operators.view_rows import note_faults
from tailrace.plan.changes import LogRecord
from tailrace.plan.joins import Lookup
from tailrace.plan.values import Item, Key
from tailrace.rows.references import lookup_faults
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures
from tailrace.state.lane_context import LaneContext


class LookupApplier:
    """Makes the batches of a view with lookups."""

    def __init__(self, copies: Copies) -> None:
        self.flush_seconds = 0  # no two records share a write, so none gains by waiting
        self._copies = copies

    def batch(self, lane: LaneContext) -> "LookupBatch":
        return LookupBatch(self._copies, lane)


class LookupBatch:
    """The steps of a run of records."""

    def __init__(self, copies: Copies, lane: LaneContext) -> None:
        view = copies.view
        self._copies = copies
        self._lane = lane
        self._steps = CursorBatch(copies.store, lane)
        self._failures = BatchFailures(may_pause=False)
        # An item has one dead letter, so the view's other operator, if it has one, speaks for both.
        self._files_letters = not (view.copy or view.stream_aggregates)
        self.weight = 0

    def add(self, record: LogRecord, version: int) -> None:
        if self._lane.is_loaded(record):
            return
        copies = self._copies
        before = copies.children.in_record(record, Side.OLD)
        after = copies.children.in_record(record, Side.NEW)
        steps: list[Step] = []
        for place, lookup in enumerate(copies.view.lookups):
            steps += self._child_steps(
                lookup, before[place] if before else None, after[place] if after else None
            )
            steps += self._parent_steps(lookup, record)
        self.weight += self._steps.add(record, steps)
        if self._files_letters:
            self.weight += note_faults(self._failures, record, version, *lookup_faults(copies.view, record))

    async def apply(self, after: Position, last: Position) -> None:
        await self._lane.fence.report(self._failures)
        await self._steps.apply()

    def _child_steps(self, lookup: Lookup, old: Child | None, new: Child | None) -> list[Step]:
        steps = replacing(old.entry if old else None, new.entry if new else None)
        if new and new != old and (new.link.parent or new.copy):
            steps.append(Look(partial(_check, self._copies, lookup, new)))
        return steps

    def _parent_steps(self, lookup: Lookup, record: LogRecord) -> list[Step]:
        old, new = (lent_or_nothing(lookup, image) for image in images_of(lookup.reference.parent, record))
        if old == new:
            return []
        view = self._copies.view
        lend = _Lend(
            partition=children_partition(view.name, record.key, lookup.name),
            table=view.table,
            bytes_each=len(msgspec.json.encode([old, new])),
            context=self._copies.context,
            parent=record.key,
            copies=self._copies,
            lookup=lookup,
            old=old,
            new=new,
        )
        return [lend]


async def _check(copies: Copies, lookup: Lookup, child: Child, hand: StepInHand) -> None:
    await hand.lane.fence.file(await copies.check(lookup, [child]))


@dataclass(frozen=True, kw_only=True)
class _Lend(FamilyFanOut):
    """Gives a parent's new values to each child that holds its old ones."""

    copies: Copies
    lookup: Lookup
    old: Item
    new: Item

    most_at_once = 96  # six rounds of writes, by default, for each move of the cursor

    def link_of_item(self, key: Key, item: Item) -> Link | None:
        children = self.copies.children.in_item(key, item)
        return children[self.copies.view.lookups.index(self.lookup)].link if children else None

    async def reach(self, hand: StepInHand, entries: Sequence[Entry], commit: Commit) -> bool:
        changes = [(link, self.old, self.new) for link in await self.links(hand, entries)]
        await hand.lane.fence.file(await self.copies.replace(hand.store.fan_out_dynamo, self.lookup, changes))
        await commit.send(hand.store.table.name, 1, [])
        return True
