"""Aliases: one entity, view or element in a second role."""

from typing import TypeVar, cast

from tailrace.errors import ModelError
from tailrace.model.call_sites import calling_line
from tailrace.model.rows import Row

R = TypeVar("R", bound=Row)


def alias(model: type[R], role: str) -> type[R]:
    """The same rows under another name, so that one view can read them twice."""
    if not (
        isinstance(model, type) and issubclass(model, Row) and isinstance(role, str) and role.isidentifier()
    ):
        advice = 'tr.alias takes a class and a word for its role, as in tr.alias(Comment, "reply")'
        raise ModelError([f"{calling_line()}: {advice}"])
    # As a subclass it has the same fields, and each of them knows which of the two it was named through.
    namespace = {"__module__": model.__module__, "_tr_alias_of": aliased(model)}
    return cast(type[R], type(role, (aliased(model),), namespace))


def aliased(model: type[R]) -> type[R]:
    """Returns the class that an alias stands for, and any other class itself."""
    original: type[R] = vars(model).get("_tr_alias_of", model)
    return original
