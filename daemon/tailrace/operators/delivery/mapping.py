"""From an item to a projector's documents."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.dynamo.elements import apart_from_its_item
from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.identity import document_id
from tailrace.operators.delivery.raw_items import every_attribute
from tailrace.operators.delivery.source_items import (
    SourceElement,
    SourceItem,
    as_record,
    rows_in,
)
from tailrace.operators.protocols import Contribution
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Key
from tailrace.rows.keys import require_own_key
from tailrace.rows.source_items import as_source
from tailrace.sinks.protocol import Document
from tailrace.user_code.failures import call_pure

DOCUMENTS = "documents"


class Documents(NamedTuple):
    """What the mapper made of one image: at most one document, or one for each of its elements."""

    by_id: dict[str, Document]
    rows: dict[str, Image]  # what each was made of
    fault: BadRecord | None = None  # why it has none


@dataclass(frozen=True)
class DocumentMapper:
    """Calls a projector's mapper, with its filter and its rule for ids."""

    projector: ProjectorPlan

    def documents(self, record: LogRecord, side: Side = Side.NEW) -> Documents:
        try:
            item = as_source(images_of(self.projector.entity, record)[side])
            if item is None:
                return Documents({}, {})
            item.require_usable()
            return self._whole(item, record, side) if self.projector.is_whole else self._mapped(item)
        except BadRecord as fault:
            return Documents({}, {}, fault.with_traceback(None))

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        if "created" not in self.projector.follows.events:
            return Contribution({})  # a backfill has only creations to offer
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

    def ids_it_may_have_had(self, row: Image) -> list[str]:
        """Returns the id of a row that has gone bad, unless the filter is sure to leave the row out."""
        projector = self.projector
        with suppress(BadRecord):
            if projector.where and not projector.where.holds(row):
                return []
        if not projector.key:
            return [self._id(row)]
        try:
            require_own_key(projector.entity, row.key, row)
            return [self._id(row)]
        except BadRecord:  # the fields of its id have gone bad too, but its primary key still spells them
            fields = projector.entity.key.parse(row.key)
            return [document_id([fields[name] for name in projector.key])]

    def _mapped(self, item: Image) -> Documents:
        mapped = Documents({}, {})
        for row in rows_in(self.projector, item):
            document = self._map(row)
            if document is not None:
                name = self._id(row)
                mapped.by_id[name] = document
                mapped.rows[name] = row
        return mapped

    def _whole(self, item: Image, record: LogRecord, side: Side) -> Documents:
        if not self._selects(item):
            return Documents({}, {})
        if record.partial:
            raise BadRecord(
                "its outbox row or its dead letter kept only the declared attributes, and whole=True needs "
                "all; upgrade any older writers of the outbox, and write the item again"
            )
        name = self._id(item)
        return Documents(
            {name: every_attribute(record.old if side is Side.OLD else record.new)}, {name: item}
        )

    def _map(self, row: Image) -> Document | None:
        if self.projector.mapper is None or not self._selects(row):
            return None
        return call_pure("the mapper", self.projector.mapper, row.private_copy())

    def _selects(self, row: Image) -> bool:
        projector = self.projector
        if projector.where and not projector.where.holds(row):
            return False
        if projector.key:
            require_own_key(projector.entity, row.key, row)
        return True

    def _id(self, row: Image) -> str:
        return document_id([row[field] for field in self.projector.key] or row.key)
