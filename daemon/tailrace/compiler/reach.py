"""What a user's function can reach by name, through any of the user's code that it refers to.

No code is run, so what a function finds only at run time is missed.
"""

import dis
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from tailrace.compiler.fingerprints.modules import UserModules

_ALWAYS_CALLED = {"__call__", "__init__"}
_DEFINITIONS = (FunctionType, BuiltinFunctionType, type)
_PLAIN = (str, bytes, int, float, type(None))
_CONTAINERS = (list, tuple, set, frozenset)
_TAKES_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}


class Reach:
    """The attributes that all that code names, and the objects that it leads to."""

    def __init__(self, function: object, modules: UserModules) -> None:
        self.attributes: set[str] = set()
        self.texts: set[str] = set()  # constants, which may be names for `getattr` or `match`
        self._modules = modules
        self._values: dict[int, Any] = {}
        self._namespaces: list[Mapping[str, object]] = []  # in which only what some code names counts
        waiting = [function]
        while waiting:
            value = waiting.pop()
            if self._is_new(value):
                self._values[id(value)] = value
                waiting += self._behind(value)
            if not waiting:
                wanted = self.attributes | _ALWAYS_CALLED
                named = [space[name] for space in self._namespaces for name in wanted & space.keys()]
                waiting = list(filter(self._is_new, named))

    def includes(self, module: str, name: str) -> bool:
        """Whether it reaches the function or class that a module defines under this name."""
        defined = (value for value in self._values.values() if issubclass(type(value), _DEFINITIONS))
        return any(value.__name__ == name and value.__module__ == module for value in defined)

    def _is_new(self, value: object) -> bool:
        return id(value) not in self._values and not issubclass(type(value), _PLAIN)

    def _behind(self, value: Any) -> list[object]:
        kind = type(value)  # `isinstance` would ask the object, and so set a lazy one going
        if kind is FunctionType:
            return self._behind_function(value)
        if kind in (MethodType, staticmethod, classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if kind is property:
            return [value.fget]
        if kind is partial:
            return [value.func, *value.args, *value.keywords.values()]
        if issubclass(kind, dict):
            return list(dict.values(value))
        for container in _CONTAINERS:
            if issubclass(kind, container):
                return list(container.__iter__(value))
        bases = value.__mro__ if issubclass(kind, type) else kind.__mro__
        own = [vars(base) for base in bases if self._modules.has_class(base)]
        self._namespaces += own
        if kind is ModuleType or (own and not issubclass(kind, type)):
            with suppress(Exception):  # it has slots, or stands in for something that is not there
                self._namespaces.append(dict(object.__getattribute__(value, "__dict__")))
        return []

    def _behind_function(self, function: FunctionType) -> list[object]:
        found: list[object] = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        found.append(vars(function).get("__wrapped__"))
        registry = vars(function).get("registry")  # of `singledispatch`
        if type(registry) is MappingProxyType:
            found += registry.values()
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable is not set yet
                found.append(cell.cell_contents)
        if self._modules.has_function(function):
            for code in _with_nested(function.__code__):
                steps = dis.get_instructions(code)
                self.attributes.update(step.argval for step in steps if step.opname in _TAKES_ATTRIBUTE)
                self.texts.update(_texts_in(code.co_consts))
                found += [function.__globals__[name] for name in function.__globals__.keys() & code.co_names]
        return found


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _texts_in(constants: tuple[object, ...]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple):
            yield from _texts_in(constant)
