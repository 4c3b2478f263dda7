"""Views over several streams are exact, and trouble with one table stops only those that read it."""

import random
from collections import Counter

import anyio
import pytest

import tailrace as tr
from tailrace.admin.commands import Command
from tailrace.admin.dead_letters import letter_table
from tailrace.admin.drop import drop
from tailrace.admin.verify.operations import all_is_right
from tests.support.clients import ClientWorld
from tests.support.shopfront import MODELS, balances, order, recount, refund, shop, table
from tests.support.world import DAY, HOUR, SLEEPY, World, refusal, until, virtual

READ_REFUNDS = {"balance", "refunded"}


def trade(world, chance, writes):
    """Puts and deletes orders and refunds under the same few keys."""
    for _ in range(writes):
        row = chance.choice([order, refund])(
            chance.randrange(12), chance.randrange(1, 9), chance.choice("abc")
        )
        (world.delete if chance.random() < 0.2 else world.put)(row)


def roll_over(world, *tables):
    for name in tables:
        stream = world.store.stream(name)
        for shard in stream.open_shards:
            stream.rollover(shard)


def is_exact(world):
    spent = sum(row.amount for row in world.rows(shop.Order))
    return balances(world) == recount(world) and world.get(shop.Turnover).spent == spent


@virtual
async def test_a_view_over_two_tables_and_a_view_of_it_are_built_and_followed():
    world = World(MODELS, shards=2)
    world.put(shop.Customer(id="1", name="Ann"), order(1, 10, "1"), order(2, 5, "1"), refund(1, 3, "1"))
    assert await world.catch_up()
    assert balances(world) == {"1": (15, 3)}
    assert world.get(shop.Turnover).spent == 15

    world.delete(order(1))
    world.put(refund(2, 1, "1"))
    assert await world.catch_up()
    assert balances(world) == {"1": (5, 4)}
    assert world.get(shop.Turnover).spent == 5
    assert world.get(shop.Customer, id="1").orderCount == 1
    assert not await world.drift()


@virtual
async def test_it_stays_exact_through_new_shards_rebuilds_and_a_dead_worker():
    world = World(MODELS, shards=2)
    chance = random.Random(1)
    first = await world.running("a")
    await world.running("b")

    async def traffic():
        for turn in range(40):
            trade(world, chance, 5)
            if turn % 4 == 0:
                roll_over(world, chance.choice(["orders", "refunds", "balances"]))
            await anyio.sleep(0.5)

    async with anyio.create_task_group() as group:
        group.start_soon(traffic)
        assert not await world.drift()
        await world.rebuild("balance")
        first.kill()
    await until(lambda: is_exact(world))
    assert not await world.drift()


@virtual
async def test_bookkeeping_does_not_grow_with_days_of_shards():
    world = World(shop.models, **SLEEPY)
    await world.running(within=HOUR)
    for turn in range(4 * 6):
        world.put(order(turn), refund(turn))
        roll_over(world, "customers", "orders", "refunds")
        await anyio.sleep(4 * HOUR)

    assert balances(world) == {"c": (240, 72)}
    assert await world.state_is("balance", "running")
    (row,) = world.raw("balances")
    assert len(row["_tr"]["w"]) <= 4
    by_registry = Counter(item["PK"] for item in world.state_rows("SHARDS#"))
    assert max(by_registry.values()) <= 2 * (2 * DAY // (4 * HOUR) + 2)


@virtual
async def test_a_shard_is_polled_once_however_many_projections_read_it():
    async def polls_of(models):
        world = World(models)
        node = await world.running()
        await anyio.sleep(60)
        before = node.calls["GetRecords"]
        await anyio.sleep(100)
        return node.calls["GetRecords"] - before

    one_view = await polls_of([shop.Order, shop.Refund, shop.Balance])
    assert await polls_of([shop.Order, shop.Refund, shop.Balance, shop.Refunded]) <= one_view + 2


@virtual
async def test_workers_share_out_tables_of_one_shard():
    world = World(MODELS)
    await world.rebuild()
    nodes = [await world.running("a"), world.start("b")]
    await anyio.sleep(30)

    def tables_of(node):
        return {lane.table for report in node.worker.report().projections for lane in report.lanes}

    assert sorted(map(len, map(tables_of, nodes))) == [2, 2]
    assert tables_of(nodes[0]).isdisjoint(tables_of(nodes[1]))


# One table in trouble


async def a_vanished_shard(world):
    world.put(refund("missed"))
    roll_over(world, "refunds")
    world.store.stream("refunds").trim()
    await anyio.sleep(5)


async def a_new_stream(world):
    world.set_stream(None, "refunds")
    world.put(refund("missed"))
    await anyio.sleep(5)
    world.set_stream("NEW_AND_OLD_IMAGES", "refunds")


async def no_stream(world):
    world.set_stream(None, "refunds")


async def no_table(world):
    world.store.call("DeleteTable", TableName="refunds")


async def no_access(world):
    async def deny(name, operation, body):
        if operation != "DescribeTable" and b"table/refunds/stream" in body:
            return refusal("AccessDeniedException")
        return None

    world.intercept = deny


async def after(trouble):
    world = World(MODELS, shards=2)
    world.put(shop.Customer(id="c", name="Ann"), order(1), refund(1))
    assert await world.catch_up()
    await trouble(world)
    world.put(order(2))
    return world


async def paused(world):
    return {name for name in world.plan.projections if await world.state_is(name, "paused")}


@pytest.mark.parametrize("trouble", [a_vanished_shard, a_new_stream, no_stream, no_table, no_access])
@virtual
async def test_only_the_readers_of_a_table_in_trouble_stop(trouble):
    world = await after(trouble)
    assert not await world.catch_up()
    assert world.get(shop.Customer, id="c").orderCount == 2

    world.start()
    world.put(order(3))
    await anyio.sleep(30)
    assert await paused(world) == READ_REFUNDS
    assert world.get(shop.Customer, id="c").orderCount == 3


@pytest.mark.parametrize("lose", [a_vanished_shard, a_new_stream])
@virtual
async def test_a_rebuild_ends_a_gap_in_one_log(lose):
    world = await after(lose)
    world.start()
    await anyio.sleep(30)
    reason = (await world.status("balance")).reason
    assert "refunds" in reason
    assert "orders" not in reason

    await world.rebuild(*READ_REFUNDS)
    world.put(refund("last"))
    await until(lambda: balances(world) == {"c": (20, 9)} and is_exact(world))
    assert (await world.status("customer")).generation == 1


@virtual
async def test_rebuild_and_verify_go_on_without_a_missing_table():
    world = await after(no_table)
    refusals = await world.refusals()
    assert refusals.keys() == READ_REFUNDS
    assert "table refunds does not exist" in refusals["balance"]

    verdicts = await world.verify()
    assert {name for name, verdict in verdicts.items() if verdict.skipped} == READ_REFUNDS
    assert verdicts["customer"].rows == 1
    assert not all_is_right(world.app(), list(verdicts.values()))


@virtual
async def test_a_shard_that_was_pruned_before_it_had_a_joint_number_is_a_gap():
    world = World(shop.models, **SLEEPY)
    await world.rebuild()
    await world.running(only=["refunded"], within=HOUR)
    for _ in range(3 * 6):
        roll_over(world, "refunds")
        await anyio.sleep(4 * HOUR)

    app = world.app()
    logs = await app.followed_logs(world.plan.projections["balance"], await app.state())
    await logs.registry.catch_up()
    before = logs.registry.head.count
    for part in logs.parts:
        await part.registry.catch_up()
    await logs.number_new_shards()
    assert before not in logs.registry.shards
    assert logs.registry.head.count == max(logs.registry.shards) + 1 < before + 3 * 6


# Gaining a table


@virtual
async def test_a_deployment_that_gains_tables_rebuilds_nothing_and_rolls_out():
    world = World([shop.Refund, shop.Refunded], shards=2)
    world.put(refund(1))
    await world.running("old")

    world.use(MODELS)
    assert world.state_table == "refunds-tailrace"
    await world.create_missing_tables()
    world.put(shop.Customer(id="c", name="Ann"))
    world.start("new")
    await anyio.sleep(30)
    # The old worker reads no shard of the new tables, so none is left to it.
    world.put(*map(order, range(9)), refund(2))
    await until(lambda: world.get(shop.Customer, id="c").orderCount == 9)

    await until(lambda: world.get(shop.Refunded).total == 6)
    assert (await world.status("refunded")).generation == 1


@virtual
async def test_a_lifetime_total_over_two_tables_outlasts_a_rebuild():
    class Lifetime(tr.View, table=table("lifetime"), pk="{customerId}", on=("created", "updated")):
        customerId = tr.key(shop.Order.customerId, shop.Refund.customerId)
        spent = tr.total(shop.Order.amount)
        refunded = tr.total(shop.Refund.amount)

    world = World([shop.Order, shop.Refund, Lifetime], shards=2)
    await world.rebuild()
    world.put(order(1), refund(1))
    assert await world.catch_up()
    roll_over(world, "orders")
    world.put(order(2), refund(2))
    world.delete(order(1), order(2), refund(2))

    await world.rebuild()
    assert await world.catch_up()
    row = world.get(Lifetime, customerId="c")
    assert (row.spent, row.refunded) == (20, 6)

    await world.rebuild(reset=True)
    row = world.get(Lifetime, customerId="c")
    assert (row.spent, row.refunded) == (0, 3)


@virtual
async def test_a_handler_s_lifetime_total_is_adopted_with_both_logs():
    class Lifetime(tr.View, table=table("lifetime"), pk="{customerId}", on=("created", "updated")):
        customerId = tr.key(shop.Order.customerId, shop.Refund.customerId)
        spent = tr.total(shop.Order.amount)
        refunded = tr.total(shop.Refund.amount)

    world = World([shop.Order, shop.Refund, Lifetime], shards=2)
    world.put(order(1), refund(1))
    roll_over(world, "refunds")
    world.put({"id": "c", "customerId": "c", "spent": 110, "refunded": 13}, table="lifetime")
    await world.rebuild(adopt=True)

    world.delete(order(1))
    world.put(refund(2))
    assert await world.catch_up()
    row = world.get(Lifetime, customerId="c")
    assert (row.spent, row.refunded) == (110, 16)


@virtual
async def test_a_view_that_gains_a_source_in_another_table_forgets_what_it_retains_only_when_told():
    class Before(tr.View, pk="LIFE#{customerId}", table=table("lifetime"), name="life"):
        customerId = tr.key(shop.Order.customerId)
        ever = tr.count(shop.Order, lifetime=True)

    class After(tr.View, pk="LIFE#{customerId}", table=table("lifetime"), name="life", schema_version=2):
        customerId = tr.key(shop.Order.customerId, shop.Refund.customerId)
        ever = tr.count(shop.Order, lifetime=True)
        refunded = tr.total(shop.Refund.amount)

    world = World([shop.Order, shop.Refund, Before])
    world.put(order(1), order(2), refund(1))
    assert await world.catch_up()
    world.delete(order(1))
    assert await world.catch_up()

    world.use([shop.Order, shop.Refund, After])
    assert not await world.catch_up()
    assert [item["ever"] for item in world.raw("lifetime")] == [2]

    await world.rebuild("life", reset=True)
    world.put(refund(2))
    assert await world.catch_up()
    row = world.get(After, customerId="c")
    assert (row.ever, row.refunded) == (1, 6)


@virtual
async def test_many_streams_are_listed_at_the_rate_of_one():
    world = World(MODELS, lease_seconds=1)
    node = await world.running()
    await anyio.sleep(10)
    before = node.calls["DescribeStream"]
    await anyio.sleep(20)
    assert node.calls["DescribeStream"] - before <= 2 * 20


# What goes by key


@pytest.mark.parametrize("in_backfill", [True, False])
@virtual
async def test_bad_items_with_one_key_have_a_letter_each(in_backfill):
    world = World(MODELS)
    if not in_backfill:
        await world.rebuild()
    for name in ("orders", "refunds"):
        world.put({"id": "1", "customerId": "c", "amount": "many"}, table=name)
    assert await world.catch_up()
    letters = {letter_table(world.plan, letter).name: letter for letter in await world.letters("balance")}
    assert letters.keys() == {"orders", "refunds"}

    world.put(order(1))
    assert "Refund.amount" in await world.redrive(letters["refunds"])
    assert await world.catch_up()
    assert await world.letters("balance") == [letters["refunds"]]
    assert balances(world) == {"c": (10, 0)}


@virtual
async def test_verify_finds_and_repairs_drift_down_the_chain():
    world = World(MODELS)
    world.put(order(1), refund(1))
    assert await world.catch_up()
    (row,) = world.raw("balances")
    world.put(row | {"spent": 99}, table="balances")
    assert await world.catch_up()

    command = Command(world.app())
    verdicts = await command.verify(await command.chosen())
    assert [verdict.projection for verdict in verdicts if verdict.drift] == ["balance"]
    assert await command.repair(verdicts) == {"balance": None, "turnover": None}
    assert is_exact(world)


@virtual
async def test_verify_needs_no_state_table():
    world = World(shop.models, shards=2)
    world.store.call("DeleteTable", TableName=world.state_table)
    world.put(order(1), refund(1))
    (difference,) = (await world.verify("balance"))["balance"].differences
    assert (difference.expected["spent"], difference.expected["refunded"]) == (10, 3)


def twins():
    """Returns two tables' entities, and views with one key in each."""
    models = []
    for name in ("left", "right"):
        home = tr.Table(name, pk="PK", sk="SK")

        class Item(tr.Entity, table=home, pk="ITEM#{id}", sk="ITEM"):
            id: tr.Attr[str]

        class Count(tr.View, pk="COUNT", sk="COUNT", name=f"{name}_count"):
            items = tr.count(Item)

        Item.__name__ = f"{name.title()}Item"
        Count.__name__ = f"{name.title()}Count"
        models += [Item, Count]
    return models


@virtual
async def test_a_purge_takes_the_rows_of_one_table_by_its_real_name():
    left, _, right, right_count = models = twins()
    world = World(models, tables={"left": "Left-x1", "right": "Right-x1"})
    world.put(left(id="1"), right(id="1"), right(id="2"))
    assert await world.catch_up()

    world.use([left, right, right_count])
    result = await drop(world.app(), "left_count", purge=True)
    assert (result.purge.deleted.count, result.purge.unknown.count) == (1, 0)
    assert [item["PK"] for item in world.items("left")] == ["ITEM#1"]
    assert world.get(right_count).items == 2


@virtual
async def test_a_purge_finds_a_table_that_has_left_the_models_by_the_settings():
    left, _, right, right_count = models = twins()
    world = World(models, tables={"left": "Left-x1", "right": "Right-x1"})
    world.put(left(id="1"))
    assert await world.catch_up()

    world.use([right, right_count])
    await drop(world.app(), "left_count", purge=True)
    assert [item["PK"] for item in world.raw("Left-x1")] == ["ITEM#1"]


@virtual
async def test_the_client_does_not_count_an_item_for_its_twin_in_another_table():
    left, _, right, _ = twins()

    class Both(tr.View, table=table("both"), pk="BOTH", mode="mutation"):
        lefts = tr.count(left)
        rights = tr.count(right)

    world = ClientWorld([Both])
    world.put(left(id="1"), right(id="2"), right(id="3"))
    await world.rebuild()
    assert (world.get(Both).lefts, world.get(Both).rights) == (1, 2)

    await world.client().put(right(id="1"))
    assert (world.get(Both).lefts, world.get(Both).rights) == (1, 3)


@virtual
async def test_a_view_is_not_taken_for_its_twin_in_another_table():
    left, left_count, right, right_count = twins()
    world = World([left, left_count, right])
    world.put(left(id="1"), right(id="1"), right(id="2"))
    assert await world.catch_up()

    world.use([left, right, right_count])
    assert await world.catch_up()
    assert world.get(right_count).items == 2


# What is shown


@virtual
async def test_status_and_metrics_name_each_shard_s_table():
    world = World(MODELS, tables={"orders": "Order-x1"})
    node = await world.running()
    await anyio.sleep(5)

    status = await world.status("balance")
    assert status.tables == ["Order-x1", "refunds"]
    assert {(shard.table, shard.shard, shard.owner) for shard in status.shards} == {
        (name, *world.store.stream(name).open_shards, "a") for name in status.tables
    }
    lags = [sample.labels for sample in node.series() if sample.name == "tailrace_lag_seconds"]
    assert {(labels["table"], labels["shard"]) for labels in lags if labels["projection"] == "balance"} == {
        (shard.table, shard.shard) for shard in status.shards
    }
