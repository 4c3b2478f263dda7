"""What the bookkeeping on an item says about it as a source."""

from collections.abc import Collection
from decimal import Decimal

import msgspec

from tailrace.dynamo.images import Image
from tailrace.plan.changes import Event, LogRecord
from tailrace.plan.entities import BOOKKEEPING_PREFIX, REVISION, STAMP
from tailrace.plan.values import Item


def is_own_write(record: LogRecord, old: Image | None, new: Image | None, read: Collection[str] = ()) -> bool:
    """Returns whether only tailrace's bookkeeping changed, or derived fields other than those `read`."""
    if old is None or new is None:
        return False
    stored = [field for field in new.entity.fields.values() if field.attribute]
    ours = [
        REVISION,
        STAMP,
        *(field.attribute for field in stored if field.derived and field.name not in read),
    ]
    changed = {name for name in old.item | new.item if old.item.get(name) != new.item.get(name)}
    if not changed or not changed.issubset(ours):
        return False
    if STAMP in new.item and not changed.isdisjoint((STAMP, REVISION)):
        return True
    # No new stamp shows whose it is. The application's own PutItem may change an undeclared attribute too.
    before: Item = msgspec.json.decode(record.old)
    after: Item = msgspec.json.decode(record.new)
    differing = {name for name, wire in after.items() if before.get(name) != wire}
    if STAMP in old.item and STAMP not in new.item:
        return not differing  # a purge only takes attributes off
    differing |= before.keys() - after.keys()
    return all(name in ours or name.startswith(BOOKKEEPING_PREFIX) for name in differing)


def as_source(image: Image | None) -> Image | None:
    """Returns the image, or None for a view's row that is empty, or someone else's item at a view's key."""
    if image is None or image.entity.view is None:
        return image
    item = image.item
    stamp = item.get(STAMP, {}).get("M")
    if stamp is None and image.entity.stamped:
        return None
    members = image.entity.members
    if not members or any(_holds_anything(item[name]) for name in members if name in item):
        return image
    # A total of 0 and a copy of an absent field show nothing, but the stamp counts their items.
    if stamp and _counts_items(stamp):
        return image
    return None


def _counts_items(stamp: Item) -> bool:
    """Returns whether an undecoded `Stamp` has an `item_count`, or any `ranks`."""
    if "c" in stamp and _holds_anything(stamp["c"]):
        return True
    ranks = stamp.get("t", {}).get("M", {})
    return any(map(_holds_anything, ranks.values()))


def _holds_anything(wire: Item) -> bool:
    if "N" in wire:
        return bool(Decimal(wire["N"]))
    return wire != {"L": []}


def usable(image: Image | None) -> Image | None:
    """Returns the image, or None if the item is at fault as a whole, and so never counts as the entity."""
    if image is None or image.fault:
        return None
    return image


def event_of(old: Image | None, new: Image | None) -> Event:
    """Returns the event by the entity's images, so that gaining or losing its tag creates or removes it."""
    old = as_source(old)
    new = as_source(new)
    if new is None or new.fault:
        return "removed"
    if old is None or old.fault:
        return "created"
    return "updated"
