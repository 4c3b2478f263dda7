"""Checks and lowers cascades. They delete the application's items, so whatever is in doubt is refused."""

from collections.abc import Mapping
from typing import Any

from tailrace.compiler.options import flag
from tailrace.compiler.problems import DeclarationError, Problems, show
from tailrace.compiler.references import check_guard_fits, require_comparable
from tailrace.compiler.resolver import Resolver, snake_case
from tailrace.model.joins import Cascade, CascadeOptions
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.functions import UserFunction
from tailrace.plan.joins import Reference
from tailrace.plan.projections import CascadePlan, Plan, Projection, ViewPlan


def lower_cascade(resolver: Resolver, declared: Cascade) -> CascadePlan:
    label = repr(declared)
    options = declared.options
    resolver.problems.check_options(label, options, CascadeOptions.__annotations__)
    parent = _entity(resolver, declared.parent)
    child = _entity(resolver, declared.child)
    default_name = f"{snake_case(parent.name)}_{snake_case(child.name)}"
    identity = resolver.identity(label, {"name": default_name, **options, "source": "streams"})
    via = _via(resolver, parent, child, options)
    where = resolver.where(options, child)
    if where and (derived := child.derived_behind(where.fields)):
        raise DeclarationError(
            f"where= reads the derived field {child.name}.{min(derived)}, which is absent for a moment after "
            "each put, so it could pick a child that should stay; test a stored field"
        )
    reference = Reference(resolver.original(child), via, resolver.original(parent))
    if reference.child is reference.parent and via == parent.key.fields:
        raise DeclarationError(
            f"each {child.name} would be its own parent; give bind= the field that names the parent, "
            f"as in {{{child.name}.parentId: {parent.name}.{via[-1]}}}"
        )
    check_guard_fits(child, {*via, *(where.fields if where else ())})
    return CascadePlan(
        name=identity.name,
        schema_version=identity.schema_version,
        reference=reference,
        where=where,
        cleared=_cleared(child, via) if flag("clear", options.get("clear", False)) else (),
        ignore_ttl=flag("ignore_ttl", options.get("ignore_ttl", False)),
    )


def _entity(resolver: Resolver, model: object) -> EntityPlan:
    rows = resolver.rows(model)
    if rows.view:
        raise DeclarationError(f"{rows.name} is a view, whose rows follow its sources; name an entity")
    if rows.element_of:
        raise DeclarationError(f"{rows.name} is a map in a list, and no item; name an entity")
    return rows


def _via(
    resolver: Resolver, parent: EntityPlan, child: EntityPlan, options: Mapping[str, Any]
) -> tuple[str, ...]:
    """Returns the child's field for each of the parent's key fields."""
    if not parent.key.fields:
        raise DeclarationError(
            f"the key of {parent.name} has no field, so every {child.name} would be its child; name a parent "
            "that a field of the child points to"
        )
    if options.get("bind") is None:
        bound = _namesakes(resolver, parent, child)
    else:
        bound = _bound(resolver, parent, child, options["bind"])
    for name in parent.key.fields:
        if name not in bound:
            raise DeclarationError(
                f"nothing of {child.name} gives {parent.name}.{name}, and a child names its parent's whole "
                f"key; give bind= all of it, with {child.name}.<field>: {parent.name}.{name}"
            )
        given = bound[name]
        require_comparable(f"{child.name}.{given.name}", given, f"{parent.name}.{name}", parent.fields[name])
    return tuple(bound[name].name for name in parent.key.fields)


def _namesakes(resolver: Resolver, parent: EntityPlan, child: EntityPlan) -> dict[str, FieldPlan]:
    names = [name for name in parent.key.fields if name in child.fields and not child.fields[name].derived]
    return {name: resolver.settled_field(child, name) for name in names}


def _bound(resolver: Resolver, parent: EntityPlan, child: EntityPlan, bind: object) -> dict[str, FieldPlan]:
    example = f"write bind={{{child.name}.<field>: {parent.name}.{parent.key.fields[0]}}}"
    if not isinstance(bind, Mapping):
        raise DeclarationError(f"bind= is {show(bind)}; {example}")
    bound: dict[str, FieldPlan] = {}
    for ours, theirs in bind.items():
        if resolver.owner(ours) is not child or resolver.owner(theirs) is not parent:
            raise DeclarationError(
                f"bind= maps {ours} to {theirs}, and takes the child's field first; {example}"
            )
        name = resolver.declared_field(theirs).name
        if name not in parent.key.fields:
            raise DeclarationError(f"{theirs} is not in the key {parent.key}; bind the parent's key fields")
        if name in bound:
            raise DeclarationError(f"bind= has two fields for {theirs}; declare a cascade for each")
        bound[name] = resolver.field(ours)
    return bound


def _cleared(child: EntityPlan, via: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    """Returns the bound attributes outside the child's own key, and the index attributes made from them."""
    names = [name for name in dict.fromkeys(via) if name not in child.key.fields]
    if not names:
        raise DeclarationError(
            f"the key of {child.name} holds all that is bound, so none of it can be cleared; remove clear="
        )
    paths = set()
    for name in names:
        field = child.fields[name]
        if field.attribute is None or field.derived:
            raise DeclarationError(
                f"{child.name}.{name} is not a stored field, so it cannot be cleared; bind one"
            )
        if not field.optional or field.default is not None:
            raise DeclarationError(
                f"{child.name}.{name} must be optional, since clear=True removes it; add `| None` to "
                "its type, and give it no default"
            )
        paths.add((field.attribute, *field.path))
    for index in child.indexes.values():
        for template in index.templates:
            made_of = [child.fields[slot.field] for slot in template.slots]
            if any(field.name in names or _may_read(field, names) for field in made_of):
                paths.add((template.attribute,))
    return tuple(sorted(path for path in paths if path[0] not in child.key.attributes))


def _may_read(field: FieldPlan, names: list[str]) -> bool:
    return isinstance(field.compute, UserFunction) and not set(field.compute.reads).isdisjoint(names)


def check_cascades(problems: Problems, plan: Plan) -> None:
    """A cascade's writes do not go through the client, so nothing may rely on that for its children."""
    for cascade in plan.cascades:
        child = cascade.child
        cause = f"its writes bypass the client, and {child.name} feeds"
        for projection in plan.projections.values():
            if projection.source == "outbox" and child in projection.entities:
                problems.add(
                    cascade.name, f'{cause} {projection.name} by the outbox; give that source="streams"'
                )
            if child in _followed_by_client(projection):
                problems.add(
                    cascade.name, f'{cause} a mutation member of {projection.name}; use mode="stream"'
                )
            elif not cascade.cleared and _has_mutation_members_on(projection, child):
                problems.add(
                    cascade.name,
                    f"its deletes bypass the client, which must set aside the mutation members of a deleted "
                    f'{child.name}; give those mode="stream"',
                )


def _has_mutation_members_on(projection: Projection, owner: EntityPlan) -> bool:
    return (
        isinstance(projection, ViewPlan) and projection.rows is owner and bool(projection.mutation_aggregates)
    )


def _followed_by_client(projection: Projection) -> tuple[EntityPlan, ...]:
    if isinstance(projection, ViewPlan) and "mutation" in projection.operators:
        return projection.mutation_part.sources
    return ()
