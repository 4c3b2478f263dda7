"""The maps in a list as source rows."""

import random
from typing import Any

import pytest

import tailrace as tr
from tailrace.testing import Harness
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.world import virtual


class Order(tr.Entity, table=table, pk="ORDER#{id}", sk="ORDER"):
    id: tr.Attr[str]
    day: tr.Attr[str] = tr.attr(default="mon")
    lines: tr.Attr[list[Any] | None] = tr.attr(default=None)
    units: tr.Derived[int] = tr.derived(lambda: tr.total(Line.units))

    @tr.computed
    def words(self) -> list[dict[str, Any]]:
        return [{"word": word} for word in self.day.split()]


class Line(tr.Element, of=Order.lines):
    sku: tr.Attr[str]
    units: tr.Attr[int] = tr.attr("qty", default=1)
    extras: tr.Attr[list[dict[str, Any]] | None] = tr.attr(default=None)
    id = tr.inherit(Order.id)
    day: tr.Attr[str] = tr.inherit(Order.day)

    @tr.computed
    def label(self) -> str:
        return f"{self.day}/{self.id}"


class Extra(tr.Element, of=Line.extras):
    price: tr.Attr[int]
    sku = tr.inherit(Line.sku)
    day = tr.inherit(Order.day)


class Word(tr.Element, of=Order.words):
    word: tr.Attr[str]


class Entry(tr.Item[Line]):
    label = tr.copy(Line.label)
    units = tr.copy(Line.units)


class Sold(tr.View, pk="SKU#{sku}", sk="SOLD", sparse=True):
    sku = tr.key(Line.sku)
    lines = tr.count(Line)
    units = tr.total(Line.units)
    fewest = tr.minimum(Line.units)
    largest = tr.top(3, Entry, by=Line.units)


@pytest.mark.parametrize("seed", range(4))
@virtual
async def test_views_of_elements_equal_a_recount(seed):
    chance = random.Random(seed)
    writes = []
    for _ in range(40):
        lines = [
            {"sku": chance.choice("xy"), "qty": chance.randint(1, 4)} for _ in range(chance.randrange(7))
        ]
        writes.append((Order(id=chance.choice("abcd"), lines=lines), chance.random() < 0.2))
    final = {order.id: None if deleted else order for order, deleted in writes}
    lines = [
        (line, id, place) for id, order in final.items() if order for place, line in enumerate(order.lines)
    ]

    def change(world):
        for order, deleted in writes:
            (world.delete if deleted else world.put)(order)

    def check(world):
        assert {row.sku for row in world.rows(Sold)} == {line["sku"] for line, _, _ in lines}
        for row in world.rows(Sold):
            ranked = sorted((line["qty"], id, place) for line, id, place in lines if line["sku"] == row.sku)
            assert (row.lines, row.units, row.fewest) == (
                len(ranked),
                sum(r[0] for r in ranked),
                ranked[0][0],
            )
            best = [(units, f"mon/{id}") for units, id, _ in ranked[::-1][:3]]
            assert [(entry.units, entry.label) for entry in row.largest] == best
        for order in world.rows(Order):
            assert order.units == sum(line["qty"] for line in order.lines)

    await holds_every_way([Sold], change, check)


def test_lists_may_be_computed_or_lie_inside_elements():
    extras = view(
        {"pk": "V#{sku}", "sk": "{day}"},
        sku=tr.key(Extra.sku),
        day=tr.key(Extra.day),
        sum=tr.total(Extra.price),
    )
    words = view({"pk": "WORDS", "name": "words"}, n=tr.count(Word, where=Word.word.ne("a")))
    words.__name__ = "Words"
    harness = Harness([extras, words])
    line = {"sku": "x", "extras": [{"price": 2}, {"price": 2}]}
    harness.put(Order(id="a", day="a b b", lines=[line, line, {"sku": "y"}]))
    assert [(row.sku, row.day, row.sum) for row in harness.rows(extras)] == [("x", "a b b", 8)]
    assert harness.get(words).n == 2


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ([{"qty": 1}], "Line.sku is required"),
        (["x"], "has an element that is no map"),
        ([{"sku": str(n)} for n in range(1001)], "more than 1,000 rows"),
    ],
)
def test_one_bad_element_makes_the_whole_item_a_dead_letter(lines, reason):
    harness = Harness([Sold])
    harness.put(Order(id="a", lines=[{"sku": "x"}, *lines]))
    assert harness.rows(Sold) == []
    (letter,) = harness.dead_letters(Sold)
    assert reason in letter.reason
    harness.put(Order(id="a", lines=[{"sku": "x"}]))
    assert (harness.get(Sold, sku="x").lines, harness.dead_letters(Sold)) == (1, [])


def test_a_lifetime_member_keeps_the_elements_of_a_removed_item():
    ever = view({"lifetime": True}, units=tr.total(Line.units), best=tr.top(3, Entry, by=Line.units))
    harness = Harness([ever])
    order = Order(id="a", lines=[{"sku": "x", "qty": 2}, {"sku": "x", "qty": 5}])
    harness.put(order)
    harness.delete(order)
    assert (harness.get(ever).units, [entry.units for entry in harness.get(ever).best]) == (7, [5, 2])


async def test_the_client_adds_up_elements_in_mutation_mode():
    sold = view({"pk": "V#{sku}", "mode": "mutation"}, sku=tr.key(Line.sku), units=tr.total(Line.units))
    harness = Harness([sold])
    async with harness.connect() as client:
        await client.put(Order(id="a", lines=[{"sku": "x", "qty": 2}, {"sku": "x"}]))
        await client.update(Order, {"id": "a"}, {"lines": [{"sku": "x"}, {"sku": "y"}, {"sku": "y"}]})
    await harness.drain()
    assert {row.sku: row.units for row in harness.rows(sold)} == {"x": 1, "y": 2}


def test_a_misuse_names_the_fix():
    def element(of, **fields):
        return type("X", (tr.Element,), fields, of=of)

    assert "X: of=Order.day is text" in problem_of(element(Order.day))
    assert "X.a: Line.sku is from another entity" in problem_of(element(Order.lines, a=tr.inherit(Line.sku)))
    assert "history of Order" in problem_of(view({"pk": "V#{id}", "history": True}, id=tr.key(Line.id)))
    assert "only add up" in problem_of(view(n=tr.top(None, Entry, mode="mutation")))


def test_the_list_is_part_of_the_definition():
    assert differ(view(n=tr.count(Line)), view(n=tr.count(Word)))
    assert differ(view(n=tr.count(Line)), view(n=tr.count(Order)))
