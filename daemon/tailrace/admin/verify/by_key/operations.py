"""Verify and repair by key, as library calls. Neither stores a result, since that stands for all rows."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import structlog

from tailrace import backoff
from tailrace.admin.verify.audit import Audit
from tailrace.admin.verify.by_key.correction import correct
from tailrace.admin.verify.by_key.doubt import needs_confirming
from tailrace.admin.verify.by_key.examination import SelectionAudit, SelectionExamination
from tailrace.admin.verify.by_key.report import KeyReport, RowListing
from tailrace.admin.verify.by_key.routes import Route, routes_for
from tailrace.admin.verify.by_key.selection import Selection
from tailrace.admin.verify.by_key.staging import StagedSelection
from tailrace.admin.verify.examination import Examination
from tailrace.admin.verify.orphans import Orphans
from tailrace.admin.verify.verdict import Verdict
from tailrace.admin.verify.verification import Verification
from tailrace.app import App
from tailrace.backfill.catch_up import CatchUp
from tailrace.backfill.context import ScanContext
from tailrace.backfill.heartbeat import BuildHeartbeat
from tailrace.backfill.spill import Spill
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.backfill.stages import Stages
from tailrace.plan.projections import Projection
from tailrace.state.leases import BuildProgress
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import NoStateTable, StateTable

log = structlog.get_logger()

_REPAIR_ROUNDS = 3


async def verify_selection(
    app: App,
    selection: Selection,
    *,
    repair: bool = False,
    adopt: bool = False,
    progress: BuildProgress | None = None,
    orphans: Orphans | None = None,
) -> KeyReport:
    """Compares the selected rows with their definition. After a repair, it reports them as they had been."""
    progress = progress or BuildProgress(())

    async def look(repairing: bool, orphans: Orphans | None = None) -> KeyReport:
        for presuming in (True, False):
            routes = routes_for(selection, presuming=presuming)
            one = _Look(
                app, [selection.projection], progress, selection, routes, repairing, adopt, orphans=orphans
            )
            (verdict,) = await one.run()
            one.report.verdict = verdict
            one.report.confirmed = not presuming
            if not one.in_doubt:
                break
            log.warning(
                "a Query cannot settle this, so it looks for source items under other keys, which may take "
                "a Scan",
                projection=selection.projection.name,
                rows_in_doubt=one.report.verdict.drift,
            )
        return one.report

    async with _heartbeat(app, progress):
        first = last = await look(repair, orphans)
        if not repair or not first.verdict.drift:
            return first
        for rounds_left in reversed(range(_REPAIR_ROUNDS)):
            if last.repair_error or not last.verdict.drift:
                break
            last = await look(repairing=rounds_left > 0)
    first.repair_error = last.repair_error or last.verdict.skipped
    if last.verdict.drift and not first.repair_error:
        first.repair_error = (
            f"some rows still differ, as they do if their sources keep changing; try again, or rebuild all "
            f"of it with `tailrace verify {selection.projection.name} --repair`"
        )
    first.repaired = not first.repair_error
    return first


@asynccontextmanager
async def _heartbeat(app: App, progress: BuildProgress) -> AsyncIterator[None]:
    """Holds the outbox's rows, as a whole verify does."""
    try:
        table = await app.state()
    except NoStateTable:
        table = None
    if table is None:
        yield
        return
    heartbeat = BuildHeartbeat(table, f"command-{backoff.token()}", progress, app.settings.lease_seconds)
    async with heartbeat.beating():
        yield


@dataclass
class _Look(Verification):
    """One verify of a selection along some routes, with the repair of what it is sure of."""

    selection: Selection
    routes: Sequence[Route]
    repairing: bool
    adopt: bool
    in_doubt: bool = False
    report: KeyReport = field(init=False)

    is_by_key = True

    async def _attempt(self, table: StateTable) -> list[Verdict]:
        self.in_doubt = False
        self.report = KeyReport(self.selection, Verdict(self.selection.projection.name), self.routes)
        return await super()._attempt(table)

    def _stage(self, stages: Stages, projection: Projection, state: ProjectionState) -> StagedProjection:
        work = stages.context
        return StagedSelection(
            self.selection, self.app.operator_context(projection, state, work.table), work.spill
        )

    def _audit(self, staged: StagedProjection, spill: Spill) -> Audit:
        assert isinstance(staged, StagedSelection)
        return SelectionAudit(staged, spill)

    def _examination(
        self, context: ScanContext, stages: Stages, catch_up: CatchUp, audits: list[Audit]
    ) -> Examination:
        (audit,) = audits
        assert isinstance(audit, SelectionAudit)
        return SelectionExamination(
            self.app, context, stages, catch_up, audits, staged=audit.selected, routes=self.routes
        )

    async def _after_verdict(self, context: ScanContext, audit: Audit, verdict: Verdict) -> None:
        assert isinstance(audit, SelectionAudit)
        self.in_doubt = await needs_confirming(audit, self.routes, self.repairing)
        if self.in_doubt:
            return
        await RowListing(audit, context.spill.memory.differences // 2).fill(self.report)
        if self.repairing and verdict.drift:
            self.report.repair_error = await correct(audit, context, self.adopt)

    async def _store(self, table: StateTable, verdicts: list[Verdict]) -> None:
        """Status and the metrics go on showing the last verify of all rows."""
