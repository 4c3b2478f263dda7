"""Creating the tables that are missing. It changes no item, and is safe to repeat."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import TypeAlias

from tailrace.admin.table_roles import streamed_tables, tables_of_read_views, tables_used, why_read
from tailrace.admin.ttl import expiry_attributes, fields_that_ttl_reads, ttl_problems
from tailrace.app import App
from tailrace.backfill.mutation.build import record_if_empty
from tailrace.dynamo.tables import (
    create_table,
    describe_table,
    enable_stream,
    enable_ttl,
    key_mismatch,
    ttl_attribute,
)
from tailrace.errors import SetupError, Transient
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Plan
from tailrace.sources.waiting import wait_until_ready
from tailrace.state.table import state_schema


@dataclass(frozen=True)
class TableCreated:
    """A table that was missing."""

    name: str
    with_stream: bool


@dataclass(frozen=True)
class TableExists:
    """A table that was there already, with the right key."""

    name: str


@dataclass(frozen=True)
class StreamEnabled:
    """A table that was there with no stream, and holds a view that is read or has lookups."""

    name: str
    reason: str  # follows "a view in it"


@dataclass(frozen=True)
class TtlEnabled:
    """A new table that holds a view whose rows expire."""

    name: str
    attribute: str


@dataclass(frozen=True)
class SetupWarning:
    """Something that does not stop the initialization, and that a worker will need put right."""

    error: SetupError


@dataclass(frozen=True)
class RebuildNeeded:
    """Views whose mutation members need a rebuild, since the table has items."""

    views: list[str]


InitStep: TypeAlias = TableCreated | TableExists | StreamEnabled | TtlEnabled | SetupWarning | RebuildNeeded


async def initialize(app: App, *, all_tables: bool = False) -> AsyncIterator[InitStep]:
    """Creates the state table, and yields each step once it is done.

    With `all_tables` it first creates the models' tables, and gives a stream to that of a view that is read
    or has lookups. A table that it creates also gets the TTL that its views need.
    """
    sources = {projection.source for projection in app.plan.projections.values()}
    if all_tables:
        read_views = tables_of_read_views(app.plan, app.projections)
        for table in tables_used(app.plan, app.projections, app.only):
            step = await _ensure_table(app, table, stream=_starts_with_stream(app.plan, table))
            yield step
            if table in read_views and await enable_stream(app.dynamo, table.name):
                yield StreamEnabled(table.name, why_read(app.projections, table))
            for ttl_step in await _ensure_ttl(app, table, is_new=isinstance(step, TableCreated)):
                yield ttl_step
    yield await _ensure_table(app, state_schema(app.state_table_name))
    await app.state()  # gives it its epoch

    if "outbox" in sources:
        await app.log("outbox")  # fixes the number of buckets
    for table in streamed_tables(app.projections):
        try:
            await wait_until_ready(await app.log("streams", table))
        except SetupError as error:
            yield SetupWarning(error)
        except Transient as error:
            yield SetupWarning(SetupError(f"the stream cannot be reached from here: {error}"))

    try:
        unbuilt = await record_if_empty(app)
    except SetupError as error:
        yield SetupWarning(error)
        return
    if unbuilt:
        yield RebuildNeeded(unbuilt)


def _starts_with_stream(plan: Plan, table: TablePlan) -> bool:
    """Whether it is read through Streams. One that nothing reads yet goes by the others."""
    projections = list(plan.projections.values())
    readers = [projection for projection in projections if table in projection.tables]
    return table in plan.source_tables and {one.source for one in readers or projections} != {"outbox"}


async def _ensure_ttl(app: App, table: TablePlan, is_new: bool) -> list[InitStep]:
    """Turns TTL on only where it can delete nothing but expired rows. An older table may hold anything."""
    wanted = list(expiry_attributes(app.plan.projections.values(), table))
    if not wanted:
        return []
    if is_new and len(wanted) == 1 and not fields_that_ttl_reads(app.plan, table, wanted[0]):
        await enable_ttl(app.dynamo, table.name, wanted[0])
        return [TtlEnabled(table.name, wanted[0])]
    present = await ttl_attribute(app.dynamo, table.name)
    problems = ttl_problems(app.plan, app.plan.projections.values(), table, present)
    return [SetupWarning(SetupError(problem)) for problem in problems]


async def _ensure_table(app: App, table: TablePlan, stream: bool = False) -> TableCreated | TableExists:
    if await create_table(app.dynamo, table, stream=stream):
        return TableCreated(table.name, with_stream=stream)
    description = await describe_table(app.dynamo, table.name)
    if description:
        mismatch = key_mismatch(table, description)
        if mismatch:
            raise SetupError(f"{mismatch}; check the settings that name tables, and the models")
    return TableExists(table.name)
