"""An audit on Ray: a task takes each look at each slice, and the driver adds up what they find."""

from collections import Counter
from functools import partial

from tailrace.admin.verify.audit import BUSY, LATER, MOVED, SUSPECTS, Audit, KeepOrphan
from tailrace.admin.verify.listing import Listing
from tailrace.admin.verify.verdict import Verdict
from tailrace.backfill.cluster.blocks import Block, BlockWriter
from tailrace.backfill.cluster.slices import Staging, write_out
from tailrace.backfill.cluster.staged import ClusterStaged
from tailrace.backfill.context import WorkContext
from tailrace.backfill.multimap import keys_of
from tailrace.backfill.spill import Spill
from tailrace.backfill.staged_rows import EXPECTED, FOUND, StagedProjection
from tailrace.operators.cascade.derive import Standing

_ORPHANS = "orphans"  # a multimap, since there may be more than the driver's memory holds


class ClusterAudit(Audit):
    """The driver still notes what the log says of busy rows and later changes, and hands that over."""

    def __init__(self, staged: StagedProjection, spill: Spill) -> None:
        assert isinstance(staged, ClusterStaged)
        super().__init__(staged, spill)
        self._on_cluster = staged
        self._dynamo = staged.cluster.context.table.dynamo

    async def list_rows(self) -> None:
        staged = self._on_cluster
        cluster = staged.cluster
        if not any(output.lister for output, _ in staged.outputs):
            return
        inputs = (Staging.of(staged), cluster.slices)
        outcome = await cluster.run_aside([staged.name], _list_rows, *inputs, dynamo=self._dynamo)
        if outcome.result:
            staged.hold(await cluster.shuffle([outcome.data]), outcome.result)

    async def first_look(self) -> None:
        work = partial(_first_look, self.caught_up)
        looks = await self._on_cluster.run(
            work, (EXPECTED, FOUND, BUSY), gives=(SUSPECTS,), dynamo=self._dynamo
        )
        for rows, not_compared, has_suspects in looks:
            self.rows += rows
            self.not_compared.update(not_compared)
            self.has_suspects |= has_suspects

    async def read_suspects_again(self) -> None:
        await self.staged.clear_found()
        await self._on_cluster.run(_read_suspects_again, (SUSPECTS,), gives=(FOUND,), dynamo=self._dynamo)

    async def count_differences(self, verdict: Verdict, listing: Listing, keep: KeepOrphan | None) -> None:
        if not self.has_suspects:
            return
        work = partial(_count_differences, self.caught_up, self._on_cluster.cluster.slices, keep is not None)
        reads = (EXPECTED, FOUND, SUSPECTS, LATER, MOVED)
        counted = await self._on_cluster.run(work, reads, gives=(_ORPHANS,), dynamo=self._dynamo)
        for of_slice, not_compared in counted:
            verdict.add_differences_of(of_slice)
            for difference in (*of_slice.differences, *of_slice.listed_orphans):
                listing.add(verdict, difference)
            self.not_compared.update(not_compared)
        if keep:
            await self._on_cluster.run_here(partial(_hand_orphans_to, keep), (_ORPHANS,))


def _audit(context: WorkContext, staged: StagedProjection, caught_up: bool = False) -> Audit:
    audit = Audit(staged, context.spill)
    audit.caught_up = caught_up
    return audit


async def _list_rows(
    context: WorkContext, staging: Staging, slices: int
) -> tuple[set[tuple[str, str]], Block]:
    staged = staging.open(context)
    await _audit(context, staged).list_rows()
    writer = BlockWriter(0)
    write_out(staged, staged.multimaps, writer, slices)
    return writer.names, writer.block()


async def _first_look(
    caught_up: bool, context: WorkContext, staged: StagedProjection
) -> tuple[int, Counter[str], bool]:
    audit = _audit(context, staged, caught_up)
    await audit.first_look()
    return audit.rows, audit.not_compared, audit.has_suspects


async def _read_suspects_again(context: WorkContext, staged: StagedProjection) -> None:
    await _audit(context, staged).read_suspects_again()


async def _count_differences(
    caught_up: bool, slices: int, keeps_orphans: bool, context: WorkContext, staged: StagedProjection
) -> tuple[Verdict, Counter[str]]:
    audit = _audit(context, staged, caught_up)
    verdict = Verdict(staged.name)

    def keep(child: Standing) -> None:
        staged.multimap(_ORPHANS).add([(child.link.child, child)])

    listing = Listing(context.spill.memory.differences, verdicts=slices)  # the driver gets every slice's
    await audit.count_differences(verdict, listing, keep if keeps_orphans else None)
    return verdict, audit.not_compared


async def _hand_orphans_to(keep: KeepOrphan, context: WorkContext, staged: StagedProjection) -> None:
    orphans = staged.multimap(_ORPHANS)
    async for key in keys_of(orphans):
        (child,) = orphans.get(key)
        keep(child)
