"""Taking the cut of a selection along its routes, and finding its rows and their bookkeeping."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tailrace.admin.verify.audit import Audit
from tailrace.admin.verify.by_key.routes import KeyRange, Route, ranges_in
from tailrace.admin.verify.by_key.staging import StagedSelection, bookkeeping_partitions
from tailrace.admin.verify.examination import Examination
from tailrace.backfill.cut import Cut, ReceivePage, cut_by_reading
from tailrace.backfill.multimap import keys_of
from tailrace.backfill.spill import Spill
from tailrace.dynamo import reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.codec import decode_key
from tailrace.dynamo.parsing import attribute_parser
from tailrace.dynamo.reads import ScanPage
from tailrace.operators.comparison import Difference, Row
from tailrace.operators.entries.store import ENTRIES
from tailrace.operators.protocols import Output
from tailrace.operators.view_rows import BEYOND_THE_TABLE
from tailrace.plan.entities import TablePlan
from tailrace.plan.keys import KEY_BYTES, fits_key
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Key, digest
from tailrace.state.keys import shadow_key
from tailrace.tasks import chunked, for_each

_ROWS_AT_ONCE = 100
_QUERIES_AT_ONCE = 8


class SelectionAudit(Audit):
    """An audit that keeps what it saw of every row, and how each differs, to list them afterwards."""

    def __init__(self, staged: StagedSelection, spill: Spill) -> None:
        super().__init__(staged, spill)
        self.selected = staged
        self.seen = spill.multimap()  # by row: what readers saw at the first look
        self.differing = spill.multimap()  # by row that readers see: the kind of each difference
        self._recorded = {output.name: spill.multimap() for output, _ in staged.outputs}
        view = staged.projection
        has_shadows = isinstance(view, ViewPlan) and view.storage.has_shadows and view.storage.owns_items
        if has_shadows and view.remembers and staged.selection.whole_key is None:
            # Only its shadow would show that such a row is missing, and a shadow's key is a hash.
            self.not_compared[BEYOND_THE_TABLE] += 0

    async def first_look(self) -> None:
        await super().first_look()
        if unplaced := await self.selected.unplaced.count_keys():
            self.not_compared["documents whose id does not give their source's key"] = unplaced
        async for _, row in self.staged.found_rows():
            self.seen.add([(row.key, row.found)])

    async def differences(self) -> AsyncIterator[tuple[Output, Row, Difference]]:
        async for output, row, difference in super().differences():
            if difference.kind != "absent":
                self._recorded[output.name].add([(row.key, difference)])
                if not output.internal:
                    self.differing.add([(row.key, difference.kind)])
            yield output, row, difference

    async def drift(self) -> AsyncIterator[tuple[Output, Row, Difference]]:
        """Yields again what `differences` found missing, extra or wrong, in the order of a load.

        That leaves out bookkeeping while the lanes are behind. But a row is repaired from it, and what has
        no change on its way should be as the cut gives it, so this yields any that is not.
        """
        for audit in self._audits:
            if audit.output.internal and not self.caught_up:
                async for key in keys_of(audit.suspects):
                    row = self._with_later_changes(audit, key)
                    if difference := await audit.comparer.compare(replace(row, caught_up=True)):
                        yield audit.output, row, difference
                continue
            recorded = self._recorded[audit.output.name]
            async for key in keys_of(recorded):
                (difference,) = recorded.get(key)
                if difference.kind not in ("rejected", "orphan"):
                    yield audit.output, self._with_later_changes(audit, key), difference


@dataclass(kw_only=True)
class SelectionExamination(Examination):
    """A Query is no snapshot either, so it is joined with the log just as a Scan is."""

    staged: StagedSelection
    routes: Sequence[Route]

    async def _stage_rows(self) -> Cut:
        cut = await self._take_cut()
        hung = await self.stages.derivation(cut, [audit.staged for audit in self._going_on]).run()
        for audit in self._going_on:
            audit.failure = hung.get(audit.staged.name)
        view = self.staged.projection
        if isinstance(view, ViewPlan) and self._going_on:
            if view.in_other_table:
                await self._read(view.table, partial(self._add_found, view.table))
            if self.context.table.epoch:
                await self._find_bookkeeping(view)
        if view.has_entries and self._going_on and self.context.table.epoch:
            await self._find_entries()
        return cut

    async def _find_entries(self) -> None:
        """Reads those that the selected rows should have. Only a Scan would find one too many."""
        output, rows = next(one for one in self.staged.outputs if one[0].name == ENTRIES)
        assert output.comparer
        async for keys in chunked(keys_of(rows.expected), _ROWS_AT_ONCE):
            rows.found.add(await output.comparer.fetch(keys))

    async def _take_cut(self) -> Cut:
        """The log gives every item that changed meanwhile, so also those that moved into or out of a row."""
        self.context.progress.begin("scanning", total=0)
        projections = [self.staged.projection]
        return await cut_by_reading(self.context, self.catch_up, projections, self._read, self._note_busy)

    async def _find_bookkeeping(self, view: ViewPlan) -> None:
        """Reads the shadow, the top index and the value counts of each row that has a source or stands."""
        staged = self.staged
        rows = self.context.spill.multimap()
        async for key in keys_of(staged.sources, *(one.found for _, one in staged.visible_outputs)):
            rows.add([(key, None)])
        if key_given := staged.selection.whole_key:
            rows.add([(key_given, None)])
        table = self.context.table.schema
        query = partial(self._query, table, partial(self._add_found, table))
        async for keys in chunked(keys_of(rows), _ROWS_AT_ONCE):
            ranges = [KeyRange(partition) for key in keys for partition in bookkeeping_partitions(view, key)]
            if view.storage.has_shadows and view.stream_aggregates:
                ranges += [KeyRange(shadow_key(view.name, digest(*key))[0]) for key in keys]
            await for_each(ranges, query, _QUERIES_AT_ONCE)

    async def _add_found(self, table: TablePlan, page: ScanPage) -> None:
        self.staged.add_found(table.name, page)

    async def _read(self, table: TablePlan, receive: ReceivePage) -> None:
        ranges = ranges_in(table, self.routes)
        if ranges is None:
            await reads.scan(self.context.table.dynamo, table, self.app.settings.scan_segments, receive)
        else:
            await for_each(ranges, partial(self._query, table, receive), _QUERIES_AT_ONCE)

    async def _query(self, table: TablePlan, receive: ReceivePage, keys: KeyRange) -> None:
        parts: Key = (keys.partition,) if keys.sort is None else (keys.partition, keys.sort)
        if not all(map(fits_key, parts, KEY_BYTES)):
            return  # no item has such a key, and DynamoDB would refuse to look
        key_only = attribute_parser({attribute.name: Any for attribute in table.key})
        async for item in reads.query_raw(self.context.table.dynamo, table.name, _condition(table, keys)):
            await receive([(decode_key(table, key_only(item)), item)])


def _condition(table: TablePlan, keys: KeyRange) -> Expression:
    names = dict(zip(("pk", "sk"), (attribute.name for attribute in table.key), strict=False))
    if keys.sort is None:
        return Expression("#pk = :pk", names, pk=keys.partition)
    sort = "begins_with(#sk, :sk)" if keys.is_prefix else "#sk = :sk"
    return Expression(f"#pk = :pk AND {sort}", names, pk=keys.partition, sk=keys.sort)
