"""What the operators of a view do alike: finding its rows, reporting on them, and filing bad items."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from tailrace.dynamo import reads
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.images import image_of
from tailrace.dynamo.weights import json_weight
from tailrace.errors import BadRecord
from tailrace.operators.comparison import Difference, Row
from tailrace.operators.protocols import LetterStays, OperatorContext
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import STAMP, TablePlan
from tailrace.plan.members import attributes_of
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Value, Values
from tailrace.rows.keys import fields_of_row
from tailrace.rows.repair import RowRepair
from tailrace.rows.stamps import epoch_of, visible
from tailrace.state.failures import DERIVED_KINDS, BatchFailures
from tailrace.state.fence import Fence
from tailrace.state.footprints import footprint_of
from tailrace.state.generations import while_ready
from tailrace.state.projection_state import Origin

ROWS_AT_ONCE = 297  # three full transactions, if all are new
BEYOND_THE_TABLE = "rows that the table does not give"

# Roughly the bytes that Python spends, by which a batch knows when it is full.
EFFECT_WEIGHT = 250
WRITE_WEIGHT = 2 * EFFECT_WEIGHT


class Found(NamedTuple):
    """An item that holds a row: the one that readers see, or its shadow."""

    item: Item
    is_shadow: bool = False


def found_item(row: Row, *, shadow: bool = False) -> Item | None:
    """Returns the item that readers see of the row, or else its shadow, if one was found."""
    for found in row.found:
        if found.is_shadow == shadow:
            item: Item = found.item
            return item
    return None


def named_key(table: TablePlan, key: Key) -> dict[str, Value]:
    return {attribute.name: part for attribute, part in zip(table.key, key, strict=True)}


def without(values: Values, names: Collection[str]) -> dict[str, Value]:
    return {name: value for name, value in values.items() if name not in names}


async def fetch_items(context: OperatorContext, table: TablePlan, keys: Sequence[Key]) -> dict[Key, Item]:
    return await reads.get_many(context.table.dynamo, table, [encode_key(table, key) for key in keys])


class ViewLocator:
    """Recognises the rows in a view's own table. It says nothing of who wrote them."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        self._view = view
        self._context = context

    @property
    def tables(self) -> list[TablePlan]:
        return [self._view.table]

    def locate(self, table: str, key: Key, raw: msgspec.Raw) -> tuple[Key, Found] | None:
        if table != self._view.table.name or not self._view.key.fits(key):
            return None
        item = msgspec.json.decode(raw)
        if not self._is_row(key, item):
            return None
        return key, Found(item)

    def origin(self, row: Row) -> Origin | None:
        return None

    def disturbed_by(self, record: LogRecord) -> list[Key]:
        return []

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        items = await fetch_items(self._context, self._view.table, keys)
        return [(key, Found(item)) for key, item in items.items() if self._is_row(key, item)]

    def _is_row(self, key: Key, item: Item) -> bool:
        if not self._view.storage.owns_items:
            return image_of(self._view.rows, key, item) is not None
        return STAMP in item or fields_of_row(self._view, key) is not None


class StampedLocator(ViewLocator):
    """For the rows that lanes write, whose stamps tell who wrote them."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        super().__init__(view, context)
        state = context.state
        # What the view has not written to these rows before.
        self._new_attributes = set(attributes_of(view.stream_aggregates))
        # What it wrote there, if its rows were aggregate rows and are now replaced whole.
        self._former_attributes: set[str] = set()
        self._moved = True
        before = state.rows
        if before and before.same_rows(footprint_of(view)):
            self._moved = False
            self._new_attributes -= {*before.attributes, *state.attributes, *state.dropped}
            if before.storage.holds_watermarks and not view.storage.holds_watermarks:
                self._former_attributes = {*before.attributes, *state.dropped, *view.key.attributes}

    def origin(self, row: Row) -> Origin | None:
        item = found_item(row)
        if item is None:
            return None
        epoch = epoch_of(item)
        if not epoch and self._is_foreign_without_stamp(item):
            return "foreign"
        if not epoch:
            return None
        if epoch != self._context.table.epoch:
            return "lost"
        if self._holds_others_attributes(item):
            return "foreign"
        if not self._moved and self._holds_new_attributes(item):
            return "foreign"
        return None

    def _is_foreign_without_stamp(self, item: Item) -> bool:
        return True

    def _holds_others_attributes(self, item: Item) -> bool:
        """Whether a row that is to be replaced whole holds someone else's attributes."""
        return bool(self._former_attributes) and not self._former_attributes.issuperset(visible(item))

    def _holds_new_attributes(self, item: Item) -> bool:
        return any(name in item for name in self._new_attributes)


class BookkeepingLocator:
    """Finds the items of the state table whose partitions begin with one of some prefixes."""

    def __init__(self, context: OperatorContext, *prefixes: str) -> None:
        self._context = context
        self._table = context.table.schema
        self._prefixes = prefixes

    @property
    def tables(self) -> list[TablePlan]:
        return [self._table] if self._context.table.epoch else []

    def locate(self, table: str, key: Key, raw: msgspec.Raw) -> tuple[Key, Found] | None:
        if table == self._table.name and str(key[0]).startswith(self._prefixes):
            return key, Found(msgspec.json.decode(raw))
        return None

    def origin(self, row: Row) -> None:
        return None

    def disturbed_by(self, record: LogRecord) -> list[Key]:
        return []

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Found]]:
        items = await fetch_items(self._context, self._table, keys)
        return [(key, Found(item)) for key, item in items.items()]


async def explained_by_letter(context: OperatorContext, key: Key, lacking: Difference) -> Difference:
    """Turns the difference of a row that is not there into a rejection, if a dead letter says why."""
    if context.state.phase != "ready":
        return lacking
    letters = [await context.dead_letters.about(kind, key) for kind in DERIVED_KINDS]
    if any(letters):
        return replace(lacking, kind="rejected")
    return lacking


def damage_weight(record: LogRecord) -> int:
    return EFFECT_WEIGHT + json_weight(record.old) + json_weight(record.new)


def note_faults(
    failures: BatchFailures, record: LogRecord, version: int, old: BadRecord | None, new: BadRecord | None
) -> int:
    """Files a source item that fails, or closes the letter of one that no longer does. Returns a weight."""
    if new:
        return failures.add("row", str(new), record, version)
    if old:
        return failures.add_resolved(record, version)
    return 0


async def redrive_blocked_row(context: OperatorContext, repair: RowRepair, failed: LogRecord) -> None:
    """Writes a row that another item stood in the way of, or that DynamoDB refused."""
    state = context.state
    fence = Fence(while_ready(context.table, state), state.generation, context.dead_letters)
    try:
        failure = await repair.repair_blocked(failed, fence)
    except ConditionFailed:
        raise LetterStays("its projection is being built; try again afterwards") from None
    if failure:
        raise LetterStays(failure.reason)


def may_replace(context: OperatorContext, found: Item | None) -> bool:
    """Whether the item is not this deployment's, and the build was told to take it over."""
    if found is None:
        return False
    epoch = epoch_of(found)
    if epoch == context.table.epoch:
        return False
    origin: Origin = "lost" if epoch else "foreign"
    return origin in context.state.last_build.accepts
