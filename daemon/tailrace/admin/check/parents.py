"""Sampled children of a cascade or a lookup that have no parent now."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from tailrace.admin.check.findings import Findings
from tailrace.admin.wording import counted
from tailrace.dynamo import reads
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.images import Image
from tailrace.operators.entries.links import link_of
from tailrace.plan.entities import TablePlan
from tailrace.plan.joins import Reference
from tailrace.plan.predicates import Condition
from tailrace.plan.projections import CascadePlan, Projection, ViewPlan
from tailrace.plan.values import Key
from tailrace.rows.references import parent_in_cascade, parent_key
from tailrace.tasks import for_each

_MOST_PARENTS = 100  # that are read for each reference
_READS_AT_ONCE = 8


@dataclass
class _Children:
    """The sampled children of one reference, counted by the key that they point to."""

    projection: Projection
    reference: Reference
    where: Condition | None
    by_parent: Counter[Key] = field(default_factory=Counter)

    def parent_of(self, child: Image) -> Key | None:
        if isinstance(self.projection, CascadePlan):
            return parent_in_cascade(self.projection, child)
        return parent_key(self.reference, child) if self.where is None or self.where.holds(child) else None


class MissingParents:
    """A sample seldom holds both a child and its parent, so some of the parents are read by key."""

    def __init__(self, projections: Sequence[Projection]) -> None:
        self._families = [children for projection in projections for children in _families(projection)]

    def add(self, image: Image) -> None:
        for children in self._families:
            if children.reference.child is image.entity and not image.fault:
                parent = link_of(image, children.parent_of).parent
                if parent and (parent in children.by_parent or len(children.by_parent) < _MOST_PARENTS):
                    children.by_parent[parent] += 1

    async def report(self, dynamo: Dynamo, readable: Collection[TablePlan], findings: Findings) -> None:
        for children in self._families:
            if children.reference.parent.table in readable:
                _report(children, await _count_orphans(dynamo, children), findings)


def _families(projection: Projection) -> Iterator[_Children]:
    if isinstance(projection, CascadePlan):
        yield _Children(projection, projection.reference, projection.where)
    elif isinstance(projection, ViewPlan):
        where = projection.copy.feed.where if projection.copy else None
        for lookup in projection.lookups:
            if not lookup.reference.parent.view:  # a view may not be built yet
                yield _Children(projection, lookup.reference, where)


async def _count_orphans(dynamo: Dynamo, children: _Children) -> int:
    table = children.reference.parent.table
    missing = []

    async def look(parent: Key) -> None:
        if await reads.get(dynamo, table.name, encode_key(table, parent)) is None:
            missing.append(parent)

    await for_each(children.by_parent, look, _READS_AT_ONCE)
    return sum(children.by_parent[parent] for parent in missing)


def _report(children: _Children, orphans: int, findings: Findings) -> None:
    if not orphans:
        return
    name = children.projection.name
    reference = children.reference
    parent = reference.parent
    is_cascade = isinstance(children.projection, CascadePlan)
    looked_at = children.by_parent.total()
    subject = (
        f"for {name}, no {parent.name} stands where {orphans:,} of {counted(looked_at, 'sampled item')} "
        f"of {reference.child.name} point by {', '.join(reference.via)}"
    )
    if orphans == looked_at:
        option = "bind=" if is_cascade else "via="
        findings.add_warning(f"{subject}; unless they have all lost it, compare {option} with {parent.key}")
    elif is_cascade:
        findings.add_note(
            f"{subject}; they stay unless it has seen that removal, and `tailrace verify {name}` lists them"
        )
