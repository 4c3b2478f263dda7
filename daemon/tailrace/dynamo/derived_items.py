"""What the bookkeeping on an item says about it as a source."""

from decimal import Decimal

from tailrace.dynamo.images import Image
from tailrace.plan.entities import REVISION, STAMP
from tailrace.plan.values import Item


def is_own_write(old: Image | None, new: Image | None) -> bool:
    """Whether tailrace changed only its derived fields or its bookkeeping."""
    if old is None or new is None or old.item.get(REVISION) == new.item.get(REVISION):
        return False
    theirs = [
        field.attribute for field in new.entity.fields.values() if field.attribute and not field.derived
    ]
    return all(old.item.get(attribute) == new.item.get(attribute) for attribute in theirs)


def as_source(image: Image | None) -> Image | None:
    """None also for a view's row that has no member left, and for someone else's item at a view's key."""
    if image is None or image.entity.view is None:
        return image
    item = image.item
    stamp = item.get(STAMP, {}).get("M")
    if stamp is None and image.entity.stamped:
        return None
    members = image.entity.members
    if not members or any(_holds_anything(item[name]) for name in members if name in item):
        return image
    # A total of 0 and a copy of an absent field show nothing, but the stamp counts their members.
    listed = (stamp or {}).get("t", {}).get("M", {}).values()
    counted = (stamp or {}).get("c", {"N": "0"})
    return image if _holds_anything(counted) or any(map(_holds_anything, listed)) else None


def _holds_anything(wire: Item) -> bool:
    if "N" in wire:
        return bool(Decimal(wire["N"]))
    return wire != {"L": []}
