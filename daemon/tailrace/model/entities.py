"""Entities: the rows that an application writes, and their fields."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from types import NoneType
from typing import (
    TYPE_CHECKING,
    Any,
    Literal,
    TypedDict,
    TypeVar,
    Unpack,
    dataclass_transform,
    get_args,
)

from tailrace.model.call_sites import Scope
from tailrace.model.fields import Field
from tailrace.model.functions import FirstSeen, calling_module, source_of
from tailrace.model.members import Member
from tailrace.model.rows import Descriptor, Row
from tailrace.model.tables import IndexTemplates, Table
from tailrace.model.typos import is_class_variable, mark_typos, note_created, take_unassigned
from tailrace.plan.changes import SourceName
from tailrace.plan.values import Value, Values

T = TypeVar("T")


class Attr(Descriptor[T]):
    """A stored field. `Attr[str | None]` is optional."""

    annotation: object = None
    scope: Scope

    def __init__(
        self,
        stored_as: str | None = None,
        default: Value = None,
        in_key: bool = False,
        path: Sequence[str] | None = None,
    ) -> None:
        self.stored_as = stored_as
        self.path = path
        self.default = default
        self.in_key = in_key
        note_created(self)

    if TYPE_CHECKING:  # gives the constructor's parameter its type

        def __set__(self, instance: Row, value: T) -> None: ...

    @cached_property
    def hint(self) -> Any:
        """The annotation as a type, such as `Attr[str]`."""
        return self.scope.resolve(self.annotation)

    def absent(self, row: Row) -> Value:
        return deepcopy(self.default)

    def required(self) -> bool:
        if self.default is not None or self.annotation is None:
            return False
        return not any(map(_allows_none, get_args(self.hint)))


def _allows_none(hint: object) -> bool:
    return hint in (Any, object) or NoneType in get_args(hint)


class Computed(Descriptor[T]):
    """A field that a function gives, and that is stored nowhere."""

    given = False

    def __init__(self, function: Callable[[Any], T]) -> None:
        self.function = function
        self.source = source_of(function)
        self.declared_in = calling_module()
        self.first_seen: FirstSeen = {}
        self.scope = Scope.of_caller(getattr(function, "__module__", ""))

    def absent(self, row: Row) -> Value:
        return self.function(row)


class Derived(Descriptor[T | None]):
    """A field that tailrace keeps on the application's row. None until it is first published."""

    given = False

    def __init__(
        self, definition: Callable[[], Member[T]], key: Callable[[], Mapping[str, Any]] | None
    ) -> None:
        self.definition = definition
        self.key = key
        note_created(self)

    def read(self, values: Values) -> Value:
        value = values[self.name]
        if isinstance(value, list):
            return self.definition().from_stored(value)
        return value


def attr(
    stored_as: str | None = None, *, default: T | None = None, path: tuple[str, ...] | list[str] | None = None
) -> Attr[T]:
    """A field stored under another name or at a `path` through maps, or with a default."""
    return Attr(stored_as, default, path=path)


def from_key() -> Attr[Any]:
    """A field that is stored nowhere but in the primary key."""
    return Attr(in_key=True)


def computed(function: Callable[[Any], T]) -> Computed[T]:
    """A field given by a pure method of the row's other fields."""
    return Computed(function)


def derived(
    definition: Callable[[], Member[T]],
    *,
    key: Callable[[], Mapping[str, Field[Any, Any] | Member[Any]]] | None = None,
    init: Literal[False] = False,
) -> Derived[T]:
    """A field that tailrace keeps on this row. Both lambdas run once every model is declared.

    `key` names the source's field for each of this entity's key fields, where their names differ.
    `init` only tells type checkers that the constructor does not take the field.
    """
    return Derived(definition, key)


class EntityOptions(TypedDict, total=False):
    """The keywords of an entity's class statement."""

    table: Table
    pk: str
    sk: str
    tag: tuple[str, str | Sequence[str]]
    indexes: IndexTemplates
    # These three describe the projection that keeps the entity's derived fields.
    name: str
    schema_version: int
    source: SourceName


@dataclass_transform(kw_only_default=True, field_specifiers=(attr, from_key, derived))
class Entity(Row):
    """A kind of row that the application writes. A subclass with no options only lends its fields."""

    def __init_subclass__(cls, **options: Unpack[EntityOptions]) -> None:
        super().__init_subclass__()
        declare_annotated(cls, options)


def declare_annotated(model: type[Row], options: Mapping[str, Any]) -> None:
    """Records a class whose fields are declared by annotation."""
    unassigned = take_unassigned(model)
    mark_typos(model, is_entity=True)
    _add_annotated_fields(model)
    model._tr_declare(options, unassigned)


def _add_annotated_fields(model: type[Row]) -> None:
    """Makes a field of each annotation. A plain value that is assigned beside it is the default."""
    scope = Scope.of_caller(model.__module__)
    for name, annotation in inspect.get_annotations(model).items():
        if is_class_variable(annotation):
            continue
        field = vars(model).get(name)
        if not isinstance(field, Descriptor):
            field = Attr(default=field)
            field.name = name
        if name in vars(model):
            delattr(model, name)  # set anew, so that fields keep the order of their annotations
        setattr(model, name, field)
        if isinstance(field, Attr):
            field.annotation = annotation
            field.scope = scope
