"""Key templates: building a key from fields, and telling which model a key belongs to."""

import re
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import chain
from typing import Literal

from tailrace.errors import BadRecord
from tailrace.plan.patterns import Pattern, Step, any_of, as_regex, boundaries, ends, exactly
from tailrace.plan.values import Key, Scalar, Value, Values, plain

KeyType = Literal["S", "N", "B"]
Case = Literal["", "lower", "upper"]
KEY_BYTES = (2048, 1024)  # DynamoDB's limits for a partition key and a sort key
_ALWAYS_FITS = min(KEY_BYTES) // 4  # so many characters, of up to four bytes each
_PYTHON_TYPES: dict[str, type | tuple[type, ...]] = {"S": str, "N": (int, Decimal), "B": bytes}
_INTEGER = (Step(frozenset("-"), optional=True), Step(frozenset(string.digits)), any_of(string.digits))
_ANY_TEXT = (any_of("", negated=True),)
_SPELLINGS = {
    "integer": _INTEGER,
    "decimal": (*_INTEGER, Step(frozenset("."), optional=True), any_of(string.digits)),
    "binary": (any_of(string.hexdigits),),
}


@dataclass(frozen=True)
class Slot:
    """The place of one field in a key template."""

    field: str
    width: int = 0  # `{version:08d}` has width 8
    excludes: str = ""  # characters that the table promises never to have in a key field
    kind: str = "text"  # of the field, where the key is text: text, integer, decimal or binary
    case: Case = ""  # `{id:lower}` holds its text in lower case

    def text(self, value: Scalar) -> str:
        """Returns the value as a text key spells it."""
        if isinstance(value, str):
            if self.case:
                return value.lower() if self.case == "lower" else value.upper()
            return value
        if isinstance(value, bytes):
            return value.hex()
        return plain(value).zfill(self.width)

    def value(self, text: str) -> Scalar:
        """Returns the field's value, from text that matches `pattern`."""
        if self.width or self.kind in ("integer", "decimal"):
            return Decimal(text)
        if self.kind == "binary" and len(text) % 2 == 0:
            return bytes.fromhex(text)
        return text

    @cached_property
    def pattern(self) -> Pattern:
        if self.width:
            return _INTEGER
        if self.kind == "text":
            return (any_of(self.excludes, negated=True),)
        return _SPELLINGS[self.kind]

    @property
    def untyped(self) -> "Slot":
        """A slot for any text, unless this one is padded."""
        if self.width:
            return self
        return replace(self, kind="text")

    def matches(self, text: str) -> bool:
        return self._regex.fullmatch(text) is not None

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(as_regex(self.pattern), re.DOTALL)

    def can_hold(self, character: str) -> bool:
        return any(step.takes(character) for step in self.pattern)

    def __str__(self) -> str:
        if self.width:
            return f"{{{self.field}:0{self.width}d}}"
        if self.case:
            return f"{{{self.field}:{self.case}}}"
        return f"{{{self.field}}}"


@dataclass(frozen=True)
class Template:
    """The literals and slots that make one key attribute.

    A number or binary key is a single slot, or a single constant.
    """

    attribute: str
    type: KeyType
    parts: tuple[str | Slot, ...]

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(part for part in self.parts if isinstance(part, Slot))

    @cached_property
    def prefix(self) -> str:
        """The text before the first slot."""
        return self.literals[0]

    @cached_property
    def literals(self) -> tuple[str, ...]:
        """The text before each slot, and after the last."""
        texts = [""]
        for part in self.parts:
            if isinstance(part, str):
                texts[-1] += part
            else:
                texts.append("")
        return tuple(texts)

    @cached_property
    def pieces(self) -> tuple[Pattern, ...]:
        """The pattern of each part."""
        return tuple(map(_pattern_of, self.parts))

    @cached_property
    def untyped(self) -> "Template":
        """The same template, with any text in the slots that are not padded."""
        return self.with_slots(lambda slot: slot.untyped)

    def with_slots(self, change: Callable[[Slot], Slot]) -> "Template":
        """Returns the same template, with each slot changed."""
        parts = list(self.parts)
        for place, slot in self._placed_slots():
            parts[place] = change(slot)
        return replace(self, parts=tuple(parts))

    def plain_from_left(self, count: int) -> bool:
        """Returns whether each of the first `count` slots ends at a character that it cannot hold."""
        following = zip(self.slots[:count], self.literals[1:], strict=False)
        return not any(slot.can_hold(literal[0]) for slot, literal in following)

    def plain_from_right(self, count: int) -> bool:
        """Returns whether each slot after the first `count` follows a character that it cannot hold."""
        preceding = zip(self.literals[count:], self.slots[count:], strict=False)
        return not any(slot.can_hold(literal[-1]) for literal, slot in preceding)

    @cached_property
    def splits_one_way(self) -> bool:
        """Whether no key can be split into these slots in two ways."""
        if not self.slots:
            return True
        places = range(len(self.slots))
        return any(self.plain_from_left(place) and self.plain_from_right(place + 1) for place in places)

    @cached_property
    def _regex(self) -> re.Pattern[str] | None:
        """The expression that finds the first split. None where one could take more than linear time."""
        literals = [re.escape(literal) for literal in self.literals]
        if self.splits_one_way:
            following = zip(self.slots, literals[1:], strict=True)
            groups = [f"({as_regex(slot.pattern)}){literal}" for slot, literal in following]
        elif all(slot.pattern == _ANY_TEXT for slot in self.slots):
            # The next slot can take whatever this one leaves, so no later delimiter needs a try.
            groups = [*map(_up_to_first, self.literals[1:-1]), f"(.*){literals[-1]}"]
        else:
            return None
        return re.compile(literals[0] + "".join(groups), re.DOTALL)

    @property
    def quick_test(self) -> Callable[[Value], object]:
        """A function that is true where `fits` is. It may raise `TypeError` for a value of another type."""
        regex = self.untyped._regex if self.type == "S" else None
        return regex.fullmatch if regex else self.fits

    @cached_property
    def _slots_and_literals(self) -> tuple[tuple[Slot, str], ...]:
        """Each slot, with the text after it."""
        return tuple(zip(self.slots, self.literals[1:], strict=True))

    @cached_property
    def constant(self) -> Scalar | None:
        """Its one value, if it has no slot."""
        return None if self.slots else self.render({})

    @cached_property
    def may_split_wrongly(self) -> bool:
        """Whether some values give a key from which `split` takes others."""
        return len(self.slots) > 1 or any(slot.excludes for slot in self.slots)

    def render(self, values: Values) -> Scalar:
        if self.type == "S":
            text = self.prefix
            for slot, literal in self._slots_and_literals:
                value = values[slot.field]
                text += (value if isinstance(value, str) and not slot.case else slot.text(value)) + literal
            return text
        if self.slots:
            whole: Scalar = values[self.slots[0].field]
            return whole
        if self.type == "N":
            return Decimal(self.prefix)
        return self.prefix.encode()

    def fits(self, value: Value) -> bool:
        """Returns whether the value has this shape, whatever stands in the slots that are not padded."""
        if self.type == "S":
            return isinstance(value, str) and self.untyped._first_split(value) is not None
        if not isinstance(value, _PYTHON_TYPES[self.type]):
            return False
        return bool(self.slots or value == self.render({}))

    def parse(self, value: Scalar) -> dict[str, Scalar]:
        """Returns each slot's part of a key that fits, by the first split of several."""
        return dict(zip(self._slot_fields, self.split(value), strict=False))

    def split(self, value: Scalar) -> Sequence[Scalar]:
        """Returns what `parse` does, in the order of the slots."""
        if not isinstance(value, str):
            return [value for _ in self.slots]
        return self.untyped._first_split(value) or ()

    @cached_property
    def _slot_fields(self) -> tuple[str, ...]:
        return tuple(slot.field for slot in self.slots)

    def values_in(self, value: Scalar, known: Values) -> list[Scalar | None] | None:
        """Returns each slot's value, by the splits that agree with `known`, or None if no split does.

        A slot on which those splits differ has None for its value.
        """
        if not isinstance(value, str):
            return [value for _ in self.slots]
        if self.splits_one_way or self._only_split(value):
            texts = self._first_split(value)
            if texts is None:
                return None
            return list(map(Slot.value, self.slots, texts))
        return self._values_of_all_splits(value, known)

    def _values_of_all_splits(self, text: str, known: Values) -> list[Scalar | None] | None:
        pieces = list(self.pieces)
        for place, slot in self._placed_slots():
            if slot.field in known:
                pieces[place] = exactly(slot.text(known[slot.field]))
        places = boundaries(pieces, text)
        if places is None:
            return None
        values: list[Scalar | None] = []
        for place, slot in self._placed_slots():
            starts, stops = places[place : place + 2]
            if slot.field in known:
                values.append(slot.text(known[slot.field]) if slot.case else known[slot.field])
            elif len(starts) == len(stops) == 1:
                values.append(slot.value(text[min(starts) : min(stops)]))
            else:
                values.append(None)
        return values

    def _placed_slots(self) -> Iterator[tuple[int, Slot]]:
        return ((place, part) for place, part in enumerate(self.parts) if isinstance(part, Slot))

    def _only_split(self, text: str) -> list[str] | None:
        """Returns the text between the delimiters if they can stand in one way only, as in most keys."""
        prefix, *delimiters, suffix = self.literals
        if not (text.startswith(prefix) and text.endswith(suffix, len(prefix))):
            return None
        from_left = []
        middle = text[len(prefix) : len(text) - len(suffix)]
        rest = middle
        for delimiter in delimiters:
            before, found, rest = rest.partition(delimiter)
            if not found:
                return None
            from_left.append(before)
        from_left.append(rest)
        for delimiter, expected in zip(reversed(delimiters), reversed(from_left), strict=False):
            middle, _, after = middle.rpartition(delimiter)
            if after != expected:
                return None
        return from_left

    def _first_split(self, text: str) -> tuple[str, ...] | None:
        """Returns each slot's text. A slot for any text takes as little as it can, and any other as much."""
        if regex := self._regex:
            match = regex.fullmatch(text)
            if match is None:
                return None
            return match.groups()
        if not text.startswith(self.prefix):
            return None
        if texts := self._only_split(text):
            if all(map(Slot.matches, self.slots, texts)):
                return tuple(texts)
            return None
        places = boundaries(self.pieces, text)
        if places is None:
            return None
        split = []
        start = 0
        for part, piece, stops in zip(self.parts, self.pieces, places[1:], strict=True):
            possible = ends(piece, text, {start}) & stops
            if piece[0].characters:
                stop = max(possible)
            else:
                stop = min(possible)
            if isinstance(part, Slot):
                split.append(text[start:stop])
            start = stop
        return tuple(split)

    def __str__(self) -> str:
        return "".join(map(str, self.parts))


def _pattern_of(part: str | Slot) -> Pattern:
    if isinstance(part, str):
        return exactly(part)
    return part.pattern


def _up_to_first(delimiter: str) -> str:
    """Returns an expression that captures the text before the first delimiter, and never backtracks."""
    escaped = re.escape(delimiter)
    if len(delimiter) == 1:
        return f"([^{escaped}]*+){escaped}"
    return f"(?>(.*?){escaped})"


@dataclass(frozen=True)
class KeyShape:
    """A primary or index key: a template for each attribute of the partition key, then of the sort key."""

    templates: tuple[Template, ...]
    exact: bool = False  # tailrace writes these keys, so only its own spelling of one fits
    unstored: tuple[str, ...] = ()  # the fields that are kept nowhere but in the key
    partition_count: int = 1  # how many templates make the partition key; only an index has several

    @cached_property
    def partition_fields(self) -> set[str]:
        templates = self.templates[: self.partition_count]
        return {slot.field for slot in chain.from_iterable(template.slots for template in templates)}

    @cached_property
    def slots(self) -> tuple[Slot, ...]:
        return tuple(chain.from_iterable(template.slots for template in self.templates))

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(slot.field for slot in self.slots))

    @cached_property
    def cases(self) -> dict[str, Case]:
        """The fields whose true value the key does not give, each with a case that it is held in."""
        return cases_of((slot.field, slot.case) for slot in self.slots)

    def same_spelling(self, name: str, one: Value, other: Value) -> bool:
        """Returns whether two values of a field give the same key."""
        if name in self.cases and isinstance(one, str) and isinstance(other, str):
            return all(slot.text(one) == slot.text(other) for slot in self.slots if slot.field == name)
        return bool(one == other)

    @cached_property
    def attributes(self) -> tuple[str, ...]:
        return tuple(template.attribute for template in self.templates)

    @cached_property
    def untyped(self) -> "KeyShape":
        return KeyShape(tuple(template.untyped for template in self.templates))

    @cached_property
    def repeats_a_field(self) -> bool:
        return len(self.fields) < len(self.slots)

    @cached_property
    def selective(self) -> bool:
        """Whether a key can have this shape though no values give it."""
        return self.repeats_a_field or self.templates != self.untyped.templates

    @cached_property
    def _has_spellings(self) -> bool:
        """Whether a key of this shape can differ from what `render` makes of its values."""
        return self.selective or any(slot.width or slot.case for slot in self.slots)

    def render(self, values: Values) -> Key:
        return tuple([template.render(values) for template in self.templates])

    def takes(self, key: Key) -> bool:
        """Returns whether DynamoDB accepts the sizes of these values of its attributes."""
        partition_bytes, sort_bytes = KEY_BYTES
        return (
            unfit_total(key[: self.partition_count], partition_bytes) is None
            and unfit_total(key[self.partition_count :], sort_bytes) is None
        )

    def render_checked(self, values: Values) -> Key:
        """Returns the key, if DynamoDB accepts it, no other values give it, and it gives its fields back."""
        key: Key = ()
        for template in self.templates:
            part = template.constant or template.render(values)
            if not (isinstance(part, str) and 0 < len(part) <= _ALWAYS_FITS):
                _require_size(template, part, KEY_BYTES[len(key)])
            if template.may_split_wrongly and list(template.split(part)) != [
                slot.text(values[slot.field]) for slot in template.slots
            ]:
                raise _delimiter_held(template, template.parse(part), values)
            key += (part,)
        if self.unstored:
            self._require_readable(key, values)
        return key

    def _require_readable(self, key: Key, values: Values) -> None:
        stored = {name: values[name] for name in self.fields if name not in self.unstored}
        settled = self.fields_in(key, stored) or {}
        lost = [name for name in self.unstored if name not in settled]
        if lost:
            raise BadRecord(
                f"a field holds the delimiter of key {self}, so {lost[0]} could not be read back from "
                "that key; store the field in an attribute, or change the value"
            )

    def fits(self, key: Key) -> bool:
        """Returns whether the key has this shape. Every record's key comes through here."""
        tests = self._tests
        if len(key) != len(tests):
            return False
        try:
            if not tests[0](key[0]) or (len(key) > 1 and not tests[1](key[1])):
                return False
        except TypeError:
            return False  # a pattern was given a number or binary
        if self.exact and self._has_spellings:
            return self._is_own_spelling(key)
        return True

    @cached_property
    def _tests(self) -> tuple[Callable[[Value], object], ...]:
        return tuple(template.quick_test for template in self.templates)

    def _is_own_spelling(self, key: Key) -> bool:
        values = self.fields_in(key)
        if values is None:
            return False
        is_ambiguous = len(values) < len(self.fields)
        return is_ambiguous or self.render(values) == key

    def produces(self, key: Key) -> bool:
        """Returns whether some values give a key that fits. An application may pad numbers as it likes."""
        return not self.selective or self.fields_in(key) is not None

    def fields_in(self, key: Key, stored: Values | None = None) -> dict[str, Scalar] | None:
        """Returns the fields that a fitting key and `stored` settle, or None if no values give the key."""
        found: dict[str, Scalar] = {}
        cased: dict[Slot, Scalar] = {}  # what the slots in one case hold, which need not be the true value
        unsettled = []
        for template, part in zip(self.templates, key, strict=True):
            values = template.values_in(part, {})
            if values is None or not _gather(found, cased, template, values):
                return None
            if None in values:
                unsettled.append((template, part))
        # Twice, since what settles the sort key may settle the partition key.
        for template, part in unsettled * 2:
            values = template.values_in(part, {**(stored or {}), **found})
            if values is None or not _gather(found, cased, template, values):
                return None
        for slot, text in cased.items():
            if found.setdefault(slot.field, text) != text and slot.text(found[slot.field]) != text:
                return None
        return found

    def parse(self, key: Key) -> dict[str, Scalar]:
        """Returns each field's part of a key that fits, by the first split of several."""
        parts: dict[str, Scalar] = {}
        for template, value in zip(self.templates, key, strict=True):
            parts.update(template.parse(value))
        return parts

    def __str__(self) -> str:
        return " / ".join(map(str, self.templates))


def _require_size(template: Template, part: Scalar, limit: int) -> None:
    size = unfit_total((part,), limit)
    if size is not None:
        raise BadRecord(f"key {template} would be {size:,} bytes, and DynamoDB takes 1 to {limit:,}")


def _delimiter_held(template: Template, parsed: Values, values: Values) -> BadRecord:
    """Returns the error that names the field whose value keeps the key from being split back."""
    texts = {slot.field: slot.text(values[slot.field]) for slot in template.slots}
    for slot in template.slots:
        if slot.excludes and slot.excludes in texts[slot.field]:
            return BadRecord(
                f"the field {slot.field} holds the delimiter {slot.excludes!r}, which the table's "
                f"delimiter= rules out for key {template}; change the value, or remove delimiter="
            )
    # A slot that took too little holds the delimiter itself. One that took too much took it from the next.
    names = list(texts)
    place = next((place for place, name in enumerate(names) if parsed.get(name) != texts[name]), 0)
    taken = str(parsed.get(names[place], ""))
    if len(taken) > len(texts[names[place]]):
        place = min(place + 1, len(names) - 1)
    return BadRecord(
        f"the field {names[place]} holds the delimiter of key {template}, so two rows could share "
        "that key; change the value, or separate the fields by text that none holds"
    )


def _gather(
    found: dict[str, Scalar], cased: dict[Slot, Scalar], template: Template, values: list[Scalar | None]
) -> bool:
    """Adds a template's values to `found` and `cased`. Returns False if a field already has another."""
    for slot, value in zip(template.slots, values, strict=True):
        if value is None:
            continue
        first = cased.setdefault(slot, value) if slot.case else found.setdefault(slot.field, value)
        if first != value:
            return False
    return True


def cases_of(slots: Iterable[tuple[str, Case]]) -> dict[str, Case]:
    """Returns the case of each field that none of these slots holds as it is."""
    listed = list(slots)
    exact = {name for name, case in listed if not case}
    return {name: case for name, case in listed if name not in exact}


def unfit_total(parts: Sequence[object], limit: int) -> int | None:
    """Returns the bytes of text and binary in a key, if DynamoDB would refuse it as empty or too long.

    The `parts` are the attributes of one partition key or sort key, which share its limit.
    """
    total = 0
    for part in parts:
        if isinstance(part, (str, bytes)):
            if not part:
                return 0
            total += len(part.encode() if isinstance(part, str) else part)
    if total <= limit:
        return None
    return total


def fits_key(part: object, limit: int) -> bool:
    """Returns whether DynamoDB accepts a key value of this size."""
    return unfit_total((part,), limit) is None
