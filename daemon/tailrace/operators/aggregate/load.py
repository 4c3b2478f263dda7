"""Loading aggregate rows from a cut."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tailrace.dynamo import actions
from tailrace.dynamo.codec import encode_key
from tailrace.errors import Superseded
from tailrace.operators.aggregate.folding import Tally, tally_of
from tailrace.operators.aggregate.retention import with_retained
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.store import Joint
from tailrace.operators.aggregate.value_counts import needs_notes, recounted, retaining_row_note
from tailrace.operators.comparison import Row
from tailrace.operators.view_rows import found_item, may_replace
from tailrace.plan.values import Key, Values, digest
from tailrace.rows.keys import fields_of_row
from tailrace.rows.stamps import another_deployment
from tailrace.state.fence import Fence
from tailrace.state.value_keys import retaining_row_key


@dataclass(frozen=True)
class _Listed:
    """One row as the backfill found it, beside what the cut gives it."""

    row: Row
    tally: Tally
    stored: RowState
    fields: Values
    adopted: bool  # it is not this deployment's, and may be replaced


class AggregateLoader:
    """Replaces each row of an older generation, or empties it, and publishes it."""

    def __init__(self, rows: AggregateRows) -> None:
        self._rows = rows
        self._state = rows.state
        self._epoch = rows.context.table.epoch

    async def load(self, rows: Sequence[Row], fence: Fence) -> None:
        await self._load({row.key: await self._listed(row) for row in rows}, fence)

    async def _listed(self, row: Row) -> _Listed:
        layout = self._rows.layout
        tally = await tally_of(layout.view.stream_aggregates, row.expected())
        return _Listed(
            row,
            tally,
            stored=layout.decode_row(layout.fold_item(row)),
            fields=tally.fields or fields_of_row(layout.view, row.key) or {},
            adopted=may_replace(self._rows.context, found_item(row)),
        )

    async def _load(self, listed: dict[Key, _Listed], fence: Fence) -> None:
        stored = {key: one.stored for key, one in listed.items()}
        fields = {key: one.fields for key, one in listed.items()}
        # If no later rebuild has begun, such rows can only stem from a state table that was restored since.
        if any(map(self._is_loaded, stored.values())):
            await fence.write()

        async def decide(key: Key, old: RowState) -> RowState | Joint | None:
            row = await self._replacement(listed[key], old)
            return row and self._with_note(listed[key].row, row)

        loaded = await self._rows.store.change(stored, fields, decide, fence.guard)
        if any(
            row.epoch == self._epoch and row.generation > self._state.generation for row in loaded.values()
        ):
            raise Superseded("a later rebuild took over")
        to_publish = {key: row for key, row in loaded.items() if _needs_publishing(listed[key], row)}
        adopted = {key for key, one in listed.items() if one.adopted}
        await fence.file(await self._rows.publish(to_publish, fields, adopted))

    def _with_note(self, listed: Row, row: RowState) -> RowState | Joint:
        """Returns the row with the write that notes its retained values, or that takes a stale note away."""
        layout = self._rows.layout
        table = layout.state_table
        if not needs_notes(layout.view):
            return row
        retains = not row.retained.holding.isdisjoint(layout.view.retaining_distincts)
        if retains == _is_noted(listed):
            return row
        if retains:
            return Joint(row, [actions.put(table.name, retaining_row_note(layout, listed.key))])
        address = encode_key(table.schema, retaining_row_key(layout.view.name, digest(*listed.key)))
        return Joint(row, [actions.delete(table.name, address)])

    def _is_loaded(self, row: RowState) -> bool:
        return row.epoch == self._epoch and row.generation >= self._state.generation

    async def _replacement(self, listed: _Listed, old: RowState) -> RowState | None:
        """The row of this generation, or None to leave `old` as it is."""
        view = self._rows.view
        state = self._state
        if self._is_loaded(old) and old.revision != listed.stored.revision:
            return None
        if not listed.adopted:
            if old.foreign:
                return None
            if old.epoch and old.epoch != self._epoch:
                raise another_deployment(state.name)
        row = listed.tally.live
        if view.needs_item_count:
            row = replace(row, item_count=listed.tally.item_count)
        if view.retaining:
            row = await with_retained(self._rows, listed.row, listed.tally, row, old)
        row = await recounted(self._rows.layout, listed.row.key, row)
        published = self._rows.published_revision(listed.row.key, found_item(listed.row) or {})
        # Values that a new definition changes get a new revision, by which the log shows them as ours.
        needs_revision = published > 0 or (published == 0 and bool(state.former))
        can_wait = self._rows.layout.shadowed or (listed.tally.fields is None and not _is_noted(listed.row))
        if row.blank and not old.exists and not needs_revision and can_wait:
            return None  # it needs no row until its first source item comes
        birth = old.birth if old.exists else state.revision_floor
        return replace(
            row,
            # Revisions run on across generations, so that a late publisher is still fenced.
            revision=max(old.revision, published, state.revision_floor) + 1,
            epoch=self._epoch,
            generation=state.generation,
            birth=birth,
            exists=True,
        )


def _is_noted(row: Row) -> bool:
    """Whether a `retaining_row_note` was found, for a row that has no shadow."""
    return found_item(row, shadow=True) is not None


def _needs_publishing(listed: _Listed, loaded: RowState) -> bool:
    if listed.tally.fields is not None:
        return True
    return not loaded.foreign and (loaded.exists or bool(found_item(listed.row)))
