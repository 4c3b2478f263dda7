"""`tailrace dlq`: dead letters."""

from collections.abc import AsyncIterator, Callable
from functools import partial

import click

from tailrace.admin.dead_letters import (
    FoundLetters,
    LetterOutcome,
    discard_letters,
    find_letters,
    letter_key,
    letter_table,
    read_images,
    redrive_letters,
    require_letters,
)
from tailrace.admin.wording import counted
from tailrace.app import App
from tailrace.cli.flags import global_options
from tailrace.cli.invocation import Invocation, run_to_end, with_invocation
from tailrace.cli.terminal import aligned, as_json, columns, say, width_of
from tailrace.plan.projections import Plan
from tailrace.plan.values import Values
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.table import NoStateTable

Ids = tuple[str, ...]
CloseLetters = Callable[[App, FoundLetters], AsyncIterator[LetterOutcome]]

_HEADINGS = ("ID", "PROJECTION", "FILED", "KEY", "REASON")
_NO_LETTERS = "no dead letters"
_ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")
_all_option = click.option("--all", "everything", is_flag=True, help="Every dead letter.")
_json_option = click.option("--json", "json", is_flag=True, help="Print one JSON array.")


@click.group()
@global_options
def dlq() -> None:
    """List, show, redrive or discard dead letters."""


@dlq.command("list")
@_ids_argument
@_all_option
@_json_option
@with_invocation
def list_letters(invocation: Invocation, ids: Ids, everything: bool, json: bool) -> None:
    """List dead letters, with their reasons."""
    run_to_end(_list(invocation, ids, json))


@dlq.command()
@_ids_argument
@_all_option
@_json_option
@with_invocation
def show(invocation: Invocation, ids: Ids, everything: bool, json: bool) -> None:
    """Show dead letters with the images that failed."""
    _require_selector(invocation, ids, everything)
    run_to_end(_show(invocation, ids, json))


@dlq.command()
@_ids_argument
@_all_option
@click.option("--force", is_flag=True, help="Deliver a change though its row has changed since.")
@with_invocation
def redrive(invocation: Invocation, ids: Ids, everything: bool, force: bool) -> None:
    """Try dead letters again. Exit 1 if any stays."""
    _require_selector(invocation, ids, everything)
    left = run_to_end(_close(invocation, ids, partial(redrive_letters, force=force), done="redriven"))
    if left:
        raise SystemExit(1)


@dlq.command()
@_ids_argument
@_all_option
@with_invocation
def discard(invocation: Invocation, ids: Ids, everything: bool) -> None:
    """Delete dead letters, and leave derived data as it is."""
    _require_selector(invocation, ids, everything)
    left = run_to_end(_close(invocation, ids, discard_letters, done="discarded"))
    if left:
        raise SystemExit(1)


def _require_selector(invocation: Invocation, ids: Ids, everything: bool) -> None:
    if ids and everything:
        raise click.UsageError("give ids or --all, not both")
    if not (ids or everything or invocation.only):
        raise click.UsageError("say which dead letters: their ids, --only NAME or --all")


async def _list(invocation: Invocation, ids: Ids, json: bool) -> None:
    async with invocation.opened() as app:
        try:
            async with find_letters(app, ids) as letters:
                if json:
                    await _list_as_json(app.plan, letters)
                else:
                    await _list_as_table(app.plan, letters)
        except NoStateTable as error:
            say(f"warning: {error}", err=True)
            say("[]" if json else _NO_LETTERS)


async def _list_as_json(plan: Plan, letters: FoundLetters) -> None:
    """Prints one line, a letter at a time."""
    click.echo("[", nl=False)
    separator = ""
    async for letter in letters:
        click.echo(separator + as_json(letter_summary(plan, letter)), nl=False)
        separator = ","
    say("]")


async def _list_as_table(plan: Plan, letters: FoundLetters) -> None:
    if not letters.count:
        say(_NO_LETTERS)
        return
    widths = [width_of(heading) for heading in _HEADINGS]
    async for letter in letters:
        cells = _table_row(plan, letter)
        widths = [max(width, width_of(cell)) for width, cell in zip(widths, cells, strict=True)]
    say(aligned(_HEADINGS, widths))
    async for letter in letters:
        say(aligned(_table_row(plan, letter), widths))


async def _show(invocation: Invocation, ids: Ids, json: bool) -> None:
    """Prints each letter as soon as it is read, since it may hold two full-size images."""
    async with invocation.opened() as app, require_letters(app, ids) as letters:
        if json:
            await _show_as_json(app, letters)
        else:
            await _show_as_text(app, letters)


async def _show_as_json(app: App, letters: FoundLetters) -> None:
    say("[")
    remaining = letters.count
    async for letter in letters:
        line = as_json(await _with_images(app, letter))
        remaining -= 1
        if remaining:
            line += ","
        say(line)
    say("]")


async def _show_as_text(app: App, letters: FoundLetters) -> None:
    if not letters.count:
        say(_NO_LETTERS)
    async for letter in letters:
        fields = await _with_images(app, letter)
        rows = []
        for name, value in fields.items():
            text = value if isinstance(value, str) else as_json(value)
            rows.append((name, text))
        say(*columns(rows), "")


async def _close(invocation: Invocation, ids: Ids, close_letters: CloseLetters, done: str) -> int:
    """Closes the letters, and returns how many stay. `done` is the word for success."""
    left = 0
    async with invocation.opened() as app, require_letters(app, ids) as letters:
        async for outcome in close_letters(app, letters):
            label = f"{outcome.letter.id} {outcome.letter.projection}"
            if outcome.error:
                left += 1
                say(f"{label}: stays: {outcome.error}")
            else:
                say(f"{label}: {done}")
    total = f"{counted(letters.count - left, 'dead letter')} {done}"
    if left:
        total += f", {left:,} left"
    say(total)
    return left


def _table_row(plan: Plan, letter: DeadLetterRecord) -> list[str]:
    key = as_json(letter_key(plan, letter))
    if len(plan.source_tables) > 1 and (table := letter_table(plan, letter)):
        key += f" in {table.name}"
    return [letter.id, letter.projection, letter.created_at, key, letter.reason]


def letter_summary(plan: Plan, letter: DeadLetterRecord) -> Values:
    """Returns all that is printed of a letter but its images."""
    table = letter_table(plan, letter)
    return {
        "id": letter.id,
        "projection": letter.projection,
        "kind": letter.kind,
        "reason": letter.reason,
        "table": table.name if table else None,
        "key": letter_key(plan, letter),
        "created_at": letter.created_at,
        "generation": letter.generation,
        "log_position": letter.log_position,
    }


async def _with_images(app: App, letter: DeadLetterRecord) -> Values:
    images = await read_images(app, letter)
    return {**letter_summary(app.plan, letter), "old": images.old, "new": images.new}
