"""Declarations that relate two items: joins, lookups and cascades. The compiler checks what they hold."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

from tailrace.model.call_sites import calling_line, calling_module_names
from tailrace.model.entities import Entity
from tailrace.model.fields import Field, Predicate
from tailrace.model.members import Member

T = TypeVar("T")
Fields: TypeAlias = Field[Any, Any] | Sequence[Field[Any, Any]]


@dataclass(frozen=True, eq=False)
class JoinOn:
    """The fields whose values must be equal in a pair."""

    left: object
    right: object


@dataclass(eq=False, repr=False, kw_only=True)
class LookupMember(Member[T]):
    """A field, its subject, of the item whose key fields `via` gives."""

    via: object


class CascadeOptions(TypedDict, total=False):
    """The keywords of `tr.cascade`."""

    bind: Mapping[Field[Any, Any], Field[Any, Any]]
    where: Predicate[Any]
    clear: bool
    ignore_ttl: bool
    name: str
    schema_version: int


@dataclass(frozen=True, eq=False, repr=False)
class Cascade:
    """What becomes of a parent's children when it is removed."""

    parent: object
    child: object
    options: Mapping[str, Any]

    def __repr__(self) -> str:
        names = (getattr(model, "__name__", None) or repr(model) for model in (self.parent, self.child))
        return f"tr.cascade({', '.join(names)})"


class _Made(NamedTuple):
    """A cascade, and where it was made."""

    cascade: Cascade
    line: str
    module_names: Mapping[str, object]


_made: ContextVar[list[_Made]] = ContextVar("cascades_made")


@contextmanager
def unassigned_cascades() -> Iterator[list[str]]:
    """By the end of the block, lists a problem for each cascade made in it that no module has a name for."""
    problems: list[str] = []
    made: list[_Made] = []
    token = _made.set(made)
    try:
        yield problems
    finally:
        _made.reset(token)
    problems += [
        f"{line}: {cascade!r} has no name of its own, and so would never run; write `name = tr.cascade(...)` "
        "at the top level, with no comma after it"
        for cascade, line, module_names in made
        if not any(value is cascade for value in module_names.values())
    ]


def join(left: Fields, right: Fields = ()) -> JoinOn:
    """For a view's `join=`: a row for each pair of source rows in which these fields are equal.

    `right` has a default only so that the compiler can explain `tr.join(A.x == B.x)`.
    """
    return JoinOn(left, right)


def lookup(field: Field[Any, T], *, via: Fields, stored_as: str | None = None) -> Member[T | None]:
    """The field of the one item or view row whose key fields `via` gives. Absent while there is none."""
    return LookupMember("lookup", field, {"stored_as": stored_as}, via=via)


def cascade(parent: type[Entity], child: type[Entity], **options: Unpack[CascadeOptions]) -> Cascade:
    """Deletes the children of a parent that is removed. With `clear=True` they only lose their reference.

    `bind` maps fields of the child to the parent's key fields. By default it pairs fields of one name.
    """
    declared = Cascade(parent, child, options)
    _made.get([]).append(_Made(declared, calling_line(), calling_module_names()))
    return declared
