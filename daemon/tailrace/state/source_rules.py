"""The rule by which a projection has told the sources among a view's rows from the empty ones.

That rule comes from the other view's members, so it can change while the reader's definition does not. The
reader would then take back rows that it never counted, or count others twice.
"""

from tailrace.plan.meaning import fingerprint
from tailrace.plan.projections import Projection, ProjectorPlan
from tailrace.state.projection_state import ProjectionState


def source_rules(projection: Projection) -> tuple[str, ...]:
    """Returns a digest of all that `as_source` goes by, for each view that it reads."""
    if isinstance(projection, ProjectorPlan) and projection.consumer:
        return ()  # it is given empty rows too
    views = [rows for rows in projection.entities if rows.view]
    return tuple(sorted(fingerprint([rows.stamped, sorted(rows.members)]) for rows in views))


def has_new_source_rules(projection: Projection, state: ProjectionState) -> bool:
    """Whether it must be built again, since it would now take other rows for its sources."""
    return bool(state.source_rules) and state.source_rules != source_rules(projection)
