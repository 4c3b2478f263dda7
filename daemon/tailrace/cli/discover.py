"""`tailrace discover`: a models file from a sample of real tables."""

import click

from tailrace.admin.discover.discovery import (
    DEFAULT_SAMPLE_SIZE,
    LARGEST_SAMPLE_SIZE,
    Discovery,
    discover_models,
    require_table_names,
)
from tailrace.cli.flags import given_flags, global_options
from tailrace.cli.invocation import COMMAND_PATIENCE, run_to_end
from tailrace.cli.terminal import say
from tailrace.dynamo.aws import connect
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.usage import Limits, RateLimit
from tailrace.settings import Settings, load_settings
from tailrace.telemetry.logs import configure_logs


@click.command()
@click.argument("tables", nargs=-1, required=True, metavar="TABLE...")
@click.option(
    "--sample",
    type=click.IntRange(1, LARGEST_SAMPLE_SIZE),
    default=DEFAULT_SAMPLE_SIZE,
    show_default=True,
    metavar="ITEMS",
    help="How many items to sample of each table.",
)
@global_options
def discover(tables: tuple[str, ...], sample: int) -> None:
    """Sample tables, and print a models file of their entities."""
    require_table_names(tables)  # before credentials are looked for
    flags = given_flags()
    flags.pop("only", None)
    settings = load_settings(flags.pop("config", None), flags)
    configure_logs(settings.log_level)
    discovery = run_to_end(_discover(settings, tables, sample))
    click.echo(discovery.source.encode(), nl=False)  # Python reads a file as UTF-8, whatever the locale
    for table in discovery.tables:
        found = len(table.entities)
        say(f"{table.plan.name}: {found:,} {'entity' if found == 1 else 'entities'}", err=True)


async def _discover(settings: Settings, tables: tuple[str, ...], sample_size: int) -> Discovery:
    rate = settings.read_units_per_second
    limits = Limits(read=RateLimit(rate) if rate else None)
    async with connect() as transport:
        dynamo = Dynamo(transport, COMMAND_PATIENCE, waits_for_capacity=True, limits=limits)
        return await discover_models(dynamo, tables, sample_size)
