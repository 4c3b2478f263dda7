"""Checks and lowers cascades. They delete the application's items, so whatever is in doubt is refused."""

from collections.abc import Mapping
from itertools import permutations
from typing import Any

from tailrace.compiler.options import flag
from tailrace.compiler.problems import DeclarationError, Problems, show
from tailrace.compiler.references import check_guard_fits, require_comparable
from tailrace.compiler.resolver import Resolver, snake_case
from tailrace.model.joins import Cascade, CascadeOptions
from tailrace.model.rows import Row
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.functions import UserFunction
from tailrace.plan.joins import Reference
from tailrace.plan.projections import CascadePlan, Plan, Projection, ViewPlan

_OWN_IDS = ("id", "uuid", "guid")  # names that say nothing of whose they are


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
    read = {*via, *(where.fields if where else ())}
    if derived := child.derived_behind(read):
        raise DeclarationError(
            f"it reads the derived field {child.name}.{min(derived)}, which lags behind its sources, so it "
            "could take a child that should stay; name a stored field, or declare a chain of cascades"
        )
    reference = Reference(resolver.original(child), via, resolver.original(parent))
    if reference.child is reference.parent and via == parent.key.fields:
        raise DeclarationError(
            f"each {child.name} would be its own parent; give bind= the field that names the parent, "
            f"as in {{{child.name}.parentId: {parent.name}.{via[-1]}}}"
        )
    check_guard_fits(child, {*read, *child.key.fields})
    return CascadePlan(
        name=identity.name,
        schema_version=identity.schema_version,
        reference=reference,
        where=where,
        cleared=_cleared(child, via) if flag("clear", options.get("clear", False)) else (),
        ignore_ttl=flag("ignore_ttl", options.get("ignore_ttl", False)),
    )


def _entity(resolver: Resolver, model: object) -> EntityPlan:
    if not (isinstance(model, type) and issubclass(model, Row)):
        raise DeclarationError("it takes the parent's class and the child's, as in tr.cascade(User, Post)")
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
                f"key; put the parent first, or give bind= all of it, with {child.name}.<field>: "
                f"{parent.name}.{name}"
            )
        given = bound[name]
        require_comparable(f"{child.name}.{given.name}", given, f"{parent.name}.{name}", parent.fields[name])
    return tuple(bound[name].name for name in parent.key.fields)


def _namesakes(resolver: Resolver, parent: EntityPlan, child: EntityPlan) -> dict[str, FieldPlan]:
    names = [name for name in parent.key.fields if name in child.fields and not child.fields[name].derived]
    for name in names:
        if (
            _may_be_its_own(name, child)
            and child is not parent
            and not _share_partition_by(name, parent, child)
        ):
            raise DeclarationError(
                f"{child.name}.{name} may be its own {name} and not its {parent.name}'s; name the field "
                f"that points there, with bind={{{child.name}.<field>: {parent.name}.{name}}}"
            )
    return {name: resolver.settled_field(child, name) for name in names}


def _may_be_its_own(name: str, child: EntityPlan) -> bool:
    """Whether a field may identify the child itself, as `id` and a last `slug` do, and `userId` does not."""
    if name in child.key.fields[:-1]:
        return False
    if name.lower() in _OWN_IDS:
        return True
    return name in child.key.fields and not name.lower().endswith("id")


def _share_partition_by(name: str, parent: EntityPlan, child: EntityPlan) -> bool:
    same_template = parent.table == child.table and parent.key.templates[0] == child.key.templates[0]
    return same_template and name in parent.key.partition_fields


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
    """Returns the bound attributes that a child can do without, and the index attributes made from them.

    The others stay, as a tenant does. The reference is broken all the same.
    """
    bound = [child.fields[name] for name in via if name not in child.key.fields]
    if not bound:
        raise DeclarationError(
            f"the key of {child.name} holds all that is bound, so none of it can be cleared; remove clear="
        )
    fields = [field for field in bound if field.attribute and field.optional and field.default is None]
    if bound[-1] not in fields:
        raise DeclarationError(
            f"clear=True removes {child.name}.{bound[-1].name}, so that must be stored, optional and "
            "without a default; add `| None` to its type"
        )
    names = [field.name for field in fields]
    paths = {(field.attribute or "", *field.path) for field in fields}
    for index in child.indexes.values():
        for template in index.templates:
            made_of = [child.fields[slot.field] for slot in template.slots]
            if any(field.name in names or _may_read(field, names) for field in made_of):
                paths.add((template.attribute,))
    return tuple(sorted(path for path in paths if path[0] not in child.key.attributes))


def _may_read(field: FieldPlan, names: list[str]) -> bool:
    return isinstance(field.compute, UserFunction) and not set(field.compute.reads).isdisjoint(names)


def check_cascades(problems: Problems, plan: Plan) -> None:
    _check_client_is_not_needed(problems, plan)
    for clearing, deleting in permutations(plan.cascades, 2):
        if clearing.cleared and not deleting.cleared and _may_share_children(clearing, deleting):
            problems.add(
                clearing.name,
                f"it clears children that {deleting.name} deletes, and whichever came first would win; give "
                "each a where=, of which one is the other's opposite, as ~ makes it",
            )


def _may_share_children(one: CascadePlan, other: CascadePlan) -> bool:
    """Whether the first clears what the other finds its children by, and no predicates keep them apart."""
    if one.child is not other.child:
        return False
    bound = [one.child.fields[name] for name in other.reference.via]
    takes_reference = any((field.attribute, *field.path) in one.cleared for field in bound)
    return takes_reference and (one.where is None or other.where is None or one.where == other.where)


def _check_client_is_not_needed(problems: Problems, plan: Plan) -> None:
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
