"""A range of one sort-key field: the stretch of keys to read, and which of their rows are in it.

Text keys do not always sort as their fields do: `a b#` is below `a#`, and `1000` below `999`. So the stretch
is wide enough to hold every row of the range, and each row that is read is then tested.
"""

import sys
from dataclasses import dataclass
from typing import Any, TypeAlias

from tailrace.client.errors import InvalidWrite
from tailrace.client.items import encode_field
from tailrace.dynamo.codec import decode
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord, UsageError
from tailrace.plan.entities import NUMBERS, EntityPlan
from tailrace.plan.keys import KEY_BYTES, KeyShape, Slot, Template
from tailrace.plan.values import Scalar, Value, Values

Between: TypeAlias = tuple[Scalar | None, Scalar | None]
"""The lowest and the highest value of a field. None leaves that end open."""

_SURROGATES = range(0xD800, 0xE000)


@dataclass(frozen=True)
class Stretch:
    """The values from `low` to `high`, ends included. None leaves that end open."""

    low: Any
    high: Any

    @property
    def is_empty(self) -> bool:
        return self.low is not None and self.high is not None and self.low > self.high

    def __contains__(self, value: Scalar) -> bool:
        return (self.low is None or self.low <= value) and (self.high is None or value <= self.high)


@dataclass(frozen=True)
class FieldRange:
    """The wanted values of the field in one slot of a sort key."""

    template: Template
    place: int  # of the field's slot, among the template's slots
    values: Stretch  # in the form that `_compared` gives
    is_number: bool

    @classmethod
    def of(cls, rows: EntityPlan, key: KeyShape, known: Values, between: Between) -> "FieldRange":
        """Returns the range of the first field that is not known. Raises `UsageError` if there is none."""
        if not isinstance(between, tuple | list) or len(between) != 2:
            raise UsageError("between takes a pair, (low, high); give None for an end that is open")
        for template in key.templates[key.partition_count :]:
            for place, slot in enumerate(template.slots):
                if slot.field not in known:
                    ends = [_checked_end(rows, template, slot, end) for end in between]
                    return cls(template, place, Stretch(*ends), rows.fields[slot.field].kind.name in NUMBERS)
        raise UsageError(
            f"between needs a sort-key field that is not given, and {rows.name}'s key {key} has none left; "
            "leave that field out of the dict, or query an index that sorts by it"
        )

    def holds(self, image: Image) -> bool:
        """Returns whether the row is in the range. Raises `BadRecord` if nothing tells."""
        try:
            value = image[self._slot.field]
        except BadRecord:
            value = self._value_in_key(image)
            if value is None:
                raise
        return value is not None and _compared(self.template, self._slot, value) in self.values

    def keys(self, prefix: str, room: int) -> Stretch | None:
        """Returns the values of the key attribute to read, or None if no row can be in the range.

        `prefix` is the attribute's text before the slot, and `room` is how many bytes an end may have.
        """
        if self.values.is_empty:
            return None
        low, high = self.values.low, self.values.high
        if self.template.type == "N":
            return self.values
        if self.template.type == "B":
            low, high = low and low[:room], high and high[:room]
        else:
            texts = self._number_texts() if self.is_number else self.values
            low = _cut(prefix + (texts.low or ""), room)
            high = self._highest_key(prefix, texts)
            if high and len(high.encode()) > room:
                high = _above(_cut(high, room - 1))  # which may take a byte more
        if high in ("", b""):  # no key is empty, and DynamoDB refuses an end that is
            return None
        return Stretch(low or None, high)

    @property
    def _slot(self) -> Slot:
        return self.template.slots[self.place]

    def _value_in_key(self, image: Image) -> Scalar | None:
        wire = image.item.get(self.template.attribute)
        values = wire and self.template.values_in(decode(wire), {})
        return values[self.place] if values else None

    def _number_texts(self) -> Stretch:
        """Returns a stretch that holds the text of every number in the range."""
        slot = self._slot
        low, high = self.values.low, self.values.high
        if not slot.width:
            return Stretch(None, None)
        if high is not None and high < 0:
            return Stretch("-", ".")  # negative numbers sort backwards, after their sign
        fits_width = high is not None and high < 10**slot.width
        highest = slot.text(high) if fits_width else None
        if low is None or low < 0:
            return Stretch(None, highest)
        if fits_width:
            return Stretch(slot.text(low), highest)
        # Numbers that have outgrown the width sort among the others, from the first of them on.
        return Stretch(min(slot.text(low), slot.text(10**slot.width)), None)

    def _highest_key(self, prefix: str, texts: Stretch) -> str | None:
        high: str | None = texts.high
        if high is None:
            return _above(prefix)
        delimiter = self.template.literals[self.place + 1]
        if not delimiter:
            return prefix + high
        # A value that `high` starts with is below it, but the delimiter may sort its keys above.
        starts = [high]
        if not self.is_number:
            shorter = (high[:length] for length in range(min(len(high), KEY_BYTES[1])))
            starts += [start for start in shorter if start in texts]
        ceilings = [_above(prefix + start + delimiter) for start in starts]
        return None if None in ceilings else max(filter(None, ceilings))


def _checked_end(rows: EntityPlan, template: Template, slot: Slot, end: Value) -> Scalar | None:
    if end is None:
        return None
    fix = f"give between two values of {slot.field}, or None for an end that is open"
    if not isinstance(end, Scalar):
        kind = rows.fields[slot.field].kind
        raise UsageError(f"{rows.name}.{slot.field} is {kind}, and an end is a {type(end).__name__}; {fix}")
    try:
        encode_field(rows, slot.field, end)
    except InvalidWrite as error:
        raise UsageError(f"{error}; {fix}") from None
    return _compared(template, slot, end)


def _compared(template: Template, slot: Slot, value: Scalar) -> Scalar:
    """Returns what a range compares: text and binary as the key spells them, and a number as it is."""
    if template.type == "S" and isinstance(value, str | bytes):
        return slot.text(value)
    return value


def _above(prefix: str) -> str | None:
    """Returns the lowest text above all that start with `prefix`, or None if there is none."""
    prefix = prefix.rstrip(chr(sys.maxunicode))
    if not prefix:
        return None
    following = ord(prefix[-1]) + 1
    if following in _SURROGATES:
        following = _SURROGATES.stop
    return prefix[:-1] + chr(following)


def _cut(text: str, size: int) -> str:
    """Returns the longest start of the text that has at most `size` bytes."""
    return text.encode()[: max(size, 0)].decode(errors="ignore")
