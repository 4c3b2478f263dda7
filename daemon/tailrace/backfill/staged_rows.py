"""What stands between deriving and loading: each row's contributions, and what was found in its place."""

from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import anyio

from tailrace.backfill.context import ScanContext
from tailrace.backfill.multimap import Entry, keys_of, weighed_keys
from tailrace.backfill.spill import Spill
from tailrace.backfill.subtotaling import Subtotaling
from tailrace.dynamo import reads
from tailrace.dynamo.images import NO_IMAGE, as_created, undecoded
from tailrace.dynamo.reads import ScanPage
from tailrace.engine.routing import Router, by_place
from tailrace.errors import BadRecord
from tailrace.operators.catalog import Operators
from tailrace.operators.comparison import Row
from tailrace.operators.delivery.identity import backfill_key
from tailrace.operators.protocols import PARTS, Output
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.projections import Projection, ProjectorPlan
from tailrace.plan.values import Key
from tailrace.state.failures import RecordFailure, detached
from tailrace.state.keys import view_of_bookkeeping
from tailrace.state.projection_state import ProjectionState
from tailrace.user_code.watch import FunctionWatch


class StagedRows:
    """The rows of one output, on disk."""

    def __init__(self, spill: Spill, output: Output) -> None:
        self.expected = spill.multimap()
        self.found = spill.multimap()
        self.past = spill.multimap()
        self._held = output.contributions_held

    def row(self, key: Key) -> Row:
        return Row(
            key,
            expected=partial(self.expected.stream, key),
            found=self.found.get(key),
            past=partial(self.past.stream, key),
        )

    def weighed_keys(self) -> AsyncIterator[tuple[Key, int]]:
        """Yields the key of every row, with the weight of what it takes to work that row out."""
        return weighed_keys(self.expected, self.found, self.past, held=self._held)

    async def all_rows(self) -> AsyncIterator[Row]:
        async for key, _ in self.weighed_keys():
            yield self.row(key)

    async def found_rows(self) -> AsyncIterator[Row]:
        async for key in keys_of(self.found):
            yield self.row(key)


class StagedProjection:
    """One projection's staged rows by output, with the source items that gave none."""

    def __init__(
        self,
        projection: Projection,
        state: ProjectionState,
        operators: Operators,
        spill: Spill,
        *,
        to_load: bool = False,
    ) -> None:
        """Rows that are staged `to_load` lack what only a comparison under traffic needs."""
        self.projection = projection
        self.name = projection.name
        # A load replaces these two with those of the generation that it starts.
        self.state = state
        self.operators = operators
        self.rows = {output.name: StagedRows(spill, output) for output in operators.outputs}
        self.parts = spill.multimap()
        self.failures = spill.multimap()  # by source table and key
        self.passed = 0
        self.failed = 0
        self.calls_functions = projection.calls_functions
        self._spill = spill
        self._subtotalings = {
            output.name: Subtotaling(spill, output.subtotals(not to_load), rows.expected)
            for output, rows in self.outputs
            if output.subtotals
        }

    @property
    def outputs(self) -> list[tuple[Output, StagedRows]]:
        return [(output, self.rows[output.name]) for output in self.operators.outputs]

    @property
    def visible_outputs(self) -> list[tuple[Output, StagedRows]]:
        """The outputs that readers see."""
        return [(output, rows) for output, rows in self.outputs if not output.internal]

    @property
    def tables(self) -> list[TablePlan]:
        """The DynamoDB tables that its rows stand in, with the state table last."""
        tables: list[TablePlan] = []
        for output in sorted(self.operators.outputs, key=lambda output: output.internal):
            if output.locator:
                tables += output.locator.tables
        return tables

    async def store(self, entries: Iterable[Entry], room: int | None = None) -> None:
        """Stores what a generator derives for this projection, which is off the loop if it has functions."""
        await self._spill.store(entries, self.operators.thread, room)

    async def add_sources(self, records: Sequence[LogRecord], room: int | None = None) -> None:
        """Stages what these items contribute. They may come in any order."""
        if not self.calls_functions:
            await self.store(self._derived(records), room)
            return
        with FunctionWatch.current().deriving(self.name) as pace:
            await self.store(self._derived(pace.counting(records)), room)

    def _derived(self, records: Iterable[LogRecord]) -> Iterator[Entry]:
        entities = self.projection.entities
        for shared in records:
            # A thread shares no decoded image, and what its functions return goes with the copy.
            record = undecoded(shared) if self.calls_functions else shared
            contribution = self.operators.contribution(record)
            for name, rows in contribution.rows.items():
                subtotaling = self._subtotalings.get(name)
                for key, value in rows.items():
                    if subtotaling is None:
                        yield (self.parts if name == PARTS else self.rows[name].expected).entry(key, value)
                        continue
                    subtotaling.add(key, value)
                    if subtotaling.is_full:
                        yield from subtotaling.make_room()
            if contribution.fault:
                self.failed += 1
                yield self.failures.entry(
                    (record.table, *record.key), self._failure(record, contribution.fault)
                )
            elif contribution.has_rows or any(_fits(entity, record) for entity in entities):
                self.passed += 1

    def _failure(self, record: LogRecord, fault: BadRecord) -> RecordFailure:
        failure = RecordFailure("row", str(fault), detached(record))
        if isinstance(self.projection, ProjectorPlan) and self.projection.remembers:
            # The next build may not scan, so the letter must outlive this generation.
            return replace(failure, kind="change", idempotency_key=backfill_key(self.name, record))
        return failure

    async def combine(self) -> None:
        """Stages the rows that several items make together. Call once all sources are added."""
        for subtotaling in self._subtotalings.values():
            await subtotaling.finish()
        for combine in self.operators.combiners:
            async for name, key, value in combine(self.parts):
                self.rows[name].expected.add([(key, value)])

    def add_found(self, table: str, items: ScanPage) -> None:
        """Keeps those items of a scan that are its rows."""
        for output, rows in self.outputs:
            if output.locator:
                located = (output.locator.locate(table, key, item) for key, item in items)
                rows.found.add(row for row in located if row)

    async def clear_found(self) -> None:
        for rows in self.rows.values():
            await rows.found.clear()

    async def found_rows(self) -> AsyncIterator[tuple[Output, Row]]:
        """Yields the rows that were found, of the outputs that readers see."""
        for output, rows in self.visible_outputs:
            async for row in rows.found_rows():
                yield output, row

    async def count_expected(self) -> int:
        return sum([await rows.expected.count_keys() for output, rows in self.outputs if output.loader])

    def expects(self, output: str, key: Key) -> bool:
        """Whether it has such an output, and any source item contributes to this row of it."""
        return output in self.rows and key in self.rows[output].expected


def _fits(entity: EntityPlan, record: LogRecord) -> bool:
    return entity.table.declared == record.table and entity.key.fits(record.key)


class Stagings:
    """Several staged projections, each of which is given only the items that may concern it."""

    def __init__(self, stagings: Sequence[StagedProjection]) -> None:
        self._stagings = stagings
        self._by_name = {staged.name: staged for staged in stagings}
        self._router = Router([staged.projection for staged in stagings])

    async def add_sources(self, table: TablePlan, page: ScanPage) -> None:
        # The records are shared, so that each is decoded once.
        created = [as_created(table.declared, key, item) for key, item in page]
        routed = [(record, self._router.concerned(record)) for record in created]
        for place, records in by_place(routed):
            await self._stagings[place].add_sources(records)
            await anyio.lowlevel.checkpoint()

    async def add_found(self, table: TablePlan, page: ScanPage) -> None:
        """Keeps the rows among the items of any table but the state table."""
        routed = [
            ((key, item), self._router.concerned(as_created(table.declared, key, NO_IMAGE)))
            for key, item in page
        ]
        for place, items in by_place(routed):
            self._stagings[place].add_found(table.name, items)
            await anyio.lowlevel.checkpoint()

    async def add_bookkeeping(self, state_table: TablePlan, page: ScanPage) -> None:
        for key, item in page:
            staged = self._by_name.get(view_of_bookkeeping(str(key[0])))
            if staged:
                staged.add_found(state_table.name, [(key, item)])


async def find_rows(
    context: ScanContext, stagings: Sequence[StagedProjection], skip: Collection[str] = ()
) -> None:
    """Scans, once each, the tables that these projections' rows stand in."""
    tables: dict[str, TablePlan] = {}
    for staged in stagings:
        tables |= {table.name: table for table in staged.tables}
    everyone = Stagings(stagings)
    segments = context.app.settings.scan_segments
    for name, table in tables.items():
        if name in skip:
            continue
        add = everyone.add_bookkeeping if name == context.table.name else everyone.add_found
        await reads.scan(context.table.dynamo, table, segments, partial(add, table))
