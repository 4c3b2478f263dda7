"""A definition in words. Workers of the first release compare this text, so not a byte of it may change."""

import re
from collections.abc import Iterable, Iterator, Mapping

from tailrace.plan.entities import EntityPlan
from tailrace.plan.joins import Join, JoinSide, Reference
from tailrace.plan.members import Aggregate, Column, Copy, Feed, Follows, Sum, Top, member_of
from tailrace.plan.predicates import Comparison, Condition
from tailrace.plan.projections import CascadePlan, Projection, ProjectorPlan, Storage, ViewPlan
from tailrace.plan.values import Value, plain

EXPIRY_PART = "expiry"
PARENT_PART = "parent"  # only a cascade has it


def definition_of(projection: Projection) -> dict[str, str]:
    """Returns the text of each part, by the part's name: `key`, `attribute likes`, and so on."""
    if isinstance(projection, ViewPlan):
        parts = _view(projection)
    elif isinstance(projection, CascadePlan):
        parts = _cascade(projection)
    else:
        parts = _projector(projection)
    texts: dict[str, list[str]] = {}
    for name, text in sorted(parts):
        texts.setdefault(name, []).append(text)
    return {name: "; ".join(texts[name]) for name in texts}


def part_name(aggregate: Aggregate) -> str:
    """Returns the name of the part that defines an aggregate."""
    return "attribute " + ", ".join(aggregate.attributes or [member_of(aggregate.attribute)])


def _view(view: ViewPlan) -> Iterator[tuple[str, str]]:
    if view.storage is Storage.EMBEDDED:
        key = _entity(view.rows)
    else:
        key = str(view.key)
    if view.in_other_table or len(view.tables) > 1:
        key += f" in {view.table.declared}"
    yield "key", key
    if len(view.tables) > 1:
        yield (
            "sources",
            ", ".join(sorted(map(_in_table, view.sources))),
        )
    yield "storage", f"{view.storage}, with key fields {literal(dict(view.key_attributes))}"
    for name, value in view.constants.items():
        yield f"attribute {name}", literal(value)
    for index in view.indexes:
        yield "index " + ", ".join(index.attributes), str(index)
    if expiry := view.expiry:
        yield EXPIRY_PART, f"{expiry.attribute}({', '.join(expiry.fields)}) {expiry.function.fingerprint}"
    if view.copy:
        yield from _copy(view.copy)
    if view.join:
        yield from _join(view.join)
    for lookup in view.lookups:
        for column in lookup.columns:
            looked_up = _column(lookup.reference.parent, column)
            yield f"attribute {column.attribute}", f"lookup of {looked_up} in {_parent(lookup.reference)}"
    for aggregate in view.aggregates:
        yield part_name(aggregate), _aggregate(aggregate)


def _copy(copy: Copy) -> Iterator[tuple[str, str]]:
    rows = _feed(copy.feed) + _follows(copy.follows)
    if copy.history:
        rows += " history"
    yield "rows", f"{rows} by {copy.mode}"
    for column in copy.columns:
        yield f"attribute {column.attribute}", _column(copy.feed.entity, column)


def _join(join: Join) -> Iterator[tuple[str, str]]:
    rows = f"pairs of {_side(join.left)} and {_side(join.right)}"
    if join.where:
        rows += f" where {join.where}"
    yield "rows", rows
    for side in join.sides:
        for column in side.columns:
            yield f"attribute {column.attribute}", f"{_column(side.entity, column)} from the {side.name}"


def _side(side: JoinSide) -> str:
    entity = side.entity
    text = f"{_in_table(entity)} on {_fields(entity, side.on)}"
    for name, source in sorted(side.binding.items()):
        text += f", giving {name}={_field(entity, source)}"
    if side.compared:
        text += f", comparing {_fields(entity, side.compared)}"
    return text + _where(entity, side.where)


def _parent(reference: Reference) -> str:
    return f"{_in_table(reference.parent)} via {_fields(reference.child, reference.via)}"


def _in_table(entity: EntityPlan) -> str:
    return f"{_entity(entity)} in {entity.table.declared}"


def _cascade(cascade: CascadePlan) -> Iterator[tuple[str, str]]:
    child = cascade.child
    yield PARENT_PART, _in_table(cascade.parent)
    yield "removals", "all but by TTL" if cascade.ignore_ttl else "all"
    via = _fields(child, cascade.reference.via)
    yield "children", f"{_in_table(child)} via {via}{_where(child, cascade.where)}"
    yield "effect", f"clear {literal(cascade.cleared)}" if cascade.cleared else "delete"


def _aggregate(aggregate: Aggregate) -> str:
    if isinstance(aggregate, Sum):
        text = _sum(aggregate)
    else:
        text = _top(aggregate)
    text += _where(aggregate.feed.rows, aggregate.where) + _follows(aggregate.follows)
    return f"{text} from {_feed(aggregate.feed)} by {aggregate.mode}"


def _sum(aggregate: Sum) -> str:
    if aggregate.field is None:
        return aggregate.measure.name
    return f"{aggregate.measure.name} of {_field(aggregate.feed.rows, aggregate.field)}"


def _top(top: Top) -> str:
    entity = top.feed.rows
    direction = "top" if top.descending else "bottom"
    text = f"{direction} {top.size}"
    if top.by:
        text += f" by {_field(entity, top.by)}"
    columns = sorted(f"{column.attribute}={_column(entity, column)}" for column in top.columns)
    return f"{text} of {', '.join(columns)}"


def _projector(projector: ProjectorPlan) -> Iterator[tuple[str, str]]:
    entity = projector.rows
    yield "source", _entity(entity) + _where(entity, projector.where) + _follows(projector.follows)
    yield "destination", f"{projector.sink or 'function'} {literal(dict(projector.options))}"
    if projector.key:
        yield "key", _fields(entity, projector.key)
    if projector.watched:
        yield "watched fields", _fields(entity, sorted(projector.watched))
    if projector.mapper:
        yield "mapper", projector.code
    elif projector.is_whole:
        yield "mapper", "every attribute"
    for name, kind in projector.columns.items():
        yield f"column {name}", str(kind)


def _entity(entity: EntityPlan) -> str:
    if entity.element_of:
        return f"each of {_field(*entity.element_of)} in {_entity(entity.element_of.rows)}"
    if not entity.tag:
        return str(entity.key)
    return f"{entity.key} with {entity.tag[0]}={' or '.join(sorted(entity.tag_values))}"


def _feed(feed: Feed) -> str:
    bindings = []
    for name, source in sorted(feed.binding.items()):
        field = _field(feed.rows, source)
        if name == feed.each:
            field = f"each {field}"
        bindings.append(f"{name}={field}")
    return f"{_entity(feed.rows)} on {', '.join(bindings)}{_where(feed.rows, feed.where)}"


def _field(entity: EntityPlan, name: str) -> str:
    field = entity.fields[name]
    if field.attribute:
        origin = field.attribute + "".join(f"[{step!r}]" for step in field.path)
    elif field.inherited:
        return f"inherited {_field(*field.inherited)}"
    elif field.compute:
        origin = f"{name}() {field.code}"
    else:
        origin = f"{name} in the key"
    text = f"{origin}:{field.kind}"
    if field.optional:
        text += "?"
    if field.default is not None:
        text += f"={literal(field.default)}"
    return text


def _fields(entity: EntityPlan, names: Iterable[str]) -> str:
    return ", ".join(_field(entity, name) for name in names)


def _column(entity: EntityPlan, column: Column) -> str:
    text = _field(entity, column.field)
    if column.preview is not None:
        text += f"[:{column.preview}]"
    return text


def _where(entity: EntityPlan, where: Condition | None) -> str:
    if where is None:
        return ""
    return f" where {where} ({_fields(entity, where.fields)})"


def _follows(follows: Follows) -> str:
    if follows.everything:
        return ""
    text = f" when {'/'.join(sorted(follows.events))}"
    if not follows.expiry:
        text += " not TTL"
    return text


def literal(value: Value) -> str:
    """Returns a value as text, with its maps and sets sorted."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{name}: {literal(part)}" for name, part in value.items())) + "}"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(literal, value))) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(literal, value)) + "]"
    if value is None or isinstance(value, str | bytes | bool | float):
        return repr(value)
    return plain(value)


def with_sets_in_order(text: str, projection: Projection) -> str:
    """Sorts the sets of the projection's predicates in a text, where the process's hash seed orders them."""
    for condition in _conditions(projection):
        for elements in _sets(condition):
            text = _sort_set(text, sorted(map(repr, elements)))
    return text


def _sort_set(text: str, elements: list[str]) -> str:
    longest_first = sorted(elements, key=len, reverse=True)
    element = "|".join(map(re.escape, longest_first))

    def in_order(match: re.Match[str]) -> str:
        if sorted(re.findall(element, match[0])) != elements:
            return match[0]
        return "{" + ", ".join(elements) + "}"

    return re.sub(rf"\{{(?:{element})(?:, (?:{element}))*\}}", in_order, text)


def _conditions(projection: Projection) -> list[Condition]:
    if not isinstance(projection, ViewPlan):
        conditions = [projection.where]
    else:
        conditions = [feed.where for feed in projection.feeds]
        conditions += [aggregate.where for aggregate in projection.aggregates]
        if join := projection.join:
            conditions += [join.where, join.left.where, join.right.where]
    return [condition for condition in conditions if condition]


def _sets(condition: Condition) -> Iterator[Iterable[Value]]:
    """Yields each set with elements that the condition compares with, however deep in a value."""
    if not isinstance(condition, Comparison):
        for part in condition.parts:
            yield from _sets(part)
        return
    waiting = [] if condition.operator == "is_in" else [condition.value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, set | frozenset) and value:
            yield value
        elif isinstance(value, Mapping):
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)
