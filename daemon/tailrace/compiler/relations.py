"""Checks and lowers read relations, whose keys must let the client read them back."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tailrace.compiler.options import flag, several, whole_number
from tailrace.compiler.problems import AlreadyReported, DeclarationError, Problems, show, suggest
from tailrace.compiler.resolver import Resolver
from tailrace.model.members import MemberOptions
from tailrace.model.relations import Children, ChildrenOptions, Edge, Refs, Relation, Versioned
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.keys import KeyShape, Slot
from tailrace.plan.members import Aggregate, Feed, Top
from tailrace.plan.projections import ViewPlan
from tailrace.plan.relations import ChildrenPlan, Direction, EdgePlan, RefsPlan, RelationPlan, VersionedPlan

DEFAULT_LIMIT = 20
DEFAULT_MAX_LIMIT = 100


def lower_relation(resolver: Resolver, name: str, relation: Relation) -> RelationPlan:
    if isinstance(relation, Children):
        return _children(resolver, name, relation)
    if isinstance(relation, Refs):
        return _refs(resolver, name, relation)
    if isinstance(relation, Edge):
        return _edge(resolver, name, relation)
    assert isinstance(relation, Versioned)
    return _versioned(resolver, name, relation)


def _can_query(key: KeyShape, known: Collection[str]) -> bool:
    """Returns whether these fields are exactly the partition key's, and some leading ones of the sort key."""
    leading = set(key.fields[: len(known)])
    return set(known) == leading and key.partition_fields <= leading


def _key_fields_by_source(feed: Feed) -> dict[str, str]:
    """Returns the view's key field for each field of the source that gives one."""
    return {source_field: key_field for key_field, source_field in feed.binding.items()}


def _is_list(aggregate: Aggregate) -> bool:
    return isinstance(aggregate, Top) and aggregate.is_list


def _children(resolver: Resolver, name: str, relation: Children[Any, Any]) -> ChildrenPlan:
    parent = resolver.rows(relation.parent)
    child = resolver.rows(relation.child)
    options = relation.options
    _check_children_options(resolver.problems, name, options)
    if "bind" in options:
        binding = _bind_option(resolver, parent, child, options["bind"])
    else:
        binding = {field: field for field in child.key.fields if field in parent.key.fields}
    _check_partition(parent, child, binding)
    max_limit = whole_number("max_limit", options.get("max_limit", DEFAULT_MAX_LIMIT))
    limit = whole_number("limit", options.get("limit", min(DEFAULT_LIMIT, max_limit)))
    if limit > max_limit:
        raise DeclarationError(f"limit={limit} is above max_limit={max_limit}; lower it, or raise max_limit=")
    descending = flag("descending", options.get("descending", False))
    return ChildrenPlan(name, parent, child, binding, limit, max_limit, descending)


def _check_children_options(problems: Problems, name: str, options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option == "index":
            problems.add(name, "children are not read through a GSI; remove index=, or use tr.edge")
        elif option in MemberOptions.__annotations__:
            problems.add(name, f"children are only read, and nothing is maintained; remove {option}=")
        else:
            problems.check_options(name, {option: value}, ChildrenOptions.__annotations__)


def _bind_option(resolver: Resolver, parent: EntityPlan, child: EntityPlan, given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise DeclarationError("bind= is not a dict; write bind={Child.field: Parent.field}")
    binding = {}
    for of_child, of_parent in given.items():
        child_field = resolver.field(of_child, child, role="bind=")
        parent_field = resolver.field(of_parent, parent, role="bind=")
        binding[child_field.name] = parent_field.name
    return binding


def _check_partition(parent: EntityPlan, child: EntityPlan, binding: Mapping[str, str]) -> None:
    """Checks that the binding selects many children, in the parent's own partition."""
    partition = child.key.templates[0]
    in_partition = [slot.field for slot in partition.slots]
    if set(child.key.fields) <= set(in_partition):
        raise DeclarationError(
            f"a partition holds at most one {child.name}, so this is not to-many; read it by key"
        )
    unbound = [field for field in in_partition if field not in binding]
    if unbound:
        for index, shape in child.indexes.items():
            namesakes = [field for field in shape.fields if field in parent.key.fields]
            if _can_query(shape, binding or namesakes):
                raise DeclarationError(
                    f"the binding goes through the GSI {index}; use tr.edge with inverse={index!r}"
                )
        raise DeclarationError(f"{child.name}'s partition-key field {unbound[0]} is unbound; add it to bind=")
    if set(child.key.fields) <= set(binding):
        raise DeclarationError(
            f"the binding is the whole key of one {child.name}; bind less, or read it by key"
        )
    if not _can_query(child.key, binding):
        raise DeclarationError(
            f"the bound fields do not start {child.key}; bind only leading fields of that key"
        )
    # Compared by their literals, fields and widths alone.
    of_child = partition.with_slots(lambda slot: Slot(binding[slot.field], slot.width))
    of_parent = parent.key.templates[0].with_slots(lambda slot: Slot(slot.field, slot.width))
    if of_child.parts != of_parent.parts:
        raise DeclarationError(
            f"{child.name} is under {partition}, not {parent.name}'s partition; give both one pk"
        )


class _KeyParts(NamedTuple):
    """Where a list can take its target's fields from, by the target's names for them."""

    from_element: Mapping[str, str | None]
    from_owner: Mapping[str, str]
    fix: str  # for a key field that neither gives


def _refs(resolver: Resolver, name: str, relation: Refs[Any, Any]) -> RefsPlan:
    owner = resolver.owner(relation.field)
    target = resolver.rows(relation.target)
    field = owner.fields.get(relation.field.name)
    if field is None or (field.derived and field.kind.name == "any"):
        raise AlreadyReported
    top = _list_in(resolver.view_of(owner), field)
    if top:
        parts = _parts_of_entries(relation, top, target)
    elif field.kind.name in ("list", "set") and target.key.fields:
        element = _element_field(resolver, relation, field, target)
        namesakes = {own: own for own in owner.fields}
        parts = _KeyParts({element.name: None}, namesakes, fix=f"give {owner.name} a field of that name")
    else:
        raise DeclarationError(
            f"{relation.field} is {field.kind}, not a list of ids; name a list, a set or a tr.top"
        )
    from_element = {}
    from_owner = {}
    for needed in target.key.fields:
        if needed in parts.from_element:
            from_element[needed] = parts.from_element[needed]
        elif needed in parts.from_owner:
            from_owner[needed] = parts.from_owner[needed]
        else:
            raise DeclarationError(
                f"{relation.field} does not give {needed}, which {target.name}'s key needs; {parts.fix}"
            )
    return RefsPlan(name, owner, field.name, target, from_element, from_owner)


def _list_in(view: ViewPlan | None, field: FieldPlan) -> Top | None:
    """Returns the top that keeps its list in this field, if there is one."""
    if view is None:
        return None
    for aggregate in view.aggregates:
        if isinstance(aggregate, Top) and aggregate.is_list and aggregate.attribute == field.attribute:
            return aggregate
    return None


def _parts_of_entries(relation: Refs[Any, Any], top: Top, target: EntityPlan) -> _KeyParts:
    listed = top.feed.entity
    if listed is not target:
        raise DeclarationError(f"{relation.field} lists {listed.name}, not {target.name}; name that")
    copied = {column.field: column.attribute for column in top.columns if column.preview is None}
    return _KeyParts(copied, _key_fields_by_source(top.feed), fix="copy it into the list's item")


def _element_field(
    resolver: Resolver, relation: Refs[Any, Any], field: FieldPlan, target: EntityPlan
) -> FieldPlan:
    """Returns the target's key field that a list of plain ids fills."""
    if relation.element is None:
        element = target.fields[target.key.fields[-1]]
    else:
        element = resolver.field(relation.element, target, role="element=")
    if element.name not in target.key.fields or element.kind != field.kind.present_element:
        raise DeclarationError(
            f"{relation.field} is {field.kind}, which cannot fill {element.name} in {target.key}; "
            "set element= to the key field that it lists"
        )
    return element


def _edge(resolver: Resolver, name: str, relation: Edge[Any]) -> EdgePlan:
    rows = resolver.rows(relation.rows)
    start = tuple(resolver.field(field, rows, role="start=").name for field in several(relation.start))
    end = tuple(resolver.field(field, rows, role="end=").name for field in several(relation.end))
    if not start or not end or set(start) & set(end):
        raise DeclarationError("start= and end= must name different fields; give each end its own")
    forward = Direction(rows, index=None, near=start, far=end)
    _check_reads_back(forward, "the edge")
    if relation.inverse is None:
        return EdgePlan(name, forward, inverse=None)
    if isinstance(relation.inverse, str):
        inverse = _inverse_by_index(forward, relation.inverse)
    else:
        inverse = _inverse_by_view(resolver, forward, resolver.rows(relation.inverse))
    _check_reads_back(inverse, "the inverse")
    return EdgePlan(name, forward, inverse)


def _inverse_by_index(forward: Direction, index: str) -> Direction:
    rows = forward.rows
    if index not in rows.indexes:
        raise DeclarationError(
            f"{rows.name} has no templates for index {index}; {suggest(index, rows.indexes)}"
        )
    return Direction(rows, index, near=forward.far, far=forward.near)


def _inverse_by_view(resolver: Resolver, forward: Direction, mirror: EntityPlan) -> Direction:
    if mirror is forward.rows:
        raise DeclarationError(
            f"both directions name {mirror.name}; give inverse= a view with the key flipped, or a GSI"
        )
    names = _mirrored_names(resolver, forward.rows, mirror)
    for field in (*forward.near, *forward.far):
        if field not in names:
            raise DeclarationError(
                f"the inverse does not read back: {mirror.name}'s key lacks {field}; add it"
            )
    near = tuple(names[field] for field in forward.far)
    far = tuple(names[field] for field in forward.near)
    return Direction(mirror, index=None, near=near, far=far)


def _check_reads_back(direction: Direction, what: str) -> None:
    rows = direction.rows
    key = rows.key
    if direction.index:
        key = rows.indexes[direction.index]
    gives_far_end = set(direction.far) <= {*key.fields, *rows.key.fields}
    if not (_can_query(key, direction.near) and gives_far_end):
        raise DeclarationError(
            f"{what} does not read back through {rows.name}'s key {key}; start that key with "
            f"{', '.join(direction.near)} and put {', '.join(direction.far)} in its sort key"
        )


def _mirrored_names(resolver: Resolver, rows: EntityPlan, mirror: EntityPlan) -> dict[str, str]:
    """Returns the mirror's key field for each field of the edge. It copies the edge, or the edge's source."""
    mirror_view = resolver.view_of(mirror)
    edge_view = resolver.view_of(rows)
    if mirror_view and mirror_view.copy and not mirror_view.remembers:
        feed = mirror_view.copy.feed
        names = _key_fields_by_source(feed)
        if feed.entity is rows and feed.where is None:
            return names
        if edge_view and edge_view.copy:
            edge_feed = edge_view.copy.feed
            if edge_feed.entity is feed.entity and edge_feed.where == feed.where:
                return {own: names[source] for own, source in edge_feed.binding.items() if source in names}
    raise DeclarationError(
        f"the inverse does not read back: {mirror.name} is not one row for each {rows.name}; "
        "make it a view of that with only keys and copies, and no predicate"
    )


def _versioned(resolver: Resolver, name: str, relation: Versioned[Any, Any]) -> VersionedPlan:
    if relation.latest is relation.history:
        raise DeclarationError(
            f"latest and history are both {show(relation.latest)}; declare a view for each"
        )
    source = resolver.owner(relation.version)
    version = resolver.field(relation.version).name
    latest = _snapshot_view(resolver, relation.latest, source)
    history = _snapshot_view(resolver, relation.history, source)
    in_latest = _key_fields_by_source(latest.feeds[0])
    in_history = _key_fields_by_source(history.feeds[0])
    if version in in_latest:
        raise DeclarationError(
            f"the key of {latest.rows.name} holds {version}, so it is not one row; remove it there"
        )
    if version not in in_history:
        raise DeclarationError(
            f"the key of {history.rows.name} lacks the version field {version}; add it to its sort key"
        )
    if not (history.copy and history.copy.history):
        raise DeclarationError(f"{history.rows.name} would drop old versions; set history=True on it")
    binding = {in_history[field]: own for field, own in in_latest.items() if field in in_history}
    if len(binding) < len(in_latest) or not _can_query(history.key, binding):
        raise DeclarationError(
            f"{history.key} does not list one {latest.rows.name}'s versions; start it with that key's fields"
        )
    holds_highest = all(
        isinstance(top, Top) and top.by == version and top.descending for top in latest.aggregates
    )
    if not (holds_highest or latest.feeds[0].one_to_one):
        raise DeclarationError(
            f"{latest.rows.name} does not hold the highest version; use tr.latest(..., by={relation.version})"
        )
    return VersionedPlan(name, source, latest.rows, history.rows, in_history[version], binding)


def _snapshot_view(resolver: Resolver, model: object, source: EntityPlan) -> ViewPlan:
    """Returns the view of a model, which must hold plain values of `source` alone."""
    rows = resolver.rows(model)
    view = resolver.view_of(rows)
    if not rows.view or view is None or [feed.entity for feed in view.feeds] != [source]:
        raise DeclarationError(f"{rows.name} is not a view of {source.name} alone; name one that is")
    if view.feeds[0].where or any(aggregate.where or _is_list(aggregate) for aggregate in view.aggregates):
        raise DeclarationError(
            f"{rows.name} has a collection or a predicate, but must be a plain snapshot; remove it"
        )
    return view
