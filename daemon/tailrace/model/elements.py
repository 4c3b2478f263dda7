"""Elements: the maps in a list, read as source rows."""

from collections.abc import Sequence
from typing import Any, TypedDict, TypeVar, Unpack, dataclass_transform

from tailrace.model.entities import Attr, attr, declare_annotated
from tailrace.model.fields import Field
from tailrace.model.rows import Row

T = TypeVar("T")


class Inherited(Attr[T]):
    """A field of an element that comes from the item around it."""

    def __init__(self, source: object) -> None:
        super().__init__()
        self.source = source


def inherit(field: Field[Any, T]) -> Attr[T]:
    """A field of an element that has the value of this field of its item."""
    return Inherited(field)


class ElementOptions(TypedDict, total=False):
    """The keywords of an element's class statement."""

    of: Field[Any, Sequence[Any] | None]


@dataclass_transform(kw_only_default=True, field_specifiers=(attr, inherit))
class Element(Row):
    """Each map in the list `of`. A subclass with no options only lends its fields."""

    def __init_subclass__(cls, **options: Unpack[ElementOptions]) -> None:
        super().__init_subclass__()
        declare_annotated(cls, options)
