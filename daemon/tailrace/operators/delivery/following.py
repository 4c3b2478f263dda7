"""The rules that a consumer shares with a sink that keeps changes."""

from collections.abc import Callable

import msgspec

from tailrace.dynamo.images import Image, images_of, undecoded
from tailrace.operators.delivery.raw_items import RecordedItem
from tailrace.operators.protocols import Overtaken
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.plan.values import Item, same
from tailrace.rows.source_items import is_own_write, usable
from tailrace.state.lane_context import LaneContext


def is_unnamed_own_write(
    projector: ProjectorPlan, record: LogRecord, old: Image | None, new: Image | None
) -> bool:
    """Whether it would see no difference but in derived fields that it does not name."""
    if not is_own_write(record, old, new, projector.derived_read):
        return False
    if not projector.reads_raw or record.partial:
        return True
    item = RecordedItem(projector.entity.table, record)
    before, after = item.old or {}, item.new or {}
    declared = {*projector.entity.attributes}
    for index in projector.entity.indexes.values():
        declared.update(index.attributes)
    return all(same(before.get(name), after.get(name)) for name in (before | after).keys() - declared)


def might_follow(projector: ProjectorPlan, record: LogRecord, old: Image | None, new: Image | None) -> bool:
    """An item at fault may be the entity or not, and the event depends on which."""
    events: list[Event] = []
    if new is None or usable(old) is not None:
        events.append("removed")
    if new is not None and not is_unnamed_own_write(projector, record, old, new):
        events.append("created" if old is None else "updated")
    return any(projector.follows.wants(event, record.expired) for event in events)


def was_sent_by_load(lane: LaneContext, record: LogRecord) -> bool:
    """Whether the record is in a backlog that went before this generation's rows."""
    state = lane.item.state
    return state.backlog_sent_in == state.generation and lane.is_loaded(record)


def require_no_later_change(
    projector: ProjectorPlan, failed: LogRecord, current: LogRecord, is_followed: Callable[[LogRecord], bool]
) -> None:
    """Raises `Overtaken` if the item has had a later change that the projector follows."""
    since = msgspec.structs.replace(undecoded(current), old=failed.new)
    if has_changed_between(projector, failed, current.new) and is_followed(since):
        raise Overtaken(
            "the row has changed since, and this would undo that; discard it, or redrive with --force"
        )


def has_changed_between(projector: ProjectorPlan, failed: LogRecord, later_image: msgspec.Raw) -> bool:
    """Whether a later image of the item differs from the one that a failed change left."""
    since = msgspec.structs.replace(undecoded(failed), old=failed.new, new=later_image, partial=False)
    if failed.partial:
        old, new = images_of(projector.entity, since)
        return _declared(old) != _declared(new)
    item = RecordedItem(projector.entity.table, since)
    return not same(item.old, item.new)


def _declared(image: Image | None) -> Item | None:
    """The image without tailrace's bookkeeping, which a letter does not keep."""
    if image is None:
        return None
    return {name: wire for name, wire in image.item.items() if name in image.entity.attributes}
