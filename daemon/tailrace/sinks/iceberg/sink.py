"""The Iceberg sink, which runs pyiceberg in threads and translates its errors."""

import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Literal, TypeVar

import anyio
import pydantic
from anyio import to_thread
from pyiceberg import exceptions
from pyiceberg.catalog import Catalog

from tailrace import backoff
from tailrace.errors import SetupError, TailraceError, Transient
from tailrace.sinks.arrow import schema_of
from tailrace.sinks.columns import Columns, chunks, rows_of
from tailrace.sinks.iceberg.catalogs import open_catalog
from tailrace.sinks.iceberg.expiry import Retention
from tailrace.sinks.iceberg.group_commit import GroupCommit
from tailrace.sinks.iceberg.permissions import DEFAULT_NAMESPACE
from tailrace.sinks.iceberg.tables import PendingWrite, Tables, TableSpec
from tailrace.sinks.naming import table_name
from tailrace.sinks.protocol import Batch, Destination, Document, Generation
from tailrace.sinks.settings import FlushSeconds, TimeoutSeconds, read_settings

T = TypeVar("T")

ATTEMPTS = 8
CALLS_AT_ONCE = 4
PAGE_BYTES = 1 << 20
_RACES = (
    exceptions.CommitFailedException,
    exceptions.CommitStateUnknownException,
    exceptions.ValidationException,
    exceptions.TableAlreadyExistsError,
    exceptions.NoSuchTableError,
    FileNotFoundError,  # that another worker has removed
)
_DENIALS = (exceptions.ForbiddenError, exceptions.UnauthorizedError, exceptions.OAuthError, PermissionError)
_MISTAKES = (
    exceptions.BadRequestError,
    exceptions.NoSuchIcebergTableError,
    exceptions.NoSuchNamespaceError,
    exceptions.NoSuchPropertyException,
    exceptions.NotInstalledError,
    ImportError,
    NotImplementedError,
    ValueError,
)


class Settings(pydantic.BaseModel, frozen=True):
    """The Iceberg sink's settings."""

    catalog: str = "default"
    uri: str | None = pydantic.Field(None, repr=False)
    warehouse: str | None = None
    properties: pydantic.Json[dict[str, str]] = pydantic.Field(default_factory=dict, repr=False)
    namespace: str = pydantic.Field(DEFAULT_NAMESPACE, pattern=r"^[\w-]+(\.[\w-]+)*$")
    prefix: str = pydantic.Field("", pattern=r"^[a-z0-9_]*$")
    flush_seconds: FlushSeconds = 60
    commit_rows: int = pydantic.Field(50_000, ge=1)
    keep_snapshots: int = pydantic.Field(100, ge=0)
    reader_seconds: float = pydantic.Field(3600, ge=0, le=30 * 86_400)
    timeout_seconds: TimeoutSeconds = 30


class IcebergSink:
    """A `Verifiable` sink that keeps a table of the live rows."""

    keeps: Literal["state"] = "state"

    def __init__(self, destination: Destination) -> None:
        settings = read_settings(Settings, destination)
        self._settings = settings
        self.flush_seconds = settings.flush_seconds
        self._sink = destination.sink
        self._columns = Columns(destination)
        self._spec = TableSpec(
            namespace=tuple(settings.namespace.split(".")),
            name=table_name(settings.prefix, destination.projection),
            fields=schema_of(self._columns.types),
            snapshot_properties={
                "tailrace.projection": destination.projection,
                "tailrace.schema-version": str(destination.schema_version),
            },
            retention=Retention(settings.keep_snapshots, settings.reader_seconds),
        )
        self._group_commit = GroupCommit(self._commit, settings.flush_seconds, settings.commit_rows)
        # Its own limiter, so that a stuck catalog holds up no other sink.
        self._threads = anyio.CapacityLimiter(CALLS_AT_ONCE)
        self._connecting = threading.Lock()
        self._catalog: Catalog | None = None
        self._connected: Tables | None = None

    async def check(self) -> None:
        await self._run(Tables.check)

    async def create(self, generation: Generation) -> None:
        await self._run(lambda tables: tables.create(generation))

    async def write(self, batch: Batch) -> Mapping[int, str]:
        rows, rejected = await to_thread.run_sync(rows_of, batch.records, self._columns.cells)
        await self._group_commit.submit(PendingWrite(batch.generation, rows, batch.checkpoint))
        return rejected

    async def publish(self, generation: Generation) -> None:
        await self._run(lambda tables: tables.publish(generation))

    def stored_form(self, document: Document) -> Document:
        return self._columns.cells(document)

    async def documents(
        self, generation: Generation, ids: Sequence[str] | None = None
    ) -> AsyncIterator[tuple[str, Document]]:
        pages = await self._run(lambda tables: chunks(tables.rows(generation, ids), PAGE_BYTES))
        # One attempt: a generator that has raised would seem to have ended.
        while page := await self._run(lambda _: next(pages, None), attempts=1):
            for row in page:
                yield row.id, row.cells or {}

    def close(self) -> None:
        if self._catalog:
            self._catalog.close()

    async def _commit(self, generation: Generation, writes: Sequence[PendingWrite]) -> None:
        await self._run(lambda tables: tables.write(generation, writes))

    async def _run(self, step: Callable[[Tables], T], attempts: int = ATTEMPTS) -> T:
        """Runs a blocking step in a thread. After a lost race it loads the tables and decides again."""
        attempt = 0
        while True:
            try:
                # An abandoned step is only another late writer.
                return await to_thread.run_sync(
                    lambda: step(self._tables()), abandon_on_cancel=True, limiter=self._threads
                )
            except TailraceError:
                raise
            except Exception as error:
                attempt += 1
                if attempt >= attempts or not isinstance(error, _RACES):
                    raise self._failure(error) from None
            await anyio.sleep(backoff.delay(attempt))

    def _tables(self) -> Tables:
        with self._connecting:
            if self._connected is None:
                settings = self._settings
                given = settings.model_dump(include={"uri", "warehouse"}, exclude_none=True)
                properties = settings.properties | given
                self._catalog = open_catalog(settings.catalog, properties, settings.timeout_seconds)
                self._connected = Tables(self._catalog, self._spec)
            return self._connected

    def _failure(self, error: Exception) -> TailraceError:
        """Returns what an error means. It names only the type, as the text can hold a password or a value."""
        about = f"Iceberg sink {self._sink} ({type(error).__name__})"
        # Arrow's file systems and boto3 say so only in words.
        says_denied = "accessdenied" in str(error).lower().replace("_", "")
        if isinstance(error, _DENIALS) or says_denied:
            return SetupError(f"{about}: access was denied. Check its rights to the catalog and warehouse.")
        is_unforeseen_status = type(error) is exceptions.RESTError  # such as 404 for an unknown warehouse
        if is_unforeseen_status or (isinstance(error, _MISTAKES) and not isinstance(error, OSError)):
            return SetupError(
                f"{about}: the catalog cannot be used. Check the uri, warehouse and properties settings, "
                "and that pyiceberg's extra for that catalog is installed."
            )
        if isinstance(error, FileNotFoundError):
            return Transient(f"{about}: a file of the table is gone. If that lasts, run `tailrace rebuild`.")
        return Transient(f"{about}: the catalog or warehouse is busy or out of reach.")


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[IcebergSink]:
    sink = IcebergSink(destination)
    try:
        yield sink
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(sink.close)
