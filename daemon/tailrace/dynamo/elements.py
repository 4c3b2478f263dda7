"""The maps in an item's list, as images of their own."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan
from tailrace.plan.values import Item, Key, Value, Values


class ElementImage(Image):
    """One map's fields. Its key is that of its item, followed by its place in each list around it."""

    __slots__ = ("around",)

    def __init__(self, entity: EntityPlan, key: Key, item: Item, around: Mapping[EntityPlan, Values]) -> None:
        super().__init__(entity, key, item)
        self.around = around  # its item, and any elements that it lies within

    def private_copy(self) -> Image:
        return ElementImage(self.entity, self.key, self.item, self.around)

    def __missing__(self, name: str) -> Value:
        inherited = self.entity.fields[name].inherited
        if inherited is None:
            return super().__missing__(name)
        value = deepcopy(self.around[inherited.rows][inherited.name])  # a user's function may change it
        self[name] = value
        return value


def source_rows(rows: EntityPlan, item: Image) -> Iterator[Image]:
    """Yields the item's elements of this kind, or else the item. Raises `BadRecord` if one is no map."""
    if rows.element_of is None:
        yield item
        return
    holder, name = rows.element_of
    for outer in source_rows(holder, item):
        around: dict[EntityPlan, Values] = {holder: outer}
        if isinstance(outer, ElementImage):
            around |= outer.around
        for place, element in enumerate(outer[name] or ()):
            if element is None and holder.fields[name].kind.nullable_element:
                continue
            if not isinstance(element, dict):
                raise BadRecord(f"{holder.name}.{name} has an element that is no map, and so no {rows.name}")
            yield ElementImage(rows, (*outer.key, place), encode_item(element), around)


def inherited_values(element: Image) -> dict[str, Value]:
    """Returns its inherited fields, which its siblings share. One at fault harms only what reads it."""
    assert isinstance(element, ElementImage)
    values = {}
    for name, field in element.entity.fields.items():
        if field.inherited:
            with suppress(BadRecord):
                values[name] = element.around[field.inherited.rows][field.inherited.name]
    return values


def apart_from_its_item(rows: EntityPlan, key: Key, item: Item, inherited: Values) -> ElementImage:
    """Returns an element again, from its map and its `inherited_values`."""
    around: dict[EntityPlan, dict[str, Value]] = {}
    for name, field in rows.fields.items():
        if field.inherited and name in inherited:
            around.setdefault(field.inherited.rows, {})[field.inherited.name] = inherited[name]
    return ElementImage(rows, key, item, around)
