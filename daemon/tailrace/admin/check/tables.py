"""The real tables and their logs, compared with the models."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.view_rows import why_unwatched
from tailrace.admin.table_roles import (
    streamed_tables,
    tables_needed,
    tables_of_read_views,
    tables_used,
    why_read,
)
from tailrace.app import App
from tailrace.backfill.refusals.tables import is_strongly_consistent, transaction_refusals
from tailrace.dynamo.tables import (
    describe_table,
    key_mismatch,
    missing_table,
    secondary_indexes,
    spelled_index_key,
)
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import ViewPlan
from tailrace.sources.streams import require_usable_stream, stream_shards

Description: TypeAlias = dict[str, Any]
"""A table as DescribeTable gives it."""


async def check_tables(app: App, findings: Findings) -> dict[str, Description]:
    """Reports declared tables that are missing or differ, and returns those that exist, by name."""
    descriptions = {}
    needed = tables_needed(app.plan, app.projections)
    for table in tables_used(app.plan, app.projections, app.only):
        with findings.refusal_as_problem():
            description = await describe_table(app.dynamo, table.name)
            if description is not None:
                _check_keys(table, description, findings)
                descriptions[table.name] = description
            elif table in needed:
                findings.add_problem(str(missing_table(table)))
            else:
                findings.add_note(f"no projection needs it, but {missing_table(table)}")
    _check_transactions(app, descriptions, findings)
    return descriptions


def _check_transactions(app: App, tables: dict[str, Description], findings: Findings) -> None:
    refusals = transaction_refusals(app)
    for name, description in tables.items():
        if not is_strongly_consistent(description):
            continue
        if name in refusals:
            findings.add_problem(refusals[name])
        else:
            findings.add_note(
                f"table {name} is a global table with strong consistency, which takes no transactions, "
                "so tailrace.client can read it but not write it"
            )


def _check_keys(table: TablePlan, description: Description, findings: Findings) -> None:
    """Compares the table's key, and the key of each declared index, with the models."""
    if mismatch := key_mismatch(table, description):
        findings.add_problem(f"{mismatch} by the models; correct their `tr.Table`")
    indexes = secondary_indexes(description)
    for name, key in table.indexes.items():
        if name not in indexes:
            findings.add_problem(
                f"table {table.name} has no index {name}; create it with `aws dynamodb update-table`, "
                "or take it out of the models' `tr.Table`"
            )
        elif indexes[name].key != key:
            findings.add_problem(
                f"table {table.name}'s index {name} has the key {spelled_index_key(indexes[name].key)}, "
                f"but should have {spelled_index_key(key)} by the models; correct their `tr.Index`"
            )


async def check_logs(app: App, tables: Mapping[str, Description], findings: Findings) -> None:
    """Reports what keeps these tables from being followed, and what their logs will not show."""
    streamed = [projection for projection in app.projections if projection.streamed]
    with_stream = streamed_tables(streamed)
    existing = [table for table in app.plan.source_tables if table.name in tables]
    if not existing:
        return
    for table in existing:
        description = tables[table.name]
        if description.get("Replicas"):
            _check_global_table(app, description, table in with_stream, findings)
        if table in with_stream:
            await _check_stream(app, table, description, findings)
    on_outbox = [projection.name for projection in streamed if projection.source == "outbox"]
    if on_outbox:
        names = ", ".join(on_outbox)
        findings.add_note(f"only writes through tailrace.client reach the outbox, and so {names}")
    _note_unwatched_views(app, findings)


async def _check_stream(app: App, table: TablePlan, description: Description, findings: Findings) -> None:
    has_stream = (description.get("StreamSpecification") or {}).get("StreamEnabled")
    if not has_stream and table in tables_of_read_views(app.plan, app.projections):
        findings.add_problem(
            f"table {table.name} has no stream, and a view in it {why_read(app.projections, table)}; "
            "turn one on with `tailrace init --create-table`"
        )
        return
    with findings.refusal_as_problem():
        require_usable_stream(table.name, description)
        await stream_shards(app.dynamo, description).require_enabled()


def _check_global_table(app: App, description: Description, uses_stream: bool, findings: Findings) -> None:
    subject = f"table {description['TableName']} is a global table"
    if uses_stream and app.settings.shard_readers > 1:
        findings.add_problem(f"{subject}, whose shards allow one reader; set TAILRACE_SHARD_READERS=1")
    findings.add_note(f"{subject}, and conditions hold in one Region only, so run tailrace in just one")


def _note_unwatched_views(app: App, findings: Findings) -> None:
    for view in app.projections:
        if not isinstance(view, ViewPlan):
            continue
        reason = why_unwatched(view)
        if reason:
            findings.add_note(
                f"only `tailrace verify` can tell if something else changes the rows of {view.name}, "
                f"since {reason}"
            )
