"""The sink that stands in for every real one in the harness."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Literal

from tailrace.sinks.protocol import Batch, Document, Generation, Record


class MemorySink:
    """A sink that keeps the newest record of each document, by generation, and never rejects one."""

    flush_seconds = 0.0

    def __init__(self, keeps: Literal["state", "changes"] = "state") -> None:
        self.keeps = keeps
        self.changes: list[Record] = []  # if it keeps those: all that it was given, repeats included
        self._records: dict[Generation, dict[str, Record]] = {}
        self._published = Generation("", 0)

    @property
    def shown(self) -> dict[str, Document]:
        """The documents that a reader sees, by id."""
        return self._live(self._published)

    async def check(self) -> None:
        pass

    async def create(self, generation: Generation) -> None:
        self._records.setdefault(generation, {})

    async def write(self, batch: Batch) -> Mapping[int, str]:
        records = self._records[batch.generation]
        if self.keeps == "changes":
            self.changes += batch.records
        for record in batch.records:
            if record.id not in records or records[record.id].version < record.version:
                records[record.id] = record
        return {}

    async def publish(self, generation: Generation) -> None:
        if generation.epoch != self._published.epoch or generation.number > self._published.number:
            self._published = generation

    def stored_form(self, document: Document) -> Document:
        return document

    async def documents(
        self, generation: Generation, ids: Sequence[str] | None = None
    ) -> AsyncIterator[tuple[str, Document]]:
        for document_id, document in self._live(generation).items():
            if ids is None or document_id in ids:
                yield document_id, document

    def _live(self, generation: Generation) -> dict[str, Document]:
        """Returns the documents that are not deleted, in the order of their ids."""
        records = sorted(self._records.get(generation, {}).values(), key=lambda record: record.id)
        return {record.id: record.document for record in records if record.document is not None}
