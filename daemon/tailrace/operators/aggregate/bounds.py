"""What an aggregate row may rightly hold while its sources keep changing."""

from collections.abc import AsyncIterator, Iterator, Sequence
from decimal import Decimal

from tailrace.operators.aggregate.folding import add_up
from tailrace.operators.aggregate.row_state import ZERO, RowState, best
from tailrace.operators.aggregate.shares import TopEntry
from tailrace.operators.aggregate.steps import live_steps
from tailrace.operators.comparison import LaterChange
from tailrace.plan.members import Aggregate, Sum
from tailrace.plan.values import EXACT, same


async def moving_items(later: AsyncIterator[LaterChange]) -> set[str]:
    """Returns the identities of the entries whose items changed after the cut."""
    identities: set[str] = set()
    async for change in later:
        identities.update(entry.identity for _, entry in _entries(change))
    return identities


async def nearest_right(
    aggregates: Sequence[Aggregate],
    at_cut: RowState,
    found: RowState,
    later: AsyncIterator[LaterChange],
    *,
    watermarked: bool,
) -> RowState:
    """Returns the right row that is most like the one found. `at_cut` leaves the moving entries out.

    If the row's watermarks can be trusted, a sum has one right value. Otherwise it has a range.
    """
    changes = _Changes(aggregates, found)
    async for change in later:
        changes.note_entries(change)
        if not watermarked or has_applied(found, change):
            changes.add_amounts(change)
    sums = {}
    tops = {}
    for place, aggregate in enumerate(aggregates):
        name = aggregate.attribute
        if isinstance(aggregate, Sum) and watermarked:
            sums[name] = add_up(at_cut.sums[name], [changes.losses[place], changes.gains[place]])
        elif isinstance(aggregate, Sum):
            lowest = add_up(at_cut.sums[name], [changes.losses[place]])
            highest = add_up(at_cut.sums[name], [changes.gains[place]])
            sums[name] = min(max(found.sums.get(name, ZERO), lowest), highest)
        elif aggregate.has_live_part:
            # A refill runs ahead of the log, so a moving entry may show in any of its states, or not at all.
            shown = [entry for entry in found.tops.get(name, []) if (place, entry.rank) in changes.shown]
            tops[name] = best(aggregate, at_cut.tops[name] + shown)
    return RowState(sums=sums, tops=tops, retained=found.retained, too_big=found.too_big)


class _Changes:
    """What a row's later changes come to, by each aggregate's place."""

    def __init__(self, aggregates: Sequence[Aggregate], found: RowState) -> None:
        self.gains = [ZERO] * len(aggregates)
        self.losses = [ZERO] * len(aggregates)
        self.shown: set[tuple[int, str]] = set()  # the ranks of the found entries that are states of theirs
        self._aggregates = aggregates
        self._found: dict[tuple[int, str], TopEntry] = {}
        for place, aggregate in enumerate(aggregates):
            for entry in found.tops.get(aggregate.attribute, []):
                self._found.setdefault((place, entry.rank), entry)

    def add_amounts(self, change: LaterChange) -> None:
        for step in live_steps(self._aggregates, change.old, change.new):
            if isinstance(step.part, int | Decimal):
                totals = self.gains if step.part > 0 else self.losses
                totals[step.place] = EXACT.add(totals[step.place], step.part)

    def note_entries(self, change: LaterChange) -> None:
        for place, state in _entries(change):
            entry = self._found.get((place, state.rank))
            if entry and same(entry.values, state.values):
                self.shown.add((place, state.rank))


def _entries(change: LaterChange) -> Iterator[tuple[int, TopEntry]]:
    """Yields the item's entries before and after the change, each with its top's place."""
    for share in (change.old, change.new):
        if share is not None:
            yield from ((place, part) for place, part in share.all_parts if isinstance(part, TopEntry))


def has_applied(row: RowState, change: LaterChange) -> bool:
    return change.shard < row.floor or change.sequence <= row.watermarks.get(change.shard, 0)
