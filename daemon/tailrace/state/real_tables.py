"""Whether the settings still name the tables that a projection was built on. Its definition does not say."""

from collections.abc import Mapping

from tailrace.errors import Gap
from tailrace.plan.definitions import changed_parts, lacks_data
from tailrace.plan.projections import Projection, ViewPlan
from tailrace.state.mutation_records import MutationRecord
from tailrace.state.projection_state import ProjectionState

TABLES_PART = "real tables"


def real_tables(projection: Projection) -> dict[str, str]:
    """Returns the real names of the tables that it reads and writes, by declared name."""
    written = [projection.table] if isinstance(projection, ViewPlan) else []
    return {table.declared: table.name for table in (*projection.tables, *written)}


def tables_built_on(projection: Projection, state: ProjectionState) -> Mapping[str, str]:
    """Returns the same as of the projection's last build, as far as that is known."""
    if state.phase == "new" or not lacks_data(state.built_from):
        return state.real_tables
    if projection.schema_version != state.schema_version:
        return {}
    # The first release kept no names. It could rename only the entities' table, whose stream tells.
    built = real_tables(projection)
    if isinstance(projection, ViewPlan) and projection.in_other_table:
        built[projection.table.declared] = projection.table.declared
    return built


def replaced_tables(projection: Projection, state: ProjectionState) -> Gap | None:
    """Returns the gap that there is if other tables stand in the place of some that it was built on."""
    if state.real_tables == real_tables(projection):
        return None
    same_definition = projection.schema_version == state.schema_version
    if words := _replacement(tables_built_on(projection, state), projection, same_definition):
        return Gap(
            f"gap: {words}. Correct TAILRACE_TABLES__<NAME> or TAILRACE_TABLE, or else run "
            f"`tailrace rebuild {state.name}`"
        )
    return None


def changes_since(record: MutationRecord, definition: ViewPlan) -> dict[str, str]:
    """Returns how the client's part of a view differs from what was built, by part, its tables included."""
    changes = changed_parts(record.built_from, definition)
    if words := _replacement(record.real_tables, definition, same_definition=not changes):
        changes[TABLES_PART] = words
    return changes


def _replacement(built: Mapping[str, str], projection: Projection, same_definition: bool) -> str:
    present = real_tables(projection)
    replaced = [name for name in present if built.get(name, present[name]) != present[name]]
    before = {built[name] for name in replaced}
    now = {present[name] for name in replaced}
    if same_definition:  # so a table that is new has taken the place of one that has gone
        before |= {*built.values()} - {*present.values()}
        now |= {*present.values()} - {*built.values()}
    if not before or not now:
        return ""
    return (
        f"it was built on table {' and '.join(sorted(before))}, and the models and settings now give "
        f"{' and '.join(sorted(now))} in its place"
    )
