"""A projector's fields as columns. A row travels to and from the server as a JSON array of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from tailrace.errors import BadRecord, UsageError
from tailrace.plan.entities import Kind
from tailrace.plan.values import Value
from tailrace.sinks import canonical_json
from tailrace.sinks.columns import MAX_ROW_BYTES, WHOLE_DOCUMENT, require_declared
from tailrace.sinks.postgres.quoting import NAME_RULE, OWN_PREFIX, identifier, is_name
from tailrace.sinks.protocol import Destination, Document

JSON = "jsonb"

_MAX_FIELDS = 1599  # a table has up to 1,600 columns, and one is the id
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# By kind of field. Any other kind is JSON. Only a `numeric` with no precision holds every DynamoDB number.
_SQL_TYPES = {
    "text": "text",
    "integer": "numeric",
    "decimal": "numeric",
    "binary": "bytea",
    "boolean": "boolean",
}
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "text": (str,),
    "numeric": (int, Decimal),
    "bytea": (bytes,),
    "boolean": (bool,),
    JSON: (object,),
}


@dataclass(frozen=True)
class Column:
    """One field, with its SQL type."""

    field: str
    kind: Kind
    type: str

    @property
    def stored_name(self) -> str:
        """Its name in the table. Only a view's column can have the name of a system column."""
        return OWN_PREFIX + self.field if self.field in _SYSTEM_COLUMNS else self.field

    @property
    def stored(self) -> str:
        return identifier(self.stored_name)

    def from_json(self, array: str, place: int) -> str:
        """Returns SQL for its value, given that of a row's array."""
        if self.type == JSON:
            return f"nullif({array} -> {place}, 'null')"
        if self.type == "bytea":
            return f"decode({array} ->> {place}, 'base64')"
        return f"({array} ->> {place})::{self.type}"

    def to_json(self, table: str) -> str:
        """Returns SQL for its element of a row's array."""
        if self.type == "bytea":
            return f"to_jsonb(replace(encode({table}.{self.stored}, 'base64'), chr(10), ''))"
        return f"to_jsonb({table}.{self.stored})"

    def checked(self, value: Value) -> Value:
        """Returns the value. Raises `BadRecord` if it is of another type, which the server might convert."""
        is_bool_for_number = self.type == "numeric" and isinstance(value, bool)
        if value is None or (isinstance(value, _PYTHON_TYPES[self.type]) and not is_bool_for_number):
            return value
        raise BadRecord(f"Field {self.field} is declared as {self.kind}, but holds {type(value).__name__}.")


class Columns:
    """A projector's declared columns or, for a plain dict, one column of JSON."""

    def __init__(self, destination: Destination) -> None:
        _check_fields(destination)
        self._declared = destination.columns
        kinds = self._declared or {WHOLE_DOCUMENT: Kind("map")}
        self.by_field = {
            name: Column(name, kind, _SQL_TYPES.get(kind.name, JSON)) for name, kind in kinds.items()
        }
        self.all = list(self.by_field.values())
        self.types = {column.field: column.type for column in self.all}

    def encode(self, document: Document) -> bytes:
        """Returns the row's array. Raises `BadRecord` if PostgreSQL cannot hold the document exactly."""
        cells: list[Value] = [document]
        if self._declared:
            require_declared(document, self._declared)
            cells = [column.checked(document.get(column.field)) for column in self.all]
        array = canonical_json.dumps(cells)
        if len(array) > MAX_ROW_BYTES:
            raise BadRecord(f"The document is larger than {MAX_ROW_BYTES >> 20} MiB.")
        if _holds_nul(array):
            field = self._field_with_nul(cells)
            raise BadRecord(
                f"Field {field} holds a NUL character, which PostgreSQL cannot store in text or JSON. "
                "Remove it from the item, or use a mapper that removes it or gives bytes."
            )
        return array

    def decode(self, array: bytes | str) -> Document:
        """Returns a row's cells by field, in their JSON form."""
        return dict(zip(self.by_field, canonical_json.loads(array), strict=True))

    def _field_with_nul(self, cells: Sequence[Value]) -> str:
        named = zip(self.by_field, cells, strict=True)
        return next(field for field, cell in named if _holds_nul(canonical_json.dumps(cell)))


def _holds_nul(json: bytes) -> bool:
    return rb"\u0000" in json and rb"\u0000" in json.replace(rb"\\", b"")


def _check_fields(destination: Destination) -> None:
    about = f"Projector {destination.projection}"
    if len(destination.columns) > _MAX_FIELDS:
        raise UsageError(f"{about}: PostgreSQL takes at most {_MAX_FIELDS} fields. Gather some in a map.")
    for name in destination.columns:
        if not is_name(name) or name.startswith(OWN_PREFIX):
            raise UsageError(
                f"{about}: rename the field {name!r}. {NAME_RULE}, and {OWN_PREFIX} starts tailrace's own."
            )
