"""A source item as both delivery operators see it: its event, its fault, and its form in a backfill."""

from itertools import islice
from typing import NamedTuple

import msgspec

from tailrace.dynamo import reads
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import encode_key
from tailrace.dynamo.elements import inherited_values, source_rows
from tailrace.dynamo.images import NO_IMAGE, Image, Side, as_created
from tailrace.errors import BadRecord
from tailrace.operators.comparison import Row
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.projections import MAX_ELEMENTS, ProjectorPlan
from tailrace.plan.values import Item, Key, Values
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


class SourceElement(NamedTuple):
    """An element's contribution: enough to map it again, since a copy of the item for each would be huge."""

    table: str
    key: Key  # the item's
    place: Key
    map: Item
    inherited: Values
    item: SourceItem | None  # only one element of each item has it, and a load sends all of them from that

    @classmethod
    def of(cls, record: LogRecord, element: Image, item: SourceItem | None) -> "SourceElement":
        place = element.key[len(record.key) :]
        return cls(record.table, record.key, place, element.item, inherited_values(element), item)


def as_record(item: SourceItem) -> LogRecord:
    return as_created(item.table, item.key, msgspec.Raw(item.json))


async def read_source_item(dynamo: Dynamo, source: TablePlan, key: Key) -> LogRecord:
    """The item as it is now, with no image if it is gone."""
    item = await reads.get(dynamo, source.name, encode_key(source, key))
    if not item:
        return as_created(source.declared, key, NO_IMAGE)
    return as_created(source.declared, key, msgspec.Raw(msgspec.json.encode(item)))


async def source_record(row: Row) -> LogRecord | None:
    """The item to load for a row, as the record that would have created it.

    That is as of the cut, unless the load has sent later changes.
    """
    source = await row.only_contribution()
    async for later in row.past():
        source = later
    if isinstance(source, SourceElement):
        source = source.item
    return as_record(source) if source else None


def rows_in(projector: ProjectorPlan, item: Image) -> list[Image]:
    """The item, or its elements if the projector is given those. Raises `BadRecord` if they are at fault."""
    rows = list(islice(source_rows(projector.rows, item), MAX_ELEMENTS + 1))
    if len(rows) > MAX_ELEMENTS:
        raise BadRecord(
            f"this {projector.entity.name} has more than {MAX_ELEMENTS:,} {projector.rows.name} elements, "
            "which is the most for one item"
        )
    return rows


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
