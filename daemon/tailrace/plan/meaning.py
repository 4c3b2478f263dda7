"""Describes what a projection means, with none of the names that only the models file knows.

Fingerprints of these descriptions are stored. To describe anything differently, raise `DEFINITION_FORMAT`.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import partial
from hashlib import sha256
from typing import Any, TypeAlias

from tailrace.plan.definition_text import EXPIRY_PART, PARENT_PART, part_name
from tailrace.plan.entities import EntityPlan
from tailrace.plan.functions import UserFunction
from tailrace.plan.joins import Join, JoinSide, Reference
from tailrace.plan.keys import KeyShape, Slot
from tailrace.plan.members import Aggregate, Column, Feed, Follows, Sum, Top
from tailrace.plan.predicates import Comparison, Condition
from tailrace.plan.projections import CascadePlan, Projection, ProjectorPlan, Storage, ViewPlan
from tailrace.plan.values import Value, plain

Description: TypeAlias = Any
"""Text, whole numbers, booleans and None, in nested lists."""


def fingerprint(description: Description) -> str:
    return sha256(json.dumps(description).encode()).hexdigest()[:16]


def meaning_of(projection: Projection) -> dict[str, str]:
    """Returns a fingerprint of each part. The parts are those of the definition's text."""
    if isinstance(projection, ViewPlan):
        described = _view(projection)
    elif isinstance(projection, CascadePlan):
        described = _cascade(projection)
    else:
        described = _projector(projection)
    parts: dict[str, list[Description]] = {}
    for name, description in described:
        parts.setdefault(name, []).append(description)
    return {name: fingerprint(_unordered(parts[name])) for name in sorted(parts)}


def _unordered(descriptions: Iterable[Description]) -> Description:
    return sorted(descriptions, key=json.dumps)


def _view(view: ViewPlan) -> Iterator[tuple[str, Description]]:
    other_table = None
    if view.in_other_table or len(view.tables) > 1:
        other_table = view.table.declared
    tag = None
    if view.storage is Storage.EMBEDDED:
        tag = _tag(view.rows)
    yield "key", [_key(view.key), tag, other_table]
    if len(view.tables) > 1:
        yield "sources", _unordered(map(_in_table, view.sources))
    yield "storage", [view.storage, [view.key_attributes.get(name) for name in view.key.fields]]
    for name, value in view.constants.items():
        yield f"attribute {name}", _value(value)
    for index in view.indexes:
        yield "index " + ", ".join(index.attributes), [_key(index), index.fields]
    if expiry := view.expiry:
        places = [view.key.fields.index(name) for name in expiry.fields]
        yield EXPIRY_PART, [expiry.attribute, places, expiry.function.fingerprint]
    if copy := view.copy:
        yield "rows", [_feed(view, copy.feed), _follows(copy.follows), copy.history, copy.mode]
        for column in copy.columns:
            yield f"attribute {column.attribute}", _column(copy.feed.entity, column)
    if view.join:
        yield from _join(view, view.join)
    for lookup in view.lookups:
        for column in lookup.columns:
            looked_up = _column(lookup.reference.parent, column)
            yield f"attribute {column.attribute}", ["lookup", looked_up, _parent(lookup.reference)]
    for aggregate in view.aggregates:
        yield part_name(aggregate), _aggregate(view, aggregate)


def _join(view: ViewPlan, join: Join) -> Iterator[tuple[str, Description]]:
    def describe(name: str) -> Description:
        side, field = join.side_and_field(name)
        return [side.name, describe_field(side.entity, field)]

    refused_characters = [slot.excludes for slot in view.key.slots]
    sides = [_side(view, side) for side in join.sides]
    yield "rows", ["join", sides, refused_characters, _described_condition(describe, join.where)]
    for side in join.sides:
        for column in side.columns:
            yield f"attribute {column.attribute}", [side.name, _column(side.entity, column)]


def _side(view: ViewPlan, side: JoinSide) -> Description:
    entity = side.entity
    given = [
        (place, side.binding[name]) for place, name in enumerate(view.key.fields) if name in side.binding
    ]
    return [
        _in_table(entity),
        [describe_field(entity, name) for name in side.on],
        [[place, describe_field(entity, name)] for place, name in given],
        _condition(entity, side.where),
    ]


def _parent(reference: Reference) -> Description:
    parent = reference.parent
    return [
        _in_table(parent),
        [describe_field(parent, name) for name in parent.key.fields],
        [describe_field(reference.child, name) for name in reference.via],
    ]


def _in_table(entity: EntityPlan) -> Description:
    return [_entity(entity), entity.table.declared]


def _cascade(cascade: CascadePlan) -> Iterator[tuple[str, Description]]:
    child = cascade.child
    yield PARENT_PART, _in_table(cascade.parent)
    yield "removals", cascade.ignore_ttl
    yield (
        "children",
        [_in_table(child), _parent(cascade.reference), _condition(child, cascade.where), cascade.required],
    )
    yield "effect", cascade.cleared


def removals_followed(cascade: CascadePlan) -> str:
    """Returns a fingerprint of what a cascade takes for the removal of a parent."""
    return fingerprint([_in_table(cascade.parent), cascade.ignore_ttl])


def _aggregate(view: ViewPlan, aggregate: Aggregate) -> Description:
    entity = aggregate.feed.rows
    if isinstance(aggregate, Sum):
        operation = _sum(aggregate)
    else:
        operation = _top(aggregate)
    follows = aggregate.follows
    if aggregate.mode == "stream" and {"created", "removed"} <= set(follows.events):
        follows = Follows(expiry=follows.expiry)  # such a member follows updates too
    where = _condition(entity, aggregate.where)
    return [operation, where, _follows(follows), _feed(view, aggregate.feed), aggregate.mode]


def _sum(aggregate: Sum) -> Description:
    if aggregate.field is None:
        return ["sum", None]
    return [aggregate.measure.name, describe_field(aggregate.feed.rows, aggregate.field)]


def _top(top: Top) -> Description:
    entity = top.feed.rows
    by = None
    if top.by:
        by = describe_field(entity, top.by)
    columns = _unordered([column.attribute, _column(entity, column)] for column in top.columns)
    return ["top", top.size, top.is_list, [by, top.descending], columns]


def _projector(projector: ProjectorPlan) -> Iterator[tuple[str, Description]]:
    entity = projector.rows
    yield "source", [_entity(entity), _condition(entity, projector.where), _follows(projector.follows)]
    yield "destination", [projector.sink, _value(projector.options)]
    if projector.key:
        yield "key", [describe_field(entity, name) for name in projector.key]
    if projector.watched:
        yield "watched fields", _unordered(describe_field(entity, name) for name in projector.watched)
    if isinstance(projector.mapper, UserFunction):
        yield "mapper", projector.mapper.fingerprint
    elif projector.mapper:
        yield "mapper", projector.code
    elif projector.is_whole:
        yield "mapper", "every attribute"
    for name, kind in projector.columns.items():
        yield f"column {name}", str(kind)


def _key(key: KeyShape) -> Description:
    """Describes a key's templates. A field is known by its place in the key."""
    templates = []
    for template in key.templates:
        slots = [[key.fields.index(slot.field), slot.case or slot.width] for slot in template.slots]
        templates.append([template.attribute, template.type, template.literals, slots])
    return templates


def _tag(entity: EntityPlan) -> Description:
    if not entity.tag:
        return None
    return [entity.tag[0], sorted(entity.tag_values)]


def _entity(entity: EntityPlan) -> Description:
    """Describes which items are the entity's. Where a tag tells, the types of the key's fields do not."""
    if entity.element_of:
        holder, name = entity.element_of
        return ["elements", _entity(holder), describe_field(holder, name), *_nullable_elements(holder, name)]
    key = entity.key.untyped if entity.tag else entity.key
    return [_key(key), _tag(entity), [[slot.kind, slot.excludes] for slot in key.slots]]


def _feed(view: ViewPlan, feed: Feed) -> Description:
    binding = [[describe_field(feed.rows, feed.binding[name]), name == feed.each] for name in view.key.fields]
    refused_characters = [slot.excludes for slot in view.key.slots]
    described = [_entity(feed.rows), binding, refused_characters, _condition(feed.rows, feed.where)]
    if feed.each:
        described += _nullable_elements(feed.rows, feed.binding[feed.each])
    if len(view.tables) > 1:
        described.append(feed.entity.table.declared)  # two tables may hold entities of one shape
    return described


def _nullable_elements(entity: EntityPlan, name: str) -> list[Description]:
    """Describes a list's elements if they may be null. That matters only to what goes through them."""
    element = entity.fields[name].kind.nullable_element
    return [f"{element} or null"] if element else []


def describe_field(entity: EntityPlan, name: str) -> Description:
    """Describes where a field's value comes from, and its type."""
    field = entity.fields[name]
    origin: Description
    if isinstance(field.compute, UserFunction):
        origin = ["computed", field.compute.fingerprint]
    elif field.compute:
        origin = ["computed", field.code]
    elif field.attribute:
        origin = ["attribute", field.attribute, *field.path]
    elif field.inherited:
        origin = ["inherited", field.inherited.rows.nesting, describe_field(*field.inherited)]
    else:
        origin = ["key", _settling_attributes(entity)]
    place = None
    if name in entity.key.fields:
        place = entity.key.fields.index(name)
    return [origin, place, str(field.kind), field.optional, _value(field.default)]


def _settling_attributes(entity: EntityPlan) -> Description:
    """Describes the stored fields that can decide how a key is split."""
    slots: list[Slot] = []
    for template in entity.key.templates:
        if not template.splits_one_way:
            slots += template.slots
    return [[entity.fields[slot.field].attribute, slot.kind] for slot in slots]


def _column(entity: EntityPlan, column: Column) -> Description:
    return [describe_field(entity, column.field), column.preview]


def _condition(entity: EntityPlan, condition: Condition | None) -> Description:
    return _described_condition(partial(describe_field, entity), condition)


def _described_condition(describe: Callable[[str], Description], condition: Condition | None) -> Description:
    """Describes a condition. The order of operands counts: one never reached cannot make a dead letter."""
    if condition is None:
        return None
    if isinstance(condition, Comparison):
        operand = _value(condition.value)
        if condition.other is not None:
            operand = ["field", describe(condition.other)]
        return [condition.operator, describe(condition.field), operand]
    operands = []
    for part in condition.parts:
        described = _described_condition(describe, part)
        if part.operator == condition.operator and part.operator != "not":
            operands += described[1:]  # (a & b) & c means a & b & c
        else:
            operands.append(described)
    return [condition.operator, *operands]


def _follows(follows: Follows) -> Description:
    return [sorted(follows.events), follows.expiry and "removed" in follows.events]


def _value(value: Value) -> Description:
    """Describes a value as DynamoDB holds it, where 1 and 1.0 are one number."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, int | Decimal):
        return ["number", plain(value)]
    if isinstance(value, bytes):
        return ["binary", value.hex()]
    if isinstance(value, Mapping):
        return ["map", _unordered([_value(name), _value(part)] for name, part in value.items())]
    if isinstance(value, set | frozenset):
        return ["set", _unordered(map(_value, value))]
    if isinstance(value, list | tuple):
        return ["list", [_value(element) for element in value]]
    return ["other", repr(value)]
