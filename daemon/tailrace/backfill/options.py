"""The options of a backfill, and what they mean for each projection."""

from dataclasses import dataclass

from tailrace.backfill.export.exports import Exports
from tailrace.backfill.refusals.ownership import takes_new_ground
from tailrace.plan.projections import Projection, ProjectorPlan, ViewPlan
from tailrace.state.projection_state import Origin, ProjectionState


@dataclass(frozen=True)
class BuildOptions:
    """What the person or the worker that starts a build allows it."""

    by_command: bool = False  # a person asked for it, and not a worker
    adopt: bool = False  # it may take over rows that tailrace did not write
    reset: bool = False  # views give up what they retain
    named: frozenset[str] = frozenset()  # the projections that the command named
    exports: Exports | None = None  # they take the place of scans

    def accepts(self, state: ProjectionState) -> frozenset[Origin]:
        """Returns whose rows it may replace. It finishes what an interrupted load was allowed to begin."""
        accepted: set[Origin] = set()
        if self.by_command:
            accepted.add("lost")
        if self.adopt:
            accepted.add("foreign")
        if state.phase == "loading" and state.build:
            accepted.update(state.build.accepts)
        elif state.phase == "loading" and not state.last_ready:
            accepted |= {"lost", "foreign"}  # the first release had found none, or had been told to
        return frozenset(accepted)

    def scans(self, projection: Projection, state: ProjectionState) -> bool:
        """Whether it gets the table's items. A consumer or a queue gets them again only when it is named."""
        if not isinstance(projection, ProjectorPlan):
            return True
        if not projection.backfill:
            return False
        if not projection.hands_over:
            return True
        unfinished = state.phase == "loading" and (state.build is None or state.build.scans)
        is_new = state.phase == "new" or _has_another_receiver(projection, state)
        return is_new or unfinished or projection.name in self.named

    def resets(self, projection: Projection) -> bool:
        """Whether the projection starts again from the table alone."""
        return self.reset and isinstance(projection, ViewPlan)

    def is_routine(self, projection: Projection, state: ProjectionState) -> bool:
        """Whether a worker builds again what was there, with no one asking."""
        same_version = projection.schema_version == state.schema_version
        return not self.by_command and same_version and not takes_new_ground(projection, state)


def _has_another_receiver(projector: ProjectorPlan, state: ProjectionState) -> bool:
    """Whether the last generation sent its rows to another sink, or kept them in one that has no events."""
    return projector.relays and (state.build is None or state.build.relayed_to != projector.sink)
