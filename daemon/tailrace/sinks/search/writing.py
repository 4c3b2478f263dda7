"""Writes records to one generation's index, as its layout requires."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

import anyio
import anyio.to_thread
import msgspec

from tailrace.sinks.protocol import Generation, Record
from tailrace.sinks.search import bulk
from tailrace.sinks.search.connection import Connection
from tailrace.sinks.search.indexes import Indexes
from tailrace.sinks.search.layout import Layout
from tailrace.sinks.search.new_fields import new_fields


class IndexWriter:
    """One worker's writer of one index."""

    def __init__(
        self, connection: Connection, indexes: Indexes, generation: Generation, max_request_bytes: int
    ) -> None:
        self._generation = generation
        self.layout = indexes.declared_layout(generation)  # until the server says otherwise
        self._connection = connection
        self._indexes = indexes
        self._max_request_bytes = max_request_bytes
        self._refused_names: set[str] = set()
        self._adding_fields = anyio.Lock()

    async def write(self, records: Sequence[Record]) -> dict[int, str]:
        """Returns the rejections by index."""
        while True:
            if self.layout.grows:
                await self._add_fields(records)
            assumed = self.layout
            try:
                return await self._send(records, assumed)
            except bulk.IndexGone:
                self.layout = await self._indexes.layout(self._generation)
                if self.layout.write_alias == assumed.write_alias:
                    raise await self._indexes.lost(self._generation) from None

    async def _send(self, records: Sequence[Record], layout: Layout) -> dict[int, str]:
        actions, rejected = await anyio.to_thread.run_sync(bulk.encode, records, layout)
        for request in bulk.requests(actions, self._max_request_bytes):
            rejected |= await bulk.send(self._connection, layout.write_alias, request)
        return rejected

    async def _add_fields(self, records: Sequence[Record]) -> None:
        """Maps the new names for which there is room. A name that a writer takes for unmapped is copied."""
        if not await self._new_fields(records):
            return
        async with self._adding_fields:
            self.layout = await self._indexes.layout(self._generation)  # others may have added some
            fields = await self._new_fields(records)
            if not fields:
                return
            if not await self._put_fields(fields):
                for name, mapping in fields.items():
                    if not await self._put_fields({name: mapping}):
                        self._refused_names.add(name)
            self.layout = await self._indexes.layout(self._generation)

    async def _new_fields(self, records: Sequence[Record]) -> dict[str, Any]:
        if not self.layout.grows:
            return {}
        documents = [record.document for record in records if record.document]
        return await anyio.to_thread.run_sync(new_fields, self.layout, documents, set(self._refused_names))

    async def _put_fields(self, fields: Mapping[str, Any]) -> bool:
        """Returns False if the server refuses one: it is at its limit, or a rival has chosen another type."""
        body = msgspec.json.encode({"properties": fields})
        reply = await self._connection.request("PUT", f"/{self.layout.index}/_mapping", body)
        if reply.error_type == "index_not_found_exception":
            raise await self._indexes.lost(self._generation)
        if reply.status == HTTPStatus.BAD_REQUEST and reply.error_type:
            return False
        reply.require("add a field")
        return True
