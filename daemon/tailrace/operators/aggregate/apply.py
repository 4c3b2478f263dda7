"""A lane's records as effects on aggregate rows."""

import math
from collections import Counter
from collections.abc import Sequence

from tailrace.dynamo.images import Image, images_of
from tailrace.operators.aggregate.derive import NOTHING, Derived
from tailrace.operators.aggregate.folding import Effect
from tailrace.operators.aggregate.held_effects import VALUE_WEIGHT, entry_weight
from tailrace.operators.aggregate.lane_folds import LaneFolds
from tailrace.operators.aggregate.lane_holds import LaneHolds
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.shares import Share, TopEntry
from tailrace.operators.aggregate.steps import (
    Step,
    ValueStep,
    live_steps,
    live_value_steps,
    retained_steps,
    retained_values,
    steps_between,
)
from tailrace.operators.aggregate.value_folds import VALUES_AT_ONCE
from tailrace.operators.batch_writes import BatchWrites
from tailrace.operators.view_rows import EFFECT_WEIGHT, note_faults
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import Aggregate, Top
from tailrace.plan.values import Item, Key, Values, pack
from tailrace.rows.owners import owner_faults
from tailrace.rows.source_items import event_of, is_own_write
from tailrace.rows.stamps import copy_revision
from tailrace.sources.log import Position
from tailrace.state.failures import BatchFailures
from tailrace.state.lane_context import LaneContext

_COUNT_BYTES = 500  # of the write that changes one value of a distinct count


class AggregateApplier:
    """Makes the batches of a view with aggregates."""

    def __init__(self, rows: AggregateRows) -> None:
        self._rows = rows
        self.flush_seconds = rows.context.settings.flush_seconds

    def batch(self, lane: LaneContext) -> "AggregateBatch":
        if self not in lane.kept:
            lane.kept[self] = LaneHolds(self._rows, lane)
        return AggregateBatch(self._rows, lane, lane.kept[self])


class AggregateBatch:
    """The effects of a run of records by row, so that each row is written once for all of them."""

    def __init__(self, rows: AggregateRows, lane: LaneContext, holds: LaneHolds) -> None:
        self._rows = rows
        self._view = rows.view
        self._has_owners = not rows.view.storage.owns_items
        self._lane = lane
        self._holds = holds
        self._effects: dict[Key, list[Effect]] = {}
        self._oldest = math.inf  # when the record of the first effect was written
        self._fields: dict[Key, Values] = {}
        self._value_steps: Counter[Key] = Counter()
        self._indexed_rows: set[Key] = set()  # of a view that expires
        self._index_writes = BatchWrites(rows.top_index.writer)
        self._other_writes = 0  # at most, of index entries, value counts, and rows that others changed
        self._growth = 0  # roughly the most bytes that folding one of its effects brings into memory
        self._watcher = rows.watcher(lane)
        self._failures = BatchFailures(may_pause=False)
        self.weight = 0

    @property
    def writes(self) -> int:
        return len(self._effects) + len(self._failures.by_identity) + self._other_writes

    def add(self, record: LogRecord, version: int) -> None:
        is_source = False
        old_fault = None
        new_fault = None
        index_changes: dict[Key, Item | None] = {}
        indexed_rows: list[Key] = []
        for entity in self._view.sources:
            old, new = images_of(entity, record)
            if old is None and new is None:
                continue
            is_source = True
            before = NOTHING if old is None else self._rows.deriver.derive(old)
            after = NOTHING if new is None else self._rows.deriver.derive(new)
            old_fault = old_fault or before.fault
            new_fault = new_fault or after.fault
            if before.index_items or after.index_items:
                index_changes |= _index_changes(before, after)
            if after.index_items and self._view.expiry:
                indexed_rows += after.shares
            self._add_effects(record, old, new, before, after)
        if kept_bytes := self._watcher.see(record, is_source):
            self.weight += kept_bytes
            self._other_writes += 1
        if self._lane.is_loaded(record):
            return
        if index_changes:
            self._other_writes += len(index_changes)
            self._indexed_rows.update(indexed_rows)
            revision = copy_revision(self._rows.state.generation, version)
            self.weight += self._index_writes.add(record, revision, index_changes)
        if self._has_owners:
            old_owner_fault, new_owner_fault = owner_faults(self._view, record)
            old_fault = old_fault or old_owner_fault
            new_fault = new_fault or new_owner_fault
        if old_fault or new_fault:
            self.weight += note_faults(self._failures, record, version, old_fault, new_fault)

    def _add_effects(
        self, record: LogRecord, old: Image | None, new: Image | None, before: Derived, after: Derived
    ) -> None:
        for key, share in (before.shares | after.shares if before.shares else after.shares).items():
            was = before.shares.get(key)
            now = after.shares.get(key)
            if self._view.retaining:
                steps = self._steps_with_retained(record, old, new, was, now)
            elif self._lane.is_loaded(record):
                continue
            else:
                steps = steps_between(was, now)
            values: Sequence[ValueStep] = ()
            if self._view.distincts:
                values = self._changed_values(record, old, new, was, now)
                self._weigh_values(key, len(values))
            if not steps and not values:
                continue
            if not self._effects:
                self._oldest = record.created
            self._effects.setdefault(key, []).append(Effect(record.sequence, tuple(steps), values))
            self._fields[key] = share.fields
            self.weight += EFFECT_WEIGHT
            if not self._view.has_tops:
                continue
            for step in steps:
                if isinstance(step.part, TopEntry):
                    weight = entry_weight(step.part)
                    self.weight += weight
                    self._growth = max(self._growth, weight)
                if step.identity and was:
                    self._growth = max(self._growth, len(record.old))  # a refill reads items like this one

    def _steps_with_retained(
        self, record: LogRecord, old: Image | None, new: Image | None, was: Share | None, now: Share | None
    ) -> list[Step]:
        aggregates = self._view.stream_aggregates
        steps = live_steps(aggregates, was, now)
        if not is_own_write(record, old, new):
            steps += retained_steps(aggregates, event_of(old, new), record.expired, was, now)
        if self._lane.is_loaded(record):
            return [step for step in steps if not self._load_covers(step)]
        return steps

    def _load_covers(self, step: Step) -> bool:
        """Whether the load has covered a step from before the cut."""
        state = self._rows.state
        aggregate = self._view.stream_aggregates[step.place]
        if state.build is None:
            return aggregate.attribute not in state.carried
        if not step.retained:
            return True
        return isinstance(aggregate, Top) and self._is_seeded(aggregate)

    def _is_seeded(self, aggregate: Aggregate) -> bool:
        """Whether the load has taken the items in the table for what the member had retained by then."""
        return aggregate.follows.as_created and aggregate.attribute in self._rows.state.last_build.introduced

    def _changed_values(
        self, record: LogRecord, old: Image | None, new: Image | None, was: Share | None, now: Share | None
    ) -> list[ValueStep]:
        distincts = self._view.distincts
        is_loaded = self._lane.is_loaded(record)
        steps = {}
        if not is_loaded:
            steps = {step.value: step for step in live_value_steps(distincts, was, now)}
        if self._view.retaining_distincts and not is_own_write(record, old, new):
            for value in retained_values(distincts, event_of(old, new), record.expired, was, now):
                if not (is_loaded and self._is_seeded(distincts[value.attribute])):
                    steps[value] = steps.get(value, ValueStep(value))._replace(retained=True)
        return sorted(steps.values())

    def _weigh_values(self, key: Key, count: int) -> None:
        if count:
            self.weight += VALUE_WEIGHT * count
            self._other_writes += count
            self._value_steps[key] += count
            self._growth = max(self._growth, _COUNT_BYTES * min(self._value_steps[key], VALUES_AT_ONCE))

    async def apply(self, after: Position, last: Position) -> None:
        rows = self._rows
        fence = self._lane.fence
        await fence.report(self._failures)
        await self._watcher.before_folds()
        # Before the folds, because a refill reads the index.
        indexed = await rows.store.marks.before_indexing(sorted(self._indexed_rows, key=pack), fence)
        await self._index_writes.send(self._lane)
        await rows.store.marks.after_indexing(indexed, fence)
        await self._fold(after)
        await self._watcher.after_folds()

    async def _fold(self, after: Position) -> None:
        """Folds and publishes the cold rows, and the hot ones that are due."""
        rows = self._rows
        holds = self._holds
        folds = LaneFolds(rows, self._lane, self._effects, self._fields)

        async def fold(keys: list[Key]) -> None:
            folded = await folds.apply(keys)
            # Even after a replay: whoever folded first may have died before publishing.
            await self._lane.fence.file(await rows.publish(folded, self._fields))
            holds.note_written(folded, self._fields)

        if self._effects:
            await folds.prepare()  # so that another lane can fold what this one holds
        holds.hold_hot_rows(self._effects, self._fields, after, self._oldest)
        holds.growth = growth = max(holds.growth, self._growth)
        with holds.writing(self._effects, self._fields):
            await rows.in_groups(await rows.layout.expiry.kept(self._effects), self._lane, fold, growth)


def _index_changes(before: Derived, after: Derived) -> dict[Key, Item | None]:
    """The index items to put, and with None to delete."""
    gone = dict.fromkeys(key for key in before.index_items if key not in after.index_items)
    changed = {key: item for key, item in after.index_items.items() if item != before.index_items.get(key)}
    return gone | changed
