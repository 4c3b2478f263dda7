"""Leaving all but the selected rows out of an audit, and noting the source items behind those."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from tailrace.admin.verify.by_key.selection import Selection
from tailrace.backfill.multimap import DiskMultimap, Entry
from tailrace.backfill.spill import Spill
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.dynamo.images import Image, Side, images_of, undecoded
from tailrace.dynamo.reads import ScanPage
from tailrace.errors import BadRecord
from tailrace.operators.catalog import Operators
from tailrace.operators.delivery.identity import document_id
from tailrace.operators.entries.store import ENTRIES
from tailrace.operators.join.pairs import JoinRows
from tailrace.operators.protocols import PARTS, Contribution, OperatorContext, Output, ReceiveRows
from tailrace.plan.changes import LogRecord
from tailrace.plan.joins import JoinSide
from tailrace.plan.members import Feed
from tailrace.plan.projections import CascadePlan, ProjectorPlan, ViewPlan
from tailrace.plan.values import Key, Value, Values, digest
from tailrace.state.failures import RecordFailure, detached
from tailrace.state.keys import top_index_partition
from tailrace.state.value_keys import values_partition


class SelectedOperators(Operators):
    """A projection's operators, to which an image contributes only what it gives the selected rows."""

    def __init__(self, selection: Selection, context: OperatorContext) -> None:
        super().__init__(selection.projection, context)
        self._selection = selection
        self._internal = {output.name for output in self.outputs if output.internal} | {PARTS}
        view = selection.projection
        self._join = JoinRows(view, context) if isinstance(view, ViewPlan) and view.join else None

    def contribution(self, record: LogRecord, side: Side = Side.NEW) -> Contribution:
        selection = self._selection
        view = selection.projection
        if isinstance(view, ProjectorPlan):
            return super().contribution(record, side) if selection.has_key(record.key) else Contribution({})
        whole = super().contribution(record, side)
        if isinstance(view, CascadePlan):
            is_ours = images_of(view.child, record)[side] is not None and selection.has_key(record.key)
            return Contribution(self._entries_and_parts(record, whole), whole.fault if is_ours else None)
        selected = {row for row in self.rows_of(whole) if selection.has_key(row)}
        partitions = {partition for row in selected for partition in bookkeeping_partitions(view, row)}
        rows: dict[str, Mapping[Key, Any]] = {}
        for name, values in whole.rows.items():
            if name in self._internal:
                rows[name] = {key: value for key, value in values.items() if key[0] in partitions}
            else:
                rows[name] = {key: value for key, value in values.items() if key in selected}
        if view.has_entries:
            rows |= self._entries_and_parts(record, whole)
        is_ours = bool(whole.fault and (selected or self._is_meant_for_selection(view, record, side)))
        return Contribution(rows, whole.fault if is_ours else None)

    def _entries_and_parts(self, record: LogRecord, whole: Contribution) -> dict[str, Mapping[Key, Any]]:
        """Returns those that a selected row may be made of. That is any parent's part."""
        parts = whole.rows[PARTS]
        if self._join is None:
            is_selected = whole.rows[ENTRIES] and self._selection.has_key(record.key)
            return {ENTRIES: whole.rows[ENTRIES] if is_selected else {}, PARTS: parts}
        halves = {str(name): side for name, side in self._join.halves.items()}
        parts = {
            key: entry
            for key, entry in parts.items()
            if self._may_be_selected(halves[str(key[0])].of_entry(entry).key_fields)
        }
        return {ENTRIES: {entry.key: entry for entry in parts.values()}, PARTS: parts}

    def _may_be_selected(self, key_fields: Values) -> bool:
        selection = self._selection
        return all(selection.has(name, key_fields[name]) for name in key_fields.keys() & selection.values)

    def rows_of(self, contribution: Contribution) -> set[Key]:
        """Returns the rows that it reaches, of those that readers see."""
        return {key for name, rows in contribution.rows.items() if name not in self._internal for key in rows}

    def _is_meant_for_selection(self, view: ViewPlan, record: LogRecord, side: Side) -> bool:
        """Returns whether an invalid item is a selected owner, or what can be read of it fits a row."""
        is_owner = not view.storage.owns_items and images_of(view.rows, record)[side] is not None
        if is_owner and self._selection.has_key(record.key):
            return True
        feeds = view.join.sides if view.join else view.feeds
        images = [(feed, images_of(feed.entity, record)[side]) for feed in feeds]
        return any(image is not None and self._agrees(feed, image) for feed, image in images)

    def _agrees(self, feed: Feed | JoinSide, image: Image) -> bool:
        answers = []
        for name, field in self._selection.source_fields(feed).items():
            value = _readable(image, field)
            if value is not None:
                elements = value if isinstance(feed, Feed) and name == feed.each else [value]
                answers.append(any(self._selection.has(name, element) for element in elements))
        return bool(answers) and all(answers)


def _readable(image: Image, field: str) -> Value:
    """Returns a field of an invalid item, from its key if need be, or None."""
    with suppress(BadRecord):
        return image[field]
    shape = image.entity.key
    return (shape.fields_in(image.key) or {}).get(field) if shape.fits(image.key) else None


def bookkeeping_partitions(view: ViewPlan, row: Key) -> list[str]:
    """Returns the partitions of the state table that hold a row's top index and value counts."""
    return [
        *(top_index_partition(view.name, top.attribute, row) for top in view.refilled_tops),
        *(values_partition(view.name, attribute, digest(*row)) for attribute in view.distincts),
    ]


class StagedSelection(StagedProjection):
    """The selected rows of a projection, each with its source items."""

    def __init__(self, selection: Selection, context: OperatorContext, spill: Spill) -> None:
        self._operators = SelectedOperators(selection, context)
        super().__init__(selection.projection, context.state, self._operators, spill)
        self._subtotalings.clear()  # it notes each item's rows
        self.selection = selection
        self.context = context
        self.sources = spill.multimap()  # by row: each item's table, as declared, and key
        self.unplaced = spill.multimap()  # a sink's documents whose ids do not say whose they are
        self._givers = spill.multimap()  # by `Input`: the item that gives it, as in `sources`
        # A join stages every entry that might have a selected row, and compares those that do.
        self._candidates = spill.multimap()
        view = selection.projection
        self._is_join = isinstance(view, ViewPlan) and view.join is not None
        self._operators.outputs = [self._listing_selected(output) for output in self._operators.outputs]

    def add_found(self, table: str, items: ScanPage) -> None:
        if table != self.context.table.name:  # of which only the selected rows' items are read
            items = [(key, item) for key, item in items if self.selection.has_key(key)]
        super().add_found(table, items)

    def _derived(self, records: Iterable[LogRecord]) -> Iterator[Entry]:
        for record in map(undecoded, records):
            contribution = self._operators.contribution(record)
            for name, rows in contribution.rows.items():
                for key, value in rows.items():
                    yield self._place_for(name).entry(key, value)
                    if name == (ENTRIES if self._is_join else PARTS):
                        yield self._givers.entry((name, *key), (record.table, record.key))
            for row in self._operators.rows_of(contribution):
                yield self.sources.entry(row, (record.table, record.key))
            if contribution.fault:
                self.failed += 1
                failure = RecordFailure("row", str(contribution.fault), detached(record))
                yield self.failures.entry((record.table, *record.key), failure)
            elif any(rows for name, rows in contribution.rows.items() if name != PARTS):
                self.passed += 1

    def _place_for(self, name: str) -> DiskMultimap:
        if name == PARTS:
            return self.parts
        return self._candidates if name == ENTRIES and self._is_join else self.rows[name].expected

    async def combine(self) -> None:
        outputs = {output.name: output for output in self._operators.outputs}
        for combiner in self._operators.combiners:
            async for name, key, value in combiner.combine(self.parts):
                if self.selection.has_key(key):
                    self.rows[name].expected.add([(key, value)])
                    await self._note_inputs(outputs[name], key)

    async def _note_inputs(self, output: Output, row: Key) -> None:
        """Lists the items behind a combined row as its sources, and expects a pair's entries."""
        assert output.made_from
        view = self.projection
        givers: dict[tuple[str, Key], None] = {}
        for name, key in await output.made_from(replace(self.rows[output.name].row(row), found=())):
            givers |= dict.fromkeys(self._givers.get((name, *key)))
            if name == ENTRIES and key not in self.rows[ENTRIES].expected:
                self.rows[ENTRIES].expected.add((key, entry) for entry in self._candidates.get(key))
        if isinstance(view, ViewPlan):
            givers.pop((view.table.declared, row), None)  # a lookup's child is the row itself
        self.sources.add((row, giver) for giver in givers)

    def _listing_selected(self, output: Output) -> Output:
        if output.lister is None:
            return output
        return replace(output, lister=_SelectedDocuments(self.selection, output, self.sources, self.unplaced))


def only_document(selection: Selection) -> str | None:
    """Returns the id of the one document that a selection can cover, if it has only one spelling."""
    projector = selection.projection
    key = selection.whole_key
    if key is None or not isinstance(projector, ProjectorPlan) or projector.element:
        return None
    if any(slot.case or slot.width or slot.kind != "text" for slot in selection.shape.slots):
        return None
    return document_id([selection.values[name] for name in projector.key] or key)


@dataclass(frozen=True)
class _SelectedDocuments:
    """Lists the selected documents of a sink. No sink can look them up by a part of their id."""

    selection: Selection
    output: Output
    expected: DiskMultimap
    unplaced: DiskMultimap

    async def list_rows(self, receive: ReceiveRows) -> None:
        assert self.output.lister
        assert self.output.comparer
        if name := only_document(self.selection):
            receive(list(await self.output.comparer.fetch([(name,)])))
        else:
            await self.output.lister.list_rows(lambda rows: receive(list(filter(self._is_selected, rows))))

    def _is_selected(self, row: tuple[Key, Any]) -> bool:
        key, _ = row
        if key in self.expected:
            return True
        source = self.selection.source_of(str(key[0]))
        if source is None:
            self.unplaced.add([(key, None)])
        return source is not None and self.selection.has_key(source)
