"""What a join costs: an entry for each item, and for each pair a check of one entry and a write of a row."""

from collections.abc import Mapping
from functools import cached_property

from tailrace.dynamo.codec import encode_item, item_size
from tailrace.operators.costs import Units
from tailrace.operators.entries.costs import (
    MANY,
    describe_fan_out,
    entry_step,
    fan_out,
    in_transaction,
    read,
    side_label,
    times,
    total,
    transactions_for,
)
from tailrace.operators.entries.store import Entry
from tailrace.operators.join.fan_outs import Spread, Sweep
from tailrace.operators.join.halves import DIGEST
from tailrace.operators.join.pairs import join_of
from tailrace.operators.samples import TEXT_BYTES, SampleValues, unconnected_state_table
from tailrace.plan.joins import JoinSide
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Value, digest
from tailrace.rows.content import framed
from tailrace.rows.layout import RowLayout
from tailrace.settings import Settings
from tailrace.state.entry_keys import entries_partition

_PAIR_STAMP_BYTES = 115  # the three digests that name a row's pair, and its revision


class JoinCosts:
    """The units of one event on one side, whose join value has `others` entries on the other side.

    `rows` is how many of those pairs pass the predicate, and by default all do.
    """

    def __init__(self, view: ViewPlan, text_bytes: Mapping[str, int] | None = None) -> None:
        self._view = view
        self._join = join_of(view)
        self._layout = RowLayout(view, unconnected_state_table())
        self._values = SampleValues(text_bytes or {})

    def inserted(self, side: JoinSide, others: int, rows: int | None = None) -> Units:
        rows = others if rows is None else rows
        view = self._view
        other_bytes = self.entry_bytes(self._join.other(side))
        transactions = transactions_for(others, Spread.most_at_once, self.entry_bytes(side) + other_bytes)
        return total(
            entry_step(self.entry_bytes(side)),
            fan_out(others, other_bytes, transactions),
            times(rows, total(in_transaction(other_bytes), self._row_write)),
            times(rows if view.expiry else 0, read(self.row_bytes)),  # to see that a row stands
        )

    def updated(self, side: JoinSide, others: int, rows: int | None = None) -> Units:
        """A change to a field that the view reads. It also deletes for each pair that has no row."""
        failing = 0 if rows is None else others - rows
        check = in_transaction(self.entry_bytes(self._join.other(side)))
        written = self.inserted(side, others, rows)
        return total(
            written, times(failing, total(check, in_transaction(0))), self._looks(side, others - failing)
        )

    def removed(self, side: JoinSide, others: int, rows: int | None = None) -> Units:
        rows = others if rows is None else rows
        own_bytes = self.entry_bytes(side)
        other_bytes = self.entry_bytes(self._join.other(side))
        return total(
            times(2, entry_step(own_bytes)),
            fan_out(others, other_bytes, transactions_for(others, Sweep.most_at_once, other_bytes)),
            times(rows, self._row_write),
            times(others - rows, in_transaction(0)),
            self._looks(side, rows),
        )

    def moved(self, side: JoinSide, others_before: int, others_after: int) -> Units:
        """A change to the join value, or to a field of the row's key."""
        return total(self.removed(side, others_before), self.inserted(side, others_after))

    def _looks(self, side: JoinSide, rows: int) -> Units:
        """The stream does not say who changed or deleted a row, so the worker reads its pair's entries."""
        looks = total(read(0), times(rows, read(self.entry_bytes(self._join.other(side)))))
        return times(bool(rows and self._layout.watched), looks)

    def entry_bytes(self, side: JoinSide) -> int:
        image = self._values.image(side.entity)
        held = [*self._key_fields(side).values(), *self._columns(side).values()]
        held += [image[name] for name in side.compared]
        content = {f"c{place}": value for place, value in enumerate(held)} | {DIGEST: digest()}
        partition = entries_partition(self._view.name, digest(), side.name)
        return item_size(Entry(partition, digest(), encode_item(content)).item)

    @cached_property
    def row_bytes(self) -> int:
        left, right = self._join.sides
        fields = self._key_fields(left) | self._key_fields(right)
        row = encode_item(framed(self._view, fields, self._columns(left) | self._columns(right)))
        key = self._layout.row_key(self._view.key.render(fields))
        return item_size(row | key | self._layout.stamp) + _PAIR_STAMP_BYTES

    @property
    def _row_write(self) -> Units:
        return in_transaction(self.row_bytes, len(self._view.indexes))

    def _key_fields(self, side: JoinSide) -> dict[str, Value]:
        image = self._values.image(side.entity)
        return {ours: image[theirs] for ours, theirs in side.binding.items()}

    def _columns(self, side: JoinSide) -> dict[str, Value]:
        return self._values.columns(side.entity, side.columns)


def describe_cost(view: ViewPlan, settings: Settings, projections: int) -> list[str]:
    join = join_of(view)
    costs = JoinCosts(view)
    lines = []
    for side in join.sides:
        item = side_label(join, side)
        each = f"matching {side_label(join, join.other(side))}"
        for event, cost in (("created or changed", costs.updated), ("removed", costs.removed)):
            lines.append(describe_fan_out(f"{item} {event}", cost(side, 0), cost(side, MANY), each))
    return [
        *lines,
        "a change to a joined field, or to one in the row's key, costs a removal and a creation",
        f"assuming {TEXT_BYTES}-byte texts, so a row of about {costs.row_bytes:,} bytes",
    ]
