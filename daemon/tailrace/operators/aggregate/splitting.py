"""The arithmetic that finds the retained part of a value that was stored whole.

The first release and an old handler keep one value for the live and the retained part together.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple, TypeAlias

import msgspec

from tailrace.operators.aggregate.folding import retain
from tailrace.operators.aggregate.row_state import ZERO, Retained, RowState, best_by_rank
from tailrace.operators.aggregate.shares import Share, TopEntry
from tailrace.operators.aggregate.steps import live_steps, retained_steps
from tailrace.plan.changes import Event
from tailrace.plan.members import Aggregate, Sum, Top
from tailrace.plan.values import EXACT

_EntryId: TypeAlias = tuple[int, str]  # the top's place, and the entry's identity


class PastChange(NamedTuple):
    """A change to a source item, as it touches one row."""

    shard: int
    sequence: int
    created: float
    event: Event
    expired: bool
    old: Share | None
    new: Share | None
    in_cut: bool  # the cut shows its result
    replayed: bool  # the new generation's lanes will read it
    drained: bool  # the old generation's lanes had passed it


class Split:
    """The difference between a row's whole values and the table as it was when they were written.

    Give it each of the row's shares in the cut, and then the log between the values and the cut, in order.
    """

    def __init__(self, aggregates: Sequence[Aggregate], whole: RowState, at_cut: RowState) -> None:
        self._aggregates = aggregates
        self._whole = whole
        self._live_sums = dict(at_cut.sums)  # moved from the cut to when the values were written
        # The retained steps that would otherwise count never, less those that would count twice.
        self._correction = Retained(
            sums=dict.fromkeys(at_cut.sums, ZERO), tops={name: [] for name in whole.tops}
        )
        self._listed: set[_EntryId] = set()  # the entries that the row holds
        for place, aggregate in enumerate(aggregates):
            self._listed.update((place, entry.identity) for entry in whole.tops.get(aggregate.attribute, ()))
        self._in_table: set[_EntryId] = set()  # those whose items were still in the table
        self._decided: set[_EntryId] = set()  # those of which later changes say nothing more

    def see_in_cut(self, share: Share) -> None:
        self._in_table |= self._listed_in(share)

    def see(self, change: PastChange, counted: bool) -> None:
        """Takes the next change. `counted` says whether the whole values include it."""
        self._follow_entries(change, counted)
        if counted and not change.in_cut:
            self._move_live_sums(change.old, change.new)
        elif change.in_cut and not counted:
            self._move_live_sums(change.new, change.old)
        # Its retained steps must come from exactly one of the two: the values, or the new lanes.
        if counted == change.replayed:
            self._correct(change, counted_twice=counted)

    def retained(self, names: Collection[str], into: Retained, exact: bool) -> Retained:
        """Returns `into` with the retained part of each named attribute.

        `exact` says that the values came with watermarks, and so cannot have missed a creation.
        """
        sums = dict(into.sums)
        tops = dict(into.tops)
        for place, aggregate in enumerate(self._aggregates):
            name = aggregate.attribute
            if name not in names:
                continue
            if isinstance(aggregate, Sum):
                sums[name] = EXACT.add(self._beyond_the_table(aggregate, exact), self._correction.sums[name])
            else:
                entries = self._correction.tops[name] + self._departed(place, aggregate)
                tops[name] = best_by_rank(aggregate, entries)
        return replace(into, sums=sums, tops=tops)

    def _follow_entries(self, change: PastChange, counted: bool) -> None:
        """Notes which entries were in the table: after the last counted change, or before the first other."""
        before = self._listed_in(change.old)
        after = self._listed_in(change.new)
        undecided = (before | after) - self._decided
        self._in_table -= undecided
        if counted:
            self._in_table |= undecided & after
        else:
            self._in_table |= undecided & before
            self._decided |= undecided

    def _move_live_sums(self, old: Share | None, new: Share | None) -> None:
        for step in live_steps(self._aggregates, old, new):
            if isinstance(step.part, int | Decimal):
                name = self._aggregates[step.place].attribute
                self._live_sums[name] = EXACT.add(self._live_sums[name], step.part)

    def _correct(self, change: PastChange, counted_twice: bool) -> None:
        for step in retained_steps(self._aggregates, change.event, change.expired, change.old, change.new):
            aggregate = self._aggregates[step.place]
            if counted_twice and isinstance(step.part, int | Decimal):
                step = msgspec.structs.replace(step, part=EXACT.minus(step.part))
            if self._correction.has(aggregate.attribute):
                self._correction = retain(aggregate, self._correction, step)

    def _beyond_the_table(self, total: Sum, exact: bool) -> Decimal:
        whole = self._whole.sums[total.attribute]
        live = self._live_sums[total.attribute]
        difference = EXACT.subtract(whole, live)
        # A value below the table's has missed creations, unless items can lower it by leaving or changing.
        can_be_lowered = not total.is_count or total.follows.as_created
        has_negative_amounts = not total.is_count and min(whole, live) < 0
        if (can_be_lowered and exact) or has_negative_amounts:
            return difference
        return max(difference, ZERO)

    def _departed(self, place: int, top: Top) -> list[TopEntry]:
        entries = self._whole.tops[top.attribute]
        if not top.has_live_part:
            return entries
        return [entry for entry in entries if (place, entry.identity) not in self._in_table]

    def _listed_in(self, share: Share | None) -> set[_EntryId]:
        """Returns those of the share's entries that the row holds."""
        if share is None or not self._listed:
            return set()
        entries = {(place, part.identity) for place, part in share.all_parts if isinstance(part, TopEntry)}
        return entries & self._listed
