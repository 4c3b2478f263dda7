"""Checks lookups, and groups those that read the same parent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tailrace.compiler.options import attribute_name
from tailrace.compiler.problems import DeclarationError
from tailrace.compiler.references import check_guard_fits, fields_in_order, keyed_rows, require_comparable
from tailrace.compiler.resolver import Resolver
from tailrace.model.joins import LookupMember
from tailrace.plan.changes import SourceName
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.joins import Lookup, Reference
from tailrace.plan.members import Column


class CheckedLookup(NamedTuple):
    """One looked-up field, with its references resolved."""

    place: str  # as messages name it: `Post.authorName`
    row_field: FieldPlan
    column: Column
    parent: EntityPlan
    child: EntityPlan | None  # whose fields `via` names; None if the parent's key has none
    via: tuple[str, ...]


def check_lookup(
    resolver: Resolver, label: str, name: str, member: LookupMember[Any], child: EntityPlan | None = None
) -> CheckedLookup:
    """Checks the lookup `name` of the class `label`. Its `via` must be of `child`, if that is given."""
    attribute = attribute_name(member.attribute(name))
    field = resolver.field(member.subject)
    parent = keyed_rows(resolver.owner(member.subject), "looked up")
    references = fields_in_order("via=", member.via)
    wanted = parent.key.fields
    if len(references) != len(wanted):
        raise DeclarationError(
            f"via= must name a field for each key field of {parent.name}, in order: "
            f"{', '.join(wanted) or 'none'}"
        )
    via = []
    for reference, key_field in zip(references, parent.key.fields, strict=True):
        given = resolver.field(reference, child, role="via=")
        child = resolver.owner(reference)
        require_comparable(reference, given, f"{parent.name}.{key_field}", parent.fields[key_field])
        via.append(given.name)
    return CheckedLookup(
        place=f"{label}.{name}",
        row_field=FieldPlan(name, field.kind, attribute, optional=True),
        column=Column(attribute, field.name),
        parent=resolver.original(parent),
        child=child,
        via=tuple(via),
    )


def lower_lookups(
    resolver: Resolver, members: Sequence[CheckedLookup], child: EntityPlan, source: SourceName
) -> tuple[Lookup, ...]:
    """Returns a lookup for each way to a parent, so that all of its fields come with one write."""
    problems = resolver.problems
    groups: dict[tuple[EntityPlan, tuple[str, ...]], list[CheckedLookup]] = {}
    for checked in sorted(members, key=lambda checked: checked.column.attribute):
        if checked.child not in (None, child):
            problems.add(checked.place, f"via= is from another entity; use a field of {child.name}")
        elif source != "streams":
            problems.add(
                checked.place,
                'a lookup follows its own writes, which the outbox cannot see; set source="streams"',
            )
        else:
            groups.setdefault((checked.parent, checked.via), []).append(checked)
    lookups = []
    for (parent, via), group in groups.items():
        reference = Reference(resolver.original(child), via, parent)
        with problems.at(group[0].place):
            check_guard_fits(reference.child, via, further_tests=len(group))
        lookups.append(Lookup(reference, tuple(checked.column for checked in group)))
    return tuple(lookups)
