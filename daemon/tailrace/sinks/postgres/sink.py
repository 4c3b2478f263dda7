"""The PostgreSQL sink: a view for each projector, over the table of its published generation."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from tailrace.sinks.postgres.catalog import Catalog
from tailrace.sinks.postgres.columns import Columns
from tailrace.sinks.postgres.connections import Database, open_database
from tailrace.sinks.postgres.failures import Refused
from tailrace.sinks.postgres.generations import Generations
from tailrace.sinks.postgres.indexes import wanted_indexes
from tailrace.sinks.postgres.reading import read_rows
from tailrace.sinks.postgres.settings import Settings
from tailrace.sinks.postgres.writing import Writer
from tailrace.sinks.protocol import Batch, Destination, Document, Generation
from tailrace.sinks.settings import read_settings
from tailrace.tasks import batched

_IDS_AT_ONCE = 100


class PostgresSink:
    """A `Sink` that is `Verifiable`."""

    keeps: Literal["state"] = "state"

    def __init__(self, destination: Destination, settings: Settings, database: Database) -> None:
        self.flush_seconds = settings.flush_seconds
        self._database = database
        self._columns = Columns(destination)
        indexes = wanted_indexes(destination, self._columns)
        catalog = Catalog(destination, settings)
        self._generations = Generations(database, settings, catalog, self._columns, indexes)
        self._writers: dict[Generation, Writer] = {}

    async def check(self) -> None:
        await self._generations.check()

    async def create(self, generation: Generation) -> None:
        await self._generations.create(generation)

    async def write(self, batch: Batch) -> Mapping[int, str]:
        generation = batch.generation
        writer = self._writers.get(generation)
        if writer is None:
            writer = Writer(self._database, await self._generations.find(generation), self._columns)
            self._writers = {generation: writer}
        async with self._explaining_absence(generation):
            return await writer.write(batch.records)

    async def publish(self, generation: Generation) -> None:
        await self._generations.publish(generation)

    def stored_form(self, document: Document) -> Document:
        return self._columns.decode(self._columns.encode(document))

    async def documents(
        self, generation: Generation, ids: Sequence[str] | None = None
    ) -> AsyncIterator[tuple[str, Document]]:
        tables = await self._generations.find(generation, shown=True)
        async with self._explaining_absence(generation):
            for some in [None] if ids is None else batched(sorted(set(ids)), _IDS_AT_ONCE):
                async for pair in read_rows(self._database, tables, self._columns, some):
                    yield pair

    @asynccontextmanager
    async def _explaining_absence(self, generation: Generation) -> AsyncIterator[None]:
        """If a statement is refused because the generation's tables have gone, raises why they have."""
        try:
            yield
        except Refused:
            await self._generations.find(generation)
            raise


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[PostgresSink]:
    settings = read_settings(Settings, destination)
    async with open_database(settings) as database:
        yield PostgresSink(destination, settings, database)
