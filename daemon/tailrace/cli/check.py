"""`tailrace check`: what the models will do, and what would stop them."""

from collections.abc import Iterator

import anyio
import click

from tailrace.admin.check.explanation import Explanation
from tailrace.admin.check.findings import DeadLetterCount, Findings, SampleCounts, TableCounts
from tailrace.admin.check.live import DEFAULT_SAMPLE_SIZE, check_deployment
from tailrace.admin.check.offline import ModelReport, check_models
from tailrace.admin.table_roles import stands_apart
from tailrace.admin.wording import counted
from tailrace.cli.invocation import Invocation, run_to_end, with_invocation
from tailrace.cli.terminal import columns, say
from tailrace.text import printable

_PATIENCE = 5  # seconds of failed retries after which DynamoDB counts as unreachable
_SHOWN_REASONS = 5
_REASON_INDENT = " " * 13


@click.command()
@click.option("--live", is_flag=True, help="Also check the tables, stream and sinks. Writes nothing.")
@click.option("--graph", is_flag=True, help="Print only the maintenance graph, as Mermaid.")
@click.option(
    "--sample",
    type=click.IntRange(0, 1_000_000),
    default=DEFAULT_SAMPLE_SIZE,
    show_default=True,
    metavar="ITEMS",
    help="How many items --live reads of each table.",
)
@with_invocation
def check(invocation: Invocation, live: bool, graph: bool, sample: int) -> None:
    """Validate models and settings, and print each projection's plan."""
    if live and graph:
        raise click.UsageError("--graph prints the graph alone; run --live apart")
    report = anyio.run(check_models, invocation.plan, invocation.settings, invocation.only)
    if graph:
        click.echo(report.graph)
        return
    _print_report(report)
    if live:
        findings = run_to_end(_check_live(invocation, sample))
        _print_findings(findings)
        if findings.problems:
            raise SystemExit(1)


async def _check_live(invocation: Invocation, sample_size: int) -> Findings:
    async with invocation.opened(patience=_PATIENCE) as app:
        return await check_deployment(app, sample_size)


def _print_report(report: ModelReport) -> None:
    noun = "Tables" if len(report.tables) > 1 else "Table"
    say(f"{noun} {', '.join(report.tables)}, state table {report.state_table}", "")
    say("Tables that will be written", *_written_table_lines(report), "")
    for explanation in report.explanations:
        click.secho(printable(explanation.projection), bold=True)
        say(*_explanation_lines(explanation), "")
    say(*report.idle_cost, "")
    for warning in report.warnings:
        say(f"warning: {warning}", err=True)
    say(f"Models and settings are valid: {counted(len(report.explanations), 'projection')}.")


def _written_table_lines(report: ModelReport) -> list[str]:
    writers: dict[str, list[str]] = {}
    for table, views in report.views_by_table.items():
        # `--table` renames only the application's table, so a view's `table=` is marked.
        writers[table] = [f"{view.name} (by table=)" if stands_apart(view) else view.name for view in views]
    for cascade in report.cascades:
        child = cascade.child
        effect = "clears attributes of" if cascade.cleared else "deletes"
        writers.setdefault(child.table.name, []).append(f"{cascade.name} ({effect} your {child.name} items)")
    writers[report.state_table] = ["tailrace's own state"]
    return [f"  {row}" for row in columns((table, ", ".join(names)) for table, names in writers.items())]


def _explanation_lines(explanation: Explanation) -> Iterator[str]:
    """Yields each topic's lines, with the topic beside the first."""
    for topic, lines in explanation.topics.items():
        label = topic
        for line in lines:
            yield f"  {label:<12}{line}"
            label = ""


def _print_findings(findings: Findings) -> None:
    if findings.sample:
        say("", *sample_lines(findings.sample))
    say("", *(f"note: {note}" for note in findings.notes))
    for warning in findings.warnings:
        click.echo(f"{click.style('warning:', fg='yellow')} {printable(warning)}")
    for problem in findings.problems:
        click.echo(f"{click.style('problem:', fg='red')} {printable(problem)}")
    if findings.problems:
        say("", f"{counted(len(findings.problems), 'problem')} to fix before `tailrace run`.")
    elif findings.warnings:
        say("", f"{counted(len(findings.warnings), 'warning')} to read before `tailrace run`.")
    else:
        say("No problems found. Next: `tailrace run`.")


def sample_lines(sample: SampleCounts) -> Iterator[str]:
    """Yields the sample's counts as the lines of a table."""
    for counts in sample.tables:
        yield from _table_lines(counts)
        yield ""
    yield "Would be dead letters"
    for letters in sample.dead_letters:
        yield from _dead_letter_lines(letters)


def _table_lines(sample: TableCounts) -> Iterator[str]:
    yield f"Sampled {counted(sample.items, 'item')} of table {sample.table}"
    for count in sample.entities:
        entity = count.entity
        yield _count_line(count.matched, entity.name)
        if entity.tag and count.untagged:
            yield _count_line(count.untagged, f"have the key of {entity.name}, but no {entity.tag[0]}")
        if count.misshapen:
            yield _count_line(count.misshapen, f"resemble {entity.name}, but their key does not fit")
    yield _count_line(sample.derived_rows, "derived rows")
    yield _count_line(sample.unknown, "match no model, and are ignored")


def _dead_letter_lines(letters: DeadLetterCount) -> Iterator[str]:
    name = letters.projection
    if not letters.is_consumer:
        yield _count_line(letters.failed, name)
    elif letters.failed:
        yield _count_line(letters.failed, f"{name}, and any that the function itself fails on")
    else:
        yield f"  {'?':>7}  {name}: only calling the function would tell"
    for reason, count in letters.reasons.most_common(_SHOWN_REASONS):
        yield f"{_REASON_INDENT}{count:,}: {reason}"
    not_shown = len(letters.reasons) - _SHOWN_REASONS
    if not_shown > 0:
        yield f"{_REASON_INDENT}and {counted(not_shown, 'other reason')}"


def _count_line(count: int, label: str) -> str:
    return f"  {count:>7,}  {label}"
