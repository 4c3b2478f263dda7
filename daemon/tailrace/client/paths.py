"""Writing fields that are stored inside maps. DynamoDB is sent each such map whole."""

from collections.abc import Mapping, Sequence

from tailrace.client.errors import InvalidWrite
from tailrace.dynamo.codec import decode
from tailrace.dynamo.edits import Assigned
from tailrace.plan.entities import EntityPlan, FieldPlan
from tailrace.plan.values import Item, same


def as_attributes(entity: EntityPlan, wires: Mapping[str, Item | None], item: Item) -> Assigned:
    """Returns the attributes that fields set or remove. The maps on their paths keep the rest of `item`'s."""
    changes: Assigned = {}
    written: set[tuple[str, ...]] = set()
    for field in sorted((entity.fields[name] for name in wires), key=lambda field: len(field.path)):
        attribute = field.attribute or field.name
        place = (attribute, *field.path)
        wire = wires[field.name]
        outer = changes.get(attribute, item.get(attribute))
        if any(place[:length] in written for length in range(1, len(place))):
            # A map around it is written too, and already says what this field is to hold, or leaves it open.
            if wire is None or _agrees(entity, field, wire, _at(outer, field.path)):
                continue
        elif wire is not None:
            written.add(place)
        changes[attribute] = _placed(outer, field.path, wire)
    return changes


def _agrees(entity: EntityPlan, field: FieldPlan, wire: Item, in_map: Item | None) -> bool:
    """Returns whether the map holds the field's value, and raises if it holds another."""
    if in_map is None or "NULL" in in_map:
        return False
    value = decode(wire)
    if same(value, decode(in_map)) or same(value, field.default):
        return True
    raise InvalidWrite(f"{entity.name}.{field.name} and the map around it give two values; give only one")


def _at(wire: Item | None, path: Sequence[str]) -> Item | None:
    for step in path:
        wire = (wire or {}).get("M", {}).get(step)
    return wire


def _placed(outer: Item | None, path: Sequence[str], wire: Item | None) -> Item | None:
    """Returns `outer` with `wire` at the end of the path, or with nothing there for None."""
    if not path:
        return wire
    entries = dict((outer or {}).get("M", {}))
    inner = _placed(entries.pop(path[0], None), path[1:], wire)
    if inner is not None:
        entries[path[0]] = inner
    elif outer is None or "M" not in outer:
        return None  # no map is made only to lack a field
    return {"M": entries}
