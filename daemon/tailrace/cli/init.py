"""`tailrace init`: creates the tables that are missing."""

import click

from tailrace.admin.init import (
    InitStep,
    RebuildNeeded,
    SetupWarning,
    StreamEnabled,
    TableCreated,
    TableExists,
    TtlEnabled,
    initialize,
)
from tailrace.cli.invocation import Invocation, run_to_end, with_invocation
from tailrace.cli.terminal import say


@click.command()
@click.option("--create-table", "all_tables", is_flag=True, help="Also the models' tables and streams.")
@with_invocation
def init(invocation: Invocation, all_tables: bool) -> None:
    """Create the state table. Safe to repeat."""
    run_to_end(_init(invocation, all_tables))


async def _init(invocation: Invocation, all_tables: bool) -> None:
    async with invocation.opened() as app:
        async for step in initialize(app, all_tables=all_tables):
            _print_step(step)


def _print_step(step: InitStep) -> None:
    match step:
        case TableCreated(name, with_stream=True):
            say(f"created table {name} with its stream")
        case TableCreated(name):
            say(f"created table {name}")
        case TableExists(name):
            say(f"table {name} exists")
        case StreamEnabled(name, reason):
            say(f"turned on the stream of table {name}, since a view in it {reason}")
        case TtlEnabled(name, attribute):
            say(f"turned on TTL for {attribute} in table {name}, since rows in it expire")
        case SetupWarning(error):
            say(f"warning: {error}", err=True)
        case RebuildNeeded(views):
            say(f"the table has items, so the mutation members need `tailrace rebuild {' '.join(views)}`")
