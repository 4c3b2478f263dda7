"""Whether the settings still name the tables that a projection was built on. Its definition does not say."""

from tailrace.errors import Gap
from tailrace.plan.definitions import lacks_data
from tailrace.plan.projections import Projection, ViewPlan
from tailrace.state.projection_state import ProjectionState


def real_tables(projection: Projection) -> dict[str, str]:
    """Returns the real names of the tables that it reads and writes, by declared name."""
    written = [projection.table] if isinstance(projection, ViewPlan) else []
    return {table.declared: table.name for table in (*projection.tables, *written)}


def replaced_tables(projection: Projection, state: ProjectionState) -> Gap | None:
    """Returns the gap that there is if other tables stand in the place of some that it was built on."""
    built, present = state.real_tables, real_tables(projection)
    replaced = [name for name in present if built.get(name, present[name]) != present[name]]
    before = {built[name] for name in replaced}
    now = {present[name] for name in replaced}
    if built and projection.schema_version == state.schema_version:
        # The definition is the same, so a table that is new has taken another's place.
        before |= {*built.values()} - {*present.values()}
        now |= {*present.values()} - {*built.values()}
    if not now or lacks_data(state.built_from):  # the first release has built it since, and kept no names
        return None
    return Gap(
        f"gap: it was built on table {' and '.join(sorted(before))}, and the models and settings now give "
        f"{' and '.join(sorted(now))} in its place. Correct TAILRACE_TABLES__<NAME> or TAILRACE_TABLE, or "
        f"else run `tailrace rebuild {state.name}`"
    )
