"""Which rows `--key FIELD=VALUE` means."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, DecimalException
from urllib.parse import unquote

from tailrace.dynamo.codec import encode
from tailrace.errors import BadRecord, UsageError
from tailrace.plan.entities import NUMBERS, EntityPlan
from tailrace.plan.joins import JoinSide
from tailrace.plan.keys import KeyShape
from tailrace.plan.members import Feed
from tailrace.plan.projections import CascadePlan, Projection, ProjectorPlan, ViewPlan
from tailrace.plan.values import Key, Scalar, Value
from tailrace.rows.keys import fields_of_row

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_KIND_OF_KEY_TYPE = {"S": "text", "N": "decimal", "B": "binary"}


@dataclass(frozen=True)
class Selection:
    """Values for some key fields: a view's own, or those of a projector's source or a cascade's child."""

    projection: Projection
    values: Mapping[str, Scalar]

    @property
    def shape(self) -> KeyShape:
        return _keyed_rows(self.projection).key

    @property
    def whole_key(self) -> Key | None:
        """The one key that it gives, if every field has a value."""
        if self.values.keys() >= set(self.shape.fields):
            key = self.shape.render(self.values)
            if self.shape.takes(key):
                return key
        return None

    def has(self, name: str, value: Value) -> bool:
        """Returns whether this value of a selected field gives the same rows as the selected one."""
        return self.shape.same_spelling(name, value, self.values[name])

    def has_key(self, key: Key) -> bool:
        """Returns whether it covers the view's row, the source item or the child with this key."""
        fields = None
        if isinstance(self.projection, ViewPlan):
            fields = fields_of_row(self.projection, key)
        elif self.shape.fits(key):
            fields = self.shape.fields_in(key, self.values)
        return fields is not None and all(self.has(name, fields.get(name)) for name in self.values)

    def source_of(self, document_id: str) -> Key | None:
        """Returns the key of the item behind a sink's document, if its id tells."""
        assert isinstance(self.projection, ProjectorPlan)
        return _source_key(self.projection, document_id)

    def source_fields(self, feed: Feed | JoinSide) -> dict[str, str]:
        """Returns the field of the source item that gives each selected field, where there is one."""
        if isinstance(feed, JoinSide):
            return {name: feed.binding[name] for name in self.values if name in feed.binding}
        found = {}
        for name in self.values:
            rows, field = feed.rows, feed.binding[name]
            while inherited := rows.fields[field].inherited:
                rows, field = inherited
            if rows is feed.entity:
                found[name] = field
        return found


def parse_selection(projection: Projection, pairs: Sequence[str]) -> Selection:
    """Reads texts of the form FIELD=VALUE. Raises `UsageError`, which never holds a value."""
    rows = _keyed_rows(projection)
    kinds = {name: rows.fields[name].kind.name for name in rows.key.fields}
    if not kinds:
        raise UsageError(f"{projection.name} has no key fields, and so one row; leave out --key")
    values: dict[str, Scalar] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        try:
            if not equals:
                raise ValueError("--key takes FIELD=VALUE")
            if name not in kinds:
                raise ValueError(f"--key names {name!r}, which is no key field")
            value = _parsed(name, kinds[name], text)
            if not rows.key.same_spelling(name, values.setdefault(name, value), value):
                raise ValueError(f"--key gives {name} two values, and takes one for each field")
        except ValueError as problem:
            raise UsageError(f"{problem}; {describe_key_fields(projection)}") from None
    return Selection(projection, values)


def describe_key_fields(projection: Projection) -> str:
    rows = _keyed_rows(projection)
    listed = ", ".join(f"{name} ({rows.fields[name].kind})" for name in rows.key.fields)
    return f"the key fields of {projection.name} are {listed or 'none'}"


def _keyed_rows(projection: Projection) -> EntityPlan:
    if isinstance(projection, CascadePlan):
        return projection.child
    return projection.rows if isinstance(projection, ViewPlan) else projection.entity


def _parsed(name: str, kind: str, text: str) -> Scalar:
    if kind in NUMBERS:
        return _number(name, text, whole=kind == "integer")
    try:
        if kind == "binary":
            return base64.b64decode(text, validate=True)
        text.encode()  # an argument that is not UTF-8 arrives with lone surrogates
    except ValueError:
        raise ValueError(f"--key {name} takes {'base64' if kind == 'binary' else 'UTF-8 text'}") from None
    return text


def _number(name: str, text: str, whole: bool) -> Decimal:
    problem = f"--key {name} takes {'a whole number' if whole else 'a number'}"
    if not _NUMBER.fullmatch(text):
        raise ValueError(problem)
    try:
        number = Decimal(text)
        encode(number)
    except (BadRecord, DecimalException):
        raise ValueError(f"{problem} that DynamoDB can hold") from None
    if whole and number != number.to_integral_value():
        raise ValueError(problem)
    return number


def _source_key(projector: ProjectorPlan, document_id: str) -> Key | None:
    """Undoes `document_id`. Returns None for an id that was cut short, or that no key gives."""
    entity = projector.entity
    kinds: list[str] = [entity.fields[name].kind.name for name in projector.key]
    kinds = kinds or [_KIND_OF_KEY_TYPE[attribute.type] for attribute in entity.table.key]
    if "!" in document_id:
        return None
    texts = document_id.split(":")
    del texts[len(texts) - projector.rows.nesting :]  # an element's places in its lists
    try:
        parts = [_id_part(kind, text) for kind, text in zip(kinds, texts, strict=True)]
    except ValueError:
        return None
    if projector.key:
        return entity.key.render(dict(zip(projector.key, parts, strict=True)))
    return tuple(parts)


def _id_part(kind: str, text: str) -> Scalar:
    if kind in NUMBERS:
        return _number("", text, whole=False)
    return bytes.fromhex(text) if kind == "binary" else unquote(text)
