"""Trying again a dead letter of a view with aggregates."""

from dataclasses import replace

from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.protocols import LetterStays
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import Top
from tailrace.plan.values import Key, Values
from tailrace.rows.keys import fields_of_row
from tailrace.state.dead_letters import DeadLetterRecord


class AggregateRedriver:
    """Tries again a row that is incomplete, or that could not be written at all."""

    def __init__(self, rows: AggregateRows) -> None:
        self._rows = rows
        self._tops = [top for top in rows.view.stream_aggregates if isinstance(top, Top)]

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        if letter.kind == "too_big":
            await self._restore_lists(failed.key)
        else:
            await self._rows.unblock(letter, failed)

    async def _restore_lists(self, key: Key) -> None:
        rows = self._rows
        fields = {key: fields_of_row(rows.view, key) or {}}

        async def decide(key: Key, row: RowState) -> RowState | None:
            if not row.too_big or row.retained.overflowed or row.generation != rows.state.generation:
                return None
            return await self._with_lists(key, fields[key], row)

        stored = await rows.store.change(await rows.store.read_afresh([key]), fields, decide, guard=None)
        failures = await rows.publish(stored, fields)
        row = stored[key]
        # A row that nothing counts towards is whole enough, even if DynamoDB refuses its key fields.
        is_empty = not rows.layout.shadowed and not self._tops and not any(row.sums.values())
        if not failures or is_empty:
            return
        if row.retained.overflowed or not row.too_big:
            raise LetterStays(failures[0].reason)
        raise LetterStays("the row is still too big, or an index still does not take it")

    async def _with_lists(self, key: Key, fields: Values, row: RowState) -> RowState:
        refiller = self._rows.refiller
        row = replace(row, too_big=False, revision=row.revision + 1)
        row = await refiller.refilled(key, fields, row, self._rows.view.refilled_tops)
        entries = dict(row.tops)
        for top in self._tops:
            if top.refill_from == "none":
                entries[top.attribute] = await refiller.only_entry(top, key, fields)
        return replace(row, tops=entries)
