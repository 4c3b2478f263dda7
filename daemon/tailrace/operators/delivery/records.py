"""From a change to the records that a projector sends, for a sink that keeps state or every change."""

from typing import NamedTuple

from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.following import is_unnamed_own_write, might_follow
from tailrace.operators.delivery.identity import element_key
from tailrace.operators.delivery.mapping import DocumentMapper, Documents
from tailrace.operators.delivery.raw_items import primary_key
from tailrace.operators.delivery.source_items import event_between, fault_of_change
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import same
from tailrace.rows.source_items import as_source, usable
from tailrace.sinks.protocol import Record


class MappedChange(NamedTuple):
    """The records that one change sends."""

    records: list[Record]
    fault: BadRecord | None = None  # why it is a dead letter
    clears_failure: bool = False  # once they are written, nothing is left of an earlier failure of the item


def state_records(
    mapper: DocumentMapper, change: LogRecord, version: int, idempotency_key: str
) -> MappedChange:
    """Sends nothing if the documents stay as they were.

    Otherwise it sends all of the item's, so that its one dead letter may close once they are written.
    """
    projector = mapper.projector
    before, after = map(as_source, images_of(projector.entity, change))
    old = mapper.documents(change, Side.OLD)
    new = mapper.documents(change, Side.NEW)
    if same(old.by_id, new.by_id):
        # A document that the sink rejected is still absent, since it is not sent again.
        return MappedChange([], new.fault, not new.fault and (after is None or bool(old.fault)))
    item_key = primary_key(projector.entity.table, change)
    records = []
    for name in old.by_id | new.by_id:
        if projector.element:
            event, its_key = _event_at(name, old, new), element_key(idempotency_key, name)
        else:
            event, its_key = event_between(before, after), idempotency_key
        records.append(Record(name, item_key, version, new.by_id.get(name), event, its_key, change.expired))
    return MappedChange(records, new.fault, clears_failure=not new.fault)


def change_records(
    mapper: DocumentMapper, change: LogRecord, version: int, idempotency_key: str
) -> MappedChange:
    """Sends a record for each document that the change concerns, if the projector follows it."""
    projector = mapper.projector
    before, after = map(as_source, images_of(projector.entity, change))
    if is_unnamed_own_write(projector, change, usable(before), usable(after)):
        return MappedChange([])
    if projector.element:
        return _element_records(mapper, change, version, idempotency_key)
    if fault := fault_of_change(change, before, after):
        return MappedChange([], fault if might_follow(projector, change, before, after) else None)
    event = event_between(before, after)
    if not _is_followed(projector, event, change.expired, usable(before), after):
        return MappedChange([])
    old = mapper.documents(change, Side.OLD)
    new = mapper.documents(change, Side.NEW)
    if new.fault:
        return MappedChange([], new.fault)
    names = list(old.by_id | new.by_id)
    if not names and old.fault and before is not None and not before.fault:
        names = mapper.ids_it_may_have_had(before)  # it may have been sent before it went bad
    sending = _Sending(projector, change, version, old, new)
    records = []
    for name in names:
        was_mended = old.fault is not None and name in new.by_id
        if projector.relays and not was_mended:
            # The type tells a reader what to do, so entering a filter creates and leaving it removes.
            records.append(sending.record(name, _event_at(name, old, new), idempotency_key))
        else:
            records.append(sending.record(name, event, idempotency_key))
    return MappedChange(records)


def _element_records(
    mapper: DocumentMapper, change: LogRecord, version: int, idempotency_key: str
) -> MappedChange:
    """An item at fault has no elements, so those that it had are removed."""
    projector = mapper.projector
    old = mapper.documents(change, Side.OLD)
    new = mapper.documents(change, Side.NEW)
    sending = _Sending(projector, change, version, old, new)
    records = []
    for name in old.by_id | new.by_id:
        event = _event_at(name, old, new)
        if same(old.by_id.get(name), new.by_id.get(name)):
            continue
        if _is_followed(projector, event, change.expired, old.rows.get(name), new.rows.get(name)):
            # A redrive can create an element that the same change removed when it failed.
            records.append(sending.record(name, event, element_key(idempotency_key, f"{event} {name}")))
    before, after = map(as_source, images_of(projector.entity, change))
    return MappedChange(records, new.fault or fault_of_change(change, before, after))


class _Sending(NamedTuple):
    """A change with its documents, for a sink that gets both the old one and the new."""

    projector: ProjectorPlan
    change: LogRecord
    version: int
    old: Documents
    new: Documents

    def record(self, name: str, event: Event, idempotency_key: str) -> Record:
        return Record(
            id=name,
            key=primary_key(self.projector.entity.table, self.change),
            version=self.version,
            document=self.new.by_id.get(name),
            event=event,
            idempotency_key=idempotency_key,
            expired=self.change.expired,
            old=self.old.by_id.get(name),
            changed_at=self.change.created or None,
        )


def _event_at(name: str, old: Documents, new: Documents) -> Event:
    if name not in new.by_id:
        return "removed"
    return "updated" if name in old.by_id else "created"


def _is_followed(
    projector: ProjectorPlan, event: Event, expired: bool, old: Image | None, new: Image | None
) -> bool:
    if not projector.follows.wants(event, expired):
        return False
    if old is None or new is None or not projector.watched:
        return True
    try:
        return not all(same(old[name], new[name]) for name in projector.watched)
    except BadRecord:
        return True  # a field that cannot be read may have changed
