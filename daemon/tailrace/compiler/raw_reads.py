"""Finds out whether a consumer reads a change's raw images, which are then kept whole wherever it waits."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType

from tailrace.compiler.fingerprints.modules import UserModules

_RAW_IMAGES = {"raw_old", "raw_new"}


def names_raw_images(consumer: object, modules: UserModules) -> bool:
    """Returns whether the consumer names one, or any of the user's code that it refers to does.

    No code is run, so what it finds only at run time is missed. Reading a partial image then fails loudly.
    """
    names: set[str] = set()
    seen: set[int] = set()
    holders: list[ModuleType | type] = []  # of which only the attributes that some code names count
    waiting = [consumer]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, FunctionType):
                own = set(_names_in(value.__code__)) if modules.has_function(value) else set()
                names |= own
                waiting += _referred_to(value, own)
            elif isinstance(value, MethodType | staticmethod | classmethod):
                waiting += [value.__func__, getattr(value, "__self__", None)]
            elif isinstance(value, partial):
                waiting += [value.func, *value.args, *value.keywords.values()]
            elif isinstance(value, ModuleType):
                holders += [value] if modules.has_namespace(vars(value)) else []
            else:
                kind = value if isinstance(value, type) else type(value)
                holders += [base for base in kind.__mro__ if modules.has_class(base)]
        if not waiting:
            wanted = {*names, "__call__", "__init__"}
            members = [vars(holder)[name] for holder in holders for name in wanted & vars(holder).keys()]
            waiting = [member for member in members if id(member) not in seen]
    return not names.isdisjoint(_RAW_IMAGES)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant in _RAW_IMAGES:
            yield constant  # as for `getattr`


def _referred_to(function: FunctionType, names: set[str]) -> list[object]:
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not set yet
            found.append(cell.cell_contents)
    return found
