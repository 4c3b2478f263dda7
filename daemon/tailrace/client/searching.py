"""Search: the index offers candidates, and the table confirms them."""

import math
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any

import anyio
import msgspec
import structlog

from tailrace.app import App, sink_is_off
from tailrace.client.sending import NO_RETRIES
from tailrace.dynamo import reads
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.images import Image, as_created
from tailrace.errors import BadRecord, TailraceError, UsageError
from tailrace.operators.delivery.mapping import DocumentMapper
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import Projection, ProjectorPlan
from tailrace.plan.values import Item, Key, Scalar, same
from tailrace.sinks.custom import open_guarded_sink
from tailrace.sinks.protocol import Document, Sink, Verifiable
from tailrace.sinks.registry import how_to_set_up
from tailrace.sinks.search import Candidate, Searchable
from tailrace.state.fleet import add_results
from tailrace.state.table import StateTable

log = structlog.get_logger()

MAX_HITS = 1000
_COUNTING_TIMEOUT_SECONDS = 2
_SECONDS_BETWEEN_COUNTS = 1  # they go to the partition that holds the workers' heartbeats


@dataclass(frozen=True)
class Hit:
    """A match that the table has confirmed."""

    score: float
    key: Mapping[str, Scalar]  # the source row's primary key, by attribute
    document: Document  # what the mapper gives for the row as it stands
    row: Any  # an instance of the projector's source


@dataclass(frozen=True)
class Found:
    """The result of a search."""

    hits: list[Hit]
    candidates: int  # how many were checked against the table
    rejected: int


class Searcher:
    """Runs a client's searches, and counts them in the state table. `closing` closes what it opens."""

    def __init__(self, app: App, closing: AsyncExitStack) -> None:
        self._app = app
        self._closing = closing
        self._opening = anyio.Lock()
        self._unstored_counts: dict[str, Counter[str]] = {}  # by projection
        self._counts_stored_at = -math.inf
        closing.push_async_callback(self._store_counts)

    async def search(self, projector: Projection, query: str, limit: int) -> Found:
        if not 1 <= limit <= MAX_HITS:
            raise UsageError(f"the limit of a search is 1 to {MAX_HITS:,}")
        try:
            query.encode()
        except UnicodeEncodeError:
            raise UsageError("the query is not valid text; give it in UTF-8") from None
        sink = await self._open_sink(projector)
        if not isinstance(projector, ProjectorPlan) or not isinstance(sink, Searchable):
            raise UsageError(f"{projector.name} has no search index; name a projector whose sink is one")
        found = await self._find(projector, sink, query, limit)
        if found.candidates:
            counts = self._unstored_counts.setdefault(projector.name, Counter())
            counts.update(search_candidates=found.candidates, search_rejected=found.rejected)
        if anyio.current_time() - self._counts_stored_at >= _SECONDS_BETWEEN_COUNTS:
            await self._store_counts()
        return found

    async def _open_sink(self, projector: Projection) -> Sink | None:
        """Returns the projector's sink, opened on first use, or None if it has none."""
        app = self._app
        if not isinstance(projector, ProjectorPlan) or not projector.sink:
            return None
        if sink_is_off(projector, app.settings):
            raise UsageError(f"the sink of {projector.name} is off; {how_to_set_up(projector.sink)}")
        async with self._opening:
            if projector.name not in app.sinks:
                opening = open_guarded_sink(app.destination(projector))
                app.sinks[projector.name] = await self._closing.enter_async_context(opening)
        return app.sinks[projector.name]

    async def _find(self, projector: ProjectorPlan, sink: Searchable, query: str, limit: int) -> Found:
        """Checks candidates, best first, until there are `limit` hits or no more candidates."""
        mapper = DocumentMapper(projector)
        hits: list[Hit] = []
        checked = 0
        candidates = sink.candidates(query)
        try:
            while batch := await _take(candidates, limit - len(hits)):
                items = await self._read_sources(projector, batch)
                for candidate in batch:
                    if hit := self._confirm(mapper, sink, candidate, items):
                        hits.append(hit)
                checked += len(batch)
        finally:
            if isinstance(candidates, AsyncGenerator):
                await candidates.aclose()
        return Found(hits, candidates=checked, rejected=checked - len(hits))

    async def _read_sources(self, projector: ProjectorPlan, batch: list[Candidate]) -> Mapping[Key, Item]:
        table = projector.entity.table
        keys = dict.fromkeys(_source_key(table, candidate) for candidate in batch)
        wanted = [encode_key(table, key) for key in keys if projector.entity.key.fits(key)]
        return await reads.get_many(self._app.dynamo, table, wanted)

    def _confirm(
        self, mapper: DocumentMapper, sink: object, candidate: Candidate, items: Mapping[Key, Item]
    ) -> Hit | None:
        """Returns a hit if the candidate's source item still maps to the indexed document."""
        table = mapper.projector.entity.table
        key = _source_key(table, candidate)
        if key not in items:
            return None
        record = as_created(table.declared, key, msgspec.Raw(msgspec.json.encode(items[key])))
        mapped = mapper.documents(record)
        document = mapped.by_id.get(candidate.id)
        if document is None:
            return None
        expected = document
        if isinstance(sink, Verifiable):
            try:
                expected = sink.stored_form(document)
            except BadRecord:
                return None
        if not same(expected, candidate.document):
            return None
        rows = mapper.projector.rows
        row = mapped.rows[candidate.id]
        if not rows.element_of:
            row = Image(rows, key, items[key])  # with its undeclared attributes, should it be written back
        return Hit(candidate.score, candidate.key, document, rows.instantiate(row))

    async def _store_counts(self) -> None:
        """Adds the counts to the state table, never at the cost of a search.

        They are sent once, since a repeat could count twice.
        """
        due = self._unstored_counts
        self._unstored_counts = {}
        self._counts_stored_at = anyio.current_time()
        once = replace(self._app.dynamo, patience=NO_RETRIES)
        table = StateTable(once, self._app.state_table_name, epoch="")
        with anyio.move_on_after(_COUNTING_TIMEOUT_SECONDS):
            for name, counts in due.items():
                try:
                    await add_results(table, name, **counts)
                except TailraceError as error:
                    log.warning("searches were not counted", projection=name, reason=str(error))


def _source_key(table: TablePlan, candidate: Candidate) -> Key:
    return tuple(candidate.key[part.name] for part in table.key if part.name in candidate.key)


async def _take(candidates: AsyncIterator[Candidate], most: int) -> list[Candidate]:
    taken: list[Candidate] = []
    while len(taken) < most:
        candidate = await anext(candidates, None)
        if candidate is None:
            break
        taken.append(candidate)
    return taken
