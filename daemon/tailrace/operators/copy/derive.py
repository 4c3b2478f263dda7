"""From a source image to its copy rows, and from a change to the rows that it writes and deletes."""

from typing import NamedTuple

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.protocols import Contribution
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.members import Copy
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Value, Values
from tailrace.rows.content import SharingEncoder, framed, projected
from tailrace.rows.expiry import RowExpiry, with_time
from tailrace.rows.keys import rows_for
from tailrace.rows.layout import RowLayout, require_storable
from tailrace.rows.references import parent_keys_attribute
from tailrace.rows.source_items import as_source

COPY_ROWS = "copy rows"


class Copies(NamedTuple):
    """The whole items that one image gives, or the fault for which it gives none."""

    items: dict[Key, Item]
    fault: BadRecord | None = None


_NO_COPIES = Copies({})


def copy_of(view: ViewPlan) -> Copy:
    assert view.copy, f"{view.name} has no copy rows"
    return view.copy


def copy_rows(
    view: ViewPlan, copy: Copy, key: Key, image: Values, expiry: RowExpiry | None = None
) -> dict[Key, dict[str, Value]]:
    """The values of each row that the image gives. Raises `BadRecord` if a field that is read fails."""
    rows = rows_for(view, copy.feed, key, image)
    if not rows:
        return {}
    columns = projected(copy.columns, image)
    return {
        row: framed(view, with_time(fields, expiry.compute(row) if expiry else None), columns)
        for row, fields in rows.items()
    }


class CopyDeriver:
    """Turns images into whole items, ready to be put."""

    def __init__(self, layout: RowLayout) -> None:
        self._layout = layout
        self._copy = copy_of(layout.view)
        self._stamp = layout.stamp if layout.view.streamed else {}  # the client stamps nothing

    def derive(self, image: Image | None) -> Copies:
        image = as_source(image)
        if image is None:
            return _NO_COPIES
        try:
            return Copies(self._items(image))
        except BadRecord as fault:
            return Copies({}, fault.with_traceback(None))

    def contribution(self, record: LogRecord, side: Side) -> Contribution:
        copies = self.derive(images_of(self._copy.feed.entity, record)[side])
        return Contribution({COPY_ROWS: copies.items}, copies.fault)

    def _items(self, image: Image) -> dict[Key, Item]:
        layout = self._layout
        image.require_usable()
        rows = copy_rows(layout.view, self._copy, image.key, image, layout.expiry)
        for values in rows.values():
            layout.require_indexable(values)
        items = {}
        bookkeeping = self._stamp | parent_keys_attribute(layout.view, image) if rows else {}
        encode_row = encode_item if len(rows) == 1 else SharingEncoder().encode_item
        for key, values in rows.items():
            items[key] = encode_row(values) | layout.row_key(key) | bookkeeping
            require_storable(items[key])
        return items


def copy_changes(
    copy: Copy, event: Event, expired: bool, before: dict[Key, Item], after: dict[Key, Item]
) -> dict[Key, Item | None]:
    """The rows that a change writes, and with None those that it deletes."""
    follows = copy.follows
    followed = follows.wants(event, expired)
    if copy.archives:
        if followed:
            return dict(before)
        return {}
    written: dict[Key, Item | None] = {}
    if followed:
        written = {key: item for key, item in after.items() if item != before.get(key)}
    elif event != "updated" or "removed" not in follows.events:
        return {}
    elif "created" in follows.events:
        # The item's removal would not find the row that it has left, so a move is followed.
        written = {key: item for key, item in after.items() if key not in before}
    if not copy.deletes:
        return written
    return {key: None for key in before if key not in after} | written
