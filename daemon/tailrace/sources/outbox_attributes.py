"""Which attributes projections read, and so which ones an outbox row must carry."""

from collections.abc import Collection

from tailrace.plan.entities import REVISION, STAMP, EntityPlan, TablePlan
from tailrace.plan.projections import Plan, Projection, ProjectorPlan, ViewPlan
from tailrace.plan.values import Key

_WHOLE_PREFIX = "_tr_whole:"  # in `carry`, before an entity's name; no attribute may begin so


def outbox_readers(plan: Plan) -> list[Projection]:
    """Returns the projections whose source is the outbox.

    A view that only the client keeps is one too, since verify needs the log for it.
    """
    return [projection for projection in plan.projections.values() if projection.source == "outbox"]


def carried_attributes(plan: Plan) -> frozenset[str]:
    """Returns the attributes that an outbox row's images must hold for these models."""
    names = {attribute.name for table in plan.source_tables for attribute in table.key}
    for projection in outbox_readers(plan):
        for entity in projection.entities:
            names |= attributes_read(projection, entity)
        if reads_raw(projection):
            names.update(_WHOLE_PREFIX + entity.name for entity in projection.entities)
        if isinstance(projection, ViewPlan) and not projection.storage.owns_items:
            fields = projection.rows.fields.values()
            names |= {STAMP, REVISION}
            names |= {field.attribute or "" for field in fields if field.derived}
    return frozenset(names)


def reads_raw(projection: Projection) -> bool:
    """Whether it reads attributes that no model declares."""
    return isinstance(projection, ProjectorPlan) and projection.reads_raw


def is_carried_whole(plan: Plan, carry: Collection[str], table: TablePlan, key: Key) -> bool:
    """Whether a head asks for every attribute of the item with this key."""
    asked = (entity for entity in plan.entities.values() if _WHOLE_PREFIX + entity.name in carry)
    return any(entity.table == table and entity.key.fits(key) for entity in asked)


def attributes_read(projection: Projection, entity: EntityPlan) -> set[str]:
    """Returns the attributes of an entity that a projection reads. A function may read any."""
    if isinstance(projection, ProjectorPlan):
        return set(entity.attributes)
    names = projection.fields_read(entity)
    is_only_an_owner = isinstance(projection, ViewPlan) and entity not in (
        *projection.sources,
        *projection.parents,
    )
    if not is_only_an_owner:
        names.update(entity.key.fields)
    return entity.attributes_behind(names)
