"""What a user wrote in a class, and what an instance holds, apart from what Python adds."""

import inspect
from contextlib import suppress
from enum import EnumType
from functools import cached_property
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from tailrace.model.code.modules import UserModules
from tailrace.model.entities import Derived

_ADDED = ("_abc_impl", "_is_protocol", "_is_runtime_protocol", "__annotate__", "__annotate_func__")
_ADDED_TO_NAMED_TUPLES = ("_make", "_replace", "_asdict")


def members_of(kind: type, modules: UserModules) -> dict[str, Any]:
    skipped = set(_ADDED)
    if isinstance(kind, EnumType):
        skipped.update(kind.__members__)
    if issubclass(kind, tuple):
        skipped.update(_ADDED_TO_NAMED_TUPLES, getattr(kind, "_fields", ()))
    members = {}
    for name, value in vars(kind).items():
        if name in skipped or name.startswith("_tr_") or isinstance(value, Derived):
            continue
        if isinstance(value, MemberDescriptorType | GetSetDescriptorType):
            continue
        if _is_special(name) and not _was_written(value, modules):
            continue
        members[unmangled(name, kind)] = value
    return members


def state_of(instance: object) -> dict[str, Any]:
    kind = type(instance)
    state = dict(getattr(instance, "__dict__", {}))
    for base in kind.__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType) and "__slots__" in vars(base):
                with suppress(AttributeError):
                    state[name] = slot.__get__(instance)
    return {
        unmangled(name, kind): value
        for name, value in state.items()
        if not _is_special(name) and not isinstance(inspect.getattr_static(kind, name, None), cached_property)
    }


def unmangled(name: str, kind: type) -> str:
    """`__rate` for `_Prices__rate`, which is how Python stores it."""
    for base in kind.__mro__:
        prefix = "_" + base.__name__.lstrip("_")
        if name.startswith(prefix + "__"):
            return name.removeprefix(prefix)
    return name


def _is_special(name: str) -> bool:
    """As `__init__`, or an enum's `_value_`."""
    return name.startswith("_") and name.endswith("_")


def _was_written(member: object, modules: UserModules) -> bool:
    function = getattr(member, "__func__", member)
    if callable(function):
        function = inspect.unwrap(function)
    if not isinstance(function, FunctionType):
        return False
    generated = (
        function.__code__.co_filename.startswith("<") and "__create_fn__" in function.__code__.co_qualname
    )
    from_named_tuple = str(function.__globals__.get("__name__")).startswith("namedtuple_")
    return modules.has_namespace(function.__globals__) and not (generated or from_named_tuple)
