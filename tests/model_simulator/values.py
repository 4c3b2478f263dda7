"""DynamoDB's values: their wire form, their equality and their order."""

from base64 import b64decode, b64encode
from decimal import Context, Decimal

EXACT = Context(prec=400)


def spell(number):
    """Returns a number as text, with no exponent and no needless zeros."""
    if not number:
        return "0"
    return format(Decimal(number).normalize(EXACT), "f")


def is_number(value):
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def to_wire(value):
    if value is None:
        return {"NULL": True}
    if isinstance(value, bool):
        return {"BOOL": value}
    if isinstance(value, str):
        return {"S": value}
    if isinstance(value, bytes):
        return {"B": b64encode(value).decode()}
    if isinstance(value, list):
        return {"L": [to_wire(element) for element in value]}
    if isinstance(value, dict):
        return {"M": item_to_wire(value)}
    if isinstance(value, set):
        elements = [to_wire(element) for element in sorted(value)]
        (tag,) = elements[0]
        return {f"{tag}S": [element[tag] for element in elements]}
    return {"N": spell(value)}


def from_wire(wire):
    ((tag, value),) = wire.items()
    if tag == "N":
        number = Decimal(value)
        return int(number) if number == int(number) else number
    if tag == "B":
        return b64decode(value)
    if tag == "L":
        return [from_wire(element) for element in value]
    if tag == "M":
        return item_from_wire(value)
    if tag in ("SS", "NS", "BS"):
        return {from_wire({tag[0]: element}) for element in value}
    if tag == "NULL":
        return None
    return value


def item_to_wire(item):
    return {name: to_wire(value) for name, value in item.items()}


def item_from_wire(item):
    return {name: from_wire(wire) for name, wire in item.items()}


def same(left, right):
    """Whether two values are equal in DynamoDB, where true is not 1."""
    if left != right:
        return False
    if isinstance(left, dict):
        return all(same(value, right[name]) for name, value in left.items())
    if isinstance(left, list):
        return all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool)


def literal(value):
    """Returns a value as Python source, the same under every hash seed."""
    if isinstance(value, set) and value:
        return "{" + ", ".join(map(literal, sorted(value))) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {literal(value[name])}" for name in sorted(value)) + "}"
    return repr(value)


def visible(item):
    """Returns an item without tailrace's bookkeeping."""
    return {name: value for name, value in item.items() if not name.startswith("_tr")}


def without(row, attributes):
    return {name: value for name, value in row.items() if name not in attributes}


def is_derived(attribute):
    """Whether an attribute of an entity's item is named as the simulator names derived fields."""
    return attribute.endswith("!") or (attribute[0] == "d" and attribute[1:].isdigit())


def derived_attributes(item):
    return {name: value for name, value in item.items() if is_derived(name)}


def own_attributes(item):
    """Returns what the application wrote, of an item that may have derived fields."""
    return {name: value for name, value in visible(item).items() if not is_derived(name)}
