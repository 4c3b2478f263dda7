"""What TTL would do to the projections."""

from collections.abc import Collection

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.view_rows import (
    RENAME_MEMBER,
    why_unwatched,
    written_types,
)
from tailrace.admin.table_roles import tables_used
from tailrace.admin.ttl import expiry_attributes, fields_that_ttl_reads, ttl_problems
from tailrace.app import App
from tailrace.dynamo.errors import ServiceError
from tailrace.dynamo.tables import ttl_attribute
from tailrace.plan.entities import TablePlan
from tailrace.plan.members import Follows
from tailrace.plan.projections import CascadePlan, ViewPlan


async def check_expiry(app: App, existing_tables: Collection[str], findings: Findings) -> None:
    """Reports TTL that would delete sources unseen or a view's rows, set off a cascade, or is missing."""
    views = [view for view in app.projections if isinstance(view, ViewPlan)]
    for table in tables_used(app.plan, app.projections, app.only):
        if table.name not in existing_tables:
            continue
        # Were TTL on, the outbox and the client's members would be wrong for certain.
        must_be_off = _uses_outbox(app, table) or any(_parts_that_miss_expiry(view, table) for view in views)
        views_in_table = [view for view in views if view.table.name == table.name]
        cascades = _cascades_set_off_by_ttl(app, table)
        if not (must_be_off or views_in_table or cascades):
            continue
        try:
            attribute = await ttl_attribute(app.dynamo, table.name)
        except ServiceError as error:
            if must_be_off:
                findings.add_problem(str(error))
            else:
                unchecked = "views" if views_in_table else "cascades"
                findings.add_warning(f"the {unchecked} were not held against TTL: {error}")
            continue
        for problem in ttl_problems(app.plan, views, table, attribute):
            findings.add_problem(problem)
        if attribute is None:
            continue
        _check_expiring_sources(app, table, views, attribute, findings)
        for cascade in cascades:
            _warn_of_expiring_parents(cascade, attribute, findings)
        for view in views_in_table:
            if not (view.expiry and view.expiry.attribute == attribute):
                _check_expiring_rows(view, attribute, findings)


def _cascades_set_off_by_ttl(app: App, table: TablePlan) -> list[CascadePlan]:
    cascades = [cascade for cascade in app.projections if isinstance(cascade, CascadePlan)]
    return [cascade for cascade in cascades if cascade.parent.table == table and not cascade.ignore_ttl]


def _warn_of_expiring_parents(cascade: CascadePlan, attribute: str, findings: Findings) -> None:
    verb = "clears" if cascade.cleared else "deletes"
    findings.add_warning(
        f"table {cascade.parent.table.name} has TTL on {attribute}, so when any {cascade.parent.name} "
        f"expires, {cascade.name} {verb} its {cascade.child.name} items too; if that is not meant, "
        "or none ever expires, give the cascade ignore_ttl=True"
    )


def _uses_outbox(app: App, table: TablePlan) -> bool:
    return any(one.streamed and one.source == "outbox" and table in one.tables for one in app.projections)


def _parts_that_miss_expiry(view: ViewPlan, table: TablePlan) -> list[str]:
    """Returns the parts that follow deletes by TTL, but are kept by the client, which never sees one."""
    copy = view.copy if table in view.tables else None
    if copy and copy.mode == "mutation" and not copy.history and _follows_expiry(copy.follows):
        return ["the rows"]
    attributes: list[str] = []
    for aggregate in view.mutation_aggregates:
        if aggregate.feed.entity.table == table and _follows_expiry(aggregate.follows):
            attributes += aggregate.attributes
    return attributes


def _follows_expiry(follows: Follows) -> bool:
    return follows.wants("removed", expired=True)


def _check_expiring_sources(
    app: App, table: TablePlan, views: list[ViewPlan], attribute: str, findings: Findings
) -> None:
    subject = f"table {table.name} has TTL on {attribute}"
    report = findings.add_problem
    is_for_views = attribute in expiry_attributes(app.plan.projections.values(), table)
    if is_for_views and not fields_that_ttl_reads(app.plan, table, attribute):
        report = findings.add_warning
        subject = f"if items of yours have {attribute} too, as the models do not say: {subject}"
    if _uses_outbox(app, table):
        report(
            f"{subject}, and the outbox cannot see what it deletes; turn TTL off, or give the projections of "
            'expiring rows source="streams"'
        )
    for view in views:
        parts = _parts_that_miss_expiry(view, table)
        if parts:
            report(
                f"{subject}, and the client cannot take what it deletes out of {', '.join(parts)} of "
                f'{view.name}; use mode="stream", or ignore_ttl=True if the sources never expire or should '
                "still count once they have"
            )


def _check_expiring_rows(view: ViewPlan, attribute: str, findings: Findings) -> None:
    types = written_types(view)
    # TTL passes over an attribute that is not a number.
    if attribute not in types or types[attribute] not in ("N", None):
        return
    subject = f"{view.name} writes {attribute}, the TTL attribute of table {view.table.name}"
    if not view.storage.owns_items:
        findings.add_problem(
            f"{subject}, so TTL would delete your own {view.rows.name} items; {RENAME_MEMBER}"
        )
    elif reason := why_unwatched(view):
        findings.add_problem(
            f"{subject}, so TTL would take its rows, and nothing would put them back, "
            f"since {reason}; {RENAME_MEMBER}"
        )
    elif view.storage.holds_watermarks:
        findings.add_warning(
            f"{subject}, but its rows never go: each time TTL takes one, tailrace puts it back; "
            f"{RENAME_MEMBER}, declare it with tr.expires, or give the view sparse=True, so that a row "
            "goes with its last source"
        )
    else:
        findings.add_warning(
            f"{subject}, so TTL takes its rows, and tailrace puts a row back while it has sources; "
            f"if that is not meant, {RENAME_MEMBER}, or declare it with tr.expires"
        )
