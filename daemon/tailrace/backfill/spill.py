"""Scratch space on disk, so that memory stays flat however large the table is."""

import itertools
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path

import anyio

from tailrace.app import App
from tailrace.backfill.memory import BuildMemory
from tailrace.backfill.multimap import SCHEMA, DiskMultimap, Entry
from tailrace.backfill.snapshot import TableSnapshot
from tailrace.dynamo.weights import portions
from tailrace.errors import SetupError
from tailrace.function_thread import FunctionThread

_ENTRIES_PER_TURN = 250


class Spill:
    """One scratch database, which holds any number of collections."""

    def __init__(self, database: sqlite3.Connection, memory: BuildMemory) -> None:
        self.memory = memory
        self.subtotalers = 0  # how many share the room for subtotals
        self._database = database
        self._numbers = itertools.count()

    def multimap(self) -> DiskMultimap:
        return DiskMultimap(self._database, next(self._numbers), self.memory.page)

    def snapshot(self) -> TableSnapshot:
        return TableSnapshot(self._database, f"snapshot{next(self._numbers)}")

    async def store(
        self, entries: Iterable[Entry], thread: FunctionThread | None = None, room: int | None = None
    ) -> None:
        """Stores entries a portion at a time, so a generator's are never all in memory.

        A generator that calls users' functions is run on the `thread`, and must not touch the database.
        """
        remaining = portions(entries, attrgetter("weight"), room or self.memory.page, _ENTRIES_PER_TURN)
        take = partial(next, remaining, None)
        while True:
            portion = await thread.run(take) if thread else take()
            if portion is None:
                return
            for entry in portion:
                if entry.only_in is None or entry.key in entry.only_in:
                    entry.multimap.insert(entry)
            del portion  # or it would be held beside the next
            await anyio.lowlevel.checkpoint()


@contextmanager
def open_spill(app: App, memory: BuildMemory | None = None) -> Iterator[Spill]:
    """Opens a scratch database for the length of the block. Raises `SetupError` if the disk fails it.

    Builds that run side by side pass the `memory` that they share.
    """
    memory = memory or BuildMemory(app.budget)
    where = app.settings.spill_directory or tempfile.gettempdir()
    advice = f"point TAILRACE_SPILL_DIRECTORY at a writable folder with room, in place of {where}"
    try:
        descriptor, path = tempfile.mkstemp(prefix="tailrace-", dir=app.settings.spill_directory)
    except OSError as error:
        raise SetupError(f"cannot make a scratch file: {error.strerror}; {advice}") from None
    with open(descriptor), closing(sqlite3.connect(path, isolation_level=None)) as database:
        try:
            cache = f"PRAGMA cache_size=-{memory.scratch_cache // 1024}"
            # SQLite opens the file at its first write, which the schema is.
            database.executescript(
                f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; {cache}; BEGIN; {SCHEMA}"
            )
            # Unlinked while open, so that even a killed process leaves no copy of the table behind.
            Path(path).unlink()
            yield Spill(database, memory)
        except sqlite3.OperationalError as error:
            raise SetupError(f"the scratch file failed: {error}; {advice}") from None
