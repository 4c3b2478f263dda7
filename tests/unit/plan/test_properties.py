"""Keys, the codec and predicates, on generated values."""

from decimal import Decimal

import msgspec
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from tailrace.dynamo.codec import decode, encode
from tailrace.errors import BadRecord
from tailrace.operators.delivery.identity import document_id
from tailrace.plan.keys import KeyShape, Slot, Template
from tailrace.plan.predicates import Comparison, Junction
from tailrace.plan.values import pack, plain, same, sortable, unpack

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

numbers = st.builds(
    lambda digits, exponent: Decimal(f"{digits}E{exponent}"),
    st.integers(-20, 20) | st.integers(-(10**38) + 1, 10**38 - 1),
    st.integers(-2, 2) | st.integers(-130, 88),
)
# A small alphabet, so that texts often share a start, and hold delimiters and escapes.
texts = st.text("ab#:%!\x00\x01\x02\x03é\uffff\U0001f600", max_size=4) | st.text(max_size=8)
blobs = st.lists(st.sampled_from([0, 1, 127, 128, 255]), max_size=3).map(bytes)
scalars = texts | numbers | blobs
values = st.recursive(
    st.none() | st.booleans() | scalars | st.one_of(st.sets(s, min_size=1) for s in (texts, numbers, blobs)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
# Several keys of one table: each part has the same type in all of them.
tables = st.lists(st.sampled_from([texts, numbers, blobs]), min_size=1, max_size=2).flatmap(
    lambda parts: st.lists(st.tuples(*parts), min_size=2, max_size=12, unique=True)
)


@seeded
@given(values)
def test_a_value_comes_back_from_the_wire_unchanged(value):
    assert same(decode(msgspec.json.decode(msgspec.json.encode(encode(value)))), value)


@seeded
@given(numbers, st.integers(1, 50))
def test_a_number_has_one_spelling_however_many_zeros_it_was_written_with(number, zeros):
    sign, digits, exponent = number.as_tuple()
    padded = Decimal((sign, digits + (0,) * zeros, exponent - zeros))
    for spelling in (plain, encode, sortable, lambda n: pack((n,)), lambda n: document_id([n])):
        assert spelling(padded) == spelling(number)
    assert Decimal(plain(padded)) == number


@seeded
@given(st.decimals() | st.builds(lambda e: Decimal(f"1E{e}"), st.integers(-(10**7), 10**7)))
@example(Decimal("sNaN"))
@example(Decimal("1E9999999"))
@example(Decimal("1E-9999999"))
@example(Decimal("1." + "0" * 500 + "1"))
def test_a_number_is_encoded_exactly_or_is_a_bad_record(number):
    try:
        wire = encode(number)
    except BadRecord:
        return
    assert decode(wire) == number


@seeded
@given(tables)
@example([(Decimal(n),) for n in ["-10", "-1.5", "-1", "-0.1", "0", "0.1", "1", "1.5", "10"]])
@example([("a", "z"), ("a\x00", "b"), ("a\x01", "b"), ("a\x02", "b"), ("a ", "a")])
def test_ranks_sort_as_dynamodb_sorts_keys(keys):
    def as_dynamodb(key):
        return [part.encode() if isinstance(part, str) else part for part in key]

    expected = sorted(keys, key=as_dynamodb)
    assert sorted(keys, key=lambda key: sortable(*key)) == expected
    assert sorted(keys, key=lambda key: sortable(*key).encode()) == expected
    assert len({sortable(*key) for key in keys}) == len(keys)


@seeded
@given(st.lists(scalars, max_size=2).map(tuple))
def test_a_packed_key_unpacks_to_itself(key):
    assert unpack(pack(key)) == key


@seeded
@given(tables, st.sampled_from(["", "x" * 250, "é" * 500]))
@example([("a:b", "c"), ("a", "b:c"), ("a%3Ab", "c")], "")
def test_distinct_keys_have_distinct_ids_that_every_sink_takes(keys, start):
    def lengthened(part):
        return start + part if isinstance(part, str) else part

    ids = {document_id([lengthened(part) for part in key]) for key in keys}
    assert len(ids) == len(keys)
    assert all(id.isascii() and 0 < len(id) <= 256 for id in ids)


@seeded
@given(st.sampled_from(["#", "##", "#a#"]), st.sampled_from(["", "#"]), st.data())
def test_a_key_that_a_view_accepts_gives_its_fields_back(between, excludes, data):
    left = Slot("left", excludes=excludes)
    right = Slot("right", excludes=excludes)
    shape = KeyShape((Template("PK", "S", ("V#", left, between, right)),))
    fields = {name: data.draw(st.text("a#\n.", max_size=3)) for name in ("left", "right")}
    try:
        key = shape.render_checked(fields)
    except BadRecord:
        assert "#" in fields["left"] + fields["right"]
    else:
        assert (shape.fits(key), shape.parse(key)) == (True, fields)


@seeded
@given(st.integers(-(10**12), 10**12), st.integers(0, 10))
def test_a_padded_number_in_a_key_reads_back(number, width):
    template = Template("SK", "S", ("V#", Slot("n", width)))
    rendered = template.render({"n": number})
    assert rendered == f"V#{number:0{width}d}"
    assert int(template.parse(rendered)["n"]) == number


FEW = [None, True, False, 0, 1, Decimal("1.0"), "", "1", b"", b"1", [], [1], [True]]
OPPOSITES = {"truthy": "falsy", "exists": "not_exists", "eq": "ne"}
comparisons = st.builds(
    Comparison,
    st.sampled_from("xy"),
    st.sampled_from([*OPPOSITES, *OPPOSITES.values()]),
    st.sampled_from(FEW),
)
conditions = st.recursive(
    comparisons,
    lambda inner: (
        st.builds(Junction, st.sampled_from(["and", "or"]), st.tuples(inner, inner))
        | st.builds(Junction, st.just("not"), st.tuples(inner))
    ),
    max_leaves=5,
)
images = st.fixed_dictionaries({"x": st.sampled_from(FEW), "y": st.sampled_from(FEW)})


@seeded
@given(st.sampled_from(sorted(OPPOSITES)), values, values)
def test_each_test_has_an_exact_opposite(operator, found, wanted):
    one = Comparison("x", operator, wanted)
    other = Comparison("x", OPPOSITES[operator], wanted)
    assert one.holds({"x": found}) != other.holds({"x": found})


@seeded
@given(st.sampled_from(FEW) | values, st.sampled_from(FEW))
@example(True, 1)
@example([1], [True])
def test_equal_means_that_dynamodb_would_store_the_same(found, wanted):
    is_equal = found is not None and encode(found) == encode(wanted)  # an absent field equals nothing
    assert Comparison("x", "eq", wanted).holds({"x": found}) == is_equal


@seeded
@given(conditions, conditions, images)
def test_junctions_are_boolean(one, other, image):
    first = one.holds(image)
    second = other.holds(image)
    assert Junction("and", (one, other)).holds(image) == (first and second)
    assert Junction("or", (one, other)).holds(image) == (first or second)
    assert Junction("not", (one,)).holds(image) == (not first)


@seeded
@given(conditions, images)
def test_a_condition_reads_only_the_fields_that_it_names(condition, image):
    assume(len(condition.fields) == 1)
    assert condition.holds({name: image[name] for name in condition.fields}) == condition.holds(image)
