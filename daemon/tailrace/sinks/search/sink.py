"""The search sink, for either server.

The server forgets a deleted document's version within a minute, after which a replay would bring it back.
So a delete writes a tombstone, which the alias hides and which goes once no replay can reach back to it.
"""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal

import structlog

from tailrace.errors import SetupError, TailraceError, Transient, UsageError
from tailrace.sinks import canonical_json
from tailrace.sinks.protocol import Batch, Destination, Document, Generation
from tailrace.sinks.search import Candidate, bulk, key_order, mappings, permissions, reads
from tailrace.sinks.search.connection import Connection, Reply, SearchSettings, not_a_search_server
from tailrace.sinks.search.indexes import Indexes
from tailrace.sinks.search.mappings import DELETED_AT, ID, KEY
from tailrace.sinks.search.page_sizes import size_after
from tailrace.sinks.search.ranking import ranked
from tailrace.sinks.search.words import words_query
from tailrace.sinks.search.writing import IndexWriter

MAX_QUERY_CHARACTERS = 1000
_PURGE_SECONDS = 3600

log = structlog.get_logger()


class SearchSink:
    """A `Searchable` and `Verifiable` sink that keeps one document for each source row."""

    keeps: Literal["state"] = "state"

    def __init__(self, connection: Connection, destination: Destination, settings: SearchSettings) -> None:
        self._connection = connection
        self._projection = destination.projection
        self._key_attributes = destination.key_attributes
        self._settings = settings
        self._indexes = Indexes(connection, destination, settings.alias)
        self._writers: dict[Generation, IndexWriter] = {}
        self._next_purge = time.monotonic()
        self.flush_seconds = settings.flush_seconds

    async def check(self) -> None:
        reply = await self._connection.request("GET", "/")
        if "cluster_name" not in reply.require("describe itself"):
            raise not_a_search_server()
        for index in await self._indexes.existing():
            if index.published:
                self._indexes.warn_of_unindexed_fields(index.mappings)
        await permissions.require_bulk_and_mget(self._connection, self._indexes.unused_name)

    async def create(self, generation: Generation) -> None:
        await self._indexes.create(generation)

    async def publish(self, generation: Generation) -> None:
        await self._indexes.publish(generation)

    async def write(self, batch: Batch) -> Mapping[int, str]:
        generation = batch.generation
        if generation not in self._writers:
            most_bytes = self._settings.max_request_bytes
            self._writers[generation] = IndexWriter(self._connection, self._indexes, generation, most_bytes)
        writer = self._writers[generation]
        rejected = await writer.write(batch.records)
        if batch.checkpoint:
            await self._purge_if_due(writer.layout.write_alias)
        return rejected

    def stored_form(self, document: Document) -> Document:
        stored: Document = canonical_json.round_trip(document)
        return stored

    async def documents(
        self, generation: Generation, ids: Sequence[str] | None = None
    ) -> AsyncIterator[tuple[str, Document]]:
        if ids is None:
            hits = self._all_hits(generation)
        else:
            hits = self._hits_by_id(generation, ids)
        async for hit in hits:
            if DELETED_AT not in hit["_source"]:
                yield hit["_id"], mappings.document_in(hit["_source"])

    async def candidates(self, query: str) -> AsyncIterator[Candidate]:
        if len(query) > MAX_QUERY_CHARACTERS:
            raise UsageError(f"A query is at most {MAX_QUERY_CHARACTERS:,} characters long.")
        published = await self._published_mappings()
        words = words_query(published, query)
        if words is None:
            return
        key = self._key_attributes
        paths = key_order.sortable_paths(published["properties"].get(KEY, {}), key)
        async for candidate in ranked(self._connection, self._indexes.alias, words, list(key), paths):
            yield candidate

    async def _published_mappings(self) -> Mapping[str, Any]:
        reply = await self._connection.request("GET", f"/{self._indexes.alias}/_mapping")
        if reply.error_type == "index_not_found_exception":
            raise SetupError(f"{self._projection} has no published index yet. `tailrace run` builds it.")
        published: Mapping[str, Any] = {}
        for index in reply.require("describe the index").values():  # the alias has one
            published = index["mappings"]
        self._indexes.warn_of_unindexed_fields(published)
        return published

    async def _all_hits(self, generation: Generation) -> AsyncIterator[Any]:
        index = self._indexes.name(generation)
        reply = await self._connection.request("POST", f"/{index}/_refresh")
        await self._raise_if_lost(reply, generation)
        reply.require("refresh the index")
        async for hit in self._paged_search(index, {"exists": {"field": ID}}, [{ID: "asc"}]):
            yield hit
        strays = {"bool": {"must_not": {"exists": {"field": ID}}}}  # put there by someone else
        async for hit in self._paged_search(index, strays, ["_doc"]):
            yield hit

    async def _hits_by_id(self, generation: Generation, ids: Sequence[str]) -> AsyncIterator[Any]:
        index = self._indexes.name(generation)
        start, size = 0, 1
        while start < len(ids):
            page = await reads.get(self._connection, index, ids[start : start + size])
            start, size = start + size, size_after(page)
            for found in page:
                if "error" in found:
                    await self._raise_if_lost(Reply(404, found), generation)
                    raise Transient("A shard of the search index could not be read.")
                if found["found"]:
                    yield found

    async def _raise_if_lost(self, reply: Reply, generation: Generation) -> None:
        if reply.error_type == "index_not_found_exception":
            raise await self._indexes.lost(generation)

    async def _paged_search(self, index: str, query: Any, order: list[Any]) -> AsyncIterator[Any]:
        """Yields every hit of the query, in order."""
        size = 2
        search = {"query": query, "sort": order, "size": size}
        while len(hits := await reads.search(self._connection, index, search)) == size:
            # `search_after` would skip any hit that ties with the last, so those begin the next page.
            untied = [hit for hit in hits if hit["sort"] != hits[-1]["sort"]]
            for hit in untied:
                yield hit
            if untied:
                search["search_after"] = untied[-1]["sort"]
                size = size_after(hits) + 1
            else:
                size *= 2
            search["size"] = size
        for hit in hits:
            yield hit

    async def _purge_if_due(self, alias: str) -> None:
        """Purges once an hour, and after each write while a backlog of old tombstones lasts."""
        if time.monotonic() < self._next_purge:
            return
        self._next_purge = time.monotonic() + _PURGE_SECONDS
        try:
            if await self._purge(alias) == bulk.MAX_ACTIONS:
                self._next_purge = time.monotonic()
        except TailraceError as error:  # the batch is durable all the same
            log.warning("tombstones were not purged", projection=self._projection, reason=str(error))

    async def _purge(self, alias: str) -> int:
        """Removes a page of old tombstones, and returns how many."""
        old = {"range": {DELETED_AT: {"lt": f"now-{self._settings.tombstone_days}d"}}}
        search = {"query": old, "size": bulk.MAX_ACTIONS, "seq_no_primary_term": True, "_source": False}
        hits = await reads.search(self._connection, alias, search)
        if not hits:
            return 0
        return await bulk.delete_unchanged(self._connection, alias, hits)
