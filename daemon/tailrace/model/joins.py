"""Declarations that relate two items: joins, lookups and cascades. The compiler checks what they hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack

from tailrace.model.assignments import to_be_assigned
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
    return to_be_assigned(Cascade(parent, child, options), "cascade")
