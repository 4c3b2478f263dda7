"""Checks and lowers an element: each map of a list, as a source row."""

from dataclasses import replace
from typing import cast

from tailrace.compiler.classes import check_class
from tailrace.compiler.fields import check_computed_cycles, check_places, fingerprint_computed, lower_field
from tailrace.compiler.problems import DeclarationError
from tailrace.compiler.resolver import Resolver
from tailrace.model.elements import Element, ElementOptions, Inherited
from tailrace.model.entities import Attr, Derived
from tailrace.model.fields import Field
from tailrace.plan.entities import ANY, EntityPlan, FieldOf, FieldPlan
from tailrace.plan.keys import KeyShape


def lower_element(resolver: Resolver, model: type[Element]) -> EntityPlan:
    problems = resolver.problems
    label = model.__name__
    check_class(problems, model)
    problems.check_options(label, model._tr_options, ElementOptions.__annotations__)
    listed_in = _list(resolver, model._tr_options.get("of"))

    fields: dict[str, FieldPlan] = {}
    for name, declared in model._tr_fields.items():
        with problems.at(f"{label}.{name}"):
            if isinstance(declared, Derived) or (isinstance(declared, Attr) and declared.in_key):
                raise DeclarationError(
                    "an element has no key and no derived fields; declare it on the entity, and tr.inherit it"
                )
            if isinstance(declared, Inherited):
                fields[name] = _inherited(resolver, name, declared.source, listed_in.rows)
            else:
                fields[name] = lower_field(model, name)
    for base in model.__mro__:
        for name, value in vars(base).items():
            if isinstance(value, Field):
                problems.add(f"{label}.{name}", f"it only names a field; write {name} = tr.inherit({value})")
    check_computed_cycles(problems, model)
    check_places(problems, label, fields.values())

    element = EntityPlan(
        label, listed_in.rows.table, KeyShape(()), fields, model._tr_wrap, element_of=listed_in
    )
    fingerprint_computed(problems, model, element)
    return element


def _list(resolver: Resolver, reference: object) -> FieldOf:
    if reference is None:
        raise DeclarationError("it names no list; write `class Line(tr.Element, of=Order.lines)`")
    field = resolver.field(reference)
    kind = field.kind
    if kind.name != "list" or (kind.present_element or ANY).name not in ("map", "any"):
        raise DeclarationError(
            f"of={reference} is {kind}; name a list[dict[str, Any]], or use tr.each() for plain values"
        )
    return FieldOf(resolver.original(resolver.owner(reference)), field.name)


def _inherited(resolver: Resolver, name: str, reference: object, holder: EntityPlan) -> FieldPlan:
    """The field is not read yet. If it is a derived one, its kind comes with `renew_inherited`."""
    field = resolver.declared_field(reference)
    owner = resolver.original(resolver.owner(reference))
    around = holder
    while around is not owner:
        if around.element_of is None:
            raise DeclarationError(f"{reference} is from another entity; inherit a field of {holder.name}")
        around = around.element_of.rows
    return FieldPlan(name, field.kind, None, field.optional, inherited=FieldOf(owner, field.name))


def renew_inherited(element: EntityPlan) -> None:
    """Gives each inherited field the kind that its origin has by now."""
    fields = cast(dict[str, FieldPlan], element.fields)
    for name, field in fields.items():
        if field.inherited:
            fields[name] = replace(field, kind=field.origin.kind)
