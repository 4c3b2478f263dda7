"""Rebuilding the rows and members that the client keeps."""

from collections.abc import Sequence

from tailrace.lanes.deployment import Deployment
from tailrace.plan.failures import Superseded
from tailrace.plan.projections import Projection, ViewPlan
from tailrace.rebuild.backfill import Outcomes, groups
from tailrace.rebuild.verify import Verification
from tailrace.state.leases import BuildProgress

_PASSES = 4


def client_keeps(projection: Projection) -> bool:
    return isinstance(projection, ViewPlan) and (
        not projection.streamed or projection.folded != projection.aggregates
    )


async def rebuild_client_rows(
    deployment: Deployment, projections: Sequence[Projection], progress: BuildProgress
) -> Outcomes:
    for _ in range(_PASSES):
        drifted = {
            verdict.projection
            for group in groups(projections)
            for verdict in await Verification(deployment, group, progress, mend=True).run()
            if verdict.client_drift
        }
        projections = [p for p in projections if p.name in drifted]
    busy = "some rows that the client keeps never stood still; run this again when they are quiet"
    return {projection.name: Superseded(busy) for projection in projections}
