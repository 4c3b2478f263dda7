"""Projectors and exports, which give rows to a sink, and consumers, which are handed each change."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import update_wrapper, wraps
from typing import Any, Generic, NoReturn, TypeVar, Unpack, cast

from tailrace.errors import ModelError
from tailrace.model.assignments import to_be_assigned
from tailrace.model.call_sites import Scope, calling_line
from tailrace.model.fields import Field, Predicate
from tailrace.model.functions import FirstSeen, calling_module, source_of
from tailrace.model.members import EventOptions
from tailrace.model.rows import Row
from tailrace.plan.changes import Change, SourceName
from tailrace.plan.values import Value

E = TypeVar("E", bound=Row)
A = TypeVar("A")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])


class _SharedOptions(EventOptions, Generic[E], total=False):
    """The keywords of all three. A sink that keeps state takes none that chooses among changes."""

    where: Predicate[E]
    name: str
    schema_version: int
    source: SourceName
    fields: Field[E, Any] | Sequence[Field[E, Any]]
    backfill: bool


class ProjectorOptions(_SharedOptions[E], total=False):
    """The keywords of `tr.projector`, beside `sink`."""

    key: Field[E, Any] | Sequence[Field[E, Any]]
    options: Mapping[str, Value]


class ExportOptions(ProjectorOptions[E], total=False):
    """The keywords of `tr.export`, beside `sink`."""

    whole: bool


class ConsumerOptions(_SharedOptions[E], total=False):
    """The keywords of `tr.consumer`."""

    raw: bool


@dataclass(frozen=True, eq=False, repr=False)
class Export:
    """A projector with no mapper."""

    entity: object
    options: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"tr.export({getattr(self.entity, '__name__', None) or repr(self.entity)})"

    def __call__(self, function: object) -> NoReturn:
        raise ModelError(
            [f"{calling_line()}: {self!r} takes no mapper; assign it to a name, or write `@tr.projector`"]
        )

    @property
    def label(self) -> str:
        return repr(self)


class Declared(Generic[A, R]):
    """A declared function, which can still be called."""

    def __init__(self, function: Callable[[A], R], entity: object, options: Mapping[str, Any]) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.label: str = getattr(function, "__name__", type(function).__name__)
        self.entity = entity
        self.options = options
        self.source = source_of(function)
        self.declared_in = calling_module()
        self.first_seen: FirstSeen = {}
        self.scope = Scope.of_caller(getattr(function, "__module__", ""))

    def __call__(self, argument: A, /) -> R:
        return self.function(argument)


class Projector(Declared[A, R]):
    """A mapper under `@tr.projector`."""


class Consumer(Declared[A, Awaitable[None]]):
    """An async function under `@tr.consumer`."""


class MissingEntity:
    """A function whose decorator was given no entity. It stands in the module, for the compiler to report."""

    def __init__(self, label: str, advice: str) -> None:
        self.label = label
        self.advice = advice


_unapplied: ContextVar[dict[object, str]] = ContextVar("unapplied_decorators")


@contextmanager
def unapplied_decorators() -> Iterator[Mapping[object, str]]:
    """Collects a problem for each decorator that is made inside the block, and meets no function."""
    problems: dict[object, str] = {}
    token = _unapplied.set(problems)
    try:
        yield problems
    finally:
        _unapplied.reset(token)


def _catches_typos(example_arguments: str) -> Callable[[F], F]:
    """Makes a decorator notice that it was written with no arguments, or with no `@`."""

    def wrap(make_decorator: F) -> F:
        name = f"tr.{make_decorator.__name__}"

        @wraps(make_decorator)
        def checked(*arguments: Any, **options: Any) -> Any:
            if arguments and inspect.isfunction(arguments[0]):
                advice = f"its decorator names no entity; write `@{name}({example_arguments})`"
                return MissingEntity(arguments[0].__name__, advice)
            decorator = make_decorator(*arguments, **options)
            unapplied = _unapplied.get({})
            unapplied[decorator] = f"{calling_line()}: {name}(...) decorates no function; put `@` before it"

            def apply(function: Any) -> Any:
                unapplied.pop(decorator, None)
                return decorator(function)

            return apply

        return cast(F, checked)

    return wrap


@_catches_typos("TheEntity, sink=...")
def projector(
    entity: type[E], *, sink: str, **options: Unpack[ProjectorOptions[E]]
) -> Callable[[Callable[[E], R]], Projector[E, R]]:
    """Keeps one record in `sink` for each row. The mapper is pure; None keeps the row out."""
    return lambda mapper: Projector(mapper, entity, {"sink": sink, **options})


def export(entity: type[E], *, sink: str, **options: Unpack[ExportOptions[E]]) -> Export:
    """Gives `sink` each row's stored and derived fields, or with `whole=True` every attribute."""
    return to_be_assigned(Export(entity, {"sink": sink, **options}), "export")


@_catches_typos("TheEntity")
def consumer(
    entity: type[E], **options: Unpack[ConsumerOptions[E]]
) -> Callable[[Callable[[Change[E]], Awaitable[None]]], Consumer[Change[E]]]:
    """Calls an async function with each change, at least once and in order for each item."""
    return lambda function: Consumer(function, entity, options)
