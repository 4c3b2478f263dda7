"""Weights: roughly the bytes that Python spends on data while it is decoded, compared and sent on."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from decimal import Decimal
from typing import TypeVar

import msgspec

T = TypeVar("T")

_COPIES = 3  # a text is held as it was read, as a value, and as it is sent
_OBJECT_BYTES = 200


def json_weight(json: bytes | msgspec.Raw) -> int:
    """Returns the weight of an item in DynamoDB's JSON, where each value is an object."""
    objects = len(json) - len(bytes(json).replace(b"{", b""))  # in a third of the time that `count` takes
    return _COPIES * len(json) + _OBJECT_BYTES * objects


def pickle_weight(pickled: bytes) -> int:
    """Returns the weight of a pickle, which marks each of its objects, and may hold an item's JSON."""
    return json_weight(pickled) + _OBJECT_BYTES * pickled.count(pickle.MEMOIZE)


def value_weight(value: object) -> int:
    """Returns the weight of a decoded value, such as a document."""
    if isinstance(value, (str, bytes)):
        return _OBJECT_BYTES // 2 + len(value)
    if isinstance(value, Decimal):
        return _OBJECT_BYTES // 2
    if isinstance(value, (dict, Mapping)):  # the first is quick to test
        return _OBJECT_BYTES + sum(map(value_weight, value.values()))
    if isinstance(value, list | tuple | Set):
        return _OBJECT_BYTES + sum(map(value_weight, value))
    return _OBJECT_BYTES // 2


def portions(
    items: Iterable[T], weigh: Callable[[T], int], room: int, most: float = math.inf
) -> Iterator[list[T]]:
    """Yields the items in lists of at most `most`. A list ends with the item that fills the room."""
    portion: list[T] = []
    weight = 0
    for item in items:
        portion.append(item)
        weight += weigh(item)
        if weight >= room or len(portion) >= most:
            yield portion
            portion = []
            weight = 0
    if portion:
        yield portion
