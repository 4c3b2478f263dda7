"""What a user's function can reach by name, through any of the user's code that it refers to.

No code is run, so what a function finds only at run time is missed.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

from tailrace.compiler.fingerprints.modules import UserModules

_ALWAYS_CALLED = {"__call__", "__init__"}
_DEFINITIONS = (FunctionType, BuiltinFunctionType, type)
_PLAIN = (str, bytes, int, float, type(None))


class Reach:
    """The names in all that code, and the objects that they lead to."""

    def __init__(self, function: object, modules: UserModules) -> None:
        self.names: set[str] = set()  # of variables and attributes
        self.texts: set[str] = set()  # constants, which may be names for `getattr` or `match`
        self._modules = modules
        self._values: dict[int, object] = {}
        self._namespaces: list[Mapping[str, object]] = []  # in which only what some code names counts
        waiting = [function]
        while waiting:
            value = waiting.pop()
            if self._is_new(value):
                self._values[id(value)] = value
                waiting += self._behind(value)
            if not waiting:
                wanted = self.names | _ALWAYS_CALLED
                named = [space[name] for space in self._namespaces for name in wanted & space.keys()]
                waiting = list(filter(self._is_new, named))

    def includes(self, module: str, name: str) -> bool:
        """Whether it reaches the function or class that a module defines under this name."""
        defined = (value for value in self._values.values() if isinstance(value, _DEFINITIONS))
        return any(value.__name__ == name and value.__module__ == module for value in defined)

    def _is_new(self, value: object) -> bool:
        return id(value) not in self._values and not isinstance(value, _PLAIN)

    def _behind(self, value: object) -> list[object]:
        if isinstance(value, FunctionType):
            return self._behind_function(value)
        if isinstance(value, MethodType | staticmethod | classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if isinstance(value, dict):
            return list(dict.values(value))
        if isinstance(value, list | tuple | set | frozenset):
            return list(value)
        if isinstance(value, ModuleType):
            self._namespaces.append(vars(value))
            return []
        kind = value if isinstance(value, type) else type(value)
        own = [vars(base) for base in kind.__mro__ if self._modules.has_class(base)]
        self._namespaces += own
        if own and kind is not value and any("__dict__" in space for space in own):
            self._namespaces.append(vars(value))
        return []

    def _behind_function(self, function: FunctionType) -> list[object]:
        found: list[object] = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        found.append(vars(function).get("__wrapped__"))
        found += vars(function).get("registry", {}).values() if "dispatch" in vars(function) else []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable is not set yet
                found.append(cell.cell_contents)
        if self._modules.has_function(function):
            for code in _with_nested(function.__code__):
                self.names.update(code.co_names)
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
