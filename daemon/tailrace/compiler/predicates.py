"""Checks a predicate, and lowers it to a condition."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

from tailrace.compiler.kinds import check_value, kind_of_value
from tailrace.compiler.problems import DeclarationError, show
from tailrace.model.fields import Field, Predicate
from tailrace.plan.entities import ANY, DECIMAL, NUMBERS, SCALARS, EntityPlan, FieldPlan, Kind
from tailrace.plan.predicates import Comparison, Condition, Junction, Test, scalar_type

MAX_DEPTH = 400
MAX_TESTS = 40_000  # more than a stored definition holds, but `p = p | p` gives any number at once

# The kinds of field that a test is for, if not all, and what to say of another.
_ORDERED = (SCALARS, "has no order; use text, a number or bytes")
_SUITS = {
    **dict.fromkeys(("gt", "ge", "lt", "le", "between"), _ORDERED),
    "begins_with": (("text", "binary"), "has no beginning to test; use text or bytes"),
    "contains": (("text", "binary", "list", "set"), "has no parts to test; use text, bytes, a list or a set"),
}


class _Fields(Protocol):
    """The part of the `Resolver` that finds fields."""

    def field(self, reference: object, of: EntityPlan | None = None, role: str = "") -> FieldPlan: ...

    def owner(self, reference: object) -> EntityPlan: ...


class PredicateLowering:
    """Lowers one predicate. Its first test settles the entity, unless that is given."""

    def __init__(self, fields: _Fields, entity: EntityPlan | None) -> None:
        self.entity = entity
        self._fields = fields
        self._tests = 0

    def lower(self, predicate: object, depth: int) -> Condition:
        if not isinstance(predicate, Predicate):
            raise DeclarationError(
                f"where= got {show(predicate)}, not a predicate; use a method of a field, such as eq(), "
                "gt(), truthy() or exists(), and never == or `not`"
            )
        operator = predicate.operator
        if operator not in ("and", "or", "not"):
            return self._test(operator, *predicate.operands)
        if depth == MAX_DEPTH:
            raise DeclarationError(
                f"where= is nested more than {MAX_DEPTH} levels deep; join its tests from the left, "
                "as `a | b | c` does, or make the test in a @tr.computed field"
            )
        parts = []
        for operand in _chain_of(predicate):  # a comprehension would take a second frame of the stack
            parts.append(self.lower(operand, depth + 1))
        return Junction(operator, tuple(parts))

    def _test(self, test: Any, reference: object, *operands: object) -> Condition:
        field = self._fields.field(reference, self.entity, role="the predicate on")
        self.entity = self._fields.owner(reference)
        kinds, otherwise = _SUITS.get(test, ((field.kind.name,), ""))
        if field.kind.name not in ("any", *kinds):
            raise DeclarationError(f"{reference} is {field.kind}, which {otherwise}")
        subject = _Subject(field, str(reference), test)
        if test == "between":
            return self._between(subject, *operands)
        if test == "is_in":
            return self._one_of(subject, *operands)
        if operands:
            return self._comparison(subject, test, *operands)
        self._count_test()
        return Comparison(field.name, test)

    def _between(self, subject: "_Subject", low: Any, high: Any) -> Condition:
        parts = (self._comparison(subject, "ge", low), self._comparison(subject, "le", high))
        are_values = not any(part.other for part in parts)
        if are_values and (scalar_type(low) is not scalar_type(high) or low > high):
            raise DeclarationError(
                f"no value is between {show(low)} and {show(high)}; give {subject.call} its lower end first"
            )
        return Junction("and", parts)

    def _one_of(self, subject: "_Subject", values: object) -> Condition:
        """Texts, numbers and binary values make one test, and any other operand an `eq` of its own."""
        if isinstance(values, Field):
            raise DeclarationError(f"{subject.call} takes a list; write {values}.contains({subject.label})")
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Collection) or not values:
            raise DeclarationError(f"{subject.call} got {show(values)}; give it a list of one or more values")
        tests = [self._comparison(subject, "eq", value) for value in values]
        scalars = frozenset(test.value for test in tests if scalar_type(test.value))
        parts = sorted((test for test in tests if not scalar_type(test.value)), key=str)
        if scalars:
            parts.insert(0, Comparison(subject.field.name, "is_in", scalars))
        return parts[0] if len(parts) == 1 else Junction("or", tuple(parts))

    def _comparison(self, subject: "_Subject", test: Test, operand: object) -> Comparison:
        self._count_test()
        if operand is None:
            raise DeclarationError(f"{subject.call} has no value; give one, or use exists() or not_exists()")
        wanted, what = subject.operand
        if isinstance(operand, Field):
            other = self._fields.field(operand, self.entity, role="the operand")
            if not _can_be_equal(wanted, other.kind):
                raise DeclarationError(
                    f"{what} is {wanted} and {operand} is {other.kind}; convert one with a computed field"
                )
            subject.check_operand(other.kind)
            return Comparison(subject.field.name, test, other=other.name)
        check_value(operand, wanted, what)
        subject.check_operand(kind_of_value(operand))
        return Comparison(subject.field.name, test, operand)

    def _count_test(self) -> None:
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise DeclarationError(
                f"where= has more than {MAX_TESTS:,} tests; make the test in a @tr.computed field"
            )


class _Subject(NamedTuple):
    """The field that a test is about."""

    field: FieldPlan
    label: str  # as messages name it
    test: str

    @property
    def call(self) -> str:
        return f"{self.label}.{self.test}()"

    @property
    def operand(self) -> tuple[Kind, str]:
        """The kind that an operand must have, and what has that kind."""
        kind = self.field.kind
        if self.test == "contains" and kind.name in ("list", "set"):
            return kind.element or ANY, f"an element of {self.label}"
        if _SUITS.get(self.test) is _ORDERED and kind.name in NUMBERS:
            return DECIMAL, f"a bound on {self.label}"  # a bound on whole numbers need not be whole
        return kind, self.label

    def check_operand(self, kind: Kind) -> None:
        """Refuses what no value could pass, though a field of any type takes it."""
        if self.test in _SUITS and self.test != "contains":
            kinds, otherwise = _SUITS[self.test]
            if kind.name not in ("any", *kinds):
                raise DeclarationError(f"the operand of {self.call} is {kind}, which {otherwise}")


def _can_be_equal(one: Kind, other: Kind) -> bool:
    if one.name in NUMBERS and other.name in NUMBERS:
        return True
    if one.name != other.name:
        return ANY in (one, other)
    return _can_be_equal(one.element or ANY, other.element or ANY) if one.element else True


def _chain_of(predicate: Predicate[Any]) -> list[object]:
    """Returns the operands of `a | b | c`, which Python has nested to the left."""
    if predicate.operator == "not":
        return list(predicate.operands)
    operands = []
    left: object = predicate
    while isinstance(left, Predicate) and left.operator == predicate.operator:
        left, right = left.operands
        operands.append(right)
    return [left, *reversed(operands)]
