"""Finds the cascades and exports that no variable holds. The compiler would never see one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from tailrace.model.call_sites import calling_line, calling_module_names

D = TypeVar("D")


class _Made(NamedTuple):
    """A declaration, and where it was made."""

    declared: object
    function: str
    line: str
    module_names: Mapping[str, object]


_made: ContextVar[list[_Made]] = ContextVar("declarations_made")


def to_be_assigned(declared: D, function: str) -> D:
    """Notes that `tr.<function>` has made a declaration, and returns that."""
    _made.get([]).append(_Made(declared, function, calling_line(), calling_module_names()))
    return declared


@contextmanager
def unassigned_declarations() -> Iterator[list[str]]:
    """By the end of the block, lists a problem for each one made in it that no module has a name for."""
    problems: list[str] = []
    made: list[_Made] = []
    token = _made.set(made)
    try:
        yield problems
    finally:
        _made.reset(token)
    problems += [
        f"{line}: {declared!r} has no name of its own, and so would never run; write "
        f"`name = tr.{function}(...)` at the top level, with no comma after it"
        for declared, function, line, module_names in made
        if not any(value is declared for value in module_names.values())
    ]
