"""The two ways to a row's values: folding a lane's effects into it exactly once, or tallying every share."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple, TypeVar

import msgspec

from tailrace.operators.aggregate.row_state import ZERO, Partway, Retained, RowState, best, best_by_rank
from tailrace.operators.aggregate.shares import Share, TopEntry
from tailrace.operators.aggregate.steps import Step, ValueStep
from tailrace.operators.aggregate.subtotals import Subtotal
from tailrace.plan.members import Aggregate, Sum, Top
from tailrace.plan.values import EXACT, Value

T = TypeVar("T")

# A tally lets a top's candidates grow to so many times its size, and so many more, before it sorts them.
_EXTRA_CANDIDATES = 16


class Effect(msgspec.Struct, frozen=True, gc=False):
    """What one record does to one row."""

    sequence: int
    steps: Sequence[Step]
    values: Sequence[ValueStep] = ()  # one for each value, in order


class Writer(NamedTuple):
    """The lane that folds."""

    epoch: str
    generation: int
    shard: int
    floor: int
    carried: Collection[str] = ()  # attributes that a rebuild by the first release carried over whole


class Folded(NamedTuple):
    """The result of a fold."""

    row: RowState
    to_refill: list[Top]  # the tops that may lack entries which the row never held


def fold(
    aggregates: Sequence[Aggregate],
    row: RowState,
    writer: Writer,
    effects: Sequence[Effect],
    partway: Partway | None = None,
) -> Folded | None:
    """Applies the effects that are beyond the row's watermark. Returns None if there is nothing to write.

    Their values are the caller's to count. `partway` says how far it gets with those of the next record.
    """
    watermark = row.watermarks.get(writer.shard, 0)
    fresh = [effect for effect in effects if effect.sequence > watermark]
    if not fresh and not partway:
        return None
    watermarks = row.watermarks
    if fresh:
        watermarks = watermarks | {writer.shard: fresh[-1].sequence}
    begun = {shard: place for shard, place in row.partway.items() if shard != writer.shard}
    if partway:
        begun[writer.shard] = partway
    retained, steps_by_place = _fold_retained(aggregates, row, writer, fresh)

    sums = dict(row.sums)
    tops = {}
    to_refill = []
    item_count = row.item_count
    for aggregate, steps in zip(aggregates, steps_by_place, strict=True):
        name = aggregate.attribute
        if isinstance(aggregate, Sum):
            sums[name] = add_up(sums.get(name, ZERO), [step.part for step in steps])
            if item_count is not None:
                item_count += sum(step.count_change for step in steps)
        elif not row.too_big:
            before = row.tops.get(name)
            tops[name] = _fold_top(aggregate, before or [], steps)
            if _needs_refill(aggregate, before, tops[name]):
                to_refill.append(aggregate)

    floor = max(row.floor, writer.floor)
    if retained.first_records:
        retained = replace(retained, first_records=_from_floor(retained.first_records, floor))
    folded = RowState(
        revision=row.revision + 1,
        epoch=writer.epoch,
        generation=writer.generation,
        floor=floor,
        watermarks=_from_floor(watermarks, floor),
        partway=_from_floor(begun, floor),
        sums=sums,
        tops=tops,
        item_count=item_count,
        retained=retained,
        too_big=row.too_big,
        carried_floor=row.carried_floor,
        carried_watermarks=_from_floor(row.carried_watermarks, floor),
        birth=row.birth,
        repaired_to=row.repaired_to,
        adopted=row.adopted,
        exists=True,
    )
    return Folded(folded, to_refill)


def _fold_retained(
    aggregates: Sequence[Aggregate], row: RowState, writer: Writer, effects: list[Effect]
) -> tuple[Retained, list[list[Step]]]:
    """Returns the retained part after the effects, and the steps that remain for each aggregate."""
    retained = row.retained
    remaining: list[list[Step]] = [[] for _ in aggregates]
    shard_was_finished = writer.shard < row.carried_floor
    carried_watermark = row.carried_watermarks.get(writer.shard, 0)
    for effect in effects:
        # An earlier generation applied it, and the load has carried the result over.
        applied_earlier = shard_was_finished or effect.sequence <= carried_watermark
        for step in effect.steps:
            aggregate = aggregates[step.place]
            if applied_earlier and (step.retained or aggregate.attribute in writer.carried):
                continue
            if step.retained and retained.has(aggregate.attribute):
                first_records = {writer.shard: effect.sequence} | retained.first_records
                retained = replace(retain(aggregate, retained, step), first_records=first_records)
            else:
                remaining[step.place].append(step)
    return retained, remaining


def retain(aggregate: Aggregate, retained: Retained, step: Step) -> Retained:
    """Returns the retained part with one step applied."""
    name = aggregate.attribute
    if isinstance(aggregate, Top):
        assert isinstance(step.part, TopEntry)
        entries = best_by_rank(aggregate, [step.part, *retained.tops[name]])
        return replace(retained, tops=retained.tops | {name: entries})
    total = add_up(retained.sums[name], [step.part])
    item_count = retained.item_count + step.count_change
    return replace(retained, sums=retained.sums | {name: total}, item_count=item_count)


def add_up(start: Decimal, amounts: Iterable[Value]) -> Decimal:
    """Returns the sum, with no rounding."""
    total = start
    for amount in amounts:
        total = EXACT.add(total, amount)
    return total


def _from_floor(by_shard: dict[int, T], floor: int) -> dict[int, T]:
    return {shard: place for shard, place in by_shard.items() if shard >= floor}


def _fold_top(top: Top, entries: list[TopEntry], steps: list[Step]) -> list[TopEntry]:
    latest = {step.identity: step.part for step in steps}
    unchanged = [entry for entry in entries if entry.identity not in latest]
    changed = [part for part in latest.values() if isinstance(part, TopEntry)]
    return best(top, unchanged + changed)


def _needs_refill(top: Top, before: list[TopEntry] | None, after: list[TopEntry]) -> bool:
    """Returns whether entries that the row does not hold may belong in the top."""
    if top.refill_from == "none":
        return False
    if before is None:
        return True  # the row's list could not be read
    if len(before) != top.size:
        return False  # it was not full, so it held every candidate
    return len(after) < len(before) or _outranks(top, before[-1], after[-1])


def _outranks(top: Top, one: TopEntry, other: TopEntry) -> bool:
    if top.descending:
        return one.rank > other.rank
    return one.rank < other.rank


class Tally:
    """An aggregate row computed from all of its shares, in bounded memory."""

    def __init__(self, aggregates: Sequence[Aggregate], ignoring: Collection[str] = ()) -> None:
        """`ignoring` has the identities of entries to leave out of the tops."""
        self.item_count = 0  # how many items the sums hold, each counted once for each sum
        self.fields: dict[str, Value] | None = None  # the row's key fields; None while no item counts
        # Whether the row must exist. An item that counts as it was created may have been another row's then.
        self.proves_row = False
        self._aggregates = aggregates
        self._by_attribute = {aggregate.attribute: aggregate for aggregate in aggregates}
        self._ignoring = ignoring
        self._sums = {total.attribute: ZERO for total in aggregates if isinstance(total, Sum)}
        self._candidates: dict[Top, list[TopEntry]] = {top: [] for top in aggregates if isinstance(top, Top)}

    def add(self, share: Share) -> None:
        """Distinct counts stay at 0, since no bounded memory holds their values."""
        for value in share.values:
            self._takes(self._by_attribute[value.attribute], share)
        for place, part in share.all_parts:
            aggregate = self._aggregates[place]
            if not self._takes(aggregate, share):
                continue
            if not isinstance(part, TopEntry):
                self._sums[aggregate.attribute] = EXACT.add(self._sums[aggregate.attribute], part)
                self.item_count += 1
            else:
                self._add_entry(aggregate, part)

    def add_subtotal(self, subtotal: Subtotal) -> None:
        self.fields = subtotal.fields
        self.proves_row = True
        self.item_count += subtotal.item_count
        for place, amount in subtotal.amounts.items():
            name = self._aggregates[place].attribute
            self._sums[name] = EXACT.add(self._sums[name], amount)
        for place, entries in subtotal.entries.items():
            for entry in entries:
                self._add_entry(self._aggregates[place], entry)

    def _add_entry(self, top: Aggregate, entry: TopEntry) -> None:
        assert isinstance(top, Top)
        if self._ignoring and entry.identity in self._ignoring:
            return
        candidates = self._candidates[top]
        candidates.append(entry)
        if len(candidates) > _most_candidates(top):
            self._candidates[top] = best(top, candidates)

    def _takes(self, aggregate: Aggregate, share: Share) -> bool:
        """Returns whether an item in the table counts towards it, and notes that the row has one."""
        if aggregate.follows.tallies_events:
            return False
        self.fields = share.fields
        if not aggregate.follows.as_created:
            self.proves_row = True
        return True

    @property
    def row(self) -> RowState:
        """The row in which every item counts as if it had just been created."""
        tops = {top.attribute: best(top, candidates) for top, candidates in self._candidates.items()}
        return RowState(sums=self._sums, tops=tops)

    @property
    def live(self) -> RowState:
        """The row's live part, in which a top that only retains is empty."""
        tops: dict[str, list[TopEntry]] = {}
        for top, candidates in self._candidates.items():
            if top.has_live_part:
                tops[top.attribute] = best(top, candidates)
            else:
                tops[top.attribute] = []
        return RowState(sums=self._sums, tops=tops)


def _most_candidates(top: Top) -> int:
    return (top.size or 1) + _EXTRA_CANDIDATES


def shares_held(aggregates: Sequence[Aggregate]) -> int:
    """Returns how many shares a `Tally` may keep parts of."""
    return 1 + sum(_most_candidates(top) for top in aggregates if isinstance(top, Top))


async def tally_of(
    aggregates: Sequence[Aggregate], shares: AsyncIterator[Share | Subtotal], ignoring: Collection[str] = ()
) -> Tally:
    tally = Tally(aggregates, ignoring)
    async for share in shares:
        if isinstance(share, Subtotal):
            tally.add_subtotal(share)
        else:
            tally.add(share)
    return tally
