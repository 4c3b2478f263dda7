"""Random entities, in their tables and with their elements."""

from dataclasses import replace

from tests.model_simulator.generator.pools import AWKWARD_NAMES, POOLS, value_for
from tests.model_simulator.generator.tables import draw_table, draw_templates
from tests.model_simulator.specs import LISTS_OF_MAPS, SERIAL, Entity, Field

_NAMES = ("Order", "Ticket", "Shop")
_TABLE_NAMES = ("app", "shop.orders-v2", "Third_table")
_KEY_FIELDS = {"group": "str", "id": "str", "seq": "int", "blob": "bytes"}
_OTHER_FIELDS = {"score": "int", "amount": "Decimal", "status": "str", "note": "str", "flag": "bool"}
_IN_EVERY_ENTITY = ("group", "score", "note")
_COMPUTED_FIELDS = [
    Field("scaled", "int", formula="times", reads="score", constant=2),
    Field("initial", "str", formula="prefix", reads="group", constant=2),
    Field("portion", "int", formula="share", reads="score", constant=2),
]
_COMPUTED_LIST = Field("pieces", LISTS_OF_MAPS[0], formula="split", reads="group", constant=2)
_MAPS = ("address", "a.map")
_PATHS = ((), (), ("in.ner",), ("#x", "name"))  # between a map and the field's own name


def draw_entities(dice):
    """Returns up to three entities. Two may be alike in all but their tags, or in all but their tables."""
    tag_attribute = dice.choice([None, None, "type", "_et"])
    first = _draw_entity(dice, draw_table(dice, _TABLE_NAMES[0]), _NAMES[0], tag_attribute)
    entities = [first]
    count = dice.choice([2, 2, 3] if dice.leans_to("tables") else [1, 2, 2])
    for place in range(1, count):
        name = _NAMES[place]
        if dice.leans_to("tables", 0.85):
            entities.append(_draw_in_new_table(dice, first, name, _TABLE_NAMES[place]))
            continue
        entity = _draw_entity(dice, first.table, name, tag_attribute)
        if tag_attribute and dice.chance(0.5):
            entity = replace(first, name=name, tag=entity.tag)
        entities.append(entity)
    return tuple(entities)


def draw_gained_entity(dice, entities):
    """Returns one more entity, in a table that no other models have had, or None if there are enough."""
    names = [name for name in _NAMES if name not in [entity.name for entity in entities]]
    if not names:
        return None
    return _draw_in_new_table(dice, entities[0], names[0], f"gained-{dice.rng.randrange(10**6)}")


def draw_elements(dice, entities):
    """Returns an element for each list of maps."""
    return tuple(
        _draw_element(dice, entity, field)
        for entity in entities
        for field in entity.fields
        if field.type in LISTS_OF_MAPS
    )


def with_fields_from_derived(dice, models):
    """Returns the models, in which a derived number may feed a computed field, and elements inherit it."""
    for entity in models.entities:
        numbers = [f.name for f in models.source(entity.name).fields if f.derived and f.type == "int"]
        if not numbers:
            continue
        added = [
            (entity, Field("twice", "int", optional=True, formula="times", reads=numbers[0], constant=2))
        ]
        inherited = Field("itemDerived", "int", optional=True, inherits=numbers[0])
        added += [(element, inherited) for element in models.elements if element.holder == entity.name]
        for source, field in added:
            if dice.chance(0.5):
                models = models.having_entity(replace(source, fields=(*source.fields, field)))
    return models


def with_path(dice, field):
    """Returns a field that is stored inside a map, which other fields may share."""
    return replace(field, stored_as=dice.choice(_MAPS), path=(*dice.choice(_PATHS), field.name))


def _draw_in_new_table(dice, first, name, table_name):
    if dice.chance(0.5):
        own = [field for field in first.fields if field.name != "twice"]  # it has no derived fields
        return replace(first, name=name, fields=tuple(own), table=replace(first.table, name=table_name))
    return _draw_entity(dice, draw_table(dice, table_name), name, dice.choice([None, None, "type"]))


def _draw_element(dice, entity, listed_in):
    fields = [Field("group", "str"), Field("score", "int")]
    if not listed_in.formula:
        fields += [Field("amount", "Decimal", stored_as=dice.stored_as()), Field("status", "str")]
        fields = [_maybe_in_a_map(dice, _maybe_not_required(dice, field)) for field in fields]
    fields += _draw_computed_fields(dice, {field.name: field for field in fields})
    for field in dice.rng.sample(entity.fields, 2):
        name = f"item{field.name.title()}"
        fields.append(Field(name, field.type, optional=field.optional, inherits=field.name))
    name = entity.name + listed_in.name.title().removesuffix("s")
    return Entity(name, None, (), tuple(fields), holder=entity.name, listed_in=listed_in.name)


def _draw_entity(dice, table, name, tag_attribute):
    key_types = _draw_key_types(dice, table)
    key = draw_templates(dice, table, name.upper(), key_types)
    fields = _draw_key_fields(dice, table, key, key_types)
    fields += _draw_other_fields(dice, key_types)
    fields += _draw_computed_fields(dice, {field.name: field for field in fields})
    fields += _draw_lists(dice, {field.name: field for field in fields})
    fields.append(Field(SERIAL, "int"))
    index = ()
    if table.index and dice.chance(0.3):
        index = (name.upper(), f"{{{SERIAL}}}")
    tag = None
    if tag_attribute:
        values = [name.lower(), name.upper()][: dice.choice([1, 1, 2])]
        tag = (tag_attribute, *values)
    return Entity(name, table, key, tuple(fields), tag, index)


def _draw_key_types(dice, table):
    """Returns the type of each field of the key, by name."""
    in_text = dice.choice([["id"], ["group"], ["group", "id"], ["group", "id"], ["group", "seq"]])
    if all(kind != "S" for _, kind in table.key):
        in_text = []
    others = [{"N": "seq", "B": "blob"}[kind] for _, kind in table.key if kind != "S"]
    return {name: _KEY_FIELDS[name] for name in in_text + others}


def _draw_key_fields(dice, table, key, key_types):
    """Returns the fields of the key. One that is a whole part of it may be stored in that attribute."""
    fields = [Field(name, kind, from_key=dice.chance(0.3)) for name, kind in key_types.items()]
    for (attribute, kind), template in zip(table.key, key, strict=True):
        for place, field in enumerate(fields):
            is_whole_part = template == f"{{{field.name}}}" and (kind != "S" or field.type == "str")
            if is_whole_part and not field.from_key and dice.chance(0.5):
                fields[place] = replace(field, stored_as=attribute)
    return [field if field.from_key or field.stored_as else _maybe_in_a_map(dice, field) for field in fields]


def _draw_other_fields(dice, key_types):
    types = _KEY_FIELDS | _OTHER_FIELDS | {"labels": dice.choice(["set[str]", "list[str]"]), "extra": "Any"}
    awkward_names = dice.rng.sample(AWKWARD_NAMES, len(AWKWARD_NAMES))
    fields = []
    for name, kind in types.items():
        if name not in key_types and (name in _IN_EVERY_ENTITY or dice.chance(0.45)):
            field = Field(name, kind)
            if dice.chance(dice.awkward_share):
                field = replace(field, stored_as=awkward_names.pop())
            fields.append(_maybe_in_a_map(dice, _maybe_not_required(dice, field)))
    return fields


def _draw_lists(dice, stored):
    lists = []
    if dice.leans_to("elements", 0.85):
        lines = Field("lines", dice.choice(LISTS_OF_MAPS), optional=dice.chance(0.4))
        lists.append(_maybe_in_a_map(dice, lines))
    if dice.leans_to("elements", 0.3):
        lists.append(replace(_COMPUTED_LIST, optional=stored[_COMPUTED_LIST.reads].optional))
    return lists


def _maybe_in_a_map(dice, field):
    return with_path(dice, field) if dice.leans_to("paths", 0.4) else field


def _maybe_not_required(dice, field):
    form = dice.choice(["required", "required", "optional", "default"])
    if form == "optional" or field.type == "Any":
        return replace(field, optional=True)
    if form == "default" and field.name == "labels":
        return replace(field, default=value_for(field, []))
    if form == "default" and field.name in ("score", "amount", "status", "flag"):
        return replace(field, default=POOLS[field.name][0])
    return field


def _draw_computed_fields(dice, stored):
    return [
        replace(field, optional=stored[field.reads].optional)
        for field in _COMPUTED_FIELDS
        if dice.chance(0.3) and field.reads in stored
    ]
