"""What is kept of a sampled item, and how groups of items compare."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from tailrace.dynamo.codec import decode_key
from tailrace.plan.entities import BOOKKEEPING_PREFIX, STAMP, TablePlan
from tailrace.plan.keys import KEY_BYTES
from tailrace.plan.values import Item, Key

_SET_ELEMENTS = {"SS": "S", "NS": "N", "BS": "B"}
_PYTHON_TYPES = {"S": "str", "B": "bytes", "BOOL": "bool", "NULL": "None", "L": "list", "M": "dict"}


class Cell(NamedTuple):
    """One attribute of one item."""

    type: str  # as Python names it: "str", "int", "Decimal", "list", "None" and so on
    elements: frozenset[str] = frozenset()  # the types in a list or a set
    value: str | Decimal | None = None  # only of a text or a number that a key could hold


@dataclass(frozen=True, eq=False)
class SampledItem:
    """An item without its large values, and without tailrace's bookkeeping."""

    key: Key
    cells: dict[str, Cell]
    is_derived_row: bool  # tailrace wrote it, for a view
    has_derived_fields: bool  # the application wrote it, and tailrace added to it
    has_reserved_names: bool  # of the application's own, which start like tailrace's

    @classmethod
    def of(cls, table: TablePlan, item: Item) -> "SampledItem":
        stamp = item.get(STAMP, {}).get("M", {})
        is_stamped = "v" in stamp and "e" in stamp
        cells = {name: _cell(wire) for name, wire in item.items() if not name.startswith(BOOKKEEPING_PREFIX)}
        reserved = [name.removeprefix(BOOKKEEPING_PREFIX) for name in item if name not in cells]
        return cls(
            key=decode_key(table, item),
            cells=cells,
            is_derived_row=is_stamped and "k" not in stamp,
            has_derived_fields=is_stamped and "k" in stamp,
            has_reserved_names=any(rest and not rest[0].isupper() for rest in reserved),
        )

    def text(self, attribute: str | None) -> str | None:
        """Returns an attribute's value if it is a text that a key could hold."""
        cell = self.cells.get(attribute or "")
        if cell and isinstance(cell.value, str):
            return cell.value
        return None


def _cell(wire: Item) -> Cell:
    ((tag, value),) = wire.items()
    if tag == "S" and len(value) <= max(KEY_BYTES):
        return Cell("str", value=value)
    if tag == "N":
        return Cell(_type_of(wire), value=Decimal(value))
    if tag == "L":
        return Cell("list", frozenset(map(_type_of, value)))
    if tag in _SET_ELEMENTS:
        return Cell("set", frozenset(_type_of({_SET_ELEMENTS[tag]: element}) for element in value))
    return Cell(_type_of(wire))


def _type_of(wire: Item) -> str:
    ((tag, value),) = wire.items()
    if tag == "N":
        number = Decimal(value)
        return "int" if number == int(number) else "Decimal"
    return _PYTHON_TYPES.get(tag, "set")


@dataclass(frozen=True)
class Profile:
    """The attributes and tags of some items, by which to judge whether others are of the same entity."""

    always: frozenset[str]
    ever: frozenset[str]
    tags: frozenset[str]

    @classmethod
    def of(cls, items: Sequence[SampledItem], tag_attribute: str | None = None) -> "Profile":
        names = [frozenset(item.cells) for item in items]
        tags = (item.text(tag_attribute) for item in items)
        return cls(frozenset.intersection(*names), frozenset.union(*names), frozenset(filter(None, tags)))

    def resembles(self, other: "Profile") -> bool:
        """Returns whether nothing that all of one side have is unknown to the other."""
        return not self._tagged_apart(other) and self.always <= other.ever and other.always <= self.ever

    def differs_from(self, other: "Profile") -> bool:
        """Returns whether all of each side have something that is unknown to the other."""
        return self._tagged_apart(other) or bool(self.always - other.ever and other.always - self.ever)

    def _tagged_apart(self, other: "Profile") -> bool:
        return bool(self.tags and other.tags) and self.tags.isdisjoint(other.tags)


def by_text(items: Iterable[SampledItem], attribute: str | None) -> dict[str, list[SampledItem]]:
    """Returns the items that have a text in this attribute, by that text."""
    found: dict[str, list[SampledItem]] = {}
    for item in items:
        text = item.text(attribute)
        if text is not None:
            found.setdefault(text, []).append(item)
    return found
