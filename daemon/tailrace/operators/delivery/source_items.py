"""A source item as both delivery operators see it: its event, its fault, and its form in a backfill."""

from typing import NamedTuple

import msgspec

from tailrace.dynamo.images import Image, Side, as_created
from tailrace.errors import BadRecord
from tailrace.operators.comparison import Row
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.values import Key
from tailrace.rows.source_items import usable


class SourceItem(NamedTuple):
    """A delivery's contribution is the item itself, which is mapped again when it is needed."""

    table: str
    key: Key
    json: bytes

    @classmethod
    def of(cls, record: LogRecord, side: Side) -> "SourceItem":
        image = record.old if side is Side.OLD else record.new
        return cls(record.table, record.key, bytes(image))


def as_record(item: SourceItem | None) -> LogRecord | None:
    if item is None:
        return None
    return as_created(item.table, item.key, msgspec.Raw(item.json))


async def source_record(row: Row) -> LogRecord | None:
    """The row's source item as of the cut, as the record that would have created it."""
    return as_record(await row.only_contribution())


def event_between(old: Image | None, new: Image | None) -> Event:
    """By the images and not the log: an update of the tag removes one entity and creates another."""
    if new is None:
        return "removed"
    if usable(old) is None:
        return "created"
    return "updated"


def fault_of_change(record: LogRecord, old: Image | None, new: Image | None) -> BadRecord | None:
    """Why nothing can be said of this change: the item is at fault after it, or was when it was deleted."""
    last = new if record.new else old
    if last is None:
        return None
    return last.fault
