"""Key templates, as the oracle reads them: a template means exactly the keys that it can produce."""

import re
from collections import defaultdict
from decimal import Decimal, InvalidOperation
from itertools import product

from tests.model_simulator.specs import parse_template
from tests.model_simulator.values import spell

ANY_PADDING = "an int with any padding"
ANY_TEXT = "any text"
"""These stand for a field's type where a key is read loosely."""

_MOST_BYTES = (2048, 1024)  # of a partition key and of a sort key


def text_of(value, width=0, case=None):
    """Returns a value as it is spelled in a key."""
    if isinstance(value, str):
        return getattr(value, case)() if case else value
    if isinstance(value, bytes):
        return value.hex()
    return spell(value).zfill(width)


def render(attributes, templates, values):
    """Returns the key that the templates give, as a tuple."""
    return tuple(_part(kind, text, values) for (_, kind), text in zip(attributes, templates, strict=True))


def is_legal(key):
    """Whether DynamoDB would take this key."""
    for part, most in zip(key, _MOST_BYTES, strict=False):
        data = part.encode() if isinstance(part, str) else part
        if isinstance(data, bytes) and not 0 < len(data) <= most:
            return False
    return True


def readings(table, templates, types, key):
    """Returns each set of values that gives this key. In the first, each field ends as early as it can."""
    by_part = [
        _readings(kind, template, types, table.delimiter, part)
        for (_, kind), template, part in zip(table.key, templates, key, strict=True)
    ]
    found = []
    for parts in product(*by_part):
        values = {}
        for part in parts:
            values |= part
        if all(part.items() <= values.items() for part in parts):  # a field that comes twice agrees
            found.append(values)
    return found


def reads_back(table, templates, values, key):
    """Whether the first split of each part gives these values, where any text fits an unpadded field."""
    for (_, kind), template, part in zip(table.key, templates, key, strict=True):
        if kind != "S":
            continue
        pieces = parse_template(template)
        types = {}
        wanted = {}
        for _, name, width, case in pieces:
            if name and width:
                types[name] = "int"
                wanted[name] = values[name]
            elif name:
                types[name] = ANY_TEXT
                wanted[name] = text_of(values[name], case=case)
        if next(_split(part, pieces, types, table.delimiter), None) != wanted:
            return False
    return True


def fits_view(models, view, table_name, key):
    """Whether one of the view's rows could have this key."""
    table = models.table_of(view)
    if view.embedded or table.name != table_name:
        return False
    candidates = readings(table, view.key, models.key_types(view), key)
    return any(reads_back(table, view.key, values, key) for values in candidates)


def key_fields(models, view, key):
    """Returns the key fields of the view's row at this key, as the key spells them."""
    return next(iter(readings(models.table_of(view), models.key_of(view), models.key_types(view), key)), {})


def fits_part_by_part(table, templates, key):
    """Whether the key fits if every field can be any text, and one that comes twice need not agree."""
    return all(
        _readings(kind, template, defaultdict(lambda: ANY_TEXT), table.delimiter, part)
        for (_, kind), template, part in zip(table.key, templates, key, strict=True)
    )


def value_of(text, kind):
    """Returns an entity's field from its part of a key, or None if that is not of the field's type."""
    if kind == "int":
        kind = ANY_PADDING
    return _value(text, kind, width=0)


def key_of(table, item):
    return tuple(item[name] for name, _ in table.key)


def key_attributes(table, key):
    return {name: part for (name, _), part in zip(table.key, key, strict=True)}


def _part(kind, template, values):
    if kind == "S":
        part = ""
        for text, name, width, case in parse_template(template):
            part += text
            if name:
                part += text_of(values[name], width, case)
        return part
    ((text, name, _, _),) = parse_template(template)
    if name:
        return values[name]
    return int(text) if kind == "N" else text.encode()


def _readings(kind, template, types, delimiter, part):
    if kind == "S":
        return list(_split(part, parse_template(template), types, delimiter))
    ((_, name, _, _),) = parse_template(template)
    if not name:
        matches = part == _part(kind, template, {})
        return [{}] if matches else []
    if types[name] in ("int", ANY_PADDING) and part != int(part):
        return []
    return [{name: part}]


def _split(text, parts, types, delimiter):
    """Yields each set of values with which the parsed template spells this text."""
    if not parts:
        if not text:
            yield {}
        return
    (prefix, name, width, case), *rest = parts
    if not text.startswith(prefix):
        return
    text = text[len(prefix) :]
    if not name:
        yield from _split(text, rest, types, delimiter)
        return
    shortest = 0 if rest else len(text)
    for end in range(shortest, len(text) + 1):
        if delimiter and delimiter in text[:end]:
            return
        for later in _split(text[end:], rest, types, delimiter):
            value = _value(text[:end], types[name], width, case)
            if value is not None:
                yield {name: value, **later}


def _value(text, kind, width, case=None):
    """Returns the value that is spelled exactly so, or None."""
    if kind == ANY_PADDING:
        return int(text) if re.fullmatch("-?[0-9]+", text) else None
    if kind == ANY_TEXT:
        return text
    try:
        value = {"str": str, "bytes": bytes.fromhex, "int": int, "Decimal": Decimal}[kind](text)
    except (ValueError, InvalidOperation):
        return None
    return value if text_of(value, width, case) == text else None
