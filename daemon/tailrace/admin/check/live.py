"""The check of a live deployment: what would stop or mislead `run`, found by reading alone."""

from tailrace.admin.check.builds import check_builds
from tailrace.admin.check.capacity import check_capacity
from tailrace.admin.check.expiry import check_expiry
from tailrace.admin.check.findings import Findings
from tailrace.admin.check.indexes import check_indexes, check_projections
from tailrace.admin.check.sample import check_sample
from tailrace.admin.check.state import check_projection_state, check_state_table
from tailrace.admin.check.tables import check_logs, check_tables
from tailrace.app import App
from tailrace.errors import SetupError, Transient
from tailrace.plan.projections import ViewPlan
from tailrace.tasks import for_each

DEFAULT_SAMPLE_SIZE = 1000
_SINKS_AT_ONCE = 8


async def check_deployment(app: App, sample_size: int = DEFAULT_SAMPLE_SIZE) -> Findings:
    """Compares the tables, logs, stored state and sinks with the models, and writes nothing.

    It samples up to `sample_size` items of each table. A call that is refused, or that stays unanswered
    for the app's patience, is one of the findings.
    """
    findings = Findings()
    try:
        await _check_dynamodb(app, sample_size, findings)
    except Transient as error:
        findings.add_problem(f"DynamoDB: {error}")
    await _check_sinks(app, findings)
    return findings


async def _check_dynamodb(app: App, sample_size: int, findings: Findings) -> None:
    tables = await check_tables(app, findings)
    await check_logs(app, tables, findings)
    for view in app.projections:
        if isinstance(view, ViewPlan) and view.table.name in tables:
            check_indexes(view, tables[view.table.name], findings)
    check_projections(app.plan, tables, findings)
    check_capacity(app, tables, findings)
    await check_expiry(app, tables, findings)

    fleet = await check_state_table(app, findings)
    if fleet is not None:
        for projection in app.projections:
            with findings.refusal_as_problem():
                await check_projection_state(app, projection, fleet, tables, findings)

    read_every_item = False
    if sample_size:
        read_every_item = await check_sample(app, tables, fleet, sample_size, findings)
    else:
        findings.add_note("no items were read, since --sample is 0")

    if fleet is not None:
        with findings.refusal_as_problem():
            await check_builds(app, fleet, findings, may_scan=read_every_item)


async def _check_sinks(app: App, findings: Findings) -> None:
    async def check_sink(projection: str) -> None:
        try:
            await app.sinks[projection].check()
        except (SetupError, Transient) as error:
            findings.add_problem(f"the sink of {projection}: {error}")

    await for_each(app.sinks, check_sink, _SINKS_AT_ONCE)
