"""From a change to the records that a projector sends."""

from dataclasses import dataclass
from typing import NamedTuple

from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.identity import document_id
from tailrace.operators.delivery.source_items import SourceItem, event_between, fault_of_change
from tailrace.operators.protocols import Contribution
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import same
from tailrace.rows.keys import require_own_key
from tailrace.rows.source_items import as_source, is_own_write, usable
from tailrace.sinks.protocol import Document, Record
from tailrace.user_code.failures import call_pure

DOCUMENTS = "documents"


class Mapped(NamedTuple):
    """What the mapper made of one image."""

    id: str
    document: Document


class MappedChange(NamedTuple):
    """The records that one change sends."""

    records: list[Record]
    fault: BadRecord | None  # why the new image has no document
    clears_failure: bool  # once the records are written, nothing is left of an earlier failure of the item


@dataclass(frozen=True)
class DocumentMapper:
    """Calls a projector's mapper, with its filter and its rule for ids."""

    projector: ProjectorPlan

    def of(self, record: LogRecord, side: Side = Side.NEW) -> tuple[Mapped | None, BadRecord | None]:
        """The document of one image, or the fault for which it has none."""
        try:
            return self._map(as_source(images_of(self.projector.entity, record)[side])), None
        except BadRecord as fault:
            return None, fault.with_traceback(None)

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        mapped, fault = self.of(record, side)
        if mapped is None:
            return Contribution({}, fault)
        return Contribution({DOCUMENTS: {(mapped.id,): SourceItem.of(record, side)}})

    def records(
        self, record: LogRecord, version: int, idempotency_key: str, every_change: bool
    ) -> MappedChange:
        """Unless the sink keeps `every_change`, one that leaves the document as it was sends nothing."""
        before, after = map(as_source, images_of(self.projector.entity, record))
        old, old_fault = self.of(record, Side.OLD)
        new, fault = self.of(record, Side.NEW)
        if every_change:
            fault = fault or fault_of_change(record, before, after)
            if fault or is_own_write(record, usable(before), after, self.projector.derived_read):
                return MappedChange([], fault, clears_failure=False)
        elif same(old, new):
            # A document that the sink rejected is still absent, since it is not sent again.
            return MappedChange([], fault, clears_failure=not fault and (after is None or bool(old_fault)))
        documents: dict[str, Document | None] = {}
        if old:
            documents[old.id] = None
        if new:
            documents[new.id] = new.document
        table = self.projector.entity.table
        key = {attribute.name: part for attribute, part in zip(table.key, record.key, strict=True)}
        event = event_between(before, after)
        records = [
            Record(name, key, version, document, event, idempotency_key, record.expired)
            for name, document in documents.items()
        ]
        return MappedChange(records, fault, clears_failure=not fault)

    def _map(self, image: Image | None) -> Mapped | None:
        projector = self.projector
        if image is None:
            return None
        image.require_usable()
        if projector.mapper is None or (projector.where and not projector.where.holds(image)):
            return None
        if projector.key:
            require_own_key(projector.entity, image.key, image)
        document = call_pure("the mapper", projector.mapper, image.private_copy())
        if document is None:
            return None
        id_parts = [image[name] for name in projector.key] or image.key
        return Mapped(document_id(id_parts), document)
