"""A lane or a build is shown every record that could matter to it, and few others."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

import tailrace as tr
from tailrace import Attr
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import as_created, images_of
from tailrace.engine.routing import Router

table = tr.Table("things", pk="PK", sk="SK")


class Thing(tr.Entity, table=table, pk="A#{id}", sk="B", tag=("type", "thing")):
    id: Attr[str]


class Part(tr.Entity, table=table, pk="{id}#AB", sk="A#{name}#B"):
    id: Attr[str]
    name: Attr[str]


class Things(tr.View, pk="B#{id}", sk="A"):
    id = tr.key(Thing.id)
    things = tr.count(Thing)


class Parts(tr.View, pk="B#{id}", sk="AA"):
    id = tr.key(Part.id)
    parts = tr.count(Part)


PROJECTIONS = load_plan([Things, Parts]).projections
PIECES = st.lists(st.sampled_from(["A", "B", "AB", "AA", "é"]), min_size=1, max_size=3).map("#".join)


def record(partition, sort, tag=None):
    item = encode_item({"PK": partition, "SK": sort, "type": tag})
    return as_created("things", (partition, sort), msgspec.Raw(msgspec.json.encode(item)))


def shown_to(one):
    router = Router(PROJECTIONS.values())
    index = router.index([one])
    lanes = {name for name in PROJECTIONS if index.places_for(name, first=0)}
    assert {list(PROJECTIONS)[place] for place in router.concerned(one)} == lanes
    return lanes


@settings(derandomize=True, max_examples=500, deadline=None)
@given(PIECES, PIECES, st.sampled_from([None, "thing", "other", 7]))
def test_no_record_of_a_source_or_a_row_is_hidden(partition, sort, tag):
    one = record(partition, sort, tag)
    for name, view in PROJECTIONS.items():
        is_source = any(images_of(entity, one) != (None, None) for entity in view.entities)
        if is_source or view.key.fits(one.key):
            assert name in shown_to(one)


def test_a_view_is_not_shown_the_rows_or_sources_of_another():
    assert shown_to(record("B#1", "A")) == {"things"}
    assert shown_to(record("B#1", "AA")) >= {"parts"}
    assert shown_to(record("1#AB", "A#n#B")) == {"parts"}
    assert shown_to(record("C", "C")) == set()
    assert shown_to(record("C", "C", tag="thing")) == {"things"}
