"""The attributes of a row that come from its source image and its key."""

from collections.abc import Iterable

from tailrace.dynamo.codec import encode_item
from tailrace.plan.members import Column
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Value, Values

EXPIRES = "_trExpires"
"""Among a row's key fields, and on the items of its bookkeeping: the time at which the row expires."""


class SharingEncoder:
    """Encodes the rows of one image, so that a value which many of them hold is in memory once."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Value, Item]] = {}  # each attribute's last value, and its encoding

    def encode_item(self, values: Values) -> Item:
        item: Item = {}
        for name, value in values.items():
            known = self._known.get(name)
            if known is None or known[0] is not value:
                known = (value, encode_item({name: value}))
                self._known[name] = known
            item |= known[1]
        return item


def projected(columns: Iterable[Column], image: Values) -> dict[str, Value]:
    """Returns the columns' values by attribute, without those that the image lacks."""
    values = {}
    for column in columns:
        value = image[column.field]
        if value is None:
            continue
        if not value and isinstance(value, (set, frozenset)):
            continue  # DynamoDB has no empty set, so absence stands for one
        if column.preview is not None:
            value = value[: column.preview]
        values[column.attribute] = value
    return values


def framed(view: ViewPlan, fields: Values, content: Values) -> dict[str, Value]:
    """Returns a row's content with its key fields, constants, expiry and index keys."""
    row = {attribute: fields[name] for name, attribute in view.key_attributes.items() if name in fields}
    row |= view.constants
    if view.expiry and EXPIRES in fields:
        row[view.expiry.attribute] = fields[EXPIRES]
    row |= content
    for index in view.indexes:
        if not all(name in row for name in index.fields):
            continue
        parts = index.render(row)
        if not index.takes(parts):
            continue  # DynamoDB would refuse the whole row for an index key that is empty or too long
        for attribute, part in zip(index.attributes, parts, strict=True):
            if attribute not in view.key.attributes:
                row[attribute] = part
    return row
