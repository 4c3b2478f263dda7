"""Predicates mean what DynamoDB's conditions do."""

from decimal import Decimal
from itertools import product
from typing import Any

import pytest

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.images import Image
from tailrace.testing import Harness
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.tables import table_specification
from tests.language.support import differ, problem_of, table, view


class Pair(tr.Entity, table=table, pk="PAIR#{id}", sk="PAIR"):
    id: tr.Attr[str]
    a: tr.Attr[Any] = tr.attr(default=None)
    b: tr.Attr[Any] = tr.attr(default=None)
    n: tr.Attr[int | None] = tr.attr(default=None)
    text: tr.Attr[str | None] = tr.attr(default=None)
    tags: tr.Attr[set[str] | None] = tr.attr(default=None)
    done: tr.Attr[bool | None] = tr.attr(default=None)


VALUES = [None, "", "a", "ab", "\uffff", "\U00010000", 1, Decimal("1.0"), -2, True, b"a", b"ab", {"a"}, {1}]
VALUES += [["a", 1], [True], {"a": 1}]
EXPRESSIONS = {
    "eq": "a = b",
    "ne": "a <> b",
    "gt": "a > b",
    "ge": "a >= b",
    "lt": "a < b",
    "le": "a <= b",
    "begins_with": "begins_with(a, b)",
    "contains": "contains(a, b)",
}


def counting(predicate):
    return view(n=tr.count(Pair, where=predicate))


@pytest.mark.parametrize("test", EXPRESSIONS)
def test_two_fields_compare_as_in_a_filter_of_the_store(test):
    (count,) = load_plan([counting(getattr(Pair.a, test)(Pair.b))]).projections["v"].aggregates
    store = MemoryDynamo(lambda: 0)
    store.call("CreateTable", **table_specification(count.feed.entity.table, stream=False))
    passing = set()
    for number, (a, b) in enumerate(product(VALUES, VALUES)):
        values = {"PK": str(number), "SK": "PAIR", "a": a, "b": b}
        item = encode_item({name: value for name, value in values.items() if value is not None})
        store.put("things", item)
        if count.where.holds(Image(count.feed.entity, (), item)):
            passing.add(str(number))
    found = store.call("Scan", TableName="things", FilterExpression=EXPRESSIONS[test])["Items"]
    assert passing
    assert passing == {item["PK"]["S"] for item in found}


@pytest.mark.parametrize(
    ("predicate", "ids"),
    [
        (Pair.n.between(1, 2), "12"),
        (~Pair.n.between(1, 2), "03"),
        (Pair.n.gt(Decimal("1.5")), "23"),
        (Pair.n.between(Pair.a, 3), "23"),
        (Pair.n.is_in(n for n in (1, 3)), "13"),
        (Pair.a.is_in([1, Pair.n]), "2"),
        (Pair.a.is_in([True, [1]]), "1"),
        (Pair.n.ne(Pair.a), "013"),
        (Pair.text.begins_with("ab"), "1"),
        (Pair.text.contains("b"), "12"),
        (Pair.tags.contains(Pair.text), "2"),
    ],
)
def test_which_items_pass(predicate, ids):
    passing = view({"pk": "V#{id}", "where": predicate}, id=tr.key(Pair.id))
    harness = Harness([passing])
    harness.put(
        Pair(id="0"),
        Pair(id="1", n=1, a=True, text="abc", tags={"b"}),
        Pair(id="2", n=2, a=2, text="b", tags={"b"}),
        Pair(id="3", n=3, a=0),
    )
    assert "".join(row.id for row in harness.rows(passing)) == ids


@pytest.mark.parametrize(
    ("predicate", "advice"),
    [
        (Pair.done.gt(False), "Pair.done is boolean, which has no order"),
        (Pair.a.gt(True), "is boolean, which has no order"),
        (Pair.n.gt("1"), "give a value of the field's type"),
        (Pair.n.gt(1.5), "use Decimal"),
        (Pair.n.lt(None), "has no value"),
        (Pair.n.lt(Pair.text), "convert one"),
        (Pair.n.between(2, 1), "lower end first"),
        (Pair.n.begins_with(1), "no beginning"),
        (Pair.n.contains(1), "no parts"),
        (Pair.tags.contains(1), "an element of Pair.tags is text"),
        (Pair.text.is_in("abc"), "a list of one or more"),
        (Pair.text.is_in([]), "a list of one or more"),
        (Pair.text.is_in(Pair.tags), "write Pair.tags.contains(Pair.text)"),
    ],
)
def test_a_misuse_names_the_field_and_the_fix(predicate, advice):
    problem = problem_of(counting(predicate))
    assert problem.startswith("V.n: ")
    assert advice in problem


def test_operands_are_part_of_the_definition_and_their_order_is_not():
    assert differ(counting(Pair.n.gt(1)), counting(Pair.n.ge(1)))
    assert differ(counting(Pair.a.eq("b")), counting(Pair.a.eq(Pair.b)))
    assert differ(counting(Pair.n.is_in([1, 2])), counting(Pair.n.is_in([1, 3])))
    assert not differ(counting(Pair.n.is_in([1, 2])), counting(Pair.n.is_in({2, 1})))
