"""`--key` takes each value by its field's type, and a mistake lists the key fields."""

from decimal import Decimal

import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.verify.by_key.selection import parse_selection
from tailrace.compiler.loading import load_plan
from tailrace.errors import UsageError

table = tr.Table("app", pk="PK", sk="SK")


class Reading(tr.Entity, table=table, pk="R#{site}", sk="{day}#{level}#{probe}"):
    site: Attr[str]
    day: Attr[int]
    level: Attr[Decimal]
    probe: Attr[bytes]


class Readings(tr.View, pk="COUNT#{site}", sk="{day}#{level}#{probe}"):
    site = tr.key(Reading.site)
    day = tr.key(Reading.day)
    level = tr.key(Reading.level)
    probe = tr.key(Reading.probe)
    readings = tr.count(Reading)


def values_of(*pairs):
    return parse_selection(load_plan([Readings]).projections["readings"], pairs).values


def test_values_are_read_by_type():
    assert values_of("site= 1=#2", "day=007", "day=7.0", "level=-1.50", "probe=AP8=") == {
        "site": " 1=#2",
        "day": 7,
        "level": Decimal("-1.5"),
        "probe": b"\x00\xff",
    }


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        (["secret"], "takes FIELD=VALUE"),
        (["readings=secret"], "'readings', which is no key field"),
        (["site=secret", "site=other"], "gives site two values"),
        (["site=secret\udcff"], "takes UTF-8 text"),
        (["probe=secret!"], "takes base64"),
        *(([f"day={text}"], "takes a whole number") for text in ("secret", "", "1.5", "1_0", "NaN")),
        *(([f"level={text}"], "that DynamoDB can hold") for text in ("1e200", "1e" + "9" * 30, "1" * 39)),
    ],
)
def test_a_mistake_names_its_cause_and_the_key_fields_but_no_value(pairs, cause):
    with pytest.raises(UsageError) as refusal:
        values_of(*pairs)
    assert cause in str(refusal.value)
    assert "site (text), day (integer), level (decimal), probe (binary)" in str(refusal.value)
    assert "secret" not in str(refusal.value)
