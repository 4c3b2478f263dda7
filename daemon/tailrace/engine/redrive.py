"""Trying a dead letter again. Safe to repeat, and never puts an older image over a newer one."""

from tailrace.app import App
from tailrace.dynamo.images import NO_IMAGE, as_created
from tailrace.operators.catalog import Operators
from tailrace.operators.delivery.source_items import read_source_item
from tailrace.operators.protocols import LetterStays
from tailrace.plan.changes import LogRecord
from tailrace.plan.definitions import changed_parts
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection, ProjectorPlan
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import DERIVED_KINDS
from tailrace.state.generations import read_projection
from tailrace.state.projection_state import ProjectionState
from tailrace.state.real_tables import replaced_tables

_REPLACED = "the row has failed again meanwhile; try again"


async def redrive(app: App, letter: DeadLetterRecord, force: bool = False) -> None:
    """Closes the letter, or raises `LetterStays` with the reason."""
    table = await app.state()
    projection = next((one for one in app.projections if one.name == letter.projection), None)
    if projection is None:
        raise LetterStays("its projection is not in the models, or its sink is off")
    if letter.kind == "malformed":
        raise LetterStays(
            "a malformed outbox row names no change; rebuild if it stood for one, and discard it"
        )
    state = await read_projection(table, projection.name)
    _require_same_build(letter, projection, state)
    letters = app.dead_letters(projection.name, table)
    failed = await letters.payload(letter)
    if failed is None:
        if await letters.find(letter.id):
            raise LetterStays(_REPLACED)
        return
    if letter.kind in DERIVED_KINDS:
        current = as_created(failed.table, failed.key, NO_IMAGE)
    else:
        current = await read_source_item(app.dynamo, _source_table(projection, failed), failed.key)
    operators = app.operators(projection, state, table)
    if not isinstance(projection, ProjectorPlan) and letter.kind == "row":
        _require_nothing_uncounted(projection, operators, failed, current)
    else:
        for redriver in operators.redrivers:
            await redriver.redrive(letter, failed, current, force)
    if not await letters.close(letter):
        raise LetterStays(_REPLACED)


def _require_same_build(letter: DeadLetterRecord, projection: Projection, state: ProjectionState) -> None:
    if state.phase != "ready":
        raise LetterStays("its projection is being built; try again afterwards")
    if state.schema_version != projection.schema_version or changed_parts(state.built_from, projection):
        raise LetterStays("its projection was built from other models than these")
    if gap := replaced_tables(projection, state):
        raise LetterStays(str(gap))
    if letter.generation != state.generation and not projection.remembers:
        raise LetterStays("a rebuild has started a new log since; discard it")


def _require_nothing_uncounted(
    projection: Projection, operators: Operators, failed: LogRecord, current: LogRecord
) -> None:
    """Raises `LetterStays` if a view's source item is still bad, or has become valid without changing.

    Nothing is written, since the log has brought, or will bring, whatever change made the item valid.
    """
    contribution = operators.contribution(current)
    if contribution.fault:
        raise LetterStays(str(contribution.fault))
    if contribution.has_rows and not operators.contribution(failed).fault:
        raise LetterStays(
            "the definition has changed so that the row is valid, but it was never counted; "
            f"run `tailrace rebuild {projection.name}`"
        )


def _source_table(projection: Projection, failed: LogRecord) -> TablePlan:
    for table in projection.tables:
        if table.declared == failed.table:
            return table
    raise LetterStays("it is about a table that its projection no longer reads; discard it")
