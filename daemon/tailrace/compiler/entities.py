"""Checks and lowers an entity and its fields."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, get_args, get_origin

from tailrace.compiler.classes import check_class
from tailrace.compiler.functions import code_of, lower_function, takes_one
from tailrace.compiler.kinds import check_value, is_optional, kind_of, resolve
from tailrace.compiler.options import attribute_name, several, text_bytes
from tailrace.compiler.problems import AlreadyReported, DeclarationError, Problems
from tailrace.compiler.resolver import Resolver
from tailrace.compiler.templates import KeyLowering, check_key_attributes, usable_fields
from tailrace.model.entities import Attr, Computed, Derived, Entity, EntityOptions
from tailrace.model.typos import Typo
from tailrace.plan.entities import ANY, EntityPlan, FieldPlan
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
            fields[name] = _field(model, name)
    _check_computed_cycles(problems, model)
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
    # Last, since a function's fingerprint describes the fields and the key that it reads.
    for name, field in fields.items():
        declared = model._tr_fields[name]
        if field.compute and isinstance(declared, Computed):
            with problems.at(f"{label}.{name}"):
                fields[name] = replace(field, compute=lower_function(declared, field.compute, model, entity))
    return entity


def _field(model: type[Entity], name: str) -> FieldPlan:
    field = model._tr_fields[name]
    if isinstance(field, Typo):
        raise DeclarationError(field.advice)
    if isinstance(field, Derived):
        return FieldPlan(name, ANY, attribute=name, optional=True, derived=True)
    if isinstance(field, Computed):
        return _computed_field(model, name, field)
    if isinstance(field, Attr):
        return _stored_field(name, field)
    raise DeclarationError(
        "an entity holds what tailrace keeps only as tr.derived(lambda: ...); wrap it in that"
    )


def _stored_field(name: str, field: Attr[Any]) -> FieldPlan:
    annotation = None
    if field.annotation is not None:
        annotation = resolve(field.scope, field.annotation)
    if get_origin(annotation) is Derived:
        raise DeclarationError("it has no definition; assign tr.derived(lambda: ...)")
    if get_origin(annotation) is not Attr:
        fix = f"{name}: Attr[{_as_written(field.annotation)}]"
        raise DeclarationError(
            f"it is not annotated as an Attr; write `{fix}`, or ClassVar if it is no field"
        )
    (hint,) = get_args(annotation)
    kind = kind_of(hint)
    if field.default is not None:
        check_value(field.default, kind, "the field")
    stored_as = name if field.stored_as is None else field.stored_as
    attribute: str | None = attribute_name(stored_as)
    if field.in_key:
        attribute = None
    return FieldPlan(name, kind, attribute, optional=is_optional(hint), default=field.default)


def _as_written(annotation: object) -> str:
    """Returns the type to suggest inside `Attr[...]`, without the names of modules."""
    if annotation is None or annotation in (Attr, "Attr", "tr.Attr"):
        return "str"
    if isinstance(annotation, str):
        return annotation
    return re.sub(r"\b\w+\.", "", inspect.formatannotation(annotation))


def _computed_field(model: type[Entity], name: str, field: Computed[Any]) -> FieldPlan:
    function = field.function
    is_plain = inspect.isfunction(function) and not inspect.iscoroutinefunction(function)
    if not (is_plain and takes_one(function)):
        raise DeclarationError(
            f"a computed field is a plain method of the row; write `def {name}(self) -> str`"
        )
    if "return" not in function.__annotations__:
        raise DeclarationError(f"it has no return type; write `def {name}(self) -> str`")
    hint = resolve(field.scope, function.__annotations__["return"])
    return FieldPlan(
        name,
        kind_of(hint),
        attribute=None,
        optional=is_optional(hint),
        compute=lambda values: function(model._tr_wrap(values)),
        code=code_of(field.source, model),
    )


def _check_computed_cycles(problems: Problems, model: type[Entity]) -> None:
    reads = {}
    for name, field in model._tr_fields.items():
        if isinstance(field, Computed):
            reads[name] = sorted(field.source.reads)
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        cycle = error.args[1]
        problems.add(
            f"{model.__name__}.{cycle[0]}",
            f"computed fields form a cycle ({' -> '.join(cycle)}); compute one from stored fields",
        )


def _tag(tag: Any, fields: Mapping[str, FieldPlan]) -> tuple[tuple[str, str], tuple[str, ...]]:
    """Returns the type attribute with the value that the client writes, and its other values."""
    if not _is_tag(tag):
        raise DeclarationError(
            f"tag= is {tag!r}; give the attribute and its text, "
            'as in tag=("type", "post") or tag=("type", ("post", "reply"))'
        )
    attribute, values = tag
    for field in fields.values():
        if field.attribute == attribute and field.kind.name != "text":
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
    by_attribute: dict[str, FieldPlan] = {}
    for field in fields.values():
        with problems.at(f"{label}.{field.name}"):
            in_key = field.name in key.fields
            if in_key and field.optional:
                raise DeclarationError("a field of the primary key cannot be optional; remove `| None`")
            if not (in_key or field.attribute or field.compute):
                raise DeclarationError(
                    f"from_key() finds no {{{field.name}}} in {key}; add it there, or store the field"
                )
            if field.attribute and not field.derived:
                first = by_attribute.setdefault(field.attribute, field)
                if first is not field:
                    raise DeclarationError(
                        f"{first.name} is stored in attribute {field.attribute} too; give each its own"
                    )
    # A field may read a whole key attribute, as long as no template is built from it under another value.
    shapes = [key, *indexes.values()]
    in_templates: set[str] = set()
    for shape in shapes:
        in_templates.update(shape.fields)
    stored = {attribute: field for attribute, field in by_attribute.items() if field.name in in_templates}
    check_key_attributes(problems, label, shapes, stored)
