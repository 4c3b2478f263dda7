"""Checks and lowers an entity and its fields."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tailrace.compiler.classes import check_class
from tailrace.compiler.fields import check_computed_cycles, check_places, fingerprint_computed, lower_field
from tailrace.compiler.options import attribute_name, several, text_bytes
from tailrace.compiler.problems import AlreadyReported, DeclarationError, Problems
from tailrace.compiler.resolver import Resolver
from tailrace.compiler.templates import KeyLowering, check_key_attributes, usable_fields
from tailrace.model.entities import Derived, Entity, EntityOptions
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.keys import KeyShape


def lower_entity(resolver: Resolver, model: type[Entity]) -> EntityPlan:
    """Returns the entity's plan. Its derived fields are placeholders until their projection is lowered."""
    problems = resolver.problems
    label = model.__name__
    options = model._tr_options
    check_class(problems, model)
    problems.check_options(label, options, EntityOptions.__annotations__)
    fields: dict[str, FieldPlan] = {}
    for name in model._tr_fields:
        with problems.at(f"{label}.{name}"):
            fields[name] = lower_field(model, name)
    check_computed_cycles(problems, model)
    tag: tuple[str, str] | None = None
    other_tags: tuple[str, ...] = ()
    if options.get("tag") is not None:
        with problems.at(label):
            tag, other_tags = _tag(options["tag"], fields)

    table = resolver.tables.add(options.get("table"), holds_entities=True)
    keys = KeyLowering(label, table, problems)
    not_derived = [name for name, field in model._tr_fields.items() if not isinstance(field, Derived)]
    usable = usable_fields(not_derived, fields)
    key = keys.primary(options, usable)
    indexes = keys.indexes(options, usable)
    if key is None:
        raise AlreadyReported
    _check_storage(problems, label, fields, key, indexes)

    unstored = tuple(name for name in key.fields if not (fields[name].attribute or fields[name].compute))
    entity = EntityPlan(
        name=label,
        table=table.plan,
        key=replace(key, unstored=unstored),
        fields=fields,
        instantiate=model._tr_wrap,
        tag=tag,
        indexes=indexes,
        other_tags=other_tags,
    )
    fingerprint_computed(problems, model, entity)
    for name in dict.fromkeys(name for shape in (key, *indexes.values()) for name in shape.fields):
        for derived in sorted(entity.derived_behind([name])):
            problems.add(
                f"{label}.{name}",
                f"it is in a key and reads the derived field {derived}, which tailrace writes; "
                "keep that order in a tr.View",
            )
    return entity


def _tag(tag: Any, fields: Mapping[str, FieldPlan]) -> tuple[tuple[str, str], tuple[str, ...]]:
    """Returns the type attribute with the value that the client writes, and its other values."""
    if not _is_tag(tag):
        raise DeclarationError(
            f"tag= is {tag!r}; give the attribute and its text, "
            'as in tag=("type", "post") or tag=("type", ("post", "reply"))'
        )
    attribute, values = tag
    for field in fields.values():
        if field.attribute == attribute and (field.kind.name != "text" or field.path):
            raise DeclarationError(
                f"the tag's attribute is also the field {field.name}; make that an Attr[str]"
            )
    text_bytes("its tag", "".join(several(values)))
    first, *others = dict.fromkeys(several(values))
    return (attribute_name(attribute), first), tuple(others)


def _is_tag(tag: object) -> bool:
    if not (isinstance(tag, tuple) and len(tag) == 2):
        return False
    if isinstance(tag[1], set | frozenset):
        return False  # it has no first value
    values = several(tag[1])
    return bool(values) and all(isinstance(value, str) for value in values)


def _check_storage(
    problems: Problems,
    label: str,
    fields: Mapping[str, FieldPlan],
    key: KeyShape,
    indexes: Mapping[str, KeyShape],
) -> None:
    """Checks that each field has a place in the item, and each attribute one value."""
    check_places(problems, label, fields.values())
    for field in fields.values():
        with problems.at(f"{label}.{field.name}"):
            in_key = field.name in key.fields
            if in_key and field.optional:
                raise DeclarationError("a field of the primary key cannot be optional; remove `| None`")
            if not (in_key or field.attribute or field.compute):
                raise DeclarationError(
                    f"from_key() finds no {{{field.name}}} in {key}; add it there, or store the field"
                )

    # A field may read a whole key attribute, as long as no template is built from it under another value.
    shapes = [key, *indexes.values()]
    in_templates: set[str] = set()
    for shape in shapes:
        in_templates.update(shape.fields)
    stored = {
        field.attribute: field
        for field in fields.values()
        if field.attribute and (field.name in in_templates or field.path)
    }
    check_key_attributes(problems, label, shapes, stored)
