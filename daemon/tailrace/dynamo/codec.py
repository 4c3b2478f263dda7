"""The one codec between Python values and DynamoDB's JSON form."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Set
from decimal import Context, Decimal
from typing import Any

import msgspec

from tailrace.errors import BadRecord
from tailrace.plan.entities import Kind, TablePlan
from tailrace.plan.values import EXACT, Item, Key, Value, plain

ITEM_BYTES = 400 * 1024
ITEM_LEVELS = 32
MOST_DIGITS = 38
_LEAST_EXPONENT = -130
_GREATEST_EXPONENT = 125
_LONG_INTEGER = 10**MOST_DIGITS
_STORABLE = Context(prec=MOST_DIGITS)
_CONTAINER_BYTES = 3  # what a list or a map takes beside its elements
_TAGS = {
    "text": ("S",),
    "integer": ("N",),
    "decimal": ("N",),
    "binary": ("B",),
    "boolean": ("BOOL",),
    "list": ("L",),
    "map": ("M",),
    "set": ("SS", "NS", "BS"),
}
# What an error calls a value with each tag.
_TAG_NAMES = {
    "S": "text",
    "N": "a number",
    "B": "binary",
    "BOOL": "boolean",
    "NULL": "null",
    "L": "list",
    "M": "map",
    "SS": "set",
    "NS": "set",
    "BS": "set",
}


def encode(value: Value) -> Item:
    """Returns a value in DynamoDB's form. Raises `BadRecord` if DynamoDB cannot hold it."""
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, (int, Decimal)):
        return {"N": _encode_number(value)}
    if value is None:
        return {"NULL": True}
    if isinstance(value, bytes):
        return {"B": b64encode(value).decode()}
    if isinstance(value, (dict, Mapping)):  # the test for an abstract class alone is slow
        return {"M": encode_item(value)}
    if isinstance(value, (list, tuple)):
        return {"L": [encode(element) for element in value]}
    if isinstance(value, set | frozenset):
        return _encode_set(value)
    raise BadRecord(f"DynamoDB cannot hold a {type(value).__name__}; use str, int, Decimal or bytes")


def encode_item(values: Mapping[str, Value]) -> Item:
    return {name: encode(value) for name, value in values.items()}


def _encode_set(elements: Set[Value]) -> Item:
    tags: set[str] = set()
    for element in elements:
        tags.update(encode(element))
    if len(tags) != 1 or not tags <= {"S", "N", "B"}:
        raise BadRecord("a DynamoDB set holds at least one element, all text, all numbers or all binary")
    tag = tags.pop()
    return {tag + "S": [encode(element)[tag] for element in sorted(elements)]}


def _encode_number(value: int | Decimal) -> str:
    if type(value) is int and abs(value) < _LONG_INTEGER:
        return str(value)
    number = Decimal(value)
    if number.is_finite() and (not number or _LEAST_EXPONENT <= number.adjusted() <= _GREATEST_EXPONENT):
        rounded = number.normalize(_STORABLE)
        if rounded == value:
            return plain(rounded) if abs(rounded.adjusted()) < MOST_DIGITS else str(rounded)
    raise BadRecord("a DynamoDB number has at most 38 digits, between 1E-130 and 1E+126")


def decode(wire: Item) -> Value:
    ((tag, value),) = wire.items()
    if tag == "S" or tag == "BOOL":
        return value
    if tag == "N":
        return Decimal(value)
    if tag == "M":
        return decode_item(value)
    if tag == "L":
        return [decode(element) for element in value]
    if tag == "B":
        return b64decode(value)
    if tag == "NULL":
        return None
    return {decode({tag[0]: element}) for element in value}  # SS, NS or BS


def decode_item(item: Item) -> dict[str, Value]:
    return {name: decode(wire) for name, wire in item.items()}


def decode_as(kind: Kind | None, wire: Item) -> Value:
    """Decodes a value that must be of a declared kind. An error's text is to follow the field's name."""
    if kind is None or kind.name == "any":
        return decode(wire)
    ((tag, value),) = wire.items()
    if tag not in _TAGS[kind.name]:
        raise BadRecord(f"should be {kind}, but is {_TAG_NAMES[tag]}")
    if kind.name == "integer":
        number = Decimal(value)
        if number != int(number):
            raise BadRecord("should be integer, but has a fraction")
        return int(number)
    if kind.element is None:
        return decode(wire)
    try:
        if tag == "M":
            return {name: decode_as(kind.element, element) for name, element in value.items()}
        if tag == "L":
            return [decode_as(kind.element, element) for element in value]
        return {decode_as(kind.element, {tag[0]: element}) for element in value}
    except BadRecord as error:
        raise BadRecord(f"has an element that {error}") from None


def encode_key(table: TablePlan, key: Key) -> Item:
    return {attribute.name: encode(part) for attribute, part in zip(table.key, key, strict=True)}


def decode_key(table: TablePlan, item: Item) -> Key:
    attributes = table.key
    wire = item[attributes[0].name]
    partition = wire.get("S") or decode(wire)
    if len(attributes) == 1:
        return (partition,)
    wire = item[attributes[1].name]
    return partition, wire.get("S") or decode(wire)


def item_size(item: Item) -> int:
    """Returns an item's bytes as DynamoDB counts them towards its limit and its bill."""
    size = 0
    for name, wire in item.items():
        ((tag, value),) = wire.items()
        size += len(name.encode()) + _size(tag, value)
    return size


def too_big(item: Item) -> bool:
    """Whether an item exceeds DynamoDB's limit."""
    # JSON is never the shorter form, and is far quicker to measure.
    return len(msgspec.json.encode(item)) > ITEM_BYTES and item_size(item) > ITEM_BYTES


def _size(tag: str, value: Any) -> int:
    if tag == "S":
        return len(value.encode())
    if tag == "N":
        return _number_size(Decimal(value))
    if tag == "B":
        return len(value.rstrip("=")) * 3 // 4  # base64 spells three bytes in four characters
    if tag == "M":
        return _CONTAINER_BYTES + len(value) + item_size(value)
    if tag == "L":
        size = _CONTAINER_BYTES + len(value)
        for wire in value:
            ((element_tag, element),) = wire.items()
            size += _size(element_tag, element)
        return size
    if tag in ("BOOL", "NULL"):
        return 1
    return sum(_size(tag[0], element) for element in value)  # SS, NS or BS


def _number_size(number: Decimal) -> int:
    """Returns a byte for the exponent, one for a minus, and one for each digit of the number in base 100."""
    if not number:
        return 1
    highest_place = number.adjusted()
    lowest_place = highest_place - len(number.normalize(EXACT).as_tuple().digits) + 1
    pairs = highest_place // 2 - lowest_place // 2 + 1
    return 1 + number.is_signed() + pairs


def depth(wire: Item) -> int:
    """Returns how many levels a value has. A text has one, and a list of texts two."""
    ((tag, value),) = wire.items()
    if tag == "M":
        return 1 + max(map(depth, value.values()), default=0)
    if tag == "L":
        return 1 + max(map(depth, value), default=0)
    return 1
