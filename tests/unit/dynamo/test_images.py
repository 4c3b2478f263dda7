"""An image parsed from a record's JSON reads exactly as one made from the decoded item."""

from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.dynamo.images import Side, as_created, image_of, images_of
from tailrace.errors import BadRecord
from tailrace.plan.entities import EntityPlan, FieldPlan, Kind, TablePlan
from tailrace.plan.keys import KeyShape, Slot, Template

ODD = 'a "quoted\\ name\n'
FIELDS = [
    FieldPlan("title", Kind("text"), "t"),
    FieldPlan("title_as_number", Kind("decimal"), "t", optional=True),
    FieldPlan("price", Kind("decimal"), "price", default=Decimal(7)),
    FieldPlan("count", Kind("integer"), "count"),
    FieldPlan("odd", Kind("text"), ODD, optional=True),
    FieldPlan("type", Kind("text"), "type"),
]
SHAPE = KeyShape((Template("PK", "S", ("THING#", Slot("id"))),))
KEY = ("THING#1",)
WIRES = [
    *({"S": text} for text in ("", "thing", "12", "é\n")),
    *({"N": number} for number in ("0", "-1.50", "1E+125", "9" * 38)),
    {"NULL": True},
    {"BOOL": False},
    {"SS": ["thing"]},
    {"M": {"S": {"S": "thing"}, "N": {"N": "1"}}},
]


def entity(tag=None):
    return EntityPlan(
        "Thing", TablePlan("things", ()), SHAPE, {field.name: field for field in FIELDS}, dict, tag
    )


def parsed(plan, item, key=KEY):
    """Returns the image that is made from the item's JSON."""
    return images_of(plan, as_created("things", key, msgspec.Raw(msgspec.json.encode(item))))[Side.NEW]


def reading(image):
    """Returns what reading each field gives: its value, or its error."""
    if image is None:
        return None

    def outcome(name):
        try:
            return repr(image[name])
        except BadRecord as error:
            return str(error)

    return {field.name: outcome(field.name) for field in FIELDS}


@pytest.mark.parametrize("plan", [entity(), entity(("type", "thing"))], ids=["by key", "by type attribute"])
@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    item=st.dictionaries(
        st.sampled_from(["t", "price", "count", ODD, "type", "extra"]), st.sampled_from(WIRES)
    ),
    tagged=st.booleans(),
)
def test_every_field_gives_the_same_value_or_the_same_fault(plan, item, tagged):
    if tagged:
        item = item | {"type": {"S": "thing"}}
    image = parsed(plan, item)
    expected = reading(image_of(plan, KEY, item))
    if image is not None and image.fault:
        assert (expected, item.get("type", {}).get("S")) == (None, None)
        return
    assert reading(image) == expected
    assert image is None or reading(image.private_copy()) == expected


def test_no_field_of_an_image_at_fault_can_be_read():
    image = parsed(entity(("type", "thing")), {"t": {"S": "title"}})
    assert set(reading(image).values()) == set(reading(image.private_copy()).values()) == {str(image.fault)}


def test_a_wrong_field_spoils_no_other():
    image = parsed(entity(), {"t": {"N": "1"}, "price": {"N": "0." + "1" * 38}})
    assert image["price"] == Decimal("0." + "1" * 38)
    with pytest.raises(BadRecord, match=r"Thing\.title should be text, but is a number"):
        image["title"]


def test_a_record_of_another_entity_is_not_parsed():
    assert images_of(entity(), as_created("things", ("OTHER#1",), msgspec.Raw(b"not JSON"))) == (None, None)
