"""Listing, reading, redriving and discarding dead letters."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec

from tailrace.admin.letter_runs import LetterRuns
from tailrace.app import App
from tailrace.backfill.multimap import keys_of
from tailrace.backfill.spill import Spill, open_spill
from tailrace.engine.redrive import redrive
from tailrace.errors import SetupError, TailraceError, Transient
from tailrace.operators.protocols import LetterStays, Overtaken
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Plan, ViewPlan
from tailrace.plan.values import Item, Values, unpack
from tailrace.state.checkpoints import padded
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import DERIVED_KINDS
from tailrace.state.fleet import read_fleet

_LETTER_ID = re.compile("[0-9a-f]{16}")


@dataclass(frozen=True)
class LetterImages:
    """The item before and after the change that failed, in DynamoDB's JSON."""

    old: Item | None
    new: Item | None


@dataclass(frozen=True)
class LetterOutcome:
    """What became of a dead letter that was to be closed."""

    letter: DeadLetterRecord
    error: TailraceError | None  # why it stays, or None if it is closed


class FoundLetters:
    """Dead letters in the log's order, so that a row's changes are redriven as they happened.

    They are kept on disk, since there may be any number.
    """

    def __init__(self, spill: Spill) -> None:
        self.count = 0
        self._by_order = spill.multimap()

    def add(self, letter: DeadLetterRecord) -> None:
        order = (letter.projection, padded(letter.generation), padded(letter.version))
        self._by_order.add([(order, letter)])
        self.count += 1

    async def __aiter__(self) -> AsyncIterator[DeadLetterRecord]:
        async for order in keys_of(self._by_order):
            async for letter in self._by_order.stream(order):
                yield letter


@asynccontextmanager
async def find_letters(app: App, ids: Collection[str] = ()) -> AsyncIterator[FoundLetters]:
    """Gives the letters of the selected projections: those with these ids, or all if none is given."""
    table = await app.state()
    names = list(app.only)
    if not names:
        fleet = await read_fleet(table)
        names = sorted(fleet.projections)  # with those that have left the models
    well_formed_ids = {letter_id for letter_id in ids if _LETTER_ID.fullmatch(letter_id)}

    with open_spill(app) as spill:
        letters = FoundLetters(spill)
        for name in names:
            queue = app.dead_letters(name, table)
            if not ids:
                async for letter in queue.letters():
                    letters.add(letter)
            for letter_id in well_formed_ids:
                if found := await queue.find(letter_id):
                    letters.add(found)
        yield letters


@asynccontextmanager
async def require_letters(app: App, ids: Collection[str] = ()) -> AsyncIterator[FoundLetters]:
    """Gives what `find_letters` does, or raises if one of the ids is no letter's."""
    async with find_letters(app, ids) as letters:
        unknown = set(ids)
        if unknown:
            unknown -= {letter.id async for letter in letters}
        if unknown:
            raise TailraceError(
                f"no dead letter has the id {', '.join(sorted(unknown))}; it may be closed already. "
                "Nothing was changed. `tailrace dlq list` shows those that are left"
            )
        yield letters


def letter_table(plan: Plan, letter: DeadLetterRecord) -> TablePlan | None:
    """Returns the table of the source item or derived row that the letter is about, if the models show it."""
    projection = plan.projections.get(letter.projection)
    if letter.kind in DERIVED_KINDS and isinstance(projection, ViewPlan):
        return projection.table
    if letter.table:
        return next((table for table in plan.tables if table.declared == letter.table), None)
    tables = projection.tables if projection else plan.source_tables
    return tables[0] if len(tables) == 1 else None


def letter_key(plan: Plan, letter: DeadLetterRecord) -> Values:
    """Returns the key attributes of that item or row."""
    table = letter_table(plan, letter)
    names = [attribute.name for attribute in table.key] if table else ["partition key", "sort key"]
    return dict(zip(names, unpack(letter.key.encode()), strict=False))


async def read_images(app: App, letter: DeadLetterRecord) -> LetterImages:
    """Returns the images that failed. There are none if the letter was closed or replaced meanwhile."""
    queue = app.dead_letters(letter.projection, await app.state())
    record = await queue.payload(letter)
    if record is None:
        return LetterImages(old=None, new=None)
    return LetterImages(old=_decode_image(record.old), new=_decode_image(record.new))


async def redrive_letters(
    app: App, letters: AsyncIterable[DeadLetterRecord], *, force: bool = False
) -> AsyncIterator[LetterOutcome]:
    """Tries each letter again, and yields how it went.

    With `force`, a consumer or a queue is given a change though a later one of its row has been delivered.
    """

    async def try_again(letter: DeadLetterRecord) -> None:
        try:
            await redrive(app, letter, force=force)
        except Overtaken:
            if not await runs.reaches_the_present(letter):
                raise
            await redrive(app, letter, force=True)

    with open_spill(app) as spill:
        runs = LetterRuns(app, spill)
        async for outcome in _close_each(letters, try_again):
            yield outcome


def discard_letters(app: App, letters: AsyncIterable[DeadLetterRecord]) -> AsyncIterator[LetterOutcome]:
    """Deletes each letter, and yields how it went. Derived data stays as it is."""

    async def discard(letter: DeadLetterRecord) -> None:
        queue = app.dead_letters(letter.projection, await app.state())
        if not await queue.close(letter):
            raise LetterStays("the row has failed again meanwhile")

    return _close_each(letters, discard)


async def _close_each(
    letters: AsyncIterable[DeadLetterRecord], close: Callable[[DeadLetterRecord], Awaitable[None]]
) -> AsyncIterator[LetterOutcome]:
    # A sink that is down is tried once, and holds up no other projection's letters.
    outages: dict[str, TailraceError] = {}
    async for letter in letters:
        failure = outages.get(letter.projection)
        if failure is None:
            try:
                await close(letter)
            except LetterStays as error:
                failure = error
            except (SetupError, Transient) as error:
                failure = error
                outages[letter.projection] = error
        yield LetterOutcome(letter, failure)


def _decode_image(image: msgspec.Raw) -> Item | None:
    if not image:
        return None
    item: Item | None = msgspec.json.decode(image)
    return item
