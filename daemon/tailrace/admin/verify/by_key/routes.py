"""How to read the selected rows and their sources: by a Query where the keys allow, and else by a Scan.

An index is never used, since it cannot be read consistently.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tailrace.admin.verify.by_key.selection import Selection
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.joins import JoinSide
from tailrace.plan.keys import KeyShape, Slot, Template
from tailrace.plan.members import Feed
from tailrace.plan.projections import CascadePlan, ViewPlan
from tailrace.plan.values import Scalar, Values


@dataclass(frozen=True)
class KeyRange:
    """The items of one partition: all, or the one with a sort key, or those whose sort key has a prefix."""

    partition: Scalar
    sort: Scalar | None = None
    is_prefix: bool = False

    def covers(self, other: "KeyRange") -> bool:
        if self.partition != other.partition:
            return False
        if self.is_prefix and other.sort is not None:
            return str(other.sort).startswith(str(self.sort))
        return self.sort is None or self == other


@dataclass(frozen=True)
class Route:
    """The way to one entity's items, or to the view's rows."""

    subject: str
    table: TablePlan
    keys: KeyRange | None  # None for a Scan
    why: str = ""  # it takes a Scan
    # The fields that the range takes to be spelled in an item's key as the template gives them. Nothing
    # enforces that: an attribute may disagree with the key, and a number may have any padding there.
    presumed: tuple[str, ...] = ()
    presumes_padding: bool = False


def routes_for(selection: Selection, *, presuming: bool) -> list[Route]:
    """Returns a route for each source, and one for a view's rows. With `presuming`, more can be a Query."""
    projection = selection.projection
    if isinstance(projection, ViewPlan):
        feeds = projection.join.sides if projection.join else projection.feeds
        routes = [_to_source(selection, feed, presuming) for feed in feeds]
        routes += map(_to_parents, projection.parents)
        routes.append(_route("its rows", projection.table, projection.key, selection.values, {}))
    elif isinstance(projection, CascadePlan):
        children = _to_items(projection.child, selection.values, {}, presuming, by_key=True)
        routes = [children, _to_parents(projection.parent)]
    else:
        routes = [_to_items(projection.entity, selection.values, {}, presuming, by_key=True)]
    scanned = {route.table: route for route in routes if route.keys is None}
    for place, route in enumerate(routes):
        if route.keys and route.table in scanned:
            why = f"the table is scanned for {scanned[route.table].subject}"
            routes[place] = Route(route.subject, route.table, None, why)
    return list(dict.fromkeys(routes))


def ranges_in(table: TablePlan, routes: Sequence[Route]) -> list[KeyRange] | None:
    """Returns what to query in a table, with no item twice, or None if it must be scanned."""
    ranges = []
    for route in routes:
        if route.table == table:
            if route.keys is None:
                return None
            ranges.append(route.keys)
    ranges = list(dict.fromkeys(ranges))
    return [one for one in ranges if not any(other != one and other.covers(one) for other in ranges)]


def _to_parents(parent: EntityPlan) -> Route:
    return Route(parent.name, parent.table, None, f"any {parent.name} may be a parent")


def _to_source(selection: Selection, feed: Feed | JoinSide, presuming: bool) -> Route:
    values = {}
    unusable = {}
    for name, field in selection.source_fields(feed).items():
        if isinstance(feed, Feed) and name == feed.each:
            continue
        values[field] = selection.values[name]
        if name in selection.shape.cases:
            cases = {slot.case for slot in selection.shape.slots if slot.field == name}
            for slot in feed.entity.key.slots:
                if slot.field == field and slot.case not in cases:
                    unusable[slot] = f"{field} gives the same row in any case"
    # A join and a one-to-one feed take only the items whose fields spell their key.
    enforced = isinstance(feed, JoinSide) or feed.one_to_one
    return _to_items(feed.entity, values, unusable, presuming, enforced=enforced)


def _to_items(
    entity: EntityPlan,
    values: Values,
    unusable: Mapping[Slot, str],
    presuming: bool,
    *,
    by_key: bool = False,
    enforced: bool = False,
) -> Route:
    """With `by_key`, the values are those in an item's key, whatever its attributes say."""
    doubts: dict[Slot, str] = {}
    padded: set[Slot] = set()
    for place, template in enumerate(entity.key.templates):
        for slot in template.slots:
            field = entity.fields[slot.field]
            if enforced or slot.field not in values:
                continue
            if template.type == "S" and field.kind.name != "text":
                doubts[slot] = f"a key may spell {slot.field} in several ways"
                padded.add(slot)
                if place:  # it is cheap to read the rest of the partition
                    unusable = {**unusable, slot: doubts[slot]}
            elif not by_key and (field.attribute or field.compute):
                doubts[slot] = f"an item's {slot.field} may differ from the one in its key"
    if not presuming:
        unusable = {**doubts, **unusable}
    route = _route(entity.name, entity.table, entity.key, values, unusable)
    if route.keys is None:
        return route
    used = [slot for one in entity.key.templates for slot in _leading_slots(one, values, unusable)]
    presumed = tuple(dict.fromkeys(slot.field for slot in used if slot in doubts))
    return replace(route, presumed=presumed, presumes_padding=not padded.isdisjoint(used))


def _route(
    subject: str, table: TablePlan, shape: KeyShape, values: Values, unusable: Mapping[Slot, str]
) -> Route:
    partition, *rest = shape.templates
    for slot in partition.slots:
        if slot.field not in values:
            return Route(subject, table, None, f"--key does not give {slot.field}, of its key {partition}")
        if slot in unusable:
            return Route(subject, table, None, unusable[slot])
    keys = KeyRange(partition.render(values))
    for sort in rest:
        known = _leading_slots(sort, values, unusable)
        if len(known) == len(sort.slots):
            keys = replace(keys, sort=sort.render(values))
        elif sort.type == "S":
            # With the text that follows each value, so that t1 does not take in t10.
            texts = [slot.text(values[slot.field]) for slot in known]
            prefix = sort.prefix + "".join(map(str.__add__, texts, sort.literals[1:]))
            keys = replace(keys, sort=prefix or None, is_prefix=bool(prefix))
    return Route(subject, table, keys)


def _leading_slots(template: Template, values: Values, unusable: Mapping[Slot, str]) -> list[Slot]:
    """Returns the slots up to the first whose text is not known."""
    known = []
    for slot in template.slots:
        if slot.field not in values or slot in unusable:
            break
        known.append(slot)
    return known
