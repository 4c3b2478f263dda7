"""Fields inside maps."""

from typing import Any

import pytest

import tailrace as tr
from tailrace.client import InvalidWrite
from tailrace.testing import Harness
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.world import virtual


class Shop(tr.Entity, table=table, pk="SHOP#{id}", sk="SHOP"):
    id: tr.Attr[str]
    city: tr.Attr[str | None] = tr.attr(path=("address", "city"), default=None)
    floor: tr.Attr[int] = tr.attr(path=("address", "in.side", "floor"), default=0)


class PerCity(tr.View, pk="CITY#{city}", sk="CITY"):
    city = tr.key(Shop.city)
    floors = tr.total(Shop.floor)


class Depot(tr.Entity, table=table, pk="DEPOT#{id}", sk="DEPOT"):
    id: tr.Attr[str]
    address: tr.Attr[dict[str, Any]]
    city: tr.Attr[str] = tr.attr(path=("address", "city"))


def shop(id, address):
    return {"PK": f"SHOP#{id}", "SK": "SHOP", "id": id, "address": address}


@virtual
async def test_a_view_reads_through_maps():
    def change(world):
        world.put(shop("a", {"city": "Oslo", "in.side": {"floor": 2}}), shop("b", {"city": "Rome"}))
        world.put(shop("b", {"city": "Oslo", "in.side": {"floor": 3}}), shop("c", None), shop("d", {}))
        world.put(shop("e", "Oslo"))

    def check(world):
        assert {row.city: row.floors for row in world.rows(PerCity) if row.floors} == {"Oslo": 5}

    world = await holds_every_way([PerCity], change, check)
    (letter,) = await world.letters("per_city")
    assert "Shop.city has something other than a map on its path" in letter.reason


async def test_the_client_keeps_the_rest_of_a_map():
    harness = Harness([Shop])
    harness.put(shop("a", {"city": "Oslo", "zip": "1"}))

    async def address():
        await harness.drain()
        return harness.items()[0].get("address")

    async with harness.connect() as client:
        await client.update(Shop, {"id": "a"}, {"floor": 4})
        assert await address() == {"city": "Oslo", "zip": "1", "in.side": {"floor": 4}}
        await client.update(Shop, {"id": "a"}, {"city": None})
        await client.put(await client.get(Shop, {"id": "a"}))
        assert await address() == {"zip": "1", "in.side": {"floor": 4}}
        await client.put(Shop(id="a", city="Rome"))
        assert await address() == {"city": "Rome", "in.side": {"floor": 0}}


async def test_a_write_to_a_map_meanwhile_is_not_undone():
    harness = Harness([Shop])
    harness.put(shop("a", {"city": "Oslo"}))
    others = [shop("a", {"city": "Oslo", "zip": "2"})]

    def racing(row):
        harness.put(*others)
        others.clear()
        return {"city": "Rome"}

    async with harness.connect() as client:
        await client.update(Shop, {"id": "a"}, racing)
    await harness.drain()
    assert harness.items()[0]["address"] == {"city": "Rome", "zip": "2"}


async def test_a_map_and_a_field_inside_it_must_agree():
    harness = Harness([Depot])
    async with harness.connect() as client:
        await client.put(Depot(id="a", address={"zip": "1"}, city="Oslo"))
        with pytest.raises(InvalidWrite, match="two values"):
            await client.put(Depot(id="a", address={"city": "Rome"}, city="Oslo"))
        with pytest.raises(InvalidWrite, match=r"Depot\.city is required"):
            await client.update(Depot, {"id": "a"}, {"address": {}})
    await harness.drain()
    assert harness.items()[0]["address"] == {"zip": "1", "city": "Oslo"}


def entity(**fields):
    annotations = dict.fromkeys(["id", *fields], tr.Attr[str])
    return type(
        "X", (tr.Entity,), {"__annotations__": annotations, **fields}, table=table, pk="X#{id}", sk="X"
    )


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"a": tr.attr(path="address.city")}, "give the key of each map"),
        ({"a": tr.attr(path=("lines", 0))}, "declare a tr.Element"),
        ({"a": tr.attr("b", path=("c",))}, "start the path with that name"),
        ({"a": tr.attr(path=("id", "x"))}, "leads through id"),
        ({"a": tr.attr(path=("PK", "x"))}, "already holds the key"),
        ({"b": tr.attr(path=("m", "x")), "a": tr.attr(path=("m", "x"))}, "stored in attribute m.x too"),
        ({"a": tr.attr(path=("m",) * 33)}, "nests 32 levels"),
    ],
)
def test_a_misuse_names_the_field_and_the_fix(fields, advice):
    problem = problem_of(entity(**fields))
    assert problem.startswith("X.a: ")
    assert advice in problem


def test_a_path_is_part_of_the_definition():
    one, other = (view(n=tr.maximum(entity(a=tr.attr(path=("m", key))).a)) for key in "xy")
    assert differ(one, other)
