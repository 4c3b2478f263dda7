"""The BigQuery sink, which runs Google's blocking clients in threads and translates their errors."""

import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Literal, TypeVar

import anyio
import structlog
from anyio import to_thread
from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, RefreshError

from tailrace.errors import SetupError, TailraceError, Transient
from tailrace.sinks.arrow import schema_of
from tailrace.sinks.bigquery.connection import Connection, Settings
from tailrace.sinks.bigquery.tables import Tables
from tailrace.sinks.columns import Columns, rows_of
from tailrace.sinks.naming import table_name
from tailrace.sinks.protocol import Batch, Destination, Generation
from tailrace.sinks.settings import read_settings

T = TypeVar("T")

CALLS_AT_ONCE = 4  # so streams grow with workers, not with shards
_NO_GENERATION = Generation("none", 0)
_THROTTLES = {"rateLimitExceeded", "quotaExceeded"}  # sent with status 403

log = structlog.get_logger()


class BigQuerySink:
    """A `Sink` that appends every change to a table, and shows current state through a view."""

    keeps: Literal["state"] = "state"

    def __init__(self, destination: Destination) -> None:
        self._settings = read_settings(Settings, destination)
        self.flush_seconds = self._settings.flush_seconds
        self._sink = destination.sink
        self._name = table_name(self._settings.prefix, destination.projection)
        self._columns = Columns(destination)
        self._threads = anyio.CapacityLimiter(CALLS_AT_ONCE)
        self._connecting = threading.Lock()
        self._connection: Connection | None = None
        self._compacted_period: int | None = None

    async def check(self) -> None:
        await self._run(self._check)

    async def create(self, generation: Generation) -> None:
        await self._run(lambda: self._tables().create(generation))

    async def write(self, batch: Batch) -> Mapping[int, str]:
        rejected = await self._run(lambda: self._write(batch))
        if batch.checkpoint and self._settings.compact_hours:
            await self._compact_if_due(batch.generation)
        return rejected

    async def publish(self, generation: Generation) -> None:
        await self._run(lambda: self._tables().publish(generation))

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _check(self) -> None:
        tables = self._tables()
        tables.check()
        self._connect().rows.check(tables.changes(_NO_GENERATION))  # it has a host and a protocol of its own

    def _write(self, batch: Batch) -> dict[int, str]:
        rows, rejected = rows_of(batch.records, self._columns.cells)
        tables = self._tables()
        schema = schema_of(self._columns.types)
        try:
            refused = self._connect().rows.append(tables.changes(batch.generation), schema, rows)
        except exceptions.NotFound:
            raise tables.why_missing(batch.generation) from None
        except (exceptions.PermissionDenied, exceptions.InvalidArgument):
            # The write service also answers so for a table that has been dropped.
            missing = tables.why_missing(batch.generation)
            if isinstance(missing, Transient):  # the table is there, so the error means what it says
                raise
            raise missing from None
        refusals = {index: "BigQuery refused the row." for index, row in enumerate(rows) if row.id in refused}
        return refusals | rejected

    async def _compact_if_due(self, generation: Generation) -> None:
        """Starts a compaction once in each period. The view is right without, so a failure stops nothing."""
        seconds = self._settings.compact_hours * 3600
        period = int(time.time()) // seconds * seconds  # when it began
        if period == self._compacted_period:
            return
        self._compacted_period = period
        try:
            await self._run(lambda: self._tables().compact(generation, period))
        except TailraceError as error:
            log.warning("compaction did not start", table=self._name, reason=str(error))

    async def _run(self, step: Callable[[], T]) -> T:
        """Runs a blocking step in a thread."""
        try:
            # An abandoned step is only another late writer.
            return await to_thread.run_sync(step, abandon_on_cancel=True, limiter=self._threads)
        except TailraceError:
            raise
        except Exception as error:
            raise failure(self._sink, error) from None

    def _connect(self) -> Connection:
        with self._connecting:
            if self._connection is None:
                self._connection = Connection(self._settings)
            return self._connection

    def _tables(self) -> Tables:
        return Tables(self._connect().tables, self._settings.dataset, self._name, self._columns.types)


def failure(sink: str, error: Exception) -> TailraceError:
    """Returns what a client's error means. It names only the error's type, whose text can hold a value."""
    about = f"BigQuery sink {sink} ({type(error).__name__})"
    if isinstance(error, DefaultCredentialsError | RefreshError) and not error.retryable:
        return SetupError(f"{about}: no valid Google credentials. Set GOOGLE_APPLICATION_CREDENTIALS.")
    if isinstance(error, exceptions.Forbidden | exceptions.Unauthorized):
        is_throttle = any(isinstance(one, dict) and one.get("reason") in _THROTTLES for one in error.errors)
        if not is_throttle:
            return SetupError(f"{about}: access was denied. Grant BigQuery Data Editor on the dataset.")
    elif isinstance(error, exceptions.BadRequest | exceptions.NotFound):
        return SetupError(
            f"{about}: the request was refused. Check the project and dataset settings. "
            "If a table was changed by hand, run `tailrace rebuild` for this projector."
        )
    return Transient(f"{about}: BigQuery is busy or out of reach.")


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[BigQuerySink]:
    sink = BigQuerySink(destination)
    try:
        yield sink
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(sink.close)
