"""Random tables and key templates."""

from tests.model_simulator.specs import CASES, NUMBERS, Table

_KEY_TYPES = [("S", "S")] * 8 + [("S",), ("S", "N"), ("S", "B"), ("N", "S"), ("B", "S"), ("N",)]

_FIELD_TYPES = {"N": NUMBERS, "B": ("bytes",)}  # that a key attribute which is not text can hold


def draw_table(dice, name):
    attributes = dice.choice([("PK", "SK"), ("PK", "SK"), ("pk", "sk"), ("part key", "sört.key")])
    key = tuple(zip(attributes, dice.choice(_KEY_TYPES), strict=False))
    index = dice.choice([(), (("GPK", "S"), ("GSK", "S")), (("GPK", "S"), ("GSK", "N"))])
    return Table(name, key, index, delimiter=dice.choice(["", "", "#"]))


def draw_templates(dice, table, prefix, types):
    """Returns key templates over the fields in `types`, or None if the table's key cannot take them."""
    unplaced = list(types)
    parts = []  # of the key: each has its type, and its fields
    for _, kind in table.key:
        fields = [name for name in unplaced if types[name] in _FIELD_TYPES.get(kind, ())][:1]
        unplaced = [name for name in unplaced if name not in fields]
        parts.append((kind, fields))
    text_parts = [fields for kind, fields in parts if kind == "S"]
    if unplaced and not text_parts:
        return None
    for place, name in enumerate(unplaced):
        if place == 0 and dice.chance(0.8):
            text_parts[0].append(name)
        else:
            dice.choice(text_parts).append(name)
    if len(text_parts) > 1 and not text_parts[1] and dice.chance(0.15):
        text_parts[1] += text_parts[0][:1]  # as in USER#{id}, USER#{id}
    texts = [name for name, kind in types.items() if kind == "str"]
    cases = {name: dice.choice(CASES) for name in texts if dice.leans_to("cases", 0.5)}
    return tuple(_draw_template(dice, kind, prefix, fields, types, cases) for kind, fields in parts)


def _draw_template(dice, kind, prefix, names, types, cases):
    if not names:
        return str(sum(prefix.encode())) if kind == "N" else prefix
    if kind != "S":
        return f"{{{names[0]}}}"
    segments = []
    for name in names:
        if types[name] == "int" and dice.chance(0.6):
            segments.append(f"{{{name}:04d}}")
        elif name in cases:
            segments.append(f"{{{name}:{cases[name]}}}")
        else:
            segments.append(f"{{{name}}}")
    start = dice.choice([[prefix], [prefix], ["P"], []])
    if dice.chance(0.1):
        segments.append("END")
    return "#".join(start + segments)
