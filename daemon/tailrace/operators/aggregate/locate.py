"""Finding aggregate rows, and their shadows, in a scan or by key."""

from collections.abc import Sequence

import msgspec

from tailrace.operators.aggregate.layout import AggregateLayout, shadow_of
from tailrace.operators.aggregate.value_counts import needs_notes
from tailrace.operators.protocols import OperatorContext
from tailrace.operators.view_rows import Found, StampedLocator, fetch_items
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Item, Key
from tailrace.state.keys import shadow_prefix
from tailrace.state.value_keys import retaining_rows_prefix


class AggregateLocator(StampedLocator):
    """Gives a row's shadow under the row's own key, and likewise the note that it retains values."""

    def __init__(self, layout: AggregateLayout, context: OperatorContext) -> None:
        super().__init__(layout.view, context)
        self._layout = layout
        self._has_shadows = layout.shadowed and bool(context.table.epoch)  # verify may precede a state table
        self._prefixes: tuple[str, ...] = ()  # of the partitions in the state table that stand for its rows
        if self._has_shadows:
            self._prefixes = (shadow_prefix(layout.view.name),)
        elif needs_notes(layout.view) and context.table.epoch:
            self._prefixes = (retaining_rows_prefix(layout.view.name),)

    @property
    def tables(self) -> list[TablePlan]:
        if self._prefixes:
            return [self._view.table, self._context.table.schema]
        return [self._view.table]

    def locate(self, table: str, key: Key, raw: msgspec.Raw) -> tuple[Key, Found] | None:
        if table != self._context.table.name:
            return super().locate(table, key, raw)
        if not str(key[0]).startswith(self._prefixes):
            return None
        shadow = msgspec.json.decode(raw)
        row_key = shadow_of(shadow)
        if not self._view.key.fits(row_key):
            return None
        return row_key, Found(shadow, is_shadow=True)

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        found = await super().fetch(keys)
        if self._has_shadows:
            addresses = [self._layout.fold_address(key) for key in keys]
            shadows = await fetch_items(self._context, self._layout.fold_table, addresses)
            found += [(shadow_of(shadow), Found(shadow, is_shadow=True)) for shadow in shadows.values()]
        return found

    def _is_foreign_without_stamp(self, item: Item) -> bool:
        return self._layout.would_overwrite(item)
