"""Finds the projections whose items the first release may have misread. Each is rebuilt once."""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.functions import UserFunction
from tailrace.plan.keys import Template
from tailrace.plan.members import Feed, Sum
from tailrace.plan.projections import Projection, ProjectorPlan, Storage, ViewPlan


class Defect(NamedTuple):
    """Something that the first release got wrong about a projection."""

    description: str


class _Use(NamedTuple):
    """What a projection takes from one entity."""

    entity: EntityPlan
    read: set[str]
    copied: set[str]
    checks_key: bool  # an item whose fields do not give its key was always a dead letter


def misread_by_first_release(projection: Projection) -> Defect | None:
    """Returns why the values that the first release stored can be wrong. None if they cannot."""
    if isinstance(projection, ViewPlan):
        uses = [_use_by_view(projection, feed) for feed in projection.feeds if not feed.element]
        if projection.storage is Storage.EMBEDDED:
            uses.append(_Use(projection.rows, read=set(), copied=set(), checks_key=True))
    elif isinstance(projection, ProjectorPlan) and projection.mapper and not projection.element:
        uses = [_use_by_projector(projection)]
    else:
        return None  # a consumer stores no values, and that release had no elements
    reasons = chain.from_iterable(map(_reasons, uses))
    return next(map(Defect, reasons), None)


def _use_by_view(view: ViewPlan, feed: Feed) -> _Use:
    read = set(feed.binding.values())
    if feed.where:
        read.update(feed.where.fields)
    copied: set[str] = set()
    if view.copy:
        copied.update(column.field for column in view.copy.columns)
    for aggregate in view.aggregates:
        if aggregate.feed is not feed:
            continue
        if aggregate.where:
            read.update(aggregate.where.fields)
        if isinstance(aggregate, Sum):
            if aggregate.field:
                read.add(aggregate.field)
        else:
            if aggregate.by:
                read.add(aggregate.by)
            copied.update(column.field for column in aggregate.columns)
    return _Use(feed.entity, read=read | copied, copied=copied, checks_key=feed.one_to_one)


def _use_by_projector(projector: ProjectorPlan) -> _Use:
    read = set(projector.key)
    if projector.where:
        read.update(projector.where.fields)
    if isinstance(projector.mapper, UserFunction):
        read |= projector.mapper.reads
    return _Use(projector.entity, read=read, copied=set(), checks_key=bool(projector.key))


def _reasons(use: _Use) -> Iterator[str]:
    entity = use.entity
    if entity.key.selective and not (entity.tag or entity.view or use.checks_key):
        yield f"it took items for {entity.name} whose key {entity.key} cannot give"
    if entity.tag and not entity.tag[0].isascii():
        yield f"it could not read the tag of {entity.name}, whose name is not ASCII"
    for field in _with_inputs(entity, use.read):
        place = f"{entity.name}.{field.name}"
        if field.attribute and not field.attribute.isascii():
            yield f"it could not read {place}, whose attribute's name is not ASCII"
        if field.compute:
            if field.kind.name in ("set", "any"):
                yield f"it left out the items for which {place} is an empty set"
        elif field.attribute is None:
            if _split_differently(use, field.name):
                yield f"it may have taken the wrong part of the key {entity.key} for {place}"
        elif field.name in use.copied and field.default == set():
            yield f"it left out the items for which {place} is an empty set"


def _with_inputs(entity: EntityPlan, names: set[str]) -> list[FieldPlan]:
    """Returns these fields, and those that the computed ones among them read."""
    found = set(names)
    for name in names:
        compute = entity.fields[name].compute
        if isinstance(compute, UserFunction):
            found |= compute.reads
    return [entity.fields[name] for name in sorted(found)]


def _split_differently(use: _Use, name: str) -> bool:
    """Returns whether the first release could have taken another part of the key for this field."""
    key = use.entity.key
    if key.repeats_a_field and not use.checks_key:
        return True
    for template in key.templates:
        for place, slot in enumerate(template.slots):
            if slot.field == name and not (_settled(template, place) and _settled(template, place + 1)):
                return True
    return False


def _settled(template: Template, count: int) -> bool:
    """Returns whether the first `count` slots end in one place only, which the first release found too."""
    if count in (0, len(template.slots)):
        return True
    if template.untyped.plain_from_left(count) or template.untyped.plain_from_right(count):
        return True
    # Without a delimiter= it ended each slot as early as it could, which is right for a number.
    return template.plain_from_left(count) and not any(slot.excludes for slot in template.slots)
