"""From a child's image to its parent's key, and from a parent's image to what it lends."""

from collections.abc import Callable
from functools import partial

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import Image, images_of
from tailrace.errors import BadRecord
from tailrace.plan.changes import LogRecord
from tailrace.plan.joins import PARENT_KEYS, Lookup, Reference
from tailrace.plan.projections import CascadePlan, ViewPlan
from tailrace.plan.values import Item, Key, pack
from tailrace.rows.content import projected
from tailrace.rows.keys import require_own_key
from tailrace.rows.source_items import as_source


def parent_key(reference: Reference, child: Image) -> Key | None:
    """Returns the key that a child points to, or None if it points to none. Raises `BadRecord`."""
    child.require_usable()
    shape = reference.parent.key
    fields = {name: child[via] for name, via in zip(shape.fields, reference.via, strict=True)}
    if None in fields.values():
        return None
    try:
        return shape.render_checked(fields)
    except BadRecord:
        return None  # no sound parent has such a key, as an empty one


def parent_in_cascade(cascade: CascadePlan, child: Image) -> Key | None:
    """Returns the key whose removal takes this child, if there is one. Raises `BadRecord`."""
    child.require_usable()
    if cascade.where and not cascade.where.holds(child):
        return None
    parent = parent_key(cascade.reference, child)
    if parent is None or (parent == child.key and cascade.parent.table == cascade.child.table):
        return None
    require_own_key(child.entity, child.key, child)  # or it may be another's item, with a key like a child's
    for attribute in cascade.required:
        if attribute not in child.item:
            raise BadRecord(
                f"it has the key of {child.entity.name}, but lacks {attribute}, so it may be something else; "
                "mend it, or tell the two apart by a tag or the table's delimiter="
            )
    return parent


def require_sound_parent(parent: Image) -> None:
    """Raises `BadRecord` unless the children that point to this item's key are certainly its own."""
    parent.require_usable()
    require_own_key(parent.entity, parent.key, parent)
    parent.entity.key.render_checked(parent)


def require_whole_parent(parent: Image) -> None:
    """A cascade acts on no item that may be something else, so all of its stored fields must read."""
    require_sound_parent(parent)
    for name in parent.entity.stored_fields:
        parent[name]


def lent_by(lookup: Lookup, parent: Image | None) -> Item:
    """Returns the attributes that a parent's children should hold. Raises `BadRecord`."""
    parent = as_source(parent)
    if parent is None:
        return {}
    require_sound_parent(parent)
    return encode_item(projected(lookup.columns, parent))


def parent_keys_attribute(view: ViewPlan, source: Image) -> Item:
    """Returns what tells a view's lookups whose child the row of this source item is."""
    if not view.lookups:
        return {}
    keys = {lookup.name: parent_key(lookup.reference, source) for lookup in view.lookups}
    return encode_item({PARENT_KEYS: {name: pack(key).decode() for name, key in keys.items() if key}})


def lookup_faults(view: ViewPlan, record: LogRecord) -> tuple[BadRecord | None, BadRecord | None]:
    """Why the view's lookups cannot use the record's old and new image, as a parent or as an owner."""
    faults: list[BadRecord | None] = [None, None]
    for lookup in view.lookups:
        for side, parent in enumerate(images_of(lookup.reference.parent, record)):
            faults[side] = faults[side] or fault_in(partial(lent_by, lookup), parent)
        if not view.storage.owns_items:
            for side, child in enumerate(images_of(view.rows, record)):
                faults[side] = faults[side] or fault_in(partial(parent_key, lookup.reference), child)
    return faults[0], faults[1]


def fault_in(read: Callable[[Image], object], image: Image | None) -> BadRecord | None:
    """Returns what reading an image raises, if there is one."""
    try:
        if image is not None:
            read(image)
    except BadRecord as fault:
        return fault.with_traceback(None)
    return None
