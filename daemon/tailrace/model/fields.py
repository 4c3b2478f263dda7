"""References to fields, and the predicates built from them."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeAlias, TypeVar, overload

from tailrace.errors import ModelError
from tailrace.model.call_sites import calling_line
from tailrace.plan.predicates import Test

E_co = TypeVar("E_co", covariant=True)
T_co = TypeVar("T_co", covariant=True)
E = TypeVar("E")
F = TypeVar("F")
T = TypeVar("T")
Number: TypeAlias = int | Decimal
String = TypeVar("String", str, bytes)
Operand: TypeAlias = "T | Field[Any, T | None]"
"""A value, or another field of the same row or pair."""

FIELD_HAS_NO_VALUE = (
    "a field named through its class has no value yet; test it with a method such as eq(), gt(), is_in() or "
    "exists(), and put any other test or calculation in a @tr.computed field"
)


def _refuse(problem: str) -> NoReturn:
    """Raises at once, naming the line that used the operator."""
    raise ModelError([f"{calling_line()}: {problem}"])


@dataclass(frozen=True, eq=False)
class Predicate(Generic[E_co]):
    """A condition on one row, or on the pair of a join. Combine with `&`, `|` and `~`."""

    operator: Test | Literal["between", "and", "or", "not"]
    operands: tuple[Any, ...]

    def __and__(self: "Predicate[E]", other: "Predicate[F]") -> "Predicate[E | F]":
        return Predicate("and", (self, other))

    def __or__(self: "Predicate[E]", other: "Predicate[F]") -> "Predicate[E | F]":
        return Predicate("or", (self, other))

    def __invert__(self) -> "Predicate[E_co]":
        return Predicate("not", (self,))

    def __bool__(self) -> bool:
        _refuse("`and`, `or`, `not` and `if` do not work on predicates; use `&`, `|` and `~`")


@dataclass(frozen=True, repr=False)
class Field(Generic[E_co, T_co]):
    """A reference to one field of one model, as `Post.score` gives it."""

    owner: type[E_co]
    name: str

    if TYPE_CHECKING:

        @overload
        def eq(self: "Field[E, Number | None]", value: "Operand[Number]") -> Predicate[E]: ...
        @overload
        def eq(self, value: "Operand[T_co]") -> Predicate[E_co]: ...
        def eq(self, value: object) -> Predicate[Any]: ...

        @overload
        def ne(self: "Field[E, Number | None]", value: "Operand[Number]") -> Predicate[E]: ...
        @overload
        def ne(self, value: "Operand[T_co]") -> Predicate[E_co]: ...
        def ne(self, value: object) -> Predicate[Any]: ...

    else:
        # A missing value is reported with the other declaration errors.
        def eq(self, value=None):
            return Predicate("eq", (self, value))

        def ne(self, value=None):
            return Predicate("ne", (self, value))

    @overload
    def gt(self: "Field[E, Number | None]", value: "Operand[Number]") -> Predicate[E]: ...
    @overload
    def gt(self: "Field[E, String | None]", value: "Operand[String]") -> Predicate[E]: ...
    def gt(self, value: object) -> Predicate[Any]:
        return Predicate("gt", (self, value))

    @overload
    def ge(self: "Field[E, Number | None]", value: "Operand[Number]") -> Predicate[E]: ...
    @overload
    def ge(self: "Field[E, String | None]", value: "Operand[String]") -> Predicate[E]: ...
    def ge(self, value: object) -> Predicate[Any]:
        return Predicate("ge", (self, value))

    @overload
    def lt(self: "Field[E, Number | None]", value: "Operand[Number]") -> Predicate[E]: ...
    @overload
    def lt(self: "Field[E, String | None]", value: "Operand[String]") -> Predicate[E]: ...
    def lt(self, value: object) -> Predicate[Any]:
        return Predicate("lt", (self, value))

    @overload
    def le(self: "Field[E, Number | None]", value: "Operand[Number]") -> Predicate[E]: ...
    @overload
    def le(self: "Field[E, String | None]", value: "Operand[String]") -> Predicate[E]: ...
    def le(self, value: object) -> Predicate[Any]:
        return Predicate("le", (self, value))

    @overload
    def between(
        self: "Field[E, Number | None]", low: "Operand[Number]", high: "Operand[Number]"
    ) -> Predicate[E]: ...
    @overload
    def between(
        self: "Field[E, String | None]", low: "Operand[String]", high: "Operand[String]"
    ) -> Predicate[E]: ...
    def between(self, low: object, high: object) -> Predicate[Any]:
        """Both ends are included."""
        return Predicate("between", (self, low, high))

    @overload
    def is_in(self: "Field[E, Number | None]", values: "Iterable[Operand[Number]]") -> Predicate[E]: ...
    @overload
    def is_in(self, values: "Iterable[Operand[T_co]]") -> Predicate[E_co]: ...
    def is_in(self, values: Iterable[object]) -> Predicate[Any]:
        given: object = values
        if isinstance(values, Iterator):
            given = list(values)  # the models may be compiled more than once
        return Predicate("is_in", (self, given))

    def begins_with(self: "Field[E, String | None]", start: "Operand[String]") -> Predicate[E]:
        return Predicate("begins_with", (self, start))

    @overload
    def contains(self: "Field[E, String | None]", part: "Operand[String]") -> Predicate[E]: ...

    @overload
    def contains(self: "Field[E, list[T] | Set[T] | None]", part: "Operand[T]") -> Predicate[E]: ...

    def contains(self, part: object) -> Predicate[Any]:
        """A part of a text or of binary, or an element of a list or a set."""
        return Predicate("contains", (self, part))

    def truthy(self) -> Predicate[E_co]:
        return Predicate("truthy", (self,))

    def falsy(self) -> Predicate[E_co]:
        return Predicate("falsy", (self,))

    def exists(self) -> Predicate[E_co]:
        return Predicate("exists", (self,))

    def not_exists(self) -> Predicate[E_co]:
        return Predicate("not_exists", (self,))

    def __bool__(self) -> bool:
        _refuse(
            f"`and`, `or`, `not` and `if` do not work on the field {self}; "
            f"write {self}.truthy(), and use `&`, `|` and `~`"
        )

    if not TYPE_CHECKING:  # so that type checkers go on refusing a comparison

        def __lt__(self, other):
            _refuse(f"{self} cannot be compared with <, <=, > or >=; use its lt(), le(), gt() or ge()")

        __le__ = __lt__
        __gt__ = __lt__
        __ge__ = __lt__

    def __repr__(self) -> str:
        return f"{self.owner.__name__}.{self.name}"
