"""The application: the items that it writes, well formed or not, and the history of those writes."""

from decimal import Decimal

from tests.model_simulator import keys
from tests.model_simulator.oracle.history import Write
from tests.model_simulator.specs import SERIAL, parse_template, placeholders

FLAWS = (
    "wrong type",
    "null",
    "missing",
    "fraction",
    "no tag",
    "other tag",
    "key in lower case",
    "odd key",
    "null for its map",
    "list for its map",
)
OTHER_TAG = "other"


def key_for(models, step):
    """Returns the key that a put or a delete is about, or None if DynamoDB would refuse it."""
    entity = models.entity(step.entity)
    flaw = getattr(step, "flaw", None)
    values = {name: step.values[name] for name in placeholders(entity.key)}
    if flaw == "key in lower case":
        values |= {name: value.lower() for name, value in values.items() if isinstance(value, str)}
    key = keys.render(entity.table.key, entity.key, values)
    if flaw == "odd key":
        key = near_miss(entity.key, key)
    return key if keys.is_legal(key) else None


def near_miss(templates, key):
    """Returns a key like this one: a number loses its padding, or the last text part gains a piece."""
    parts = list(key)
    for place, template in enumerate(templates):
        if any(piece.width for piece in parse_template(template)):
            parts[place] = parts[place].replace("00", "", 1)
            return tuple(parts)
    for place in reversed(range(len(parts))):
        if isinstance(parts[place], str):
            parts[place] += "#MORE"
            break
    return tuple(parts)


def item_for(models, put, key):
    """Returns the item that a put writes, with its flaw, and with a secret that no entity declares."""
    entity = models.entity(put.entity)
    serial = put.values[SERIAL]
    item = as_stored(entity, put.values, put.flaw, put.flawed_field)
    item["passwordHash"] = f"~secret{serial}~"
    if entity.tag and put.flaw == "other tag":
        item[entity.tag_attribute] = OTHER_TAG
    elif entity.tag and put.flaw != "no tag":
        item[entity.tag_attribute] = entity.tag_values[serial % len(entity.tag_values)]
    return item | keys.key_attributes(entity.table, key)


def as_stored(entity, values, flaw=None, flawed_field=None):
    """Returns the attributes that hold the values of an entity's fields, or of an element's."""
    attributes = {}
    for field in sorted(entity.fields, key=lambda field: field.name == flawed_field):  # a flaw is laid last
        if field.name not in values or field.from_key:
            continue
        value = values[field.name]
        steps = [field.attribute, *field.path]
        if field.name == flawed_field:
            if flaw == "missing":
                continue
            value = _flawed(value, flaw)
            if field.path and flaw.endswith("for its map"):
                value = None if flaw.startswith("null") else ["no map"]
                steps.pop()
        if value != set():
            inside = attributes
            for step in steps[:-1]:
                inside = inside.setdefault(step, {})
            inside[steps[-1]] = value
    return attributes


def _flawed(value, flaw):
    if flaw == "wrong type":
        return 5 if isinstance(value, str) else "five"
    if flaw == "null":
        return None
    if flaw == "fraction":
        return Decimal("1.5")
    return value


class Application:
    """The record of what the application has written, which nothing else may change."""

    def __init__(self):
        self.history = []
        self.items = {}  # of entities and of what looks like one, by place, without derived attributes
        self.carried = {}  # the derived attributes that an update left on an item, by place
        self.neighbours = {}  # its items among the rows of views, by place

    def record(self, place, item, ttl=False, derived=()):
        """Records a put, or with no item a delete."""
        old = self.items.pop(place, None)
        self.carried.pop(place, None)
        if item is not None:
            self.items[place] = item
        if old != item:
            self.history.append(Write(place, old, item, ttl, dict(derived)))
