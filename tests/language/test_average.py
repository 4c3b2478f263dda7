"""`tr.average`."""

from decimal import Decimal
from typing import Any

import pytest

import tailrace as tr
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.world import World, virtual

shops = tr.Table(
    "shops", pk="PK", sk="SK", delimiter="#", indexes={"best": tr.Index(pk="board", sk=("mean", "N"))}
)


class Review(tr.Entity, table=shops, pk="SHOP#{shop}", sk="REVIEW#{id}"):
    shop: tr.Attr[str]
    id: tr.Attr[str]
    stars: tr.Attr[Decimal | None] = tr.attr(default=None)
    dishes: tr.Attr[list[dict[str, Any]] | None] = tr.attr(default=None)


class Dish(tr.Element, of=Review.dishes):
    taste: tr.Attr[int | None] = tr.attr(default=None)
    shop = tr.inherit(Review.shop)


class Rating(tr.View, pk="RATING#{shop}", sk="R", indexes={"best": ("ALL", "{mean}")}):
    shop = tr.key(Review.shop)
    mean = tr.average(Review.stars)


class Sparse(tr.View, pk="SPARSE#{shop}", sk="R", sparse=True):
    shop = tr.key(Review.shop)
    mean = tr.average(Review.stars)


class Overall(tr.View, pk="OVERALL", sk="R"):
    shops = tr.count(Rating)
    best = tr.maximum(Rating.mean)


class Ever(tr.View, pk="EVER#{shop}", sk="R"):
    shop = tr.key(Review.shop)
    mean = tr.average(Review.stars, lifetime=True)


def reviews(shop, *stars):
    return [Review(shop=shop, id=str(id), stars=one and Decimal(one)) for id, one in enumerate(stars)]


def means(world, model):
    return {row.shop: row.mean for row in world.rows(model)}


@virtual
async def test_it_is_the_mean_of_the_rows_that_have_the_field_and_absent_with_none():
    def change(world):
        world.put(*reviews("a", 1, 1, None, 0, 9), *reviews("zero", -1, 1), *reviews("bare", None))
        world.delete(Review(shop="a", id="4"))

    def check(world):
        third = Decimal("0." + "6" * 37 + "7")
        assert means(world, Rating) == {"a": third, "zero": 0}
        assert means(world, Sparse) == {"a": third, "zero": 0, "bare": None}
        assert world.rows(Overall) == [Overall(shops=2, best=third)]
        assert {name for row in world.raw() for name in row if name.startswith("_")} == {"_tr", "_trRev"}

    world = await holds_every_way([Rating, Sparse, Overall], change, check)
    world.delete(*reviews("a", 1, 1, None, 0))
    assert await world.catch_up()
    assert world.raw_row("RATING#a", "R").keys() == {"PK", "SK", "shop", "board", "_tr", "_trRev"}
    assert world.rows(Overall) == [Overall(shops=1, best=Decimal(0))]
    assert await world.drift() == {}


@pytest.mark.parametrize(
    ("stars", "mean"),
    [
        (["2" + "0" * 37, "1"], "1" + "0" * 37),
        (["2" + "0" * 37, "3"], "1" + "0" * 36 + "2"),
        (["9E125", "9E125"], "9E125"),
        (["1E100", "3E-100", "-1E100"], "1E-100"),
    ],
)
@virtual
async def test_only_the_quotient_is_rounded_and_half_goes_to_even(stars, mean):
    world = World([Rating])
    for review in reviews("a", *stars):
        world.put(review)
        assert await world.catch_up()
    assert means(world, Rating) == {"a": Decimal(mean)}
    assert await world.letters("rating") == []


@virtual
async def test_a_derived_field_averages_each_element():
    class Shop(tr.Entity, table=shops, pk="SHOP#{shop}", sk="SHOP"):
        shop: tr.Attr[str]
        mean: tr.Derived[Decimal | None] = tr.derived(lambda: tr.average(Dish.taste, where=Dish.taste.ne(9)))

    def change(world):
        world.put(Shop(shop="a"), Shop(shop="b"), Review(shop="a", id="1", dishes=[{"taste": 4}]))
        world.put(Review(shop="a", id="1", dishes=[{"taste": 2}, {"taste": 2}, {}, {"taste": 9}]))
        world.put(Review(shop="a", id="2", dishes=[{"taste": 5}]))

    def check(world):
        assert means(world, Shop) == {"a": 3, "b": None}

    world = await holds_every_way([Shop], change, check)
    world.delete(Review(shop="a", id="1"), Review(shop="a", id="2"))
    assert await world.catch_up()
    assert "mean" not in world.raw_row("SHOP#a", "SHOP")


@virtual
async def test_a_lifetime_average_keeps_removed_items_through_a_rebuild_and_guards_them():
    world = World([Ever])
    world.put(*reviews("a", 0, 3))
    assert await world.catch_up()
    world.delete(Review(shop="a", id="0"))
    assert await world.catch_up()
    world.delete({"PK": "EVER#a", "SK": "R"})
    await world.rebuild()
    assert await world.catch_up()
    assert means(world, Ever) == {"a": Decimal("1.5")}
    assert await world.drift() == {}

    options = {"pk": "EVER#{shop}", "sk": "R", "name": "ever", "schema_version": 2}
    world.use([view(options, shop=tr.key(Review.shop), mean=tr.average(Review.stars))])
    assert "what has left the table in mean (" in (await world.refusals())["ever"]


@virtual
async def test_damage_is_shown_without_the_hidden_parts_and_is_repaired():
    world = World([Rating])
    world.put(*reviews("a", 1, 2))
    assert await world.catch_up()
    world.put(world.raw_row("RATING#a", "R") | {"mean": 5})
    (difference,) = (await world.drift())["rating"]
    assert (difference.expected, difference.found) == ({"mean": Decimal("1.5")}, {"mean": 5})
    assert await world.catch_up()
    assert means(world, Rating) == {"a": Decimal("1.5")}


@virtual
async def test_adoption_works_it_out_afresh():
    world = World([Ever])
    world.put(*reviews("a", 1, 2), {"PK": "EVER#a", "SK": "R", "mean": 4})
    await world.rebuild(adopt=True)
    assert await world.catch_up()
    assert means(world, Ever) == {"a": Decimal("1.5")}


def test_a_misuse_names_the_fix_and_an_edit_is_noticed():
    class Note(tr.Entity, table=table, pk="NOTE#{id}", sk="NOTE"):
        id: tr.Attr[str]
        size: tr.Attr[int]

    assert "has no average" in problem_of(view(mean=tr.average(Note.id)))
    assert 'use mode="stream"' in problem_of(view(mean=tr.average(Note.size, mode="mutation")))
    assert differ(view(n=tr.average(Note.size)), view(n=tr.total(Note.size)))
