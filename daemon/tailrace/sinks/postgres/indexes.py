"""The indexes that tailrace makes: on the key fields, and those that a projector declares."""

from collections.abc import Sequence
from typing import TypeAlias

from tailrace.errors import UsageError
from tailrace.plan.values import Value
from tailrace.sinks.naming import short_digest
from tailrace.sinks.postgres.columns import JSON, Column, Columns
from tailrace.sinks.postgres.quoting import hint
from tailrace.sinks.protocol import Destination

Index: TypeAlias = tuple[Column, ...]

OWN_INDEX_PREFIX = "_tr_index_"

_MAX_COLUMNS = 32
_EXAMPLE = 'options={"indexes": ["status", ["customer", "placed"]]}'


def wanted_indexes(destination: Destination, columns: Columns) -> list[Index]:
    """Raises `UsageError` for a mistake in the projector's options."""
    about = f"Projector {destination.projection}"
    unknown = destination.options.keys() - {"indexes"}
    if unknown:
        raise UsageError(f"{about}: PostgreSQL has no option {min(unknown)!r}. Write {_EXAMPLE}.")
    listed = destination.options.get("indexes", [])
    if not isinstance(listed, list | tuple):
        raise UsageError(f"{about}: indexes is a list, as in {_EXAMPLE}.")
    declared = [_declared_index(about, entry, columns) for entry in listed]
    # One for each field: a B-tree's entry holds either part of the longest DynamoDB key, but not both.
    keys = [column for column in columns.all if column.field in destination.key_fields]
    return list(dict.fromkeys([*((column,) for column in keys if column.type != JSON), *declared]))


def index_statements(indexes: Sequence[Index], table: str) -> list[str]:
    statements = []
    for number, index in enumerate(indexes):
        fields = hint("_".join(column.field for column in index))
        name = f"{OWN_INDEX_PREFIX}{fields}_{short_digest(table)}_{number}"
        method = "gin" if index[0].type == JSON else "btree"
        stored = ", ".join(column.stored for column in index)
        statements.append(f"CREATE INDEX {name} ON {table} USING {method} ({stored})")
    return statements


def _declared_index(about: str, entry: Value, columns: Columns) -> Index:
    fields = entry if isinstance(entry, list | tuple) else [entry]
    are_known = all(isinstance(field, str) and field in columns.by_field for field in fields)
    if not are_known or not 0 < len(fields) <= _MAX_COLUMNS:
        raise UsageError(
            f"{about}: the index {entry!r} must name 1 to {_MAX_COLUMNS} of the fields "
            f"{', '.join(columns.by_field)}, as in {_EXAMPLE}."
        )
    index = tuple(columns.by_field[field] for field in fields)
    if len(index) > 1 and any(column.type == JSON for column in index):
        raise UsageError(f"{about}: in the index {entry!r}, give the list, map or set an index of its own.")
    return index
