"""One verify of the projections that share a scan: which can be compared, and whether the result stands."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tailrace.admin.verify.audit import Audit
from tailrace.admin.verify.conclusion import conclude
from tailrace.admin.verify.examination import Examination
from tailrace.admin.verify.listing import Listing
from tailrace.admin.verify.orphans import Orphans
from tailrace.admin.verify.verdict import Verdict
from tailrace.app import App
from tailrace.backfill.catch_up import CatchUp, open_catch_up
from tailrace.backfill.cluster import open_stages
from tailrace.backfill.context import ScanContext, WorkContext
from tailrace.backfill.export.exports import Exports
from tailrace.backfill.spill import Spill, open_spill
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.backfill.stages import Stages
from tailrace.backfill.waiting import wait_for_builds
from tailrace.engine.gaps import VoidCut
from tailrace.errors import SetupError, Superseded, TailraceError
from tailrace.plan.definitions import changed_parts
from tailrace.plan.projections import Projection, ProjectorPlan
from tailrace.state.fleet import Fleet, read_fleet, store_results
from tailrace.state.leases import BuildProgress
from tailrace.state.mutation_records import MutationRecord, read_records
from tailrace.state.projection_state import ProjectionState
from tailrace.state.real_tables import replaced_tables
from tailrace.state.table import NoStateTable, StateTable
from tailrace.user_code.patience import FunctionHung, limiting_calls

_ATTEMPTS = 5


class _NotComparable(TailraceError):
    """A reason to skip one projection."""


@dataclass
class Verification:
    """Verifies one of the `scan_groups`.

    It needs no state table. Without one, its `StateTable` has no epoch, and nothing counts as built.
    """

    app: App
    projections: Sequence[Projection]
    progress: BuildProgress
    orphans: Orphans | None = field(default=None, kw_only=True)  # where to keep them, if they are to go
    exports: Exports | None = field(default=None, kw_only=True)  # they take the place of scans

    is_by_key = False

    async def run(self) -> list[Verdict]:
        """Returns a verdict on each projection. A void cut or a rebuild makes it start again."""
        try:
            table = await self.app.state()
        except NoStateTable:
            table = self.app.unopened_state()
        table = self.app.rate_limited(table)
        for _ in range(_ATTEMPTS):
            try:
                with limiting_calls(others_wait=self._others_wait):
                    verdicts = await self._attempt(table)
            except (VoidCut, Superseded) as error:
                obstacle = error
                continue
            if table.epoch:
                await self._store(table, verdicts)
            return verdicts
        raise SetupError(f"verify could not get a steady look: {obstacle}")

    @property
    def _others_wait(self) -> bool:
        return len(self.app.projections) > 1

    async def _attempt(self, table: StateTable) -> list[Verdict]:
        verdicts = {projection.name: Verdict(projection.name) for projection in self.projections}
        self._forget_orphans(verdicts)
        with open_spill(self.app) as spill:
            work = WorkContext(self.app, table, spill, self.progress, exports=self.exports)
            async with open_stages(work, self.projections, reads_items=not self.is_by_key) as stages:
                if audits := await self._open_audits(stages, verdicts):
                    await self._conclude(await self._examine(stages, audits), audits, verdicts)
        return list(verdicts.values())

    async def _conclude(
        self, context: ScanContext, audits: list[Audit], verdicts: dict[str, Verdict]
    ) -> None:
        listing = Listing(context.spill.memory.differences, sum(audit.has_suspects for audit in audits) or 1)
        for audit in audits:
            name = audit.staged.name
            if not audit.failure:
                with audit.failing_alone():
                    await conclude(audit, verdicts[name], listing, self.orphans)
                    if self.orphans:
                        log = context.logs.id
                        await self.orphans.judge(audit, verdicts[name], log, by_key=self.is_by_key)
                    await self._after_verdict(context, audit, verdicts[name])
            if audit.failure:
                hung = isinstance(audit.failure, FunctionHung)
                verdicts[name] = Verdict(name, skipped=str(audit.failure), hung=hung, unreadable=not hung)
                self._forget_orphans([name])

    def _forget_orphans(self, names: Iterable[str]) -> None:
        if self.orphans:
            for name in names:
                self.orphans.forget(name)

    async def _open_audits(self, stages: Stages, verdicts: dict[str, Verdict]) -> list[Audit]:
        """Returns an audit for each projection that can be compared. The other verdicts say why not."""
        table = stages.context.table
        records = {}
        if table.epoch:
            records = await read_records(table)
        fleet = Fleet()
        if table.epoch:
            fleet = await wait_for_builds(table, self._with_what_they_read(), unless_stuck=self._others_wait)
        audits = []
        for projection in self.projections:
            state = fleet.state(projection.name)
            staged = self._stage(stages, projection, state)
            operators = staged.operators
            verdict = verdicts[projection.name]
            verdict.note = _note(projection, state, records.get(projection.name))
            if operators.verifiable and fleet.builds(projection.name):
                verdict.skipped = "its build is standing still; `tailrace status` says why"
                verdict.hung = True
                continue
            try:
                _require_comparable(projection, state, fleet, can_be_read_back=operators.verifiable)
            except _NotComparable as reason:
                verdict.skipped = str(reason)
            else:
                audits.append(self._audit(staged, stages.context.spill))
        return audits

    def _with_what_they_read(self) -> set[str]:
        """Returns the names of those to compare, and of the views and derived fields behind them."""
        names: set[str] = set()
        waiting = [projection.name for projection in self.projections if self.app.can_verify(projection)]
        while waiting:
            name = waiting.pop()
            if name not in names:
                names.add(name)
                waiting += self.app.plan.dependencies.reads(name)
        return names

    async def _examine(self, stages: Stages, audits: list[Audit]) -> ScanContext:
        table = stages.context.table
        catch_up = await open_catch_up(self.app, table, self.projections[0])
        context = stages.context.following(catch_up.logs)
        try:
            await self._examination(context, stages, catch_up, audits).run()
        except SetupError:
            await _require_same_generations(table, audits)  # a rebuild may be the cause
            raise
        await _require_same_generations(table, audits)
        return context

    # The steps that a verify by key takes in its own way.

    def _stage(self, stages: Stages, projection: Projection, state: ProjectionState) -> StagedProjection:
        return stages.staged(projection, state)

    def _audit(self, staged: StagedProjection, spill: Spill) -> Audit:
        if not staged.is_on_cluster:
            return Audit(staged, spill)
        from tailrace.admin.verify.cluster_audit import ClusterAudit  # which imports Ray

        return ClusterAudit(staged, spill)

    def _examination(
        self, context: ScanContext, stages: Stages, catch_up: CatchUp, audits: list[Audit]
    ) -> Examination:
        return Examination(self.app, context, stages, catch_up, audits)

    async def _after_verdict(self, context: ScanContext, audit: Audit, verdict: Verdict) -> None:
        """Called while the audit's rows are still on disk."""

    async def _store(self, table: StateTable, verdicts: list[Verdict]) -> None:
        """Leaves the results for the status and the workers' metrics."""
        for verdict in verdicts:
            if not verdict.skipped:
                now = table.dynamo.clock.now()
                await store_results(table, verdict.projection, drift_rows=verdict.drift, verified_at=now)


async def _read_fleet(table: StateTable) -> Fleet:
    if not table.epoch:
        return Fleet()
    return await read_fleet(table)


def _require_comparable(
    projection: Projection, state: ProjectionState, fleet: Fleet, can_be_read_back: bool
) -> None:
    if not can_be_read_back:
        raise _NotComparable("its destination cannot be read back")
    if isinstance(projection, ProjectorPlan) and state.phase != "ready":
        raise _NotComparable("it has not been built yet")
    # Only the rows that tailrace wrote are a view's, so an old handler's cannot stand in for them.
    for entity in projection.entities:
        if entity.view and entity.stamped and fleet.state(entity.view).rows is None:
            raise _NotComparable(f"it reads {entity.view}, which has not been built yet")


def _note(projection: Projection, state: ProjectionState, record: MutationRecord | None) -> str:
    """Returns what a reader of the verdict should bear in mind, if anything."""
    if state.phase != "new" and changed_parts(state.built_from, projection):
        return "it was built from another definition than these models"
    if gap := replaced_tables(projection, state):
        return str(gap)
    if record and not state.loss:
        return record.loss
    return state.loss


async def _require_same_generations(table: StateTable, audits: list[Audit]) -> None:
    """Raises `Superseded` if a rebuild has changed the rows under an audit, or is about to."""
    fleet = await _read_fleet(table)
    for audit in audits:
        state = audit.staged.state
        rebuilt = fleet.state(state.name).generation != state.generation
        may_be_stale = audit.has_suspects and not audit.caught_up
        if rebuilt or (may_be_stale and _is_being_built_again(fleet, state.name)):
            raise Superseded(f"{state.name} was rebuilt meanwhile")


def _is_being_built_again(fleet: Fleet, name: str) -> bool:
    if fleet.builds(name):
        return True
    # After a void cut, a worker that runs the projection builds it again by itself.
    halt = fleet.state(name).halt
    if halt is None or halt.kind != "void":
        return False
    return any(
        name in beat.projection_health and not beat.projection_health[name].paused for beat in fleet.live
    )
