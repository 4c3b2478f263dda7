"""How often tailrace's own writes must come back on the stream before a projection is current."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

from tailrace.plan.dependencies import WHOLE, Part, reaches
from tailrace.plan.entities import EntityPlan
from tailrace.plan.projections import CascadePlan, Plan, Projection, ViewPlan

_BOOKKEEPING = "#"  # in place of a field's name: its entries and dead letters, which no projection reads


class Settling:
    """Goes by what each projection reads of the others, and by the items that cascades take."""

    def __init__(self, plan: Plan) -> None:
        after = {part: set(read) for part, read in plan.dependencies.parts.items()}
        cascades = plan.cascades
        for projection in plan.projections.values():
            after[projection.name, _BOOKKEEPING] = set()
            for cascade in cascades:
                for field in _parts_changed_by(cascade, projection):
                    after[projection.name, field].add((cascade.name, WHOLE))
        purges = {(cascade.name, WHOLE) for cascade in cascades}
        circular = {purge for purge in purges if any(reaches(after, read, purge) for read in after[purge])}
        self.trees = sorted(name for name, _ in circular)
        """The cascades whose deletes lead to more of their own, as deep as the data goes."""
        self._steps = _steps({part: read - circular for part, read in after.items()}, _lookups(plan))

    def steps(self, name: str) -> int:
        """Returns how many of tailrace's writes can lie between the application's and this projection.

        The last delete of one of the `trees` counts as a write of the application's.
        """
        return self._steps.get(name, 0)


def _steps(after: dict[Part, set[Part]], lookups: set[Part]) -> dict[str, int]:
    """A lookup takes one more step, since a copy, or a view's row, is checked when it comes back."""
    by_part: dict[Part, int] = {}
    by_name: dict[str, int] = {}
    for part in TopologicalSorter(after).static_order():
        by_part[part] = max((by_part[read] + 1 for read in after.get(part, ())), default=0)
        by_part[part] += part in lookups
        by_name[part[0]] = max(by_part[part], by_name.get(part[0], 0))
    return by_name


def _lookups(plan: Plan) -> set[Part]:
    views = [view for view in plan.projections.values() if isinstance(view, ViewPlan) and view.lookups]
    return {(view.name, field) for view in views for field in _fields_at(view, view.looked_up)}


def _fields_at(view: ViewPlan, attributes: tuple[str, ...]) -> list[str]:
    """Returns the parts of a view that these attributes belong to."""
    if view.storage.owns_items:
        return [WHOLE]
    fields = view.rows.fields
    return [name for name in fields if fields[name].derived and fields[name].attribute in attributes]


def _parts_changed_by(cascade: CascadePlan, projection: Projection) -> Iterator[str]:
    child = cascade.child
    if child not in projection.entities:
        return
    yield _BOOKKEEPING
    if isinstance(projection, CascadePlan):
        if _sets_off(cascade, projection):
            yield WHOLE
    elif isinstance(projection, ViewPlan) and not projection.storage.owns_items:
        yield from _derived_from(child, projection, is_cleared=bool(cascade.cleared))
    else:
        yield WHOLE


def _sets_off(first: CascadePlan, second: CascadePlan) -> bool:
    """A clear removes no parent, but may make a child pass another cascade's `where`."""
    if not first.cleared:
        return first.child is second.parent
    return first is not second and first.child is second.child and second.where is not None


def _derived_from(entity: EntityPlan, view: ViewPlan, is_cleared: bool) -> Iterator[str]:
    """An owner that is deleted takes its fields with it. One that is cleared may lose a lookup's parent."""
    for aggregate in view.aggregates:
        if aggregate.feed.entity is entity:
            yield from _fields_at(view, tuple(aggregate.attributes))
    for lookup in view.lookups:
        if lookup.reference.parent is entity or (is_cleared and view.rows is entity):
            yield from _fields_at(view, lookup.attributes)
