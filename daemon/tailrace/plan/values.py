"""Values as Python holds them, and their one canonical order."""

from collections.abc import Mapping
from decimal import Context, Decimal
from hashlib import sha256
from typing import Any, TypeAlias

import msgspec

Scalar: TypeAlias = str | int | Decimal | bytes
Value: TypeAlias = Any
"""str, int, Decimal, bytes, bool, None, or a set, list or dict of those. Never a float."""

Values: TypeAlias = Mapping[str, Value]
"""An entity's fields by name. A lookup may decode the field, and so raise `BadRecord`."""

Key: TypeAlias = tuple[Scalar, ...]
"""A primary key: the partition key, then the sort key if the table has one."""

Item: TypeAlias = dict[str, Any]
"""An item in DynamoDB's JSON form, with binary values as base64 text."""

# Wide enough to add any two DynamoDB numbers, which span 1E-130 to 1E+126, without rounding.
EXACT = Context(prec=400)

_END = "\x01"  # follows each sortable part, and is below every character that one can hold
_ESCAPES = {0: "\x02a", 1: "\x02b", 2: "\x02c"}
_COMPLEMENT = str.maketrans("0123456789", "9876543210")
_EXPONENT_BIAS = 500  # makes three digits of every exponent


def plain(number: int | Decimal) -> str:
    """Returns the one spelling of a number: no exponent, no trailing zeros."""
    if not number:
        return "0"
    return format(Decimal(number).normalize(EXACT), "f")


def pack(key: Key) -> bytes:
    """Returns the one spelling of a key as JSON, whatever its parts hold."""
    parts: list[str | dict[str, str]] = []
    for part in key:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part, bytes):
            parts.append({"B": part.hex()})
        else:
            parts.append({"N": plain(part)})
    return msgspec.json.encode(parts)


def unpack(packed: bytes) -> Key:
    """Returns the key that `pack` was given."""
    parts: list[Scalar] = []
    for part in msgspec.json.decode(packed):
        if isinstance(part, str):
            parts.append(part)
        elif "B" in part:
            parts.append(bytes.fromhex(part["B"]))
        else:
            parts.append(Decimal(part["N"]))
    return tuple(parts)


def digest(*parts: Scalar) -> str:
    """Returns a hash of the parts, as 32 hexadecimal digits."""
    return sha256(pack(parts)).hexdigest()[:32]


def sortable(*parts: Scalar) -> str:
    """Returns text that sorts as DynamoDB would sort the parts, one after the other."""
    text = ""
    for part in parts:
        if isinstance(part, str) and part.isprintable():
            text += part + _END
        else:
            text += _escaped(part) + _END
    return text


def after_first_part(text: str) -> str:
    """Returns what `sortable` wrote for every part but the first."""
    return text.partition(_END)[2]


def _escaped(part: Scalar) -> str:
    """Returns the text that stands for a part in `sortable`."""
    if isinstance(part, str):
        return part.translate(_ESCAPES)
    if isinstance(part, bytes):
        return part.hex()
    # A number starts with 0, 1 or 2 for its sign. Then come the exponent and the digits.
    if not part:
        return "1"
    number = Decimal(part).normalize(EXACT)
    digits = f"{number.adjusted() + _EXPONENT_BIAS:03}" + "".join(map(str, number.as_tuple().digits))
    if number > 0:
        return "2" + digits
    return "0" + digits.translate(_COMPLEMENT) + "~"  # above every digit, so that -1 comes after -1.5


def same(left: Value, right: Value) -> bool:
    """Returns whether two values are equal as DynamoDB has it, where true is not 1."""
    return bool(left == right) and _same_types(left, right)


def _same_types(left: Value, right: Value) -> bool:
    if isinstance(left, str):
        return True
    if isinstance(left, dict):
        return all(_same_types(value, right[name]) for name, value in left.items())
    if isinstance(left, (list, tuple)):
        return all(map(_same_types, left, right))
    return isinstance(left, bool) == isinstance(right, bool)
