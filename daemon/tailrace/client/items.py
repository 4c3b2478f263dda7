"""Turning a caller's values into keys and attributes, checked against the models."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import msgspec

from tailrace.client.errors import InvalidWrite, TooLarge
from tailrace.client.paths import as_attributes
from tailrace.dynamo.codec import decode, decode_as, encode, encode_key
from tailrace.dynamo.edits import Assigned
from tailrace.dynamo.images import Image
from tailrace.errors import BadRecord, UsageError
from tailrace.model.lookup import values_of
from tailrace.model.rows import Row
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.keys import KEY_BYTES, unfit_total
from tailrace.plan.values import Item, Key, Value, Values

Fields: TypeAlias = Mapping[str, Value] | Row
"""Some fields by name, or a row that has them."""


def encode_field(entity: EntityPlan, name: str, value: Value) -> Item | None:
    """Returns the value as DynamoDB takes it, or None for no attribute. Raises if it does not fit."""
    field = entity.fields[name]
    # DynamoDB has no empty set, so absence stands for one.
    reads_as_empty = field.default == set() or (field.optional and field.default is None)
    if value is None or (reads_as_empty and value == set()):
        if field.optional or field.default is not None:
            return None
        raise InvalidWrite(f"{entity.name}.{name} is required; give it a value")
    try:
        wire = encode(value)
        msgspec.json.encode(wire)  # raises for what no request could carry
    except BadRecord as error:
        raise InvalidWrite(f"{entity.name}.{name}: {error}") from None
    except (UnicodeEncodeError, TypeError):
        raise InvalidWrite(
            f"{entity.name}.{name} holds a lone surrogate, or a map key that is not text"
        ) from None
    except RecursionError:
        raise TooLarge(f"{entity.name}.{name} is nested deeper than DynamoDB's 32 levels") from None
    try:
        decode_as(field.kind, wire)
    except BadRecord as error:
        raise InvalidWrite(f"{entity.name}.{name} {error}") from None
    return wire


def encode_fields(entity: EntityPlan, values: Values, names: Iterable[str], item: Item) -> Assigned:
    """Returns the attributes of `item` that the named fields set or remove."""
    return as_attributes(entity, {name: encode_field(entity, name, values[name]) for name in names}, item)


def stored_fields(entity: EntityPlan) -> list[str]:
    """Returns the fields that the application writes."""
    return [name for name, field in entity.fields.items() if field.attribute and not field.derived]


def pick_fields(entity: EntityPlan, names: Iterable[str], given: Fields) -> dict[str, Value]:
    """Returns the named fields, each checked against its type. A dict must have no others."""
    wanted = tuple(names)
    if isinstance(given, Row):
        given = {name: values_of(given)[name] for name in wanted if name in given._tr_fields}
    if not isinstance(given, Mapping) or given.keys() != set(wanted) or None in given.values():
        raise UsageError(f"to find {entity.name}, give a dict of exactly: {', '.join(wanted) or 'nothing'}")
    for name in wanted:
        encode_field(entity, name, given[name])
    return dict(given)


def key_of(entity: EntityPlan, given: Fields, *, new: bool = False) -> Key:
    """Returns the key that the fields give.

    Only a `new` key must be unambiguous: another writer may have stored one that is not.
    """
    values = pick_fields(entity, entity.key.fields, given)
    key = entity.key.render(values)
    for attribute, part, limit in zip(entity.key.attributes, key, KEY_BYTES, strict=False):
        require_key_size(entity, {attribute: part}, limit)
    if not new:
        return key
    try:
        return entity.key.render_checked(values)
    except BadRecord as error:
        raise InvalidWrite(f"{entity.name}: {error}") from None


def require_key_size(entity: EntityPlan, parts: Values, limit: int) -> None:
    """Raises if an attribute of a partition key or a sort key is empty, or all are over `limit` bytes."""
    size = unfit_total(list(parts.values()), limit)
    if size is None:
        return
    names = ", ".join(name for name, part in parts.items() if size or part in ("", b""))
    message = f"the key {names} of {entity.name} would be {size:,} bytes; DynamoDB takes 1 to {limit:,}"
    if size == 0:
        raise InvalidWrite(message)
    raise TooLarge(message)


def apply_changes(item: Item, changes: Assigned) -> Item:
    return {name: wire for name, wire in (item | changes).items() if wire is not None}


def with_keys_and_tag(
    table: TablePlan, entity: EntityPlan, key: Key, item: Item, changes: Assigned
) -> Assigned:
    """Returns the changes to an item, completed with its key, its type attribute and its index keys."""
    changes = changes | encode_key(table, key)
    if entity.tag:
        tag_attribute, first_tag = entity.tag
        tag = apply_changes(item, changes).get(tag_attribute, {}).get("S")
        if tag not in entity.tag_values:
            if changes.get(tag_attribute):
                raise InvalidWrite(
                    f"{tag_attribute} is the type attribute of {entity.name}; "
                    f"give it {' or '.join(entity.tag_values)}, or leave it out"
                )
            changes[tag_attribute] = encode(first_tag)
    changes |= _index_keys(Image(entity, key, apply_changes(item, changes)))
    stored = apply_changes(item, changes)
    for index in table.indexes.values():
        for attributes, limit in index.limits:
            names = [attribute.name for attribute in attributes if attribute.name in stored]
            if any(name in changes for name in names):
                require_key_size(entity, {name: decode(stored[name]) for name in names}, limit)
    return changes


def _index_keys(image: Image) -> Assigned:
    """Returns the attributes that only indexes use. An item leaves an index if it lacks a field of it."""
    entity = image.entity
    keys: Assigned = {}
    for shape in entity.indexes.values():
        keys |= dict.fromkeys(shape.attributes)
    for shape in entity.indexes.values():
        if all(image[name] is not None for name in shape.fields):
            keys |= zip(shape.attributes, map(encode, shape.render(image)), strict=True)
    declared = {*entity.key.attributes, *entity.attributes}
    return {name: wire for name, wire in keys.items() if name not in declared}
