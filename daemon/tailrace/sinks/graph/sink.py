"""The graph sink, which runs each step in a transaction, and again if that may help."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence, Set
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Literal, TypeVar

import anyio
import msgspec
from anyio import to_thread
from botocore.exceptions import BotoCoreError, ClientError
from neo4j import exceptions

from tailrace import backoff
from tailrace.errors import Superseded, Transient
from tailrace.sinks.columns import Cell, Row, chunks, rows_of
from tailrace.sinks.graph.connection import Connection, Settings
from tailrace.sinks.graph.elements import ElementMapper
from tailrace.sinks.graph.errors import CONFLICT, cause_of, failure
from tailrace.sinks.graph.generations import (
    PAGE_ROWS,
    GenerationStore,
    KeysNeeded,
    read_builds,
    row_keys,
    vertex_keys,
)
from tailrace.sinks.graph.locks import LockLost, Locks, clear_posts, try_writing
from tailrace.sinks.graph.visible import Query
from tailrace.sinks.protocol import Batch, Destination, Document, Generation
from tailrace.sinks.settings import read_settings

T = TypeVar("T")

STATEMENT_BYTES = 4 << 20
SERIAL_SECONDS = 10  # how long transactions take turns after a conflict
_CLOSE_SECONDS = 5
_DRIVER_ERRORS = (exceptions.GqlError, exceptions.DriverError, OSError, BotoCoreError, ClientError)


class GraphSink:
    """A `Sink` that keeps a vertex or an edge for each live row."""

    keeps: Literal["state"] = "state"

    def __init__(self, destination: Destination) -> None:
        self._settings = read_settings(Settings, destination)
        self.flush_seconds = self._settings.flush_seconds
        self._destination = destination
        self._mapper = ElementMapper(destination)
        self._all = [Locks(Connection(self._settings)) for _ in range(self._settings.connections)]
        self._idle = list(self._all)
        self._running: list[Set[str] | None] = []  # the keys of each transaction; None for all keys
        self._serial_until = 0.0
        self._queue = anyio.Lock()
        self._one_ended = anyio.Event()

    async def check(self) -> None:
        async def check(locks: Locks) -> None:
            async with locks.connection.transaction() as query:
                await try_writing(query)
                await read_builds(query, self._destination.projection)

        await self._run(set(), check)

    async def create(self, generation: Generation) -> None:
        async def create(query: Query) -> None:
            await clear_posts(query)
            await self._store(query, generation).create()

        await self._alone(create)

    async def write(self, batch: Batch) -> Mapping[int, str]:
        rows, rejected = await to_thread.run_sync(rows_of, batch.records, self._cells)
        for chunk in chunks(rows, max_bytes=STATEMENT_BYTES, max_rows=PAGE_ROWS):
            await self._write_chunk(batch.generation, chunk)
        return rejected

    async def publish(self, generation: Generation) -> None:
        max_rows = self._settings.publish_rows
        with suppress(Superseded):
            while not await self._alone(lambda query: self._store(query, generation).publish(max_rows)):
                pass

    async def close(self) -> None:
        for locks in self._all:
            await locks.connection.close()

    def _cells(self, document: Document) -> dict[str, Cell]:
        return {"element": msgspec.json.encode(self._mapper.element(document)).decode()}

    def _store(self, query: Query, generation: Generation) -> GenerationStore:
        return GenerationStore(query, self._destination.projection, generation)

    async def _write_chunk(self, generation: Generation, rows: Sequence[Row]) -> None:
        # A first guess, which misses only where a row has moved from. A backfill shows nothing yet.
        keys = row_keys(self._destination.projection, rows)
        keys |= vertex_keys([row for row in rows if row.version])
        if deleted := [row.id for row in rows if row.version and not row.cells]:
            keys |= await self._run(
                set(),
                lambda locks: self._store(locks.connection.read, generation).stored_vertex_keys(deleted),
            )

        async def write(query: Query) -> None:
            await self._store(query, generation).write(rows, keys)

        while True:
            try:
                return await self._run(keys, partial(Locks.holding, keys=keys, work=write))
            except KeysNeeded as needed:
                keys |= needed.keys

    async def _alone(self, work: Callable[[Query], Awaitable[T]]) -> T:
        return await self._run(None, partial(Locks.alone, work=work))

    async def _run(self, keys: Set[str] | None, step: Callable[[Locks], Awaitable[T]]) -> T:
        """Runs the step, and again as often as the cause of its failure allows."""
        async with self._turn(keys) as locks:
            attempts = 0
            while True:
                attempts += 1
                try:
                    return await step(locks)
                except LockLost:
                    if attempts >= CONFLICT.attempts:
                        raise Transient(f"Graph sink {self._destination.sink}: {CONFLICT.says}") from None
                except _DRIVER_ERRORS as error:
                    cause = cause_of(error)
                    if cause is CONFLICT:  # on some servers, any two inserts conflict
                        self._serial_until = anyio.current_time() + SERIAL_SECONDS
                    if cause.reconnects:
                        await locks.connection.close()
                    if attempts >= cause.attempts:
                        raise failure(self._destination.sink, error) from None
                locks.move()
                await anyio.sleep(backoff.delay(attempts))

    @asynccontextmanager
    async def _turn(self, keys: Set[str] | None) -> AsyncIterator[Locks]:
        """Waits for a connection, and for rivals within this sink, which saves conflicts on the server."""
        async with self._queue:
            while self._must_wait(keys):
                self._one_ended = anyio.Event()
                await self._one_ended.wait()
            locks = self._idle.pop()
            self._running.append(keys)
        try:
            yield locks
        finally:
            self._running.remove(keys)
            self._idle.append(locks)
            self._one_ended.set()

    def _must_wait(self, keys: Set[str] | None) -> bool:
        if not self._idle:
            return True
        is_serial = anyio.current_time() < self._serial_until
        return any(is_serial or _overlap(keys, other) for other in self._running)


def _overlap(one: Set[str] | None, other: Set[str] | None) -> bool:
    return one is None or other is None or not one.isdisjoint(other)


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[GraphSink]:
    sink = GraphSink(destination)
    try:
        yield sink
    finally:
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
            await sink.close()
