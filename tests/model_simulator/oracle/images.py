"""An item as an entity: whose it is, what its fields hold, and what elements it has."""

from tests.model_simulator import keys
from tests.model_simulator.specs import COLLECTIONS, LISTS_OF_MAPS, cases_in, parse_template, placeholders
from tests.model_simulator.values import EXACT, is_number

FORMULAS = {
    "times": lambda value, constant: value * constant,
    "prefix": lambda value, constant: value[:constant],
    "share": lambda value, constant: 60 * constant // value,  # which raises on 0
    "split": lambda value, constant: [{"group": piece, "score": constant} for piece in value.split("#") * 2],
}


class Invalid(Exception):
    """The item cannot be used, so it is a dead letter."""


class Image:
    """An item read as an entity.

    A field is checked when it is read, since a projection checks only what it reads.
    """

    def __init__(self, entity, key, item, readings=(), holder=None):
        self.entity = entity
        self.key = key
        self.item = item
        self._fields = {field.name: field for field in entity.fields}
        self._readings = readings
        self._holder = holder  # of an element, whose key is its holder's and its place in the list
        self.malformed = False  # it has the entity's tag, look or key, but no projection can use it
        self.doubtful = len(readings) > 1  # it may be used rightly, or be a dead letter

    def __getitem__(self, name):
        field = self._fields[name]
        if field.formula:
            return self._computed(field)
        if field.from_key:
            return self._from_key(name)
        if field.inherits:
            return self._holder[field.inherits]
        value = self._stored(field)
        if value is None:
            if field.default is None and not field.optional:
                raise Invalid(f"{name} is missing")
            return field.default
        if not _has_type(value, field.type):
            raise Invalid(f"{name} is not {field.type}")
        return value

    @property
    def is_sound(self):
        return not self.malformed and not self.doubtful

    @property
    def place(self):
        return self.entity.table.name, self.key

    def rows(self, source):
        """Returns the rows that it has as this source: itself, or its elements."""
        if not source.holder:
            return [self]
        maps = self[source.listed_in] or []
        if not all(isinstance(element, dict) for element in maps):
            raise Invalid(f"{source.listed_in} holds what is no map")
        return [Image(source, (self.key, place), element, holder=self) for place, element in enumerate(maps)]

    def spelled_key(self):
        """Returns the key that its fields give, or None."""
        try:
            return keys.render(self.entity.table.key, self.entity.key, self)
        except Invalid:
            return None

    def _stored(self, field):
        value = self.item.get(field.attribute)
        for step in field.path:
            if value is None:
                break
            if not isinstance(value, dict):
                raise Invalid(f"the path of {field.name} leads through what is no map")
            value = value.get(step)
        return value

    def _computed(self, field):
        value = self[field.reads]
        if value is None:
            return None
        try:
            return FORMULAS[field.formula](value, field.constant)
        except ZeroDivisionError:
            raise Invalid(f"{field.name} raises") from None

    def _as_in_key(self, field, case):
        try:
            value = self._stored(field)
        except Invalid:
            return None
        return keys.text_of(value, case=case) if isinstance(value, str) else value

    def _from_key(self, name):
        in_key = [self._fields[slot] for slot in placeholders(self.entity.key)]
        stored = [field for field in in_key if not field.from_key]
        cases = cases_in(self.entity.key)
        told = {field.name: self._as_in_key(field, cases.get(field.name)) for field in stored}
        agreeing = [reading for reading in self._readings if told.items() <= reading.items()]
        values = {reading[name] for reading in agreeing or self._readings}
        if len(values) != 1:
            raise Invalid(f"the key does not tell {name}")
        value = values.pop()
        if isinstance(value, str):
            kind = self._fields[name].type
            value = keys.value_of(value, kind)
            if value is None:
                raise Invalid(f"{name} is not {kind}")
        return value


def image_of(entity, place, item):
    """Returns an item as this entity, or None if it is someone else's."""
    table = entity.table
    table_name, key = place
    if item is None or table_name != table.name:
        return None
    tag = item.get(entity.tag_attribute) if entity.tag else None
    if tag is not None and tag not in entity.tag_values:
        return None
    readings = keys.readings(table, entity.key, _types_in_key(entity), key)
    if not readings:
        return _image_with_odd_key(table, entity, key, item, is_tagged=tag is not None)
    image = Image(entity, key, item, readings)
    if entity.tag and tag is None:
        image.malformed = True
    elif image.spelled_key() != key:
        image.doubtful = True
    return image


def _types_in_key(entity):
    types = {}
    for field in entity.fields:
        types[field.name] = field.type
        if field.type == "int" and not entity.is_view:
            types[field.name] = keys.ANY_PADDING
    return types


def _image_with_odd_key(table, entity, key, item, is_tagged):
    """Returns the image of an item whose key does not fit, if it has the entity's tag or its look."""
    if not is_tagged and (entity.tag or entity.is_view or not _has_look(table, entity, key)):
        return None
    if is_tagged and keys.fits_part_by_part(table, entity.key, key):
        image = Image(entity, key, item, _text_readings(table, entity, key))
        image.doubtful = True  # its tag may be trusted
        return image
    image = Image(entity, key, item, readings=[])
    image.malformed = True
    return image


def resembles(table, entity, key):
    """Whether the key would fit if every field could be any text."""
    return bool(_text_readings(table, entity, key))


def _has_look(table, entity, key):
    """Whether the key would fit if every field that is not padded could be any text."""
    slots = [piece for template in entity.key for piece in parse_template(template) if piece.name]
    types = {name: keys.ANY_PADDING if width else keys.ANY_TEXT for _, name, width, _ in slots}
    return bool(keys.readings(table, entity.key, types, key))


def _text_readings(table, entity, key):
    return keys.readings(table, entity.key, dict.fromkeys(placeholders(entity.key), keys.ANY_TEXT), key)


def _has_type(value, kind):
    if kind in COLLECTIONS:
        container = {"set": set, "list": list}[kind.partition("[")[0]]
        return isinstance(value, container) and all(_has_type(part, COLLECTIONS[kind]) for part in value)
    if kind in LISTS_OF_MAPS:
        return isinstance(value, list) and all(
            kind == "list[Any]" or isinstance(part, dict) for part in value
        )
    if kind == "int":
        return is_number(value) and value == EXACT.to_integral_value(value)
    if kind == "Decimal":
        return is_number(value)
    return isinstance(value, {"str": str, "bytes": bytes, "bool": bool, "Any": object}[kind])
