"""One scan and the log after it, from which follows what each row should hold at a given moment."""

from collections.abc import AsyncIterator, Iterator, Sequence
from typing import NamedTuple

import msgspec

from tailrace.backfill.multimap import Entry, keys_of
from tailrace.backfill.mutation.shapes import is_left_by
from tailrace.backfill.spill import Spill
from tailrace.dynamo.reads import ScanPage
from tailrace.function_thread import FunctionThread
from tailrace.operators.aggregate.folding import Tally
from tailrace.operators.aggregate.shares import Share
from tailrace.operators.mutation.rows import MutationPart, MutationRows
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Item, Key
from tailrace.state.anchors import Anchor, anchor_from
from tailrace.state.keys import anchor_partition, anchor_prefix
from tailrace.state.mutation_records import MutationFootprint

ALL_COPY_ROWS = "rows"
"""Stands for all of a copy view's content, where members are named. Records hold it."""

_MOST_ROWS_PER_READ = 100


class Moment(NamedTuple):
    """When a row was read. A change dated before `earliest` is in it, and one after `latest` is not."""

    earliest: float
    latest: float


class LoggedChange(NamedTuple):
    """What a source item gives one row from some date on."""

    date: float
    source: Key  # the item's table, and then its key
    contribution: MutationPart | None


class Expected(NamedTuple):
    """What the source items give one row."""

    tally: Tally  # for an aggregate row
    copy_row: Item | None
    uncertain: list[MutationPart | None]  # from changes too close to the moment to be placed


class ViewScan:
    """What a scan and the log have shown of one view. It is kept on disk."""

    def __init__(self, rows: MutationRows, former: Sequence[MutationFootprint], spill: Spill) -> None:
        self.rows = rows
        self.former = former  # the footprints of earlier definitions
        self.former_attributes: set[str] = set()
        for footprint in former:
            self.former_attributes.update(footprint.attributes)
        self.found = spill.multimap()  # every item that fits the view's key
        self.anchors = spill.multimap()  # by partition
        self.leftovers = spill.multimap()  # a former footprint with each of its items, by table and key
        self.logged = spill.multimap()  # each row's `LoggedChange`s
        self._contributions = spill.multimap()  # each row's scanned sources, with what they give it
        self._former_shapes = {footprint: footprint.key.shape() for footprint in former}
        self._spill = spill
        self._thread = FunctionThread(rows.view)

    @property
    def has_sources(self) -> bool:
        return bool(self._contributions)

    @property
    def rows_per_read(self) -> int:
        """How many rows to read together, going by the largest that there is or should be."""
        heaviest = max(1, self.found.heaviest, self._contributions.heaviest)
        return min(_MOST_ROWS_PER_READ, 1 + self._spill.memory.chunk // heaviest)

    async def add_sources(self, table: TablePlan, page: ScanPage) -> None:
        def entries() -> Iterator[Entry]:
            for key, raw in page:
                for row, part in self._contributions_of(table.declared, key, raw).items():
                    yield self._contributions.entry(row, ((table.declared, *key), part))

        await self._spill.store(entries(), self._thread)

    def add_rows(self, table: TablePlan, page: ScanPage) -> None:
        view = self.rows.view
        if table.name != view.table.name:
            return
        for key, raw in page:
            if view.key.fits(key):
                self.found.add([(key, msgspec.json.decode(raw))])

    def add_leftovers(self, footprint: MutationFootprint, table: TablePlan, page: ScanPage) -> None:
        """Notes the items that an earlier definition left in its table."""
        shape = self._former_shapes[footprint]
        for key, raw in page:
            if not shape.fits(key):
                continue
            item = msgspec.json.decode(raw)
            if is_left_by(footprint, key, item):
                self.leftovers.add([((table.name, *key), (footprint, item))])

    def add_anchors(self, state_table: str, page: ScanPage) -> None:
        prefix = anchor_prefix(self.rows.view.name)
        for key, raw in page:
            partition = str(key[0])
            if partition.startswith(prefix):
                anchor = anchor_from(state_table, partition, msgspec.json.decode(raw))
                self.anchors.add([((partition,), anchor)])

    async def add_changes(self, records: Sequence[tuple[LogRecord, float]]) -> None:
        """Notes what each record changes, under the date that stands beside it."""

        def entries() -> Iterator[Entry]:
            for record, date in records:
                old = self._contributions_of(record.table, record.key, record.old)
                new = self._contributions_of(record.table, record.key, record.new)
                for row in old | new:
                    if old.get(row) != new.get(row):
                        source = (record.table, *record.key)
                        yield self.logged.entry(row, LoggedChange(date, source, new.get(row)))

        await self._spill.store(entries(), self._thread)

    def keys(self) -> AsyncIterator[Key]:
        """Yields the key of each row that exists, or has or had a source."""
        return keys_of(self._contributions, self.found, self.logged)

    async def found_items(self) -> AsyncIterator[tuple[Key, Item]]:
        """Yields each scanned item that fits the view's key."""
        async for key in keys_of(self.found):
            (item,) = self.found.get(key)
            yield key, item

    def scanned_item(self, key: Key) -> Item | None:
        return next(iter(self.found.get(key)), None)

    def scanned_anchor(self, state_table: str, key: Key) -> Anchor:
        partition = anchor_partition(self.rows.view.name, key)
        absent = Anchor(state_table, partition)
        return next(iter(self.anchors.get((partition,))), absent)

    async def attributes_in_use(self) -> set[str]:
        """Returns the member attributes that some row holds. For copy rows, it is `ALL_COPY_ROWS`."""
        names: set[str] = set()
        async for key, item in self.found_items():
            if not self.rows.is_row(key, item, self.former_attributes):
                continue
            if self.rows.view.copy:
                names.add(ALL_COPY_ROWS)
            else:
                names.update(self.rows.member_values(item))
        return names

    async def expected(self, key: Key, moment: Moment | None = None) -> Expected:
        """Returns what the sources gave the row at the moment, or else as the scan saw them."""
        changed: dict[Key, MutationPart | None] = {}
        uncertain = []
        async for change in self.logged.stream(key):
            if moment and change.date < moment.earliest:
                changed[change.source] = change.contribution
            elif moment and change.date <= moment.latest:
                uncertain.append(change.contribution)
        tally = Tally(self.rows.members)
        copy_row = None
        async for contribution in self._latest_contributions(key, changed):
            if isinstance(contribution, Share):
                tally.add(contribution)
            else:
                copy_row = contribution
        return Expected(tally, copy_row, uncertain)

    async def _latest_contributions(
        self, key: Key, changed: dict[Key, MutationPart | None]
    ) -> AsyncIterator[MutationPart]:
        """Yields what each source gives the row. A source's last change outranks the scan."""
        async for source, contribution in self._contributions.stream(key):
            if source not in changed:
                yield contribution
        for contribution in changed.values():
            if contribution is not None:
                yield contribution

    def _contributions_of(self, table: str, key: Key, image: msgspec.Raw) -> dict[Key, MutationPart]:
        if not image or not any(source.key.fits(key) for source in self.rows.sources_in(table)):
            return {}
        return self.rows.contributions(table, key, msgspec.json.decode(image))
