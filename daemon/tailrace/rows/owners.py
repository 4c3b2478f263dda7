"""Owners: the application's items that embedded rows stand on."""

from tailrace.dynamo.images import Image, images_of
from tailrace.errors import BadRecord
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ViewPlan
from tailrace.rows.references import lookup_faults

_NO_FAULTS = (None, None)


def owner_faults(view: ViewPlan, record: LogRecord) -> tuple[BadRecord | None, BadRecord | None]:
    """Why the record's old and new image cannot hold right derived fields, or lend any to a lookup."""
    if view.storage.owns_items:
        return _NO_FAULTS
    old, new = images_of(view.rows, record)
    old_fault, new_fault = lookup_faults(view, record)
    return _fault_of(old) or old_fault, _fault_of(new) or new_fault


def _fault_of(owner: Image | None) -> BadRecord | None:
    if owner is None:
        return None
    return owner.fault or misplaced(owner)


def misplaced(owner: Image) -> BadRecord | None:
    """The fault of an owner that its sources would miss, since they render its key from their fields."""
    entity = owner.entity
    try:
        spelled = entity.key.render(owner)
    except BadRecord:
        return None  # it does not store its key's fields, so there is nothing to disagree with
    if spelled == owner.key:
        return None
    return BadRecord(
        f"this {entity.name}'s key is not what its fields give ({', '.join(entity.key.fields)} in "
        f"{entity.key}), so its derived fields cannot be right. If the key holds them in another form, "
        "put that in the template: {id:lower}, or a computed field that key= names too"
    )
