"""The models' tables in the in-memory store, as an application writes and reads them."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypeVar

from tailrace.client.errors import InvalidWrite
from tailrace.client.paths import as_attributes
from tailrace.compiler.problems import suggest
from tailrace.dynamo.codec import decode_key, encode, encode_item, encode_key
from tailrace.dynamo.images import image_of
from tailrace.dynamo.tables import table_specification
from tailrace.errors import BadRecord, UsageError
from tailrace.model.entities import Entity
from tailrace.model.lookup import rows_of, values_of
from tailrace.model.rows import Row
from tailrace.model.views import View
from tailrace.plan.entities import TablePlan, tables_of
from tailrace.plan.projections import Plan
from tailrace.plan.values import Item, Scalar, Value, sortable
from tailrace.rows.stamps import visible
from tailrace.testing.memory import MemoryDynamo, ServiceError

R = TypeVar("R", bound=Row)
Written: TypeAlias = Entity | Mapping[str, Value]
Removed: TypeAlias = Written | View


def create_tables(store: MemoryDynamo, plan: Plan, *others: TablePlan) -> None:
    """Creates the models' tables, with a stream on each that is read, and any others."""
    for table in {table.name: table for table in (*plan.tables, *others)}.values():
        store.call("CreateTable", **table_specification(table, stream=table in plan.source_tables))


def _has_key(table: TablePlan, item: Item) -> bool:
    return all(attribute.type in item.get(attribute.name, ()) for attribute in table.key)


def _only_one(tables: Sequence[TablePlan]) -> TablePlan:
    if len(tables) > 1:
        raise UsageError(f"say which table with table=: {' or '.join(table.declared for table in tables)}")
    return tables[0]


class Tables:
    """Writes and reads the models' items in an in-memory store."""

    def __init__(self, plan: Plan, store: MemoryDynamo) -> None:
        self._plan = plan
        self._store = store

    def put(self, *rows: Written, table: str | None = None) -> None:
        """Writes as PutItem would. A mapping goes in as it is, so it can hold what the models would not.

        It needs a `table` only if its key attributes leave a choice among several.
        """
        for row in rows:
            item = self._item(row)
            try:
                self._store.put(self._table_for(row, item, table).name, item)
            except ServiceError as error:
                raise UsageError(f"DynamoDB would refuse this item: {error}") from None

    def delete(self, *rows: Written, table: str | None = None) -> None:
        """Deletes as DeleteItem would. A mapping needs only the key attributes."""
        for row in rows:
            self._store.delete(*self._address(row, table))

    def expire(self, *rows: Removed, table: str | None = None) -> None:
        """Deletes as TTL would. It takes the row of a view too."""
        for row in rows:
            self._store.expire(*self._address(row, table))

    def get(self, model: type[R], /, **key: Scalar) -> R | None:
        """Returns the row of a view or an entity that has these key fields, or None if there is none."""
        rows = rows_of(self._plan, model)
        table = rows.table
        if key.keys() != set(rows.key.fields):
            raise UsageError(f"give exactly the key fields of {rows.name}: {', '.join(rows.key.fields)}")
        self._before_reading()
        address = rows.key.render(key)
        item = self._store.get(table.name, encode_key(table, address))
        if not item:
            return None
        image = image_of(rows, address, item)
        if image is None:
            return None
        row: R = rows.instantiate(image)
        return row

    def rows(self, model: type[R]) -> list[R]:
        """Returns every row of a view or an entity, in the order of their keys."""
        rows = rows_of(self._plan, model)
        table = rows.table
        images = [image_of(rows, decode_key(table, item), item) for item in self._items_in_key_order(table)]
        return [rows.instantiate(image) for image in images if image is not None]

    def items(self, table: str | None = None) -> list[dict[str, Value]]:
        """Returns every item as a plain dict, less tailrace's bookkeeping, in the order of their keys."""
        found = self._named(table) if table else _only_one(self._entity_tables)
        return [visible(item) for item in self._items_in_key_order(found)]

    def _before_reading(self) -> None:
        """Lets a subclass bring the tables up to date before each read."""

    def _items_in_key_order(self, table: TablePlan) -> list[Item]:
        self._before_reading()
        return sorted(self._store.items(table.name), key=lambda item: sortable(*decode_key(table, item)))

    @property
    def _entity_tables(self) -> tuple[TablePlan, ...]:
        return tables_of(self._plan.entities.values())

    def _named(self, name: str) -> TablePlan:
        tables = {name: table for table in self._plan.tables for name in (table.declared, table.name)}
        if name not in tables:
            raise UsageError(f"these models have no table {name}; {suggest(name, tables)}")
        return tables[name]

    def _own_table(self, row: Entity | View, name: str | None) -> TablePlan:
        rows = rows_of(self._plan, type(row))
        if name and self._named(name) != rows.table:
            raise UsageError(
                f"{rows.name} is in the table {rows.table.declared}, not {name}; leave table= out"
            )
        return rows.table

    def _table_for(self, row: Written, item: Item, name: str | None) -> TablePlan:
        if isinstance(row, Entity):
            return self._own_table(row, name)
        if name:
            return self._named(name)
        tables = self._entity_tables
        return _only_one([table for table in tables if _has_key(table, item)] or tables)

    def _address(self, row: Removed, name: str | None) -> tuple[str, Item]:
        """Returns a row's table and key."""
        if isinstance(row, View):
            table = self._own_table(row, name)
            return table.name, encode_key(table, rows_of(self._plan, type(row)).key.render(values_of(row)))
        item = self._item(row)
        table = self._table_for(row, item, name)
        if not _has_key(table, item):
            expected = " and ".join(f"{attribute.name} ({attribute.type})" for attribute in table.key)
            raise UsageError(f"an item of {table.name} needs the key {expected}")
        return table.name, {attribute.name: item[attribute.name] for attribute in table.key}

    def _item(self, row: Written) -> Item:
        if not isinstance(row, Entity | Mapping):
            raise UsageError(f"only an entity or a dict can be written, and this is a {type(row).__name__}")
        try:
            if isinstance(row, Mapping):
                return encode_item(row)
            return self._attributes(row)
        except (BadRecord, InvalidWrite) as error:
            raise UsageError(str(error)) from None

    def _attributes(self, row: Entity) -> Item:
        """Returns what an application would store for an entity: its fields, its tag and its keys."""
        entity = rows_of(self._plan, type(row))
        values = values_of(row)
        names = [name for name, field in entity.fields.items() if field.attribute and not field.derived]
        # DynamoDB has no empty set, so an application leaves one out.
        wires = {name: None if values[name] in (None, set()) else encode(values[name]) for name in names}
        attributes = {name: wire for name, wire in as_attributes(entity, wires, {}).items() if wire}
        if entity.tag:
            tag_attribute, default_tag = entity.tag
            if attributes.get(tag_attribute, {}).get("S") not in entity.tag_values:
                attributes[tag_attribute] = encode(default_tag)
        for shape in (*entity.indexes.values(), entity.key):
            if all(values[name] is not None for name in shape.fields):
                attributes |= zip(shape.attributes, map(encode, shape.render(values)), strict=True)
        return attributes
