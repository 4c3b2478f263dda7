"""From a log record to the `Change` that a consumer function is called with."""

from typing import Any

from tailrace.dynamo.images import Image, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.element_changes import RowChange, element_changes
from tailrace.operators.delivery.identity import element_key
from tailrace.operators.delivery.raw_items import RecordedItem
from tailrace.operators.delivery.source_items import event_between, fault_of_change
from tailrace.plan.changes import EVENTS, Change, Event, LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import pack, same
from tailrace.rows.source_items import is_own_write, usable


def changes_for(projector: ProjectorPlan, record: LogRecord, idempotency_key: str) -> list[Change[Any]]:
    """Those of the record's changes that the function follows. Raises `BadRecord` if the item is at fault."""
    changes: list[Change[Any]] = []
    item = None
    for old, new in _followed(projector, record):
        event = event_between(old, new)
        key = idempotency_key
        if projector.element:
            place = next(row.key for row in (new, old) if row is not None)
            key = element_key(idempotency_key, f"{event} {pack(place).decode()}")
        item = item or RecordedItem(projector.entity.table, record)
        changes.append(
            Change(event, _instance(old), _instance(new), key, record.expired, not record.token, raw=item)
        )
    return changes


def is_followed(projector: ProjectorPlan, record: LogRecord) -> bool:
    """Whether the record leads to a call, or to a dead letter in its place."""
    try:
        return bool(_followed(projector, record))
    except BadRecord:
        return True


def _followed(projector: ProjectorPlan, record: LogRecord) -> list[RowChange]:
    old, new = images_of(projector.entity, record)
    if fault := fault_of_change(record, old, new):
        if _might_follow(projector, record, old, new):
            raise BadRecord(*fault.args)
        return []
    old = usable(old)
    if (old is None and new is None) or is_own_write(record, old, new, projector.derived_read):
        return []
    changes = element_changes(projector, old, new) if projector.element else [RowChange(old, new)]
    return [change for change in changes if _passes_filters(projector, record, *change)]


def _passes_filters(
    projector: ProjectorPlan, record: LogRecord, old: Image | None, new: Image | None
) -> bool:
    if not projector.follows.wants(event_between(old, new), record.expired):
        return False
    images = [image for image in (new, old) if image is not None]
    if projector.where and not any(projector.where.holds(image) for image in images):
        return False
    if old is None or new is None or not projector.watched:
        return True
    return not all(same(old[name], new[name]) for name in projector.watched)


def _instance(image: Image | None) -> Any:
    if image is None:
        return None
    return image.entity.instantiate(image)


def _might_follow(projector: ProjectorPlan, record: LogRecord, old: Image | None, new: Image | None) -> bool:
    """An item at fault may be the entity or not, and the event depends on which."""
    events: list[Event] = []
    if new is None or usable(old) is not None:
        events.append("removed")
    if new is not None and not is_own_write(record, old, new, projector.derived_read):
        events.append("created" if old is None else "updated")
    if events and projector.element:
        events = list(EVENTS)  # any change to the item can add and remove elements
    return any(projector.follows.wants(event, record.expired) for event in events)
