"""Conditions on one image."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal, TypeAlias

from tailrace.plan.values import Value, Values, same

Test = Literal[
    "truthy",
    "falsy",
    "exists",
    "not_exists",
    "eq",
    "ne",
    "gt",
    "ge",
    "lt",
    "le",
    "is_in",
    "begins_with",
    "contains",
]


def scalar_type(value: Value) -> type | None:
    """Returns which of DynamoDB's three ordered types the value has, if any."""
    if isinstance(value, bool):
        return None
    if isinstance(value, int | Decimal):
        return Decimal
    return next((kind for kind in (str, bytes) if isinstance(value, kind)), None)


def _in_order(compare: Callable[[Value, Value], bool]) -> Callable[[Value, Value], bool]:
    """Values of different types have no order. Python orders text as its UTF-8 does, and so as DynamoDB."""

    def test(left: Value, right: Value) -> bool:
        kind = scalar_type(left)
        return kind is not None and kind is scalar_type(right) and compare(left, right)

    return test


def _are_strings(left: Value, right: Value) -> bool:
    return isinstance(left, str | bytes) and scalar_type(left) is scalar_type(right)


def _contains(whole: Value, part: Value) -> bool:
    if isinstance(whole, list):
        return any(same(element, part) for element in whole)
    if isinstance(whole, set | frozenset):
        return scalar_type(part) is not None and part in whole
    return _are_strings(whole, part) and part in whole


# Each is given two values that are present.
_BINARY_TESTS: dict[Test, Callable[[Value, Value], bool]] = {
    "eq": same,
    "ne": lambda left, right: not same(left, right),
    "gt": _in_order(operator.gt),
    "ge": _in_order(operator.ge),
    "lt": _in_order(operator.lt),
    "le": _in_order(operator.le),
    "is_in": lambda value, values: scalar_type(value) is not None and value in values,
    "begins_with": lambda whole, start: _are_strings(whole, start) and whole.startswith(start),
    "contains": _contains,
}


@dataclass(frozen=True)
class Comparison:
    """A test of one field: by itself, against a `value`, or against the field `other`."""

    field: str
    operator: Test
    value: Value = None  # for `is_in`, a frozenset of texts, numbers and binary values
    other: str | None = None

    @property
    def fields(self) -> tuple[str, ...]:
        if self.other in (None, self.field):
            return (self.field,)
        return (self.field, self.other)

    def holds(self, values: Values) -> bool:
        found = values[self.field]
        test = self.operator
        if compare := _BINARY_TESTS.get(test):
            operand = self.value if self.other is None else values[self.other]
            if found is None or operand is None:
                return test == "ne"
            return compare(found, operand)
        if test == "truthy":
            return bool(found)
        if test == "falsy":
            return not found
        if test == "exists":
            return found is not None
        return found is None

    def __str__(self) -> str:
        """Returns the text that stored definitions hold."""
        if self.other is not None:
            return f"{self.field} {self.operator} {self.other}"
        if self.operator == "is_in":
            return f"{self.field} is_in ({', '.join(sorted(map(repr, self.value)))})"
        if self.value is None:
            return f"{self.field} {self.operator}"
        return f"{self.field} {self.operator} {self.value!r}"


@dataclass(frozen=True, eq=False, repr=False)
class Junction:
    """Conditions that are joined by `and` or `or`, from the left, or one that is negated.

    Junctions may be nested hundreds deep, so each method takes one frame of the stack for a level.
    """

    operator: Literal["and", "or", "not"]
    parts: tuple["Condition", ...]

    @cached_property
    def fields(self) -> tuple[str, ...]:
        tests = [word for word in self._words if isinstance(word, Comparison)]
        return tuple(dict.fromkeys(name for test in tests for name in test.fields))

    def holds(self, values: Values) -> bool:
        if self.operator == "not":
            return not self.parts[0].holds(values)
        decisive = self.operator == "or"
        for part in self.parts:
            if part.holds(values) is decisive:
                return decisive
        return not decisive

    @cached_property
    def _words(self) -> tuple[str | Comparison, ...]:
        words: list[str | Comparison] = []
        self._spell(words)
        return tuple(words)

    def _spell(self, words: list[str | Comparison]) -> None:
        """Adds its text, with a pair of brackets for each `&`, `|` or `~` that was declared."""
        if self.operator == "not":
            words.append("not (")
        words.append("(" * (len(self.parts) - 1))
        for place, part in enumerate(self.parts):
            if place:
                words.append(f" {self.operator} ")
            if isinstance(part, Junction):
                part._spell(words)
            else:
                words.append(part)
            if place or self.operator == "not":
                words.append(")")

    def __str__(self) -> str:
        """Returns the text that stored definitions hold."""
        return "".join(map(str, self._words))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Junction) and self._words == other._words

    def __hash__(self) -> int:
        return hash(self.fields)


Condition: TypeAlias = Comparison | Junction
