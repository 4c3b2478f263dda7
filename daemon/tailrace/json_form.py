"""`tr.to_json`: rows, images and changes in the JSON that the sinks write."""

from collections.abc import Mapping

from tailrace.model.entities import Computed
from tailrace.model.rows import Row
from tailrace.plan.changes import Change
from tailrace.plan.values import Value
from tailrace.sinks import canonical_json


def to_json(value: object) -> str:
    """Returns a raw image, a row or a change as JSON on one line, with sorted keys and exact numbers.

    A row gives its stored and derived fields. Raises `BadRecord` for a value that has no exact form.
    """
    return canonical_json.dumps(_plain(value, depth=0)).decode()


def _plain(value: object, depth: int) -> Value:
    if depth > canonical_json.MAX_DEPTH:
        return value  # which `dumps` refuses
    if isinstance(value, Change):
        names = ["event", "old", "new", "idempotency_key", "expired", "backfill"]
        names += ["key"] if vars(value)["raw"] else []
        value = {name: getattr(value, name) for name in names}
    elif isinstance(value, Row):
        fields = value._tr_fields.items()
        value = {name: getattr(value, name) for name, field in fields if not isinstance(field, Computed)}
    if isinstance(value, Mapping):
        return {name: _plain(part, depth + 1) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part, depth + 1) for part in value]
    return value
