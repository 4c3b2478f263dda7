"""A projection's plan, in words."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tailrace.admin.check.phrases import column_names
from tailrace.admin.check.related import cascade_topics, describe_join, describe_lookup, lookup_advice
from tailrace.admin.costs import describe_cost
from tailrace.app import sink_is_off
from tailrace.operators.aggregate.row_comparison import derivable
from tailrace.plan.entities import EntityPlan
from tailrace.plan.measures import DISTINCT, TOTAL, Measure
from tailrace.plan.members import (
    PRESENCE,
    Aggregate,
    Copy,
    Expiry,
    Feed,
    Follows,
    Sum,
    Top,
    attributes_of,
)
from tailrace.plan.predicates import Condition
from tailrace.plan.projections import CascadePlan, Plan, Projection, ProjectorPlan, Storage, ViewPlan
from tailrace.settings import Settings
from tailrace.sinks.registry import how_to_set_up, sink_type

_STORAGE = {
    Storage.COPY: "copy: each row comes from one source row",
    Storage.AGGREGATE: "aggregate: many source rows fold into a row, which stays when the last one goes",
    Storage.EMBEDDED: "embedded: folded in the state table, and copied onto the application's row",
    Storage.SPARSE: "sparse: folded in the state table, and published while it has members",
}
_REFILL = {
    "partition": "members come from the source's own partition",
    "index": "members come from a member index in the state table",
    "none": "needs no list of members",
}
_BY_CLIENT = "written by the client"
_RETAINED = "cannot be rebuilt, and only `rebuild --reset` forgets that"


class Explanation(NamedTuple):
    """What one projection reads, writes and costs, and how much of it a rebuild gives back."""

    projection: str
    topics: dict[str, list[str]]  # lines of text under "source", "effects" and so on, in reading order


def explain(plan: Plan, projection: Projection, settings: Settings, running: int) -> Explanation:
    """`running` is how many projections a worker runs."""
    source = projection.source if projection.streamed else "the client's own transactions"
    topics = {"source": [f"{source}, schema version {projection.schema_version}"]}
    if len(projection.tables) > 1:
        topics["source"].append("tables " + ", ".join(table.name for table in projection.tables))
    topics["source"] += _dependencies(plan, projection.name)
    if isinstance(projection, ViewPlan):
        topics["rows"] = [f"{projection.key} in table {projection.table.name}"]
        topics["storage"] = [_describe_storage(projection)]
        topics["effects"] = list(_view_effects(projection))
        if projection.expiry:
            topics["expiry"] = [_describe_expiry(projection, projection.expiry)]
        topics["rebuild"] = list(_view_rebuild(projection))
        if projection.join and (advice := lookup_advice(projection.join)):
            topics["cheaper"] = advice
    elif isinstance(projection, CascadePlan):
        topics |= cascade_topics(plan, projection)
    else:
        topics["effects"] = [_projector_effect(projection)]
        if projection.sink is not None:
            topics["sink"] = [_describe_sink(projection, projection.sink, settings)]
        topics["rebuild"] = [_projector_rebuild(projection)]
    topics["write cost"] = describe_cost(projection, settings, running)
    return Explanation(projection.name, topics)


def declared_aggregates(view: ViewPlan) -> list[Aggregate]:
    """Returns a view's aggregates, less the hidden counts that keep a sparse row in existence."""
    return [aggregate for aggregate in view.aggregates if aggregate.attribute != PRESENCE]


def aggregate_label(aggregate: Aggregate) -> str:
    """Returns "Sum", "Average", "Distinct", or "Top" with its size."""
    if isinstance(aggregate, Sum):
        if aggregate.is_average:
            return "Average"
        return "Distinct" if aggregate.is_distinct else "Sum"
    return f"Top({aggregate.size or 'all'})"


def _dependencies(plan: Plan, name: str) -> Iterator[str]:
    earlier = plan.dependencies.built_before(name)
    if earlier:
        yield f"built after {', '.join(earlier)}, which it reads"
    for other in plan.dependencies.reads(name):
        if other not in earlier:
            read = "fields of its own" if other == name else f"{other}, which depends on it too"
            yield f"reads {read}; those follow from the stream after a build"


def _describe_storage(view: ViewPlan) -> str:
    if view.join:
        return "join: each row comes from one pair of source rows, and goes with either"
    if not (view.storage.owns_items or view.aggregates):
        return "embedded: copied onto the application's row, which is listed in the state table"
    return _STORAGE[view.storage]


def _describe_expiry(view: ViewPlan, expiry: Expiry) -> str:
    by = f", by {', '.join(expiry.fields)}" if expiry.fields else ""
    return (
        f"a row is kept until {expiry.attribute}{by}; it is then left to the TTL of table {view.table.name}, "
        "and rebuild and verify skip it"
    )


def _view_effects(view: ViewPlan) -> Iterator[str]:
    if view.copy:
        yield _describe_copy(view.copy)
    if view.join:
        yield from describe_join(view.join)
    for lookup in view.lookups:
        yield from describe_lookup(view, lookup)
    for aggregate in declared_aggregates(view):
        if isinstance(aggregate, Sum):
            content = _describe_sum(aggregate, _role(view, aggregate.feed))
        else:
            content = _describe_top(aggregate, _role(view, aggregate.feed))
        yield f"{aggregate_label(aggregate)} {_attribute_names([aggregate])}: {content}"


def _role(view: ViewPlan, feed: Feed) -> str:
    """Returns the clauses that say where the source rows come from, if their name does not."""
    text = _list_of(feed.rows)
    if any(other.rows is feed.rows and other.binding != feed.binding for other in view.feeds):
        text += f" keyed by {', '.join(feed.binding.values())}"
    return text


def _list_of(rows: EntityPlan) -> str:
    return f" in {rows.element_of.rows.name}.{rows.element_of.name}" if rows.element_of else ""


def _describe_copy(copy: Copy) -> str:
    text = f"Row for each {copy.feed.entity.name}"
    text += _conditions(copy.follows, copy.feed.where)
    if copy.columns:
        text += f" with {column_names(copy.columns)}"
    if copy.history:
        text += "; kept when its source goes"
    if copy.mode == "mutation":
        text += f"; {_BY_CLIENT}"
    return text


def _describe_sum(total: Sum, role: str) -> str:
    text = f"{_measure_words(total.measure)} of {total.feed.rows.name}"
    if total.field:
        text += f".{total.field}"
    text += role + _conditions(total.follows, total.feed.where, total.where)
    if total.is_distinct:
        text += "; each value of each row is an item in the state table"
    if total.mode == "mutation":
        text += f"; {_BY_CLIENT}"
    return text


def _measure_words(measure: Measure) -> str:
    if measure is TOTAL:
        return "total"  # as users declare it; stored definitions name it "sum"
    if measure is DISTINCT:
        return "distinct values"
    return measure.name.replace("_", " ")


def _describe_top(top: Top, role: str) -> str:
    text = top.feed.rows.name + role
    if top.by:
        direction = "highest" if top.descending else "lowest"
        text += f" by {direction} {top.by}"
    text += _conditions(top.follows, top.feed.where, top.where)
    if top.is_list:
        text += f", as {{{column_names(top.columns)}}}"
    if top.mode == "mutation":
        return f"{text}; {_BY_CLIENT}"
    return f"{text}; {_REFILL[top.refill_from]}"


def _view_rebuild(view: ViewPlan) -> Iterator[str]:
    """Yields what a rebuild takes from the table, and what it cannot."""
    declared = declared_aggregates(view)
    by_client = [aggregate for aggregate in declared if aggregate.mode == "mutation"]
    by_daemon = [aggregate for aggregate in declared if aggregate.mode == "stream"]
    left_alone = _attribute_names(aggregate for aggregate in by_client if not derivable(aggregate))
    retained = _attribute_names(aggregate for aggregate in by_daemon if not aggregate.follows.everything)
    if left_alone:
        yield f"{left_alone} cannot be rebuilt from the table, so rebuild and verify leave that alone"
    if retained:
        yield f"{retained}: the live part from the table; the retained part {_RETAINED}"
    elif view.remembers and view.streamed:
        yield f"rows whose source has gone or changed {_RETAINED}; the others from the table"
    elif view.remembers:
        yield (
            "rows whose source has gone or changed cannot be rebuilt, so rebuild and verify leave those alone"
        )
    elif not left_alone:
        yield "from the table"


def _projector_effect(projector: ProjectorPlan) -> str:
    rows = projector.rows.name + _list_of(projector.rows) + _conditions(projector.follows, projector.where)
    if projector.consumer:
        text = f"a call of the function for each change to {rows}, at least once"
    elif projector.relays:
        text = f"an event for each change to {rows}, at least once"
    else:
        text = f"a record for each {rows}"
    if projector.watched:
        text += f"; an update counts only if it changes {' or '.join(projector.watched)}"
    if projector.is_whole:
        text += "; it has every attribute, declared or not"
    if not projector.backfill:
        text += "; rows that exist already are not delivered"
    return text


def _describe_sink(projector: ProjectorPlan, sink: str, settings: Settings) -> str:
    if sink_is_off(projector, settings):
        return f"{sink} has no settings, so this projector is off; {how_to_set_up(sink)}"
    sink_settings = next(keys for name, keys in settings.sinks.items() if name.lower() == sink.lower())
    return f"{sink} ({sink_type(sink, sink_settings)})"


def _projector_rebuild(projector: ProjectorPlan) -> str:
    if not projector.remembers:
        return "from the table"
    text = "past changes cannot be rebuilt, and verify skips it"
    if projector.backfill and projector.hands_over:
        text += "; standing rows come again only from a rebuild that names it"
    return text


def _attribute_names(aggregates: Iterable[Aggregate]) -> str:
    return ", ".join(attributes_of(aggregates))


def _conditions(follows: Follows, *filters: Condition | None) -> str:
    """Returns the clauses that say which items and changes count, to follow the entity's name."""
    text = ""
    conditions = [str(condition) for condition in filters if condition]
    if conditions:
        text += f" where {' and '.join(conditions)}"
    if not follows.everything:
        text += f" when {' or '.join(follows.events)}"
    if not follows.expiry:
        text += ", TTL deletes aside"
    return text
