"""The maps in an item's list, as images of their own."""

from collections.abc import Iterator
from copy import deepcopy

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan
from tailrace.plan.values import Item, Key, Value


class ElementImage(Image):
    """One map's fields. Its key is that of its item, followed by its place in each list around it."""

    __slots__ = ("_around",)

    def __init__(self, entity: EntityPlan, key: Key, item: Item, around: Image) -> None:
        super().__init__(entity, key, item)
        self._around = around

    def private_copy(self) -> Image:
        return ElementImage(self.entity, self.key, self.item, self._around)

    def __missing__(self, name: str) -> Value:
        inherited = self.entity.fields[name].inherited
        if inherited is None:
            return super().__missing__(name)
        around = self._around
        while isinstance(around, ElementImage) and around.entity is not inherited.rows:
            around = around._around
        value = deepcopy(around[inherited.name])  # a user's function may change what it reads
        self[name] = value
        return value


def source_rows(rows: EntityPlan, item: Image) -> Iterator[Image]:
    """Yields the item's elements of this kind, or else the item. Raises `BadRecord` if one is no map."""
    if rows.element_of is None:
        yield item
        return
    holder, name = rows.element_of
    for around in source_rows(holder, item):
        for place, element in enumerate(around[name] or ()):
            if not isinstance(element, dict):
                raise BadRecord(f"{holder.name}.{name} has an element that is no map, and so no {rows.name}")
            yield ElementImage(rows, (*around.key, place), encode_item(element), around)
