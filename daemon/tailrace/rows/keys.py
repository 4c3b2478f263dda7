"""From a source image to the keys of its rows, and from a row's key back to its fields."""

from collections.abc import Iterable

from tailrace.dynamo.codec import decode_as, encode
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan
from tailrace.plan.members import Feed
from tailrace.plan.projections import MAX_ELEMENTS, ViewPlan
from tailrace.plan.values import Item, Key, Scalar, Value, Values


def rows_for(view: ViewPlan, feed: Feed, key: Key, image: Values) -> dict[Key, dict[str, Scalar]]:
    """Returns the rows that an image reaches through a feed, each with its key fields."""
    if feed.where and not feed.where.holds(image):
        return {}
    fields = {}
    lacks_one = False
    for name, source in feed.binding.items():  # each is read, since a later one may fail
        fields[name] = value = image[source]
        lacks_one |= value is None
    if lacks_one:
        return {}
    if feed.one_to_one:
        require_own_key(feed.entity, key, image)
    if feed.each is None:
        return {view.key.render_checked(fields): fields}
    elements = elements_for_keys(feed, fields[feed.each])
    if len(elements) > MAX_ELEMENTS:
        raise BadRecord(
            f"{feed.rows.name}.{feed.binding[feed.each]} has {len(elements):,} elements, "
            f"and `each` takes at most {MAX_ELEMENTS:,}"
        )
    rows = {}
    for element in sorted(elements):
        row_fields = fields | {feed.each: element}
        rows[view.key.render_checked(row_fields)] = row_fields
    return rows


def elements_for_keys(feed: Feed, collection: Iterable[Value]) -> set[Scalar]:
    """Returns the values that `each` takes from its list or set: each one once, and no null."""
    assert feed.each
    field = feed.rows.fields[feed.binding[feed.each]]
    kind = field.kind.nullable_element
    if kind is None:
        return set(collection)
    # Reading the field has not checked these.
    try:
        return {decode_as(kind, encode(element)) for element in collection if element is not None}
    except BadRecord as error:
        raise BadRecord(f"{feed.rows.name}.{field.name} has an element that {error}") from None


def fields_of_row(view: ViewPlan, key: Key) -> dict[str, Scalar] | None:
    """Returns the key fields that give this row's key, or None if no values do."""
    if not view.key.fits(key):
        return None
    # `render_checked` admits only the values that the first split gives back.
    fields: dict[str, Scalar] = {}
    for template, part in zip(view.key.templates, key, strict=True):
        for slot, value in zip(template.slots, template.split(part), strict=True):
            if not isinstance(value, str):
                fields[slot.field] = value
            elif not slot.matches(value):
                return None
            elif not slot.case or slot.field not in fields:
                fields[slot.field] = slot.value(value)
    if view.key.render(fields) != key:
        return None
    return fields


def fields_as_shown(view: ViewPlan, key: Key, item: Item | None) -> dict[str, Scalar]:
    """Returns a row's key fields. One that the key holds in one case is spelled as `item` has it."""
    fields = fields_of_row(view, key) or {}
    for name in view.key.cases.keys() & view.key_attributes.keys() & fields.keys():
        shown = (item or {}).get(view.key_attributes[name], {}).get("S")
        if view.key.same_spelling(name, shown, fields[name]):
            fields[name] = shown
    return fields


def require_own_key(entity: EntityPlan, key: Key, image: Values) -> None:
    """Raises `BadRecord` unless the item's fields spell its key. Two items could else claim one row."""
    if any(image[name] is None for name in entity.key.fields) or entity.key.render(image) != key:
        raise BadRecord(
            f"{entity.name}'s {', '.join(entity.key.fields)} do not spell its own key, {entity.key}. If the "
            "key holds them in another form, put that in the template: {id:lower}, or a computed field"
        )
