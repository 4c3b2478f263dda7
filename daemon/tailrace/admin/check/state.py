"""The state table, and what it says of each projection."""

from collections.abc import Mapping

from tailrace.admin.check.capacity import check_state_capacity
from tailrace.admin.check.findings import Findings, without_exception_text
from tailrace.admin.check.tables import Description
from tailrace.app import App
from tailrace.backfill.refusals.ownership import require_unclaimed_rows
from tailrace.backfill.versions import version_mismatch
from tailrace.dynamo.tables import describe_table, key_mismatch, ttl_attribute
from tailrace.errors import Gap, SetupError
from tailrace.plan.projections import Projection
from tailrace.sources.log_ids import joint_id, logs_not_in
from tailrace.sources.outbox import ID_PREFIX
from tailrace.sources.streams import LIFETIME
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.fleet import Fleet, read_fleet
from tailrace.state.projection_state import Halt, ProjectionState
from tailrace.state.real_tables import replaced_tables
from tailrace.state.table import NoStateTable, StateTable, require_unused, state_schema
from tailrace.text import without_examples

_HOUR = 3600


async def check_state_table(app: App, findings: Findings) -> Fleet | None:
    """Reports what is wrong with the state table, and returns the fleet that it holds.

    That is an empty fleet if there is no state table yet, and None if the table cannot be read.
    """
    try:
        return await _check_and_read(app, findings)
    except NoStateTable as error:
        findings.add_problem(str(error))
        return Fleet()
    except SetupError as error:
        findings.add_problem(str(error))
        return None


async def _check_and_read(app: App, findings: Findings) -> Fleet:
    name = app.state_table_name
    description = await describe_table(app.dynamo, name)
    if description is None:
        raise NoStateTable(name)
    if mismatch := key_mismatch(state_schema(name), description):
        raise SetupError(f"{mismatch} to be a state table; check TAILRACE_STATE_TABLE")
    if description.get("Replicas"):
        findings.add_problem(
            f"state table {name} is a global table, but leases hold in one Region; remove its replicas"
        )
    check_state_capacity(app, description, findings)
    with findings.refusal_as_problem():
        attribute = await ttl_attribute(app.dynamo, name)
        if attribute:
            findings.add_problem(
                f"table {name} has TTL on {attribute}, and it could delete checkpoints or unread outbox "
                "rows; turn TTL off"
            )
    # Opening an empty state table would write its epoch.
    fleet = await read_fleet(app.unopened_state())
    if fleet.epoch:
        await app.state()
    else:
        await require_unused(app.dynamo, name)
    return fleet


def awaits_build(projection: Projection, state: ProjectionState) -> bool:
    """Returns whether it must be built before it can follow its log."""
    return state.phase != "ready" or state.halt is not None or has_new_version(projection, state)


def has_new_version(projection: Projection, state: ProjectionState) -> bool:
    return state.phase != "new" and projection.schema_version > state.schema_version


async def check_projection_state(
    app: App,
    projection: Projection,
    fleet: Fleet,
    tables: Mapping[str, Description],
    findings: Findings,
) -> None:
    """Compares a projection with its stored state, and reports what the next worker would do about it.

    `tables` are those that could be described, by name.
    """
    name = projection.name
    state = fleet.state(name)
    if state.disabled:
        findings.add_note(f"{name} is disabled")
        return
    if mismatch := version_mismatch(projection, state):
        findings.add_problem(str(mismatch))
        return
    if not projection.streamed:
        return
    if awaits_build(projection, state):
        try:
            require_unclaimed_rows(projection, app.plan, fleet)
        except SetupError as error:
            findings.add_problem(f"{name} cannot be built: {error}")

    gap = await _find_gap(app, projection, state, tables)
    if state.halt and state.halt.kind == "refused":
        findings.add_problem(
            f"{name} is paused until a worker starts anew or it is rebuilt, since its last build was "
            f"refused: {_reason(state.halt)}"
        )
    elif has_new_version(projection, state):
        findings.add_note(f"{name} has a new schema version, so it will be rebuilt")
    elif gap and app.settings.rebuild_on_gap:
        findings.add_warning(f"{name} will be rebuilt, since TAILRACE_REBUILD_ON_GAP is set: {gap}")
    elif gap:
        findings.add_problem(f"{name} cannot go on: {gap}")
    elif state.halt:
        findings.add_note(f"{name} has stopped: {_reason(state.halt)}")


def _reason(halt: Halt) -> str:
    """Returns why the projection halted, with no value of any item."""
    return without_exception_text(without_examples(halt.reason))


async def _find_gap(
    app: App, projection: Projection, state: ProjectionState, tables: Mapping[str, Description]
) -> Gap | None:
    """Returns the gap that a worker has stored, or that the next one would find."""
    if state.halt and state.halt.kind == "gap":
        return Gap(_reason(state.halt))
    if gap := _changed_log(projection, state, tables):
        return gap
    if state.phase == "ready" and (gap := replaced_tables(projection, state)):
        return gap
    if state.running and projection.source == "streams":
        return await _unread_too_long(await app.state(), state)
    return None


async def _unread_too_long(table: StateTable, state: ProjectionState) -> Gap | None:
    """Returns the gap behind a checkpoint that is older than the stream's records."""
    clock = table.dynamo.clock
    checkpoints = await read_checkpoints(table, state)
    for shard, checkpoint in checkpoints.items():
        complete_to = checkpoint.position.complete_to
        # A lane that has stored no time yet takes its parent's.
        if state.has_finished(shard) or not complete_to:
            continue
        unread = clock.now() - max(complete_to, state.begins)
        if unread > LIFETIME:
            return Gap(
                f"gap: a shard has been unread for {unread / _HOUR:.1f} hours, and the stream keeps records "
                f"for 24. Run `tailrace rebuild {state.name}`"
            )
    return None


def _changed_log(
    projection: Projection, state: ProjectionState, tables: Mapping[str, Description]
) -> Gap | None:
    """Returns the gap between the log that was followed and the present one, if they differ."""
    if state.phase != "ready" or any(table.name not in tables for table in projection.tables):
        return None
    if projection.source == "outbox":
        present = state.log if state.log.startswith(ID_PREFIX) else ""
    else:
        present = joint_id(tables[table.name].get("LatestStreamArn", "") for table in projection.tables)
    if state.log == present:
        return None
    return Gap(
        f"gap: it followed {logs_not_in(state.log, present)}, which is no longer its source, and writes in "
        f"between are in neither log. Run `tailrace rebuild {projection.name}`"
    )
