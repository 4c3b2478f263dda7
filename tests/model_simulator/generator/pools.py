"""The values and the names that scenarios are made of."""

from decimal import Decimal

# Text between tildes is looked for once the items that held it are gone. The first values come most often.
POOLS = {
    "group": ["~ann~", "~bob~", "~Cy~", "~ann~#x", "~é😀~", "", " ", "~Maß~"],
    "id": ["~i1~", "~i2~", "~I3~", "~i1~0", "x#~i2~", "~i1~!"],
    "seq": [1, 2, 10, 0, -3, 123456],
    "blob": [b"\x01", b"\xff", b"\x01\x00", b"#", b""],
    "score": [10, 20, 999, 0, -5, 10**20],
    "amount": [Decimal("9.50"), Decimal("0.1"), Decimal(100), Decimal(0), Decimal("-9.5"), Decimal("1E-20")],
    "status": ["open", "done", "", "Open"],
    "labels": [["~ann~"], ["~ann~", "~bob~"], [], ["~bob~", "~Cy~", "~bob~"], ["~ann~#x"], [""]],
    "flag": [True, False],
    "extra": [{"a": [1, None]}, 1, True, "1", [], {"deep": {"set": {"x"}}}, {}, "10", 10, b"1", ["1", 1]],
}
_POOL_OF_TYPE = {
    "str": "group",
    "int": "seq",
    "Decimal": "amount",
    "bytes": "blob",
    "bool": "flag",
    "set[str]": "labels",
    "list[str]": "labels",
    "Any": "extra",
}
LONG_AMOUNT = Decimal("1." + "0" * 36 + "1")
"""It has all 38 digits, so that an average of two can lie half way between two numbers."""

AWKWARD_NAMES = ("name", "count", "a.b", "#x", ":v", "größe", "with space", "_version", "row", "a[0]", "of")


def pool_of(kind, name=None):
    """Returns the values for a field of this type and name. There are none for a list of maps."""
    return POOLS.get(name) or POOLS.get(_POOL_OF_TYPE.get(kind), [])


def value_for(field, drawn):
    """Returns a value from the pools as the field's type holds it."""
    return set(drawn) if field.type == "set[str]" else drawn
