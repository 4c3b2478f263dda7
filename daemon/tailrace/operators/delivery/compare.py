"""Comparing a sink's documents with what the mapper makes of the table."""

from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

from tailrace.dynamo.images import NO_IMAGE, Side, as_created
from tailrace.errors import BadRecord, SetupError, Transient
from tailrace.operators.comparison import Coverage, Difference, Row, difference_from_all
from tailrace.operators.delivery.sink import SinkWriter
from tailrace.operators.delivery.source_items import SourceElement, SourceItem
from tailrace.operators.protocols import OperatorContext, ReceiveRows, Unreadable
from tailrace.plan.values import Key, same
from tailrace.sinks.protocol import Document, Verifiable


class _Expected(NamedTuple):
    """What the mapper makes of one source row."""

    document: Document | None = None  # None if the item is left out
    form: Document | None = None  # as the sink would store it; None if it never can


class SinkComparer:
    """Lists and compares the documents of a sink that can be read back. A row's key is its document's id."""

    def __init__(self, writer: SinkWriter, sink: Verifiable, context: OperatorContext) -> None:
        self._writer = writer
        self._sink = sink
        self._context = context

    async def list_rows(self, receive: ReceiveRows) -> None:
        await self._read_back(None, receive)

    async def fetch(self, keys: Sequence[Key]) -> list[tuple[Key, Any]]:
        ids = [str(key[0]) for key in keys]
        found: dict[Key, Any] = {}
        await self._read_back(ids, found.update)
        return list(found.items())

    async def coverage(self, row: Row) -> Coverage:
        return Coverage(counted=True)

    async def compare(self, row: Row) -> Difference | None:
        if row.found:
            forms = (expected.form async for expected in self._states(row))
            return await difference_from_all({"id": row.key[0]}, forms, row.found[0])
        source = await row.only_contribution()
        if source is None:
            return None
        return await self._why_absent(row, source)

    async def _why_absent(self, row: Row, source: SourceItem | SourceElement) -> Difference | None:
        failed = await self._context.dead_letters.failed_image(as_created(source.table, source.key, NO_IMAGE))
        refused = (await self._expected(row, SourceItem.of(failed, Side.NEW) if failed else None)).document
        latest = _Expected()
        was_ever_rejected = False
        async for latest in self._states(row):
            if latest.document is None:
                return None  # it was rightly absent at some time since the cut
            was_ever_rejected |= latest.form is None or same(refused, latest.document)
        key = {"id": row.key[0]}
        rejected = Difference("rejected", key, latest.form, None)
        if latest.form is None or same(refused, latest.document):
            return rejected
        # A letter closes by itself, so a document that was absent for that reason may have none by now.
        if was_ever_rejected:
            return None
        if row.was_rejected and not failed:
            return None
        if row.changed_later and await self.fetch([row.key]):
            return None
        return Difference("missing", key, latest.form, None)

    async def _read_back(self, ids: list[str] | None, receive: ReceiveRows) -> None:
        async def read() -> None:
            async for name, document in self._sink.documents(self._writer.generation, ids):
                receive([((name,), document)])

        try:
            await self._writer.call(read)
        except (SetupError, Transient) as error:
            raise Unreadable(str(error)) from None

    async def _states(self, row: Row) -> AsyncIterator[_Expected]:
        """Yields what the row should be at the cut, and after each later change."""
        async for source in row.states():
            yield await self._expected(row, source)

    async def _expected(self, row: Row, source: SourceItem | SourceElement | None) -> _Expected:
        if source is None:
            return _Expected()
        return await self._context.derive(lambda: self._map(source, str(row.key[0])))

    def _map(self, source: SourceItem | SourceElement, name: str) -> _Expected:
        """Runs off the event loop, since `stored_form` may be a user's code too."""
        document = self._writer.mapper.document_from(source, name)
        if document is None:
            return _Expected()
        try:
            return _Expected(document, self._sink.stored_form(document))
        except BadRecord:
            return _Expected(document)
