"""A SQLite database on disk, for what must not grow in memory."""

import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tailrace.errors import SetupError


@contextmanager
def scratch_database(directory: Path | None, cache_bytes: int, schema: str) -> Iterator[sqlite3.Connection]:
    """Opens one for the length of the block. Raises `SetupError` if the disk fails it."""
    where = directory or tempfile.gettempdir()
    advice = f"point TAILRACE_SPILL_DIRECTORY at a writable folder with room, in place of {where}"
    try:
        descriptor, path = tempfile.mkstemp(prefix="tailrace-", dir=directory)
    except OSError as error:
        raise SetupError(f"cannot make a scratch file: {error.strerror}; {advice}") from None
    with open(descriptor), closing(sqlite3.connect(path, isolation_level=None)) as database:
        try:
            cache = f"PRAGMA cache_size=-{cache_bytes // 1024}"
            # SQLite opens the file at its first write, which the schema is.
            database.executescript(
                f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; {cache}; BEGIN; {schema}"
            )
            # Unlinked while open, so that even a killed process leaves no copy of the table behind.
            Path(path).unlink()
            yield database
        except sqlite3.OperationalError as error:
            raise SetupError(f"the scratch file failed: {error}; {advice}") from None
