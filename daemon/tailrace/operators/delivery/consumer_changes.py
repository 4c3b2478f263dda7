"""From a log record to the `Change` that a consumer function is called with."""

from typing import Any

from tailrace.dynamo.images import Image, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.raw_items import RecordedItem
from tailrace.operators.delivery.source_items import event_between, fault_of_change
from tailrace.plan.changes import Change, Event, LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import same
from tailrace.rows.source_items import is_own_write, usable


def change_for(projector: ProjectorPlan, record: LogRecord, idempotency_key: str) -> Change[Any] | None:
    """None if the function does not follow this change. Raises `BadRecord` if the item is at fault."""
    old, new = images_of(projector.entity, record)
    if fault := fault_of_change(record, old, new):
        if _might_follow(projector, record, old, new):
            raise BadRecord(*fault.args)
        return None
    old = usable(old)
    event = event_between(old, new)
    if old is None and new is None:
        return None
    if not projector.follows.wants(event, record.expired) or is_own_write(
        record, old, new, projector.derived_read
    ):
        return None
    if not _passes_filters(projector, old, new):
        return None
    return Change(
        event,
        _instance(old),
        _instance(new),
        idempotency_key,
        expired=record.expired,
        backfill=not record.token,
        raw=RecordedItem(projector.entity.table, record),
    )


def is_followed(projector: ProjectorPlan, record: LogRecord) -> bool:
    """Whether the record leads to a call, or to a dead letter in its place."""
    try:
        return change_for(projector, record, idempotency_key="") is not None
    except BadRecord:
        return True


def _passes_filters(projector: ProjectorPlan, old: Image | None, new: Image | None) -> bool:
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
    return any(projector.follows.wants(event, record.expired) for event in events)
