"""From a change to the records that a projector sends."""

from dataclasses import dataclass
from typing import NamedTuple

from tailrace.dynamo.elements import apart_from_its_item
from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.identity import document_id, element_key
from tailrace.operators.delivery.source_items import (
    SourceElement,
    SourceItem,
    as_record,
    event_between,
    fault_of_change,
    rows_in,
)
from tailrace.operators.protocols import Contribution
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Key, same
from tailrace.rows.keys import require_own_key
from tailrace.rows.source_items import as_source, is_own_write, usable
from tailrace.sinks.protocol import Document, Record
from tailrace.user_code.failures import call_pure

DOCUMENTS = "documents"


class Documents(NamedTuple):
    """What the mapper made of one image: at most one document, or one for each of its elements."""

    by_id: dict[str, Document]
    rows: dict[str, Image]  # what each was made of
    fault: BadRecord | None = None  # why it has none


class MappedChange(NamedTuple):
    """The records that one change sends."""

    records: list[Record]
    fault: BadRecord | None  # why the new image has no document
    clears_failure: bool  # once the records are written, nothing is left of an earlier failure of the item


@dataclass(frozen=True)
class DocumentMapper:
    """Calls a projector's mapper, with its filter and its rule for ids."""

    projector: ProjectorPlan

    def documents(self, record: LogRecord, side: Side = Side.NEW) -> Documents:
        try:
            return self._documents(as_source(images_of(self.projector.entity, record)[side]))
        except BadRecord as fault:
            return Documents({}, {}, fault.with_traceback(None))

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        mapped = self.documents(record, side)
        if not mapped.rows:
            return Contribution({}, mapped.fault)
        item = SourceItem.of(record, side)
        sources: dict[Key, SourceItem | SourceElement] = {}
        for name, row in mapped.rows.items():
            if self.projector.element:
                sources[name,] = SourceElement.of(record, row, None if sources else item)
            else:
                sources[name,] = item
        return Contribution({DOCUMENTS: sources})

    def document_from(self, source: SourceItem | SourceElement, name: str) -> Document | None:
        """The document of this id that a contribution stands for."""
        if isinstance(source, SourceItem):
            return self.documents(as_record(source)).by_id.get(name)
        key = (*source.key, *source.place)
        try:
            return self._map(apart_from_its_item(self.projector.rows, key, source.map, source.inherited))
        except BadRecord:  # the mapper is not pure, since it took this element before
            return None

    def records(
        self, record: LogRecord, version: int, idempotency_key: str, every_change: bool
    ) -> MappedChange:
        """Unless the sink keeps `every_change`, one that leaves the documents as they were sends nothing.

        Any other sends all of the item's, so that its one dead letter may close once they are written.
        """
        before, after = map(as_source, images_of(self.projector.entity, record))
        old = self.documents(record, Side.OLD)
        new = self.documents(record, Side.NEW)
        fault = new.fault
        if every_change:
            fault = fault or fault_of_change(record, before, after)
            # An item at fault has no elements, so those that it had are removed.
            withheld = fault and not self.projector.element
            if withheld or is_own_write(record, usable(before), after, self.projector.derived_read):
                return MappedChange([], fault, clears_failure=False)
        elif same(old.by_id, new.by_id):
            # A document that the sink rejected is still absent, since it is not sent again.
            return MappedChange([], fault, clears_failure=not fault and (after is None or bool(old.fault)))
        table = self.projector.entity.table
        key = {attribute.name: part for attribute, part in zip(table.key, record.key, strict=True)}
        records = []
        for name in old.by_id | new.by_id:
            document = new.by_id.get(name)
            if not self.projector.element:
                event, its_key = event_between(before, after), idempotency_key
            elif every_change and same(old.by_id.get(name), document):
                continue
            else:
                event, its_key = _event_at(name, old, new), element_key(idempotency_key, name)
            records.append(Record(name, key, version, document, event, its_key, record.expired))
        return MappedChange(records, fault, clears_failure=not fault)

    def _documents(self, item: Image | None) -> Documents:
        mapped = Documents({}, {})
        if item is None:
            return mapped
        item.require_usable()
        for row in rows_in(self.projector, item):
            document = self._map(row)
            if document is not None:
                name = document_id([row[field] for field in self.projector.key] or row.key)
                mapped.by_id[name] = document
                mapped.rows[name] = row
        return mapped

    def _map(self, row: Image) -> Document | None:
        projector = self.projector
        if projector.mapper is None or (projector.where and not projector.where.holds(row)):
            return None
        if projector.key:
            require_own_key(projector.entity, row.key, row)
        return call_pure("the mapper", projector.mapper, row.private_copy())


def _event_at(name: str, old: Documents, new: Documents) -> Event:
    if name not in new.by_id:
        return "removed"
    return "updated" if name in old.by_id else "created"
