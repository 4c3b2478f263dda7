"""An aggregate row as the daemon holds it, and what readers see of it.

Each aggregate has a live part, which follows the items in the table, and may have a retained part, which
the table cannot give back. Readers see the two together.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import ROUND_HALF_EVEN, Context, Decimal
from operator import attrgetter
from typing import NamedTuple

from tailrace.operators.aggregate.shares import TopEntry, ValueId
from tailrace.plan.members import PRESENCE, Aggregate, Sum, Top, member_of
from tailrace.plan.values import EXACT, Value

ZERO = Decimal(0)
NEVER_REPAIRED = (-1, 0)

# The numbers that DynamoDB holds.
_STORED = Context(prec=38, rounding=ROUND_HALF_EVEN)
_LOWEST_EXPONENT = -130
_HIGHEST_EXPONENT = 125
_LARGEST = Decimal("9" * 38 + "E88")


class Partway(NamedTuple):
    """How far a row has come in a record that has more values than one transaction holds."""

    sequence: int
    last: ValueId  # its values are counted up to this one, in order. The rest of its effect comes last


@dataclass(frozen=True)
class Retained:
    """The part of a row that the table cannot give back, by attribute.

    A retaining attribute that is not here holds one value for both parts, as the first release stored it.
    """

    sums: dict[str, Decimal] = field(default_factory=dict)
    tops: dict[str, list[TopEntry]] = field(default_factory=dict)
    item_count: int = 0  # how many items the sums hold
    first_records: dict[int, int] = field(default_factory=dict)  # the first that added to it, by shard
    overflowed: bool = False  # the row had no room for some list's entries, so it shows no list any more

    def has(self, attribute: str) -> bool:
        """Returns whether the attribute's retained part is stored apart, even if it is empty."""
        return attribute in self.sums or attribute in self.tops

    def has_same_values(self, other: "Retained") -> bool:
        return self.sums == other.sums and self.tops == other.tops

    @property
    def holding(self) -> set[str]:
        """The attributes that have retained anything."""
        sums = {member_of(name) for name, total in self.sums.items() if total}
        tops = {name for name, entries in self.tops.items() if entries}
        return sums | tops


NOTHING_RETAINED = Retained()


def retaining_nothing(aggregates: Sequence[Aggregate]) -> Retained:
    """Returns an empty retained part for each of the aggregates that has one."""
    retaining = [aggregate for aggregate in aggregates if aggregate.follows.retains]
    return Retained(
        sums={total.attribute: ZERO for total in retaining if isinstance(total, Sum)},
        tops={top.attribute: [] for top in retaining if isinstance(top, Top)},
    )


@dataclass(frozen=True)
class RowState:
    """The values and the bookkeeping of one aggregate row, or of its shadow."""

    revision: int = 0  # 0 if tailrace has not written the row
    epoch: str = ""
    generation: int = 0
    floor: int = 0  # the shards below it are finished, and need no watermark
    watermarks: dict[int, int] = field(default_factory=dict)  # the last record applied, by shard
    partway: dict[int, Partway] = field(default_factory=dict)  # the one after it, if that is begun
    # The live parts. A top that cannot be read is left out.
    sums: dict[str, Decimal] = field(default_factory=dict)
    tops: dict[str, list[TopEntry]] = field(default_factory=dict)
    item_count: int | None = None  # how many items the live sums hold, where the view counts that
    retained: Retained = NOTHING_RETAINED
    too_big: bool = False  # DynamoDB refuses it with its tops, so it has only its sums
    # What earlier generations applied to the retained parts.
    carried_floor: int = 0
    carried_watermarks: dict[int, int] = field(default_factory=dict)
    birth: int = 0  # of a shadow: the revision floor when it was made
    repaired_to: tuple[int, int] = NEVER_REPAIRED  # the shard and sequence number of the last damage undone
    adopted: int = 0  # the generation that took its retained values from someone else's row
    exists: bool = False  # an item stands at its key
    foreign: bool = False  # and that item is someone else's

    def total(self, attribute: str) -> Decimal:
        """Returns a sum's live and retained parts together."""
        live = self.sums.get(attribute, ZERO)
        retained = self.retained.sums.get(attribute)
        if not retained:
            return live
        return EXACT.add(live, retained)

    def entries(self, top: Top) -> list[TopEntry]:
        """Returns the best of a top's live and retained entries together."""
        live = self.tops.get(top.attribute, [])
        retained = self.retained.tops.get(top.attribute)
        if not retained:
            return live
        return best_by_rank(top, [*live, *retained])

    @property
    def present(self) -> bool:
        """Whether a sparse row is to be published."""
        return self.total(PRESENCE) > 0

    @property
    def blank(self) -> bool:
        """Whether it says no more than a row that was never written."""
        if any(self.sums.values()) or any(self.tops.values()) or self.item_count or self.partway:
            return False
        return not (self.too_big or self.retained.holding or self.retained.item_count)


def best(top: Top, entries: Iterable[TopEntry]) -> list[TopEntry]:
    """Returns the entries that fill the top, in its order, with each source item once."""
    distinct: dict[str, TopEntry] = {}
    for entry in sorted(entries, key=attrgetter("rank"), reverse=top.descending):
        if len(distinct) == top.size:
            break
        distinct.setdefault(entry.identity, entry)
    return list(distinct.values())


def best_by_rank(top: Top, newest_first: Iterable[TopEntry]) -> list[TopEntry]:
    """Returns the entries that fill the top, where a source item may come again at another rank."""
    distinct: dict[str, TopEntry] = {}
    for entry in newest_first:
        distinct.setdefault(entry.rank, entry)
    ranks = sorted(distinct, reverse=top.descending)
    return [distinct[rank] for rank in ranks[: top.size]]


def without_lists(row: RowState) -> RowState:
    return replace(row, tops={}, too_big=True)


def with_less_retained(row: RowState) -> RowState:
    """Returns the row without the last entry of its longest retained list."""
    tops = row.retained.tops
    longest = max(tops, key=lambda name: len(tops[name]))
    retained = replace(row.retained, tops=tops | {longest: tops[longest][:-1]}, overflowed=True)
    return replace(row, retained=retained)


def is_out_of_range(total: Decimal) -> bool:
    return total.copy_abs() > _LARGEST


def storable_sum(total: Decimal) -> Decimal:
    """Returns the nearest number that DynamoDB holds. The row's stamp keeps the exact one."""
    rounded = _STORED.plus(total)
    if not rounded or rounded.adjusted() < _LOWEST_EXPONENT:
        return ZERO
    if rounded.adjusted() > _HIGHEST_EXPONENT:
        return _LARGEST.copy_sign(rounded)
    return rounded


def content(aggregates: Sequence[Aggregate], row: RowState) -> dict[str, Value]:
    """Returns the aggregates' attributes as readers see them."""
    shown: dict[str, Value] = {}
    for aggregate in aggregates:
        if isinstance(aggregate, Sum):
            total = row.total(aggregate.attribute)
            if aggregate.is_shown:
                shown[aggregate.attribute] = storable_sum(total)
            elif aggregate.is_average and (count := row.total(aggregate.divisor.attribute)):
                shown[aggregate.attribute] = storable_sum(_STORED.divide(total, count))
        elif not row.too_big:
            entries = row.entries(aggregate)
            if aggregate.is_list:
                shown[aggregate.attribute] = [entry.values for entry in entries]
            elif entries:
                shown |= entries[0].values
    return shown
