"""Models against what was built: never a silent mix of two definitions."""

from collections.abc import Collection

from tailrace.lanes.deployment import Deployment, select
from tailrace.plan.definitions import changed_parts
from tailrace.plan.failures import UsageError
from tailrace.plan.projections import Projection
from tailrace.state.fleet import read_fleet
from tailrace.state.generations import ProjectionState, accept_definition


def older_models(projection: Projection, state: ProjectionState) -> str:
    if state.phase == "new" or projection.schema_version >= state.schema_version:
        return ""
    return (
        f"these models have {projection.name} at schema version {projection.schema_version}, but it was "
        f"built at version {state.schema_version}, so it is left alone; deploy the newer models"
    )


def unversioned_change(projection: Projection, state: ProjectionState) -> str:
    if state.phase == "new" or projection.schema_version != state.schema_version:
        return ""
    changes = changed_parts(state.built_from, projection).values()
    if not changes:
        return ""
    return (
        f"{projection.name} has changed, but its schema version is still {state.schema_version}: "
        f"{'; '.join(changes)}. Raise schema_version, which rebuilds it, or undo the change"
    )


async def settle_definitions(deployment: Deployment, accepted: Collection[str]) -> None:
    """At start: stores the changes that the user accepts without a rebuild, and refuses unversioned ones."""
    table = await deployment.state()
    fleet = await read_fleet(table)
    named = select(deployment.plan, accepted) if accepted else []
    problems = []
    for projection in deployment.projections:
        state = fleet.state(projection.name)
        if (
            projection in named
            and state.phase == "ready"
            and projection.schema_version > state.schema_version
        ):
            await accept_definition(table, state, projection)
        elif not state.disabled and (problem := unversioned_change(projection, state)):
            problems.append(problem)
    if problems:
        raise UsageError("\n".join(problems))
