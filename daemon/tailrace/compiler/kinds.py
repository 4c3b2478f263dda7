"""Lowers Python's types and values to the plan's kinds."""

import dataclasses
from collections import abc
from contextlib import suppress
from decimal import Decimal
from functools import reduce
from types import NoneType, UnionType
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints

from tailrace.compiler.problems import DeclarationError, show
from tailrace.model.call_sites import Scope
from tailrace.plan.entities import ANY, DECIMAL, INTEGER, SCALARS, TEXT, Kind

_PLAIN = {bool: Kind("boolean"), str: TEXT, int: INTEGER, Decimal: DECIMAL, bytes: Kind("binary")}
_LARGEST_EXPONENT = 300  # a definition spells each number out
_MOST_NESTED_FIELDS = 1000  # records that name each other can unfold into millions
_DEEPEST_RECORD = 10
_NO_FLOATS = "float would round DynamoDB's 38-digit numbers; use Decimal or int"


def resolve(scope: Scope, annotation: object) -> Any:
    try:
        return scope.resolve(annotation)
    except Exception as error:
        raise DeclarationError(
            f"its annotation cannot be read ({error}); import what it names at run time"
        ) from None


def _alternatives(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) in (Union, UnionType):
        return get_args(hint)
    return (hint,)


def without_none(hint: Any) -> list[Any]:
    """Returns the types that a hint allows, other than None."""
    return [option for option in _alternatives(hint) if option is not NoneType]


def is_optional(hint: Any) -> bool:
    is_union = get_origin(hint) in (Union, UnionType)
    return hint in (Any, object) or (is_union and NoneType in get_args(hint))


def is_typed_dict(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__")


def record_hints(record: type, scope: Scope | None) -> dict[str, Any]:
    """Returns the field types of a TypedDict or a dataclass."""
    try:
        hints = get_type_hints(record, localns=scope.locals if scope and scope.locals else None)
    except Exception as error:
        raise DeclarationError(
            f"{show(record)} cannot be read ({error}); import what it names at run time"
        ) from None
    if dataclasses.is_dataclass(record):
        return {field.name: hints[field.name] for field in dataclasses.fields(record)}
    return hints


def kind_of(hint: Any, *, output: bool = False, scope: Scope | None = None) -> Kind:
    """Returns a type's kind. A mapper's `output` may also hold dataclasses and tuples, as maps and lists.

    `scope` resolves the names in the annotations of the TypedDicts and dataclasses within it.
    """
    return _Lowering(output, scope).kind(hint)


class _Lowering:
    """Lowers one type, with the TypedDicts and dataclasses within it."""

    def __init__(self, output: bool, scope: Scope | None) -> None:
        self._output = output
        self._scope = scope
        self._records_around: list[type] = []
        self._fields_left = _MOST_NESTED_FIELDS

    def kind(self, hint: Any) -> Kind:
        kinds = [self._single_kind(option) for option in without_none(hint)]
        if set(kinds) == {INTEGER, DECIMAL}:
            return DECIMAL
        if len(set(kinds)) != 1:
            raise DeclarationError(f"{show(hint)} is not one DynamoDB type; choose one, or use Any")
        return reduce(_either, kinds)

    def _single_kind(self, hint: Any) -> Kind:
        """Returns the kind of a type that is no union."""
        origin = get_origin(hint) or hint
        arguments = get_args(hint)
        if hasattr(hint, "__supertype__"):  # a NewType
            return self.kind(hint.__supertype__)
        if type(hint).__name__ == "TypeAliasType":
            return self.kind(hint.__value__)
        if hint is float:
            raise DeclarationError(_NO_FLOATS)
        if hint in (Any, object):
            return ANY
        if isinstance(hint, type) and hint in _PLAIN:
            return _PLAIN[hint]
        if origin is Literal:
            types = {type(argument) for argument in arguments}
            if len(types) == 1:
                return self._single_kind(types.pop())
        if is_typed_dict(origin) or (self._output and dataclasses.is_dataclass(origin)):
            return Kind("map", fields=self._fields(cast(type, origin)))
        if origin in (list, abc.Sequence) or (self._output and origin is tuple):
            return self._collection("list", [argument for argument in arguments if argument is not ...])
        if origin in (dict, abc.Mapping):
            if arguments and kind_of(arguments[0]) not in (TEXT, ANY):
                raise DeclarationError("a map's keys are text; use dict[str, ...]")
            return self._collection("map", arguments[1:])
        if origin in (set, frozenset, abc.Set):
            kind = self._collection("set", arguments)
            if kind.element and kind.element.name not in SCALARS:
                raise DeclarationError(
                    f"a set cannot hold {kind.element}; use str, int, Decimal or bytes, or a list"
                )
            return kind
        raise DeclarationError(
            f"{show(hint)} is not a DynamoDB type; use str, int, Decimal, bytes, bool, list, dict or set"
        )

    def _collection(self, name: Literal["list", "map", "set"], hints: abc.Sequence[Any]) -> Kind:
        """Returns the kind of a collection whose elements have these types."""
        kinds = [self.kind(hint) for hint in hints]
        if len(set(kinds)) != 1:
            return Kind(name)
        element = reduce(_either, kinds)
        if not any(map(is_optional, hints)):
            return Kind(name, element)
        return Kind(name, nullable_element=None if element == ANY else element)

    def _fields(self, record: type) -> dict[str, Kind]:
        """Returns the kinds of a record's fields, or none if it contains itself or cannot be followed.

        It refuses nothing, since no value is checked against them: a field without a kind may hold anything.
        """
        if record in self._records_around or len(self._records_around) == _DEEPEST_RECORD:
            return {}
        try:
            hints = record_hints(record, self._scope)
        except DeclarationError:
            return {}
        if len(hints) > self._fields_left:
            return {}
        self._fields_left -= len(hints)
        self._records_around.append(record)
        fields = dict.fromkeys(hints, ANY)
        for name, hint in hints.items():
            with suppress(DeclarationError, RecursionError):
                fields[name] = self.kind(hint)
        self._records_around.pop()
        return fields


def _either(one: Kind, other: Kind) -> Kind:
    """Returns the kind of a value that is of one or the other."""
    if one != other:
        return DECIMAL if {one, other} == {INTEGER, DECIMAL} else ANY
    fields: dict[str, Kind] = {}
    if one.fields and other.fields:
        for name, kind in (*one.fields.items(), *other.fields.items()):
            fields[name] = _either(fields.get(name, kind), kind)
    return Kind(
        one.name,
        _either_element(one.element, other.element),
        _either_element(one.nullable_element, other.nullable_element),
        fields,
    )


def _either_element(one: Kind | None, other: Kind | None) -> Kind | None:
    return _either(one, other) if one and other else None


def kind_of_value(value: object) -> Kind:
    """Returns a value's kind. Raises unless DynamoDB can store the value."""
    if isinstance(value, Decimal) and not value.is_finite():
        raise DeclarationError(f"DynamoDB cannot store {value!r}; give a finite number")
    if isinstance(value, int | Decimal) and value and abs(Decimal(value).adjusted()) > _LARGEST_EXPONENT:
        raise DeclarationError(f"DynamoDB cannot store {show(value)}; give one between 1E-130 and 1E+126")
    if isinstance(value, dict | list | set | frozenset):
        for element in _elements_of(value):
            if element is not None:
                kind_of_value(element)
    for known in (*_PLAIN, dict):
        if isinstance(value, known):  # a subclass too
            return kind_of(known)
    return kind_of(type(value))


def _elements_of(collection: abc.Iterable[object]) -> abc.Iterable[object]:
    if isinstance(collection, dict):
        return collection.values()
    return collection


def check_value(value: Any, kind: Kind, what: str) -> None:
    """Raises unless a field of this kind, which the message calls `what`, can hold the value."""
    found = kind_of_value(value)
    widens = kind == DECIMAL and found == INTEGER
    if kind.name not in ("any", found.name) and not widens:
        raise DeclarationError(
            f"{what} is {kind}, but {value!r} is {found}; give a value of the field's type"
        )
    if kind.element:
        for element in _elements_of(value):
            check_value(element, kind.element, f"an element of {what}")
