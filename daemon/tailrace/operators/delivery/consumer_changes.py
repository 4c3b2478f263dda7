"""From a log record to the `Change` that a consumer function is called with."""

from typing import Any

from tailrace.dynamo.images import Image, images_of
from tailrace.errors import BadRecord
from tailrace.operators.delivery.element_changes import RowChange, RowChanges, element_changes
from tailrace.operators.delivery.following import is_unnamed_own_write, might_follow
from tailrace.operators.delivery.identity import element_key
from tailrace.operators.delivery.raw_items import RecordedItem
from tailrace.operators.delivery.source_items import event_between, fault_of_change
from tailrace.plan.changes import Change, LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import pack, same
from tailrace.rows.source_items import usable


def followed_changes(projector: ProjectorPlan, record: LogRecord) -> RowChanges:
    """The record's changes that the function is called for, and why it is a dead letter, if it is."""
    old, new = images_of(projector.entity, record)
    if (old is None and new is None) or is_unnamed_own_write(projector, record, usable(old), usable(new)):
        return RowChanges([])
    if projector.element:
        changes, fault = element_changes(projector, old, new)
    elif fault := fault_of_change(record, old, new):
        return RowChanges([], fault if might_follow(projector, record, old, new) else None)
    elif usable(old) is None and new is None:
        return RowChanges([])
    else:
        changes = [RowChange(usable(old), new)]
    try:
        return RowChanges(
            [change for change in changes if _passes_filters(projector, record, *change)], fault
        )
    except BadRecord as error:
        return RowChanges([], error)


def is_followed(projector: ProjectorPlan, record: LogRecord) -> bool:
    """Whether the record leads to a call, or to a dead letter in its place."""
    changes, fault = followed_changes(projector, record)
    return bool(changes or fault)


def as_change(projector: ProjectorPlan, record: LogRecord, rows: RowChange, key: str) -> Change[Any]:
    """Returns the argument for one call, given the record's idempotency key. The function may alter it."""
    old, new = rows
    event = event_between(old, new)
    if projector.element:
        place = next(row.key for row in (new, old) if row is not None)
        key = element_key(key, f"{event} {pack(place).decode()}")
    item = RecordedItem(projector.entity.table, record)
    return Change(event, _instance(old), _instance(new), key, record.expired, not record.token, raw=item)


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
    return image.entity.instantiate(image.private_copy())
