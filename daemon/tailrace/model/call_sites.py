"""Finds where a declaration was written, by reading the call stack.

Python offers no other way to learn a call's line, the class body that made it, or the local names that a
postponed annotation may use. Nothing here keeps a frame.
"""

import inspect
import sys
from dataclasses import dataclass
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple, get_type_hints


def is_model_module(name: object) -> bool:
    return str(name).startswith("tailrace.model.")


def _calling_frame() -> FrameType:
    """Returns the nearest frame outside this package."""
    frame = sys._getframe(1)
    while frame.f_back and is_model_module(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame


def calling_line() -> str:
    """Returns the file and line that called into this package, as a message gives them."""
    frame = _calling_frame()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def calling_module_names() -> dict[str, Any]:
    """Returns the top-level names of the module whose statement is running, through however many calls."""
    frame = _calling_frame()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals


class ClassBody(NamedTuple):
    """A class body that is running, and the line that it has reached."""

    namespace: dict[str, Any]
    line: int


def calling_class_body() -> ClassBody | None:
    """Returns the class body that called into this package, or None if a function or a module did."""
    frame = _calling_frame()
    is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
    is_module = frame.f_code.co_name == "<module>"
    if is_function or is_module or "__qualname__" not in frame.f_locals:
        return None
    return ClassBody(frame.f_locals, frame.f_lineno)


@dataclass(frozen=True)
class Scope:
    """The names that a declaration's annotations may use."""

    globals: dict[str, Any]
    locals: dict[str, Any]

    @classmethod
    def of_caller(cls, module: str) -> "Scope":
        """Returns the names of the nearest caller in `module`, or else of that module's top level."""
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_globals.get("__name__", "builtins") != module:
            frame = frame.f_back
        if frame is None:
            return cls(getattr(sys.modules.get(module), "__dict__", {}), {})
        if frame.f_locals is frame.f_globals:
            return cls(frame.f_globals, {})
        return cls(frame.f_globals, dict(frame.f_locals))

    def resolve(self, annotation: object) -> Any:
        """Returns the type that an annotation names, postponed or not."""
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, self.globals, self.locals)["it"]
