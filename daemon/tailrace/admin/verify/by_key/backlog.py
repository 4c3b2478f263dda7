"""What the log holds for the selected rows beyond the lanes' checkpoints, which a repair must allow for."""

from collections.abc import Iterator

from tailrace.admin.verify.by_key.staging import StagedSelection
from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import ScanContext
from tailrace.backfill.multimap import Entry
from tailrace.backfill.spill import Spill
from tailrace.dynamo.images import Side, undecoded
from tailrace.errors import Superseded, TailraceError
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import CascadePlan, ViewPlan
from tailrace.rows.damage import DamageWatch
from tailrace.rows.layout import RowLayout
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.generations import read_projection
from tailrace.state.projection_state import Progress, ProjectionState


class NotRepairable(TailraceError):
    """A reason for which a row cannot be repaired by itself, however often that is tried."""


def needs_whole_repair(name: str, reason: str) -> NotRepairable:
    return NotRepairable(f"{reason}; `tailrace verify {name} --repair` rebuilds all of it")


class Backlog:
    """The records that the lanes may have yet to apply, by the rows that they concern."""

    def __init__(self, state: ProjectionState, applied: Progress, spill: Spill) -> None:
        self.state = state  # as it was when the checkpoints had been read
        self.applied = applied
        self.changes = spill.multimap()  # by output and key: the rows that they contribute to
        self.damage = spill.multimap()  # by row: the shard and sequence number of each write by another


async def read_backlog(
    context: ScanContext, staged: StagedSelection, view: ViewPlan | CascadePlan
) -> Backlog:
    table = context.table
    lanes = await read_checkpoints(table, staged.state)
    state = await read_projection(table, view.name)
    if state.generation != staged.state.generation:
        raise Superseded(f"{view.name} was rebuilt meanwhile")
    positions = {shard: lane.position for shard, lane in lanes.items()}
    backlog = Backlog(state, Progress(state.floor, state.finished, positions), context.spill)

    def entries(shard: int, records: list[LogRecord]) -> Iterator[Entry]:
        watch = None
        if isinstance(view, ViewPlan) and view.stream_aggregates:
            watch = DamageWatch(RowLayout(view, table))
        for record in map(undecoded, records):
            for side in Side:
                for name, rows in staged.operators.contribution(record, side).rows.items():
                    yield from (backlog.changes.entry((name, *key), None) for key in rows)
            if watch and watch.see(record) and staged.selection.has_key(record.key):
                yield backlog.damage.entry(record.key, (shard, record.sequence))

    async def receive(shard: int, records: list[LogRecord]) -> None:
        await staged.store(entries(shard, records))

    clock = table.dynamo.clock
    catch_up = CatchUp(context.logs, clock, context.app.settings)
    catch_up.open_at(backlog.applied)
    await catch_up.read_until(clock.horizon(), receive)
    return backlog
