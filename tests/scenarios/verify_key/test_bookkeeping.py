"""Verify and repair by key, where a row's bookkeeping is wrong too, or the row has expired."""

import anyio

import tailrace as tr
from tests.scenarios.verify_key.tenants import by_key
from tests.support.world import World, virtual

app = tr.Table("app", pk="PK", sk="SK")
out = tr.Table("out", pk="PK", sk="SK")


class Call(tr.Entity, table=app, pk="T#{tenant}", sk="CALL#{id}"):
    tenant: tr.Attr[str]
    id: tr.Attr[int]


class Calls(tr.View, table=out, pk="{tenant}", sk="CALLS"):
    tenant = tr.key(Call.tenant)
    total = tr.total(Call.id)
    ids = tr.distinct(Call.id)


@virtual
async def test_a_repair_while_the_lanes_are_behind_puts_the_value_counts_right_first():
    world = World([Calls])
    world.put(Call(tenant="a", id=1), Call(tenant="a", id=2))
    assert await world.catch_up()
    counts = world.state_rows("VALUE")
    assert len(counts) == 2
    for count in counts:
        world.store.delete(world.state_table, {"PK": {"S": count["PK"]}, "SK": {"S": count["SK"]}})
    world.put(world.raw("out")[0] | {"total": 9}, table="out")
    world.put(Call(tenant="another", id=1))

    assert (await by_key(world, "calls", "tenant=a", repair=True)).repaired
    row = world.get(Calls, tenant="a")
    assert (row.total, row.ids) == (3, 2)
    world.delete(Call(tenant="a", id=1))
    assert await world.catch_up()
    assert world.get(Calls, tenant="a").ids == 1
    assert await world.drift() == {}


class Until(tr.View, table=out, pk="UNTIL", sk="{id}"):
    id = tr.key(Call.id)
    calls = tr.count(Call)
    expiresAt = tr.expires(lambda id: id)


@virtual
async def test_a_row_that_has_expired_is_listed_as_such():
    world = World([Until])
    soon = int(world.store.clock()) + 100
    world.put(Call(tenant="a", id=soon))
    assert await world.catch_up()
    assert [row.expired for row in (await by_key(world, "until", f"id={soon}")).rows] == [False]
    await anyio.sleep(100)
    assert [row.expired for row in (await by_key(world, "until", f"id={soon}")).rows] == [True]
