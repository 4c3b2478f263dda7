"""What the release stored for one table stays in use once the models have another."""

import pytest

import tailrace as tr
from tailrace.admin.dead_letters import letter_key
from tailrace.admin.drop import drop
from tailrace.client import Client, Put
from tailrace.compiler.plans import is_declaration
from tests.support.world import virtual
from tests.upgrade import expected, shop, traffic
from tests.upgrade.fixture import Upgraded
from tests.upgrade.test_stored_state import UNFINISHED, letters_of

# It sorts before "shop".
archive = tr.Table("archive", pk="PK", sk="SK", delimiter="#")


class OldTicket(tr.Entity, table=archive, pk="TICKET#{ticketId}", sk="OLD"):
    ticketId: tr.Attr[str]
    hours: tr.Attr[int]


class AllHours(tr.View, table=shop.reports, pk="HOURS", sk="ALL", source="outbox"):
    current = tr.total(shop.Ticket.hours)
    archived = tr.total(OldTicket.hours)


def models(without=()):
    released = [value for value in vars(shop).values() if is_declaration(value) and value not in without]
    return [*released, OldTicket, AllHours]


async def gain_a_table(world, without=()):
    world.use(models(without))
    world.table = "shop"
    await world.create_missing_tables()


@virtual
async def test_nothing_is_rebuilt_and_the_outbox_goes_on():
    world = Upgraded(shop)
    before = world.generations()
    letters = await letters_of(world)
    assert any(row["SK"].isdigit() for row in world.state_rows("OUTBOX#"))

    await gain_a_table(world)
    assert await world.catch_up()
    await world.write(traffic.more(world.steps, 4))
    ticket = world.rows(shop.Ticket)[0]
    client = Client(world.plan, world.app().settings, world.store)
    await client.transact(Put(OldTicket(ticketId=ticket.ticketId, hours=1000)))
    formats = {(row["v"], row.get("table")) for row in world.state_rows("OUTBOX#") if row["SK"].isdigit()}
    assert formats == {(1, "shop"), (2, "archive")}  # the release can still read its own table's
    assert await world.catch_up()

    total = world.get(AllHours)
    assert (total.current, total.archived) == (sum(row.hours for row in world.rows(shop.Ticket)), 1000)
    reports = [row for row in world.raw("reports") if row["PK"] != "HOURS"]
    expected.assert_exact(world.raw() + reports, world.steps)
    after = world.generations()
    builds = {name: after[name] - before[name] for name in before}
    assert builds == dict.fromkeys(before, 0) | dict.fromkeys(UNFINISHED, 1)
    assert {letter.id for letter in letters} <= {letter.id for letter in await letters_of(world)}
    assert not await world.drift()


@virtual
async def test_its_dead_letters_are_read_and_closed():
    world = Upgraded(shop)
    await gain_a_table(world)
    (letter,) = await world.letters("customer_stats")
    assert letter_key(world.plan, letter).keys() == {"PK", "SK"}
    assert "Order.amount" in await world.redrive(letter)

    await world.write([("put", traffic.order("bob", 12, 5))])
    assert await world.catch_up()
    assert not await world.letters("customer_stats")


@pytest.mark.parametrize("state_table_is_telling", [True, False])
@virtual
async def test_a_view_that_has_left_the_models_is_purged_from_the_first_table(state_table_is_telling):
    world = Upgraded(shop)
    if not state_table_is_telling:
        world.store.clone(world.state_table, "elsewhere")
        world.settings["state_table"] = "elsewhere"
    await gain_a_table(world, without=[shop.CustomerStats])
    rows = [row for row in world.raw() if row["PK"].startswith("STATS#")]

    dropped = await drop(world.app(), "customer_stats", purge=True)
    assert dropped.purge.deleted.count == len(rows) > 0
    assert not [row for row in world.raw() if row["PK"].startswith("STATS#")]


@virtual
async def test_the_first_start_takes_no_other_name_for_a_view_s_table_on_trust():
    world = Upgraded(shop)
    world.settings["tables"] = {"reports": "reports-2"}
    world.use(shop)
    await world.create_missing_tables()
    for _ in range(2):  # the first start stores the names
        assert not await world.catch_up(only=["daily_sales"])
    assert "built on table reports," in (await world.status("daily_sales")).reason
    assert world.raw("reports-2") == []
