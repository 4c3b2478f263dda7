"""Whatever a table holds, the output compiles, takes every item, and shows no value."""

from decimal import Decimal
from random import Random

import pytest

from tests.support.discovering import HOSTILE_NAMES, discovered, table_of

LABELS = ["USER", "ORDER", "META", "WIDGET", "GIZMO", "post", "thing", "c", "$app", "ORDER_LINE", ""]
TAGS = ["Post", "user", "cat", "", *HOSTILE_NAMES]
ATTRIBUTES = ["userId", "orderId", "name", "status", "total", "PK2", *HOSTILE_NAMES]
SECRETS = ["zq1", "Zq2", "ZQ3", "zq4#zq5", "zq6:zq7", "{zq8}", "zq9@zq.com", "zq\n0"]
VALUES = [
    *(lambda chance: chance.choice(SECRETS),) * 4,
    lambda chance: chance.choice(SECRETS[:3]),
    lambda chance: chance.randrange(-2, 30),
    lambda chance: Decimal(chance.randrange(9)) / 2,
    lambda chance: chance.choice([None, True, b"zq", "zq1", 7, ""]),
    lambda chance: chance.choice([[], ["zq1"], [1, None], [{"zq1": 1}], [[1]], [{1}]]),
    lambda chance: chance.choice([{"zq1"}, {1, 2}, {b"zq"}]),
    lambda chance: {"zq1": chance.choice(SECRETS)},
]
SPELLINGS = [str, str, str, lambda value: str(value).lower(), lambda value: str(value).zfill(4)]


def key_maker(chance, kind, attributes, separator):
    """Returns a function that makes a key attribute's value from an item's other values."""
    if kind == "N":
        return lambda values: chance.randrange(50)
    if kind == "B":
        return lambda values: chance.randbytes(2)
    parts = []
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        if chance.random() < 0.8:
            parts.append(chance.choice(LABELS))
        if chance.random() < 0.8 or not parts:
            parts.append((chance.choice([*attributes, None]), chance.choice(SPELLINGS)))

    def text(part, values):
        if isinstance(part, str):
            return part
        value = values.get(part[0])
        return part[1](value if type(value) in (str, int) else f"zq{chance.randrange(40)}")

    return lambda values: separator.join(text(part, values) for part in parts) or "zq0"


def random_table(chance):
    names = chance.choice(
        [("PK", "SK", "GSI1PK", "GSI1SK"), ("id", "at", "owner", "a#b"), ("a b", "tr", "{", "é")]
    )
    pk, sk, *index = [(name, chance.choice("SSSSSSNB")) for name in names]
    key = chance.choice([[pk], [pk, sk], [pk, sk]])
    indexes = chance.choice([{}, {"GSI1": index}, {"one": index[:1], "inverted": key[::-1], "two": index}])
    table = table_of(chance.choice(["app", "orders", "123", "Todo-a1b2c3-dev", "str"]), key, **indexes)
    tag_attribute = chance.choice([None, None, "type", "__typename", "__edb_e__"])
    separator = chance.choice("####:|_")
    items = []
    for _ in range(chance.randrange(6)):
        attributes = {name: chance.choice(VALUES) for name in chance.sample(ATTRIBUTES, chance.randrange(6))}
        attributes = {name: make for name, make in attributes.items() if name not in names}
        keyed = key + chance.choice([[], index])
        makers = {name: key_maker(chance, kind, attributes, separator) for name, kind in keyed}
        tag = chance.choice(TAGS)
        presence = chance.choice([1, 1, 0.8])
        is_derived = chance.random() < 0.1
        for _ in range(chance.choice([1, 2, 5, 12])):
            item = {name: make(chance) for name, make in attributes.items() if chance.random() < presence}
            item |= {name: make(item) for name, make in makers.items()}
            if tag_attribute and chance.random() < presence:
                item[tag_attribute] = tag
            if tag_attribute == "type" and item.get("type") != tag:
                item.pop("type", None)  # or a secret would be a tag
            if is_derived:
                item["_tr"] = {"v": 1, "e": "epoch"}
            items.append(item)
    return table, items


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_tables(first):
    for seed in range(first, first + 50):
        table, items = random_table(Random(seed))
        try:
            source = discovered(items, table).source
            assert "zq" not in source.lower(), source
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
