"""The maintenance graph as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tailrace.admin.check.explanation import aggregate_label, declared_aggregates
from tailrace.plan.dependencies import WHOLE
from tailrace.plan.entities import EntityPlan
from tailrace.plan.members import Mode
from tailrace.plan.projections import CascadePlan, Plan, Projection, ProjectorPlan, ViewPlan

_BOX = "[{}]"
_ROUNDED = "({})"
_DRUM = "[({})]"
_SOLID = "-->"
_DOTTED = "-.->"
_THICK = "==>"
_UNSAFE_CHARACTER = re.compile(r"[^\w ,.:()-]")


class _Effect(NamedTuple):
    """One thing that a projection makes of an entity's changes."""

    entity: EntityPlan
    mode: Mode
    label: str


class _Flowchart:
    """Nodes, numbered as they are first named, and the edges between them."""

    def __init__(self) -> None:
        self._ids: dict[str, str] = {}  # by the node's quoted name inside its shape
        self.edges: list[str] = []

    def node(self, shape: str, name: str) -> str:
        """Returns the id of a node, and adds the node if it is new."""
        return self._ids.setdefault(shape.format(_quoted(name)), f"n{len(self._ids)}")

    def text(self) -> str:
        nodes = [node_id + shape for shape, node_id in self._ids.items()]
        return "\n    ".join(["flowchart LR", *nodes, *dict.fromkeys(self.edges)])


def maintenance_graph(plan: Plan, projections: Sequence[Projection]) -> str:
    """Returns a flowchart of what feeds each projection.

    Entities and elements are boxes, projections are rounded and sinks are drums.
    The client keeps the dotted edges. A thick one leads from a cascade to the items that it takes.
    """
    chart = _Flowchart()
    for projection in projections:
        _draw(projection, chart)
        _draw_derived_reads(plan, projection, chart)
    return chart.text()


def _draw(projection: Projection, chart: _Flowchart) -> None:
    target = chart.node(_ROUNDED, projection.name)
    labels_by_edge: dict[tuple[str, Mode], list[str]] = {}
    for entity, mode, label in _effects(projection):
        labels_by_edge.setdefault((_source(entity, chart), mode), []).append(label)

    for (source, mode), labels in labels_by_edge.items():
        effects = ", ".join(dict.fromkeys(labels))
        if mode == "mutation":
            arrow = _DOTTED
            caption = f"client: {effects}"
        else:
            arrow = _SOLID
            caption = f"{projection.source}: {effects}"
        chart.edges.append(f"{source} {arrow}|{_quoted(caption)}| {target}")

    if isinstance(projection, ProjectorPlan) and projection.sink:
        sink = chart.node(_DRUM, projection.sink)
        chart.edges.append(f"{target} {_SOLID} {sink}")
    if isinstance(projection, CascadePlan):
        caption = _quoted("clears" if projection.cleared else "deletes")
        chart.edges.append(f"{target} {_THICK}|{caption}| {_source(projection.child, chart)}")


def _source(rows: EntityPlan, chart: _Flowchart) -> str:
    """Returns the node of an entity, a view or an element. An element's has an edge from its list's."""
    if rows.view:
        return chart.node(_ROUNDED, rows.view)
    node = chart.node(_BOX, rows.name)
    if rows.element_of:
        holder, name = rows.element_of
        chart.edges.append(f"{_source(holder, chart)} {_SOLID}|{_quoted(f'each of {name}')}| {node}")
    return node


def _draw_derived_reads(plan: Plan, projection: Projection, chart: _Flowchart) -> None:
    """Draws an edge from each projection whose derived fields it reads. A view has its edge as a source."""
    read = {field for fields in projection.inputs.values() for field in fields if field.name != WHOLE}
    for name in plan.dependencies.reads(projection.name):
        writer = plan.projections[name]
        if not isinstance(writer, ViewPlan):
            continue
        if fields := sorted(field.name for field in read if field.rows is writer.rows):
            caption = f"reads {', '.join(fields)}"
            source, target = (chart.node(_ROUNDED, end) for end in (name, projection.name))
            chart.edges.append(f"{source} {_SOLID}|{_quoted(caption)}| {target}")


def _effects(projection: Projection) -> Iterator[_Effect]:
    if isinstance(projection, ProjectorPlan):
        label = "record" if projection.sink else "call"
        yield _Effect(projection.rows, "stream", label)
        return
    if isinstance(projection, CascadePlan):
        yield _Effect(projection.parent, "stream", "removal")
        return
    for side in projection.join.sides if projection.join else ():
        yield _Effect(side.entity, "stream", f"Join on {', '.join(side.on)}")
    for lookup in projection.lookups:
        reference = lookup.reference
        yield _Effect(reference.parent, "stream", f"Lookup by {', '.join(reference.via)}")
    copy = projection.copy
    if copy:
        yield _Effect(copy.feed.entity, copy.mode, "Row")
    for aggregate in declared_aggregates(projection):
        yield _Effect(aggregate.feed.rows, aggregate.mode, aggregate_label(aggregate))


def _quoted(text: str) -> str:
    """Returns text as a Mermaid string, with a code for each character that could act as markup."""
    escaped = _UNSAFE_CHARACTER.sub(lambda match: f"#{ord(match[0])};", text)
    return f'"{escaped}"'
