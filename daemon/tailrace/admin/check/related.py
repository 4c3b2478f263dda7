"""Joins, lookups and cascades, in words."""

from collections.abc import Iterator
from dataclasses import replace

from tailrace.admin.check.phrases import column_names
from tailrace.admin.wording import HOUR
from tailrace.operators.cascade.tombstones import TOMBSTONE_SECONDS
from tailrace.operators.entries.costs import side_label
from tailrace.plan.joins import Join, JoinSide, Lookup, Reference
from tailrace.plan.predicates import Condition, Junction
from tailrace.plan.projections import CascadePlan, Plan, ViewPlan


def describe_join(join: Join) -> Iterator[str]:
    left, right = join.sides
    equal = " and ".join(
        f"{side_label(join, left)}.{ours} = {side_label(join, right)}.{theirs}"
        for ours, theirs in zip(left.on, right.on, strict=True)
    )
    yield f"Row for each {side_label(join, left)} and {side_label(join, right)} with {equal}"
    for side in join.sides:
        if side.where:
            yield f"only for each {side_label(join, side)} where {side.where}"
    if join.where:
        yield f"only for a pair where {_with_labels(join, join.where)}"
    for side in join.sides:
        if side.columns:
            yield f"with {column_names(side.columns)} from the {side_label(join, side)}"
    yield "the items of both sides are listed in the state table, with the fields that the view reads"


def _with_labels(join: Join, condition: Condition) -> Condition:
    """Returns a condition on a pair, with each field under the name that the models give its side."""

    def labelled(name: str) -> str:
        side, field = join.side_and_field(name)
        return f"{side_label(join, side)}.{field}"

    # From the inside out, and with no recursion, since a chain of `&` may be of any length.
    nested = [condition]
    for part in nested:
        nested += part.parts if isinstance(part, Junction) else ()
    renamed: dict[int, Condition] = {}
    for part in reversed(nested):
        if isinstance(part, Junction):
            renamed[id(part)] = replace(part, parts=tuple(renamed[id(inner)] for inner in part.parts))
        else:
            other = labelled(part.other) if part.other else None
            renamed[id(part)] = replace(part, field=labelled(part.field), other=other)
    return renamed[id(condition)]


def lookup_advice(join: Join) -> list[str]:
    """Returns why a lookup would serve better, if each item of one side has at most one match."""
    single = [side for side in join.sides if _is_joined_on_its_key(side)]
    if not single:
        return []
    parent = side_label(join, single[-1])
    child = side_label(join, join.other(single[-1]))
    return [
        f"the join value is the whole key of {parent}, so a view of {child} with tr.lookup is cheaper",
        f"a lookup has no hot spot either: here each {child} of one {parent} checks the same entry",
        f"but its row stays while there is no {parent}, and its where= cannot test the {parent}",
    ]


def _is_joined_on_its_key(side: JoinSide) -> bool:
    return set(side.entity.key.fields) <= set(side.on)


def describe_lookup(view: ViewPlan, lookup: Lookup) -> Iterator[str]:
    reference = lookup.reference
    parent = reference.parent.name
    copied = ", ".join(f"{parent}.{column.field}" for column in lookup.columns)
    holder = "row" if view.storage.owns_items else reference.child.name
    found = f"the {_parent_name(reference)} with {_pointing(reference)}"
    yield (
        f"Lookup {column_names(lookup.columns)}: {copied} of {found}; "
        f"absent while there is none, and written again on each {holder} when that changes"
    )


def _parent_name(reference: Reference) -> str:
    """In a tree, the entity's name would not say which of the two is meant."""
    return "parent" if reference.parent is reference.child else reference.parent.name


def _pointing(reference: Reference) -> str:
    """Returns how the child's fields name the parent."""
    parent, child = reference.parent.name, reference.child.name
    if reference.parent is reference.child:
        parent, child = "parent", "child"
    pairs = zip(reference.parent.key.fields, reference.via, strict=True)
    return " and ".join(f"{parent}.{key} = {child}.{via}" for key, via in pairs)


def cascade_topics(plan: Plan, cascade: CascadePlan) -> dict[str, list[str]]:
    """Returns exactly what a cascade takes from the application, and what it never does."""
    parent, child = _parent_name(cascade.reference), cascade.child.name
    verb = "clears" if cascade.cleared else "deletes"
    return {
        verb: list(_taken(plan, cascade)),
        "never": list(_spared(cascade)),
        "restore": [
            f"it keeps nothing of what it {verb}, and putting the {parent} back restores nothing; "
            f"turn on point-in-time recovery for table {cascade.child.table.name}"
        ],
        "rebuild": [
            f"lists each {child} anew, and {verb} only those whose {parent} it has seen removed",
            "verify lists the others that have none; only `verify --repair --delete-orphans` takes those",
        ],
    }


def _taken(plan: Plan, cascade: CascadePlan) -> Iterator[str]:
    parent, child = cascade.parent, cascade.child
    children = f"every {child.name} in table {child.table.name} with {_pointing(cascade.reference)}"
    if cascade.where:
        children += f", where {cascade.where}"
    if cascade.cleared:
        yield f"{', '.join('.'.join(path) for path in cascade.cleared)} from {children}"
    else:
        yield children
    by_ttl = "by anything but TTL" if cascade.ignore_ttl else "by anything, TTL included"
    yield f"when that {_parent_name(cascade.reference)} is deleted from table {parent.table.name}, {by_ttl}"
    hours = TOMBSTONE_SECONDS // HOUR
    yield f"also any such {child.name} that is written afterwards, for at least {hours} hours"
    following = [other.name for other in plan.cascades if other.parent is child]
    if following and not cascade.cleared:
        yield f"each deleted {child.name} in turn sets off {', '.join(following)}"


def _spared(cascade: CascadePlan) -> Iterator[str]:
    parent, child = _parent_name(cascade.reference), cascade.child.name
    if cascade.cleared:
        yield f"deletes an item, or changes one that is no {child}"
    else:
        yield f"deletes an item that is no {child}"
    yield f"touches any {child} whose {parent} exists or has come back, or that points elsewhere by then"
    yield f"touches one whose {parent} never existed, went before the first build, or was malformed"
