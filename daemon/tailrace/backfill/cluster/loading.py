"""Stage 3 on Ray: a task writes each slice, under the same fence as the driver would."""

from dataclasses import dataclass
from functools import partial

import structlog

from tailrace.backfill.cluster.staged import ClusterStaged
from tailrace.backfill.context import WorkContext
from tailrace.backfill.row_loading import RowLoading, load_fence
from tailrace.backfill.staged_rows import FAILURES, StagedProjection, multimaps_of
from tailrace.operators.protocols import Output


@dataclass(frozen=True)
class ClusterLoading(RowLoading):
    """A task that runs twice repeats conditional writes, and one that lingers fails the fence."""

    staged: ClusterStaged

    async def write(self, output: Output) -> None:
        reads = multimaps_of(output.name)
        if output.sender is None:
            await self.staged.run(partial(_write, output.name), reads, dynamo=self.fence.letters.table.dynamo)
            return

        # No fence stops a delivery, so a task that Ray has given up on could send a stale row.
        async def deliver(context: WorkContext, staged: StagedProjection) -> None:
            await RowLoading(context, staged, self.fence).write(output)

        await self.staged.run_here(deliver, reads)

    async def file_failures(self) -> None:
        await self.staged.run(_file_failures, (FAILURES,), dynamo=self.fence.letters.table.dynamo)


async def _write(output: str, context: WorkContext, staged: StagedProjection) -> None:
    with structlog.contextvars.bound_contextvars(projection=staged.name):
        await _loading(context, staged).write(staged.output(output))


async def _file_failures(context: WorkContext, staged: StagedProjection) -> None:
    await _loading(context, staged).file_failures()


def _loading(context: WorkContext, staged: StagedProjection) -> RowLoading:
    return RowLoading(context, staged, load_fence(context, staged, context.table))
