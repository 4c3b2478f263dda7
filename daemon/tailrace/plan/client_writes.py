"""What the client's write of an entity depends on."""

from collections.abc import Iterable

from tailrace.plan.entities import EntityPlan
from tailrace.plan.projections import ViewPlan


def inputs_of(entity: EntityPlan, views: Iterable[ViewPlan]) -> set[str]:
    """Returns the attributes that the entity's keys, and these views' mutation members, are worked out from.

    A write of an item that exists is on condition that they are unchanged.
    """
    names = set(entity.key.fields)
    for index in entity.indexes.values():
        names.update(index.fields)
    for view in views:
        names |= view.mutation_part.fields_read(entity)
    # A write of a field inside a map sets the whole map, so the rest of that must be as it was read.
    maps = {field.attribute for field in entity.fields.values() if field.attribute and field.path}
    return comparable(entity, entity.attributes_behind(names) | maps)


def comparable(entity: EntityPlan, attributes: Iterable[str]) -> set[str]:
    """Returns those of the attributes that the application can change."""
    derived = {field.attribute for field in entity.fields.values() if field.derived}
    return {name for name in attributes if name not in derived and name not in entity.key.attributes}
