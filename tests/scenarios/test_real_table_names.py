"""Tables that get other real names, and writers that know only some of them."""

import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.admin.verify.by_key.operations import verify_selection
from tailrace.admin.verify.by_key.selection import parse_selection
from tailrace.client import Client, NeedsRebuild
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.tables import table_specification
from tailrace.settings import Settings
from tests.support.clients import ClientWorld
from tests.support.shopfront import balances, declare, order, recount, refund, shop, table
from tests.support.world import Link, World, virtual


class Spent(tr.View, table=table("spent"), pk="ALL"):
    total = tr.total(shop.Order.amount)


class EverRefunded(tr.View, table=table("ever"), pk="ALL"):
    total = tr.total(shop.Refund.amount, lifetime=True)


def client_of(world, models, **settings):
    given = Settings(**settings)
    return Client(load_plan(models, tables=given.tables), given, Link(world, "other"), 30)


async def rename(world, models, **real_names):
    world.settings["tables"] = real_names
    world.use(models)
    await world.create_missing_tables()


@virtual
async def test_a_view_that_is_given_another_table_pauses_until_it_is_rebuilt():
    world = World([shop.Refunded])
    world.put(refund(1), refund(2))
    assert await world.catch_up()
    await rename(world, [shop.Refunded], refunded="refunded-2")
    world.put(refund(3))
    assert not await world.catch_up()
    assert "built on table refunded, and the models and settings now give refunded-2" in str(
        await world.status("refunded")
    )
    assert world.raw("refunded-2") == []
    await world.rebuild()
    assert await world.catch_up()
    assert world.get(shop.Refunded).total == 9
    assert "its earlier rows stay in table refunded" in (await world.status("refunded")).note


@virtual
async def test_a_worker_that_lacks_a_real_name_loses_nothing():
    world = World([shop.Refunded])
    await rename(world, [shop.Refunded], refunded="refunded-prod")
    world.put(refund(1))
    assert await world.catch_up()
    await rename(world, [shop.Refunded])
    world.put(refund(2))
    assert not await world.catch_up()
    await rename(world, [shop.Refunded], refunded="refunded-prod")
    assert await world.catch_up()
    assert world.get(shop.Refunded).total == 6


@virtual
async def test_what_was_retained_in_the_old_table_is_noted_as_a_gap():
    world = World([EverRefunded])
    assert await world.catch_up()
    await rename(world, [EverRefunded], ever="ever-2")
    await world.rebuild()
    assert "rebuilt after a gap" in str(await world.status("ever_refunded"))


@pytest.mark.parametrize("source", ["streams", "outbox"])
@virtual
async def test_a_view_whose_source_is_another_table_pauses_until_it_is_rebuilt(source):
    world = ClientWorld([shop.Refunded], source=source, state_table="state")
    await world.client().put(refund(1))
    assert await world.catch_up()
    await rename(world, [shop.Refunded], refunds="refunds-2")
    await world.client().put(refund(2))
    assert not await world.catch_up()
    await world.rebuild()
    await world.client().put(refund(3))
    assert await world.catch_up()
    assert world.get(shop.Refunded).total == 6


@virtual
async def test_sources_that_swap_names_pause_their_view():
    world = World([shop.Balance])
    world.put(order(1), refund(1))
    assert await world.catch_up()
    await rename(world, [shop.Balance], orders="refunds", refunds="orders")
    assert not await world.catch_up()


@virtual
async def test_a_client_of_a_new_table_may_come_before_its_workers():
    world = ClientWorld([Spent], source="outbox")
    await world.client().put(order(1))
    assert await world.catch_up()
    world.store.call("CreateTable", **table_specification(load_plan([shop.Refund]).tables[0], stream=False))
    await client_of(world, [shop.Refund], state_table="orders-tailrace").put(refund(9))
    assert await world.catch_up()
    assert (world.get(Spent).total, await world.letters("spent")) == (10, [])


@virtual
async def test_a_new_declared_name_loses_no_outbox_row_of_an_older_client():
    def models_in(name):
        class Row(tr.Entity, table=table(name), pk="{id}"):
            id: tr.Attr[str]

        class Rows(tr.View, table=table("counts"), pk="ALL"):
            rows = tr.count(Row)

        return Row, Rows

    Row, Rows = models_in("Row-x1")
    world = ClientWorld([Rows, Spent], source="outbox")
    assert await world.catch_up()
    older = world.client()
    await older.put(Row(id="1"))
    _, Rows = models_in("rows")
    await rename(world, [Rows, Spent], rows="Row-x1")
    assert await world.catch_up()
    await older.put(Row(id="2"))
    assert await world.catch_up()
    assert world.get(Rows).rows == 2


@virtual
async def test_a_client_with_a_part_of_the_models_needs_the_state_table():
    world = ClientWorld([shop.Balance], source="outbox")
    assert await world.catch_up()
    others = {"orders": "orders"}
    with pytest.raises(tr.UsageError, match="TAILRACE_STATE_TABLE"):
        await client_of(world, [shop.Refund], tables=others).put(refund(1))
    await client_of(world, [shop.Refund], tables=others, state_table="state").put(refund(1))
    assert await world.catch_up()
    assert balances(world) == recount(world) != {}


@pytest.mark.parametrize("replaced", ["balances", "orders"])
@virtual
async def test_a_client_refuses_to_keep_members_that_were_built_on_another_table(replaced):
    models = declare("mutation")
    world = ClientWorld([models.Balance])
    assert await world.catch_up()
    await world.client().put(order(1, of=models))
    await rename(world, [models.Balance], **{replaced: "another"})
    with pytest.raises(NeedsRebuild, match=f"built on table {replaced}"):
        await world.client().put(order(2, of=models))
    assert (await world.status("balance")).mutation_members == "built for other models"
    await world.rebuild()
    await world.client().put(order(2, of=models))
    assert balances(world, models) == recount(world, models) != {}


class PerCustomer(tr.View, table=table("customers"), pk="{customerId}"):
    customerId = tr.key(shop.Refund.customerId)
    total = tr.total(shop.Refund.amount)


@virtual
async def test_no_command_writes_by_a_table_that_the_view_was_not_built_on():
    world = ClientWorld([PerCustomer], source="outbox", state_table="state")
    await rename(world, [PerCustomer], refunds="refunds-prod")
    world.put(refund(1), {"id": "bad", "customerId": "c", "amount": "x"}, table="refunds")
    assert await world.catch_up()
    (letter,) = await world.letters("per_customer")
    (row,) = world.rows(PerCustomer)
    await rename(world, [PerCustomer])

    selection = parse_selection(world.plan.projections["per_customer"], [f"customerId={row.customerId}"])
    report = await verify_selection(world.app(), selection, repair=True)
    assert "built on table refunds-prod" in report.repair_error
    assert "built on table refunds-prod" in report.verdict.note
    assert "built on table refunds-prod" in await world.redrive(letter)
    with pytest.raises(tr.UsageError, match="built on table refunds-prod"):
        await drop(world.app(), "per_customer", purge=True)
    assert [one.total for one in world.rows(PerCustomer)] == [3]
