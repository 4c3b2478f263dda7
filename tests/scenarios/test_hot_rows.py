"""Rows that many lanes write at once: what they cost, how stale they get, and that no lane spoils another."""

import anyio
import pytest

import tailrace as tr
from benchmarks.kinds import hot_row, lanes
from benchmarks.kinds.hot_row import Case
from tailrace.operators.aggregate.costs import describe_cost
from tailrace.settings import Settings
from tailrace.state.checkpoints import read_checkpoints
from tailrace.state.generations import read_projection
from tests.scenarios.models import Sale, Takings, counted, sale, takings_are_exact
from tests.support import virtual_time
from tests.support.clients import ClientWorld
from tests.support.world import World, refusal, until, virtual

SHARDS = 8


class Open(tr.View, pk="OPEN#{shop}", sk="OPEN", sparse=True):
    shop = tr.key(Sale.shop)
    sales = tr.count(Sale)


class Prices(tr.View, pk="PRICES#{shop}", sk="PRICES"):
    shop = tr.key(Sale.shop)
    prices = tr.distinct(Sale.amount)
    highest = tr.maximum(Sale.amount)


class Rush:
    """A world in which the shop "s" sells 40 times a second."""

    def __init__(self, models=(Takings,), shards=SHARDS, **settings):
        self.world = World(list(models), shards=shards, **settings)
        self.sold = 0

    async def sell(self, seconds):
        for _ in range(round(40 * seconds)):
            self.world.put(sale(self.sold, amount=self.sold))
            self.sold += 1
            await anyio.sleep(1 / 40)

    async def sell_until_some_are_held(self):
        await self.sell(4)
        shown = counted(self.world)
        while counted(self.world) == shown:
            await self.sell(1 / 40)
        await self.sell(0.25)

    def count_writes(self, marker):
        """Returns a list that grows by each write whose request has the marker."""
        writes = []

        async def note(name, operation, body):
            if operation in ("UpdateItem", "TransactWriteItems") and marker in body:
                writes.append(anyio.current_time())

        self.world.intercept = note
        return writes

    async def checkpointed(self):
        table = await self.world.app().state()
        lanes = await read_checkpoints(table, await read_projection(table, "takings"))
        return sum(lane.position.ordinal for lane in lanes.values())


# Cost and staleness.


@pytest.mark.parametrize(
    ("case", "seconds", "most"),
    [
        (Case("sum", 64, 50), 8, 0.3),
        (Case("sum", 64, 1000), 1.5, 0.1),
        (Case("sum", 1, 5), 40, 1),
        (Case("sum", 8, 5), 40, 1),
        (Case("sum", 16, 50, workers=4), 8, 0.3),
        (Case("embedded", 8, 50), 8, 0.2),
        (Case("sparse", 8, 50), 8, 0.2),
        (Case("top_by_partition", 8, 50), 8, 0.2),
        (Case("distinct", 8, 50), 8, 0.8),
    ],
    ids=str,
)
def test_a_hot_row_costs_less_than_a_write_for_each_event_and_is_under_3_seconds_stale(case, seconds, most):
    run = virtual_time.run(hot_row.live, case, seconds)
    assert 0 < run["units"] <= most
    assert 0.2 < run["stale_seconds"] < 3


@pytest.mark.parametrize("case", [Case("sum", 8, 20), Case("sparse", 8, 20), Case("sum", 1, 5)], ids=str)
def test_a_hot_row_costs_what_check_predicts(case):
    run = virtual_time.run(hot_row.live, case, 32)
    assert hot_row.predicted(case) == pytest.approx(run["units"], rel=0.2)


@pytest.mark.parametrize(
    ("settings", "ending"),
    [
        ({}, "and up to 3 s stale"),
        ({"flush_seconds": 10}, "per event"),
        ({"hot_row_seconds": 0.1}, "per event"),
        ({"hot_row_seconds": 0}, "per event"),
    ],
    ids=str,
)
def test_check_says_how_stale_a_hot_row_gets_only_where_holding_it_decides_that(settings, ending):
    lines = describe_cost(lanes.plan().projections["sum"], Settings(**settings), projections=1)
    assert lines[-1].startswith("a hot row")
    assert lines[-1].endswith(ending)


@pytest.mark.parametrize(("limit", "stalest"), [(0, 0.3), (1.5, 1.5)])
def test_the_setting_bounds_how_stale_a_hot_row_gets(limit, stalest):
    settings = Settings(hot_row_seconds=limit, idle_poll_seconds=0.2)
    run = virtual_time.run(hot_row.live, Case("sparse", 4, 40), 8, settings)
    assert run["stale_seconds"] < stalest


@virtual
async def test_a_cold_row_does_not_wait_for_a_hot_one_of_its_lane():
    rush = Rush([Open], shards=1)
    world = rush.world
    await world.running()
    await rush.sell(5)
    writes = rush.count_writes(b"OPEN#s")
    async with anyio.create_task_group() as group:
        group.start_soon(rush.sell, 8)
        for number in range(10):
            world.put(sale(f"cold{number}", shop=f"c{number}"))
            assert await until(lambda shop=f"c{number}": world.get(Open, shop=shop), every=0.01) < 0.3
            await anyio.sleep(0.5)
    assert 3 <= len(writes) <= 6


@virtual
async def test_a_row_that_has_cooled_is_fresh_again():
    rush = Rush([Open], idle_poll_seconds=0.2)
    world = rush.world
    await world.running()
    await rush.sell(5)
    await anyio.sleep(6)
    for _ in range(3):
        await rush.sell(1 / 40)
        assert await until(lambda: world.get(Open, shop="s").sales == rush.sold, every=0.01) < 0.3


@virtual
async def test_a_view_on_the_outbox_holds_nothing_back_from_a_waiting_client():
    world = ClientWorld([Open], source="outbox", outbox_buckets=SHARDS, idle_poll_seconds=0.2)
    await world.running()
    client = world.client()
    for number in range(60):
        await client.put(sale(number))
        await anyio.sleep(0.05)
    for number in range(60, 70):
        position = await client.put(sale(number))
        assert await until(lambda sold=number + 1: world.get(Open, shop="s").sales == sold, every=0.01) < 0.3
        await client.wait(position, Open, timeout=1.5)


# Exactness.


@virtual
async def test_what_a_killed_worker_held_is_counted_by_the_next():
    rush = Rush([Open, Takings, Prices], checkpoint_seconds=0)
    world = rush.world
    node = await world.running()
    await rush.sell_until_some_are_held()
    node.kill()
    assert world.get(Open, shop="s").sales < rush.sold - 5
    assert await world.catch_up()
    assert (
        world.get(Open, shop="s").sales == counted(world) == world.get(Prices, shop="s").prices == rush.sold
    )


@virtual
async def test_a_worker_that_stops_writes_what_it_holds():
    rush = Rush([Open, Takings])
    node = await rush.world.running()
    await rush.sell(4)
    await anyio.sleep(0.25)
    assert rush.world.get(Open, shop="s").sales < rush.sold
    await node.stop()
    assert rush.world.get(Open, shop="s").sales == rush.sold


@virtual
async def test_a_shard_ends_only_once_its_held_effects_are_written():
    rush = Rush([Takings, Prices])
    world = rush.world
    await world.running()
    for _ in range(3):
        await rush.sell(2)
        for shard in world.stream.open_shards:
            world.stream.rollover(shard)
        world.delete(*(sale(rush.sold - back) for back in range(1, 9)))
    await until(lambda: takings_are_exact(world))
    assert not await world.drift()
    assert (await world.status("prices")).generation == 1


@virtual
async def test_a_lane_whose_joint_write_fails_leaves_the_others_to_write_their_own():
    rush = Rush()
    world = rush.world
    node = await world.running()
    await rush.sell_until_some_are_held()
    refused = []

    async def refuse_once(name, operation, body):
        if b"SHOP#s" in body and operation == "UpdateItem" and not refused:
            refused.append(counted(world))
            return refusal("AccessDeniedException")
        return None

    world.intercept = refuse_once
    await until(lambda: refused, every=0.01)
    assert await until(lambda: counted(world) > refused[0], every=0.01) < 0.5
    assert node.report("takings").paused
    await until(lambda: takings_are_exact(world))


@virtual
async def test_a_joint_write_with_more_values_than_a_transaction_holds_counts_each_once():
    world = World([Prices], shards=SHARDS)
    await world.running()
    for number in range(1500):
        world.put(sale(number, amount=number % 700))
        if number % 3 == 0 and number >= 300:
            world.delete(sale(number - 300))
        await anyio.sleep(1 / 400)
    prices = {one.amount for one in world.rows(Sale)}
    await anyio.sleep(3)
    assert world.get(Prices, shop="s").prices == len(prices)
    assert not await world.drift()


@virtual
async def test_a_stale_cached_row_is_read_again_before_a_count_below_zero_is_taken_for_damage():
    world = World([Takings], lease_seconds=2)
    world.put(sale("first"))
    first = await world.running("a")
    world.delete(sale("first"))
    await until(lambda: counted(world) == 0)
    first.freeze()
    second = await world.running("b")
    world.put(sale("second"))
    await until(lambda: counted(world) == 1)
    await second.stop()
    first.thaw()
    await anyio.sleep(10)
    world.delete(sale("second"))
    await until(lambda: counted(world) == 0)
    assert (await world.status("takings")).generation == 1


# Checkpoints.


@pytest.mark.parametrize(("settings", "least", "most"), [({}, 8, 24), ({"checkpoint_seconds": 1}, 80, 130)])
@virtual
async def test_the_lanes_of_a_view_share_a_checkpoint_a_second_unless_that_is_set(settings, least, most):
    rush = Rush(**settings)
    await rush.world.running()
    await rush.sell(2)
    writes = rush.count_writes(b"projection/checkpoint")
    await rush.sell(16)
    assert least <= len(writes) <= most


@virtual
async def test_a_lane_with_many_records_does_not_wait_for_its_turn():
    rush = Rush(shards=16)
    await rush.world.running()
    await rush.sell(3)
    rush.world.put(*(sale(f"more{number}") for number in range(2400)))
    await anyio.sleep(4)
    assert await rush.checkpointed() >= 2400


@virtual
async def test_a_verify_does_not_wait_for_the_lanes_turns():
    rush = Rush(shards=32)
    world = rush.world
    await world.running()
    await rush.sell(4)
    async with anyio.create_task_group() as group:
        group.start_soon(rush.sell, 12)
        began = anyio.current_time()
        assert not await world.drift()
        assert anyio.current_time() - began < 12


# One lane's speed.


@pytest.mark.parametrize(
    "kind", ["sparse", "sparse_top", "embedded_top", "distinct", "expiring_sparse", lanes.WITH_LETTERS]
)
def test_one_lane_keeps_up_with_all_that_a_shard_can_bring(kind):
    rows = 297
    seconds = virtual_time.run(lanes.seconds_for, kind, rows)
    assert {step: rows / took for step, took in seconds.items() if rows / took < 1000} == {}


def test_a_write_concurrency_that_is_set_limits_aggregate_rows_too():
    assert Settings().row_concurrency > Settings().write_concurrency
    assert Settings(write_concurrency=16).row_concurrency == 16
