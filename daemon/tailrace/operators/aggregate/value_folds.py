"""Changing a row's value counts in the transaction that folds the row, so that its watermarks cover both.

Each write is conditional on the count that was read, since a read need not show all of a transaction.
tests/protocol/test_value_counts.py tries these rules in every interleaving.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Action, Expression
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.errors import Damaged
from tailrace.operators.aggregate.folding import Effect
from tailrace.operators.aggregate.row_state import Partway, RowState
from tailrace.operators.aggregate.shares import ValueId
from tailrace.operators.aggregate.steps import ValueStep
from tailrace.operators.aggregate.store import FoldStore, Joint, Outdated
from tailrace.operators.aggregate.value_counts import (
    Totals,
    ValueCount,
    count_in,
    count_item,
    count_key,
    needs_notes,
    retaining_row_note,
)
from tailrace.plan.values import Key
from tailrace.rows.layout import RowLayout
from tailrace.state.table import ABSENT

VALUES_AT_ONCE = TRANSACTION_ACTIONS - 4  # beside the guard, the row, and two notes of it


class Piece(NamedTuple):
    """As much of a row's effects as one transaction holds."""

    effects: list[Effect]  # those that it completes
    values: list[ValueStep]  # what they come to for each value
    partway: Partway | None = None  # how far it gets in a record that it does not complete
    is_last: bool = False


def next_piece(effects: Sequence[Effect], row: RowState, shard: int, room: int) -> Piece:
    """Returns the first effects beyond the row's watermark that touch at most `room` values.

    A record is split only if it has more than that by itself.
    """
    first = bisect_right(effects, row.watermarks.get(shard, 0), key=attrgetter("sequence"))
    begun = row.partway.get(shard)
    taken: list[Effect] = []
    values: dict[ValueId, ValueStep] = {}
    for place in range(first, len(effects)):
        effect = effects[place]
        done = 0
        if begun and begun.sequence == effect.sequence:
            done = bisect_right(effect.values, begun.last, key=attrgetter("value"))
        steps = list(effect.values[done : done + room + 1])
        if len(values) + sum(step.value not in values for step in steps) > room:
            if taken:
                return Piece(taken, list(values.values()))
            return Piece([], steps[:room], Partway(effect.sequence, steps[room - 1].value))
        taken.append(effect)
        _add_steps(values, steps)
    return Piece(taken, list(values.values()), is_last=True)


def together(pieces: Sequence[Piece]) -> Piece:
    """Returns what the pieces of several lanes come to for each value."""
    values: dict[ValueId, ValueStep] = {}
    for piece in pieces:
        _add_steps(values, piece.values)
    return Piece([], list(values.values()), is_last=pieces[-1].is_last)


def _add_steps(values: dict[ValueId, ValueStep], steps: Sequence[ValueStep]) -> None:
    for value, items, retained in steps:
        earlier = values.get(value, ValueStep(value))
        values[value] = ValueStep(value, earlier.items + items, earlier.retained or retained)


class ValueFolds:
    """Works out the writes that go with a fold."""

    def __init__(self, layout: RowLayout, store: FoldStore) -> None:
        self._layout = layout
        self._table = layout.state_table
        self._store = store

    @property
    def room(self) -> int:
        """How many values to put in the next piece."""
        return min(VALUES_AT_ONCE, self._table.dynamo.room(self._table.name))

    async def joined(self, key: Key, stored: RowState, folded: RowState, piece: Piece) -> RowState | Joint:
        """Returns the folded row with the piece's values counted, and the writes that count them."""
        view = self._layout.view
        steps = {
            count_key(view, key, step.value): step for step in piece.values if step.items or step.retained
        }
        addresses = [encode_key(self._table.schema, address) for address in steps]
        found = await reads.get_many(self._table.dynamo, self._table.schema, addresses)
        totals = {name: Totals.in_row(folded, name) for name in view.distincts}
        had_retained = any(total.retained for total in totals.values())
        expires = await self._layout.expiry.time(key)
        writes = []
        for address, step in steps.items():
            before = count_in(found.get(address))
            after = ValueCount(before.items + step.items, before.retained or step.retained)
            name = step.value.attribute
            totals[name] = totals[name].plus(before, times=-1).plus(after)
            if after.items < 0:
                await self._require_current(key, stored, address, before)
                raise Damaged(
                    "a value's count would fall below zero, so something else has changed it or its row"
                )
            if after != before:
                writes.append(self._write(address, before, after, expires))
        for name, member in view.distincts.items():
            folded = totals[name].put_in(folded, member)
        if not writes and piece.is_last:
            return folded
        pieces = max(1, len(writes))
        if needs_notes(view) and not had_retained and any(total.retained for total in totals.values()):
            writes.append(actions.put(self._table.name, retaining_row_note(self._layout, key)))
        return Joint(folded, writes, pieces, piece.is_last)

    def _write(self, address: Key, before: ValueCount, after: ValueCount, expires: int | None) -> Action:
        key = encode_key(self._table.schema, address)
        if after.exists:
            return actions.put(self._table.name, count_item(key, after, expires), _as_read(before))
        return actions.delete(self._table.name, key, _as_read(before))

    async def _require_current(self, key: Key, row: RowState, address: Key, count: ValueCount) -> None:
        """Raises `Outdated` unless the row and the count stand together as they were read."""
        check = actions.check(self._table.name, encode_key(self._table.schema, address), _as_read(count))
        try:
            await self._table.dynamo.transact([self._store.check(key, row), check])
        except ConditionFailed:
            raise Outdated from None


def _as_read(count: ValueCount) -> Expression:
    if not count.exists:
        return ABSENT
    return Expression("#items = :items AND #retained = :retained", items=count.items, retained=count.retained)
