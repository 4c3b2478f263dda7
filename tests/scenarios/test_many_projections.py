"""A worker's memory keeps to its budget, and its work grows no faster than the number of its projections."""

from collections import Counter

import anyio
import msgspec
from structlog.testing import capture_logs

import tailrace as tr
from tailrace.engine.lane import Lane
from tailrace.engine.pending_batch import PendingBatch
from tailrace.runtime.coordinator import Coordinator
from tests.scenarios.models import Sale, sale
from tests.support.world import World, until, virtual


def counters(count):
    def view(number):
        members = {"shop": tr.key(Sale.shop), "sales": tr.count(Sale)}
        return type(f"Count{number}", (tr.View,), members, pk=f"COUNT{number}#{{shop}}", sk="COUNT")

    return [view(number) for number in range(count)]


@virtual
async def test_a_lane_looks_at_its_own_rows_and_not_at_those_of_every_other_view(monkeypatch):
    looks = []
    add = PendingBatch.add
    monkeypatch.setattr(PendingBatch, "add", lambda *arguments: looks.append(add(*arguments)))
    world = World(counters(30))
    await world.running()
    world.put(sale(1))
    await anyio.sleep(10)
    assert len(looks) == 2 * 30, "the sale, and the view's own write"


def all_count(world, views, sales, shop="s"):
    return all((row := world.get(view, shop=shop)) and row.sales == sales for view in views)


async def with_backlog(views, sales, **settings):
    world = World(views, **settings)
    world.put(sale("first"))
    assert await world.catch_up()
    world.put(*map(sale, range(sales - 1)))
    return world


@virtual
async def test_a_page_is_folded_whole_though_each_views_own_part_is_a_sliver():
    views = counters(100)
    world = await with_backlog(views, 200, buffer_megabytes=12)
    world.latency = 0.2
    writes = Counter()

    async def count_writes(name, operation, body):
        if operation == "UpdateItem":
            writes[msgspec.json.decode(body)["TableName"]] += 1

    world.intercept = count_writes
    world.start()
    await until(lambda: all_count(world, views, 200), every=1)
    assert 100 <= writes["sales"] <= 110, "the last to find room may find only a part"


@virtual
async def test_a_view_keeps_up_while_very_many_stuck_projections_have_filled_the_budget():
    def mirror(number):
        return tr.projector(Sale, sink="memory", name=f"mirror{number}")(lambda sale: {"shop": sale.shop})

    views = counters(1)
    world = World([*views, *map(mirror, range(60))], buffer_megabytes=4)
    await world.running()
    for sink in world.sinks.values():
        sink.hanging = True
    for turn in range(1, 5):
        world.put(*(sale(f"{turn}.{number}") for number in range(100)))
        await anyio.sleep(3)
        assert all_count(world, views, 100 * turn)
    for sink in world.sinks.values():
        sink.hanging = False
    await until(lambda: all(len(sink.shown) == 400 for sink in world.sinks.values()), every=1)


@virtual
async def test_a_view_does_not_queue_behind_eighty_slow_ones():
    *slow, healthy = views = counters(81)
    shops = [f"s{number}" for number in range(20)]
    world = World(views)
    world.put(*(sale(f"old {shop}", shop=shop) for shop in shops))
    await world.running()

    async def slow_writes(name, operation, body):
        if operation == "UpdateItem" and b'"COUNT' in body and b'"COUNT80#' not in body:
            await anyio.sleep(0.5)

    world.intercept = slow_writes
    world.put(*(sale(f"new {shop}", shop=shop) for shop in shops))
    await until(lambda: all(all_count(world, [healthy], 2, shop) for shop in shops), within=0.7, every=0.1)
    assert not all(all_count(world, slow, 2, shop) for shop in shops)


@virtual
async def test_a_shard_with_thousands_of_lanes_is_polled_less_often_and_they_show_no_lag(monkeypatch):
    monkeypatch.setattr("tailrace.engine.reader._POLL_SECONDS_EACH", 0.1)  # as if they were 2,000
    views = counters(10)
    world = World(views)
    node = await world.running()
    before = node.calls["GetRecords"]
    for number in range(40):
        world.put(sale(number))
        await anyio.sleep(0.5)
    assert 15 <= node.calls["GetRecords"] - before <= 21
    await anyio.sleep(3)
    assert all_count(world, views, 40)
    assert all(lane.lag_seconds == 0 for one in node.worker.report().projections for lane in one.lanes)


@virtual
async def test_a_reader_does_not_ask_every_lane_whenever_one_has_news(monkeypatch):
    looks = Counter()
    has_room = Lane.has_room.fget

    def counted_has_room(lane):
        looks[len(lane._worker.counters)] += 1
        return has_room(lane)

    for count in (50, 200):
        views = counters(count)
        world = await with_backlog(views, 200, buffer_megabytes=1, poll_seconds=5, idle_poll_seconds=5)
        with monkeypatch.context() as patch:
            patch.setattr(Lane, "has_room", property(counted_has_room))
            node = world.start()
            await until(lambda world=world, views=views: all_count(world, views, 200), every=0.5)
            node.kill()
    assert looks[200] < 6 * looks[50]


@virtual
async def test_the_more_views_there_are_the_less_often_each_stores_that_it_has_passed_the_others(monkeypatch):
    monkeypatch.setattr("tailrace.engine.lane_timers._NO_EFFECTS_SECONDS_EACH", 5)  # as if they were 2,000
    world = World(counters(10))
    node = await world.running()
    await anyio.sleep(5)
    before = node.calls["UpdateItem"]
    for number in range(100):
        world.put({"PK": f"OTHER#{number}", "SK": "OTHER"})
        await anyio.sleep(1)
    assert 10 <= node.calls["UpdateItem"] - before <= 30


@virtual
async def test_lanes_take_turns_at_their_checkpoints():
    world = World(counters(20), shards=16)
    node = await world.running()
    world.put(*map(sale, range(100)))
    await anyio.sleep(1)
    in_flight = Counter()

    async def slow_updates(name, operation, body):
        if operation == "UpdateItem":
            in_flight["now"] += 1
            in_flight["most"] = max(in_flight["most"], in_flight["now"])
            await anyio.sleep(0.1)
            in_flight["now"] -= 1

    world.put(*({"PK": f"OTHER#{number}", "SK": "OTHER"} for number in range(100)))
    await anyio.sleep(1)
    world.intercept = slow_updates
    await node.stop()
    assert in_flight["most"] == 128


@virtual
async def test_lanes_are_charged_to_the_budget_and_too_many_for_it_are_named():
    async def batches_with(shards):
        world = World(counters(10), shards=shards, buffer_megabytes=2)
        with capture_logs() as logs:
            node = await world.running()
            await anyio.sleep(10)
        warnings = [entry for entry in logs if "TAILRACE_BUFFER_MEGABYTES" in entry["event"]]
        return node.worker._coordinator.assigned.memory.budget.batches, len(warnings)

    few, some, too_many = [await batches_with(shards) for shards in (1, 6, 20)]
    assert few[0] > some[0] > too_many[0] > 0
    assert [few[1], some[1], too_many[1]] == [0, 0, 1]


def count_rounds(monkeypatch):
    rounds = []
    run_round = Coordinator.round

    async def counted_round(coordinator, leaving):
        rounds.append(coordinator)
        return await run_round(coordinator, leaving)

    monkeypatch.setattr(Coordinator, "round", counted_round)
    return rounds


@virtual
async def test_rounds_leave_time_between_them_however_often_they_are_asked_for(monkeypatch):
    rounds = count_rounds(monkeypatch)
    world = World(counters(100))
    node = await world.running()
    rounds.clear()
    for _ in range(100):
        node.worker._request_round()
        await anyio.sleep(0.01)
    assert 5 <= len(rounds) <= 11


@virtual
async def test_the_views_of_a_build_that_finish_one_by_one_leave_time_between_rounds(monkeypatch):
    world = World(counters(200))

    async def slow_heartbeats(name, operation, body):
        if operation == "PutItem":
            await anyio.sleep(0.04)  # so that more views have finished by the end of each round

    world.intercept = slow_heartbeats
    rounds = count_rounds(monkeypatch)
    node = world.start()
    await until(lambda: any(one.lanes for one in node.worker.report().projections), every=0.1)
    rounds.clear()
    seconds = await until(lambda: all(one.lanes for one in node.worker.report().projections), every=0.1)
    assert len(rounds) <= 1 + seconds / 0.2


@virtual
async def test_rounds_go_on_when_each_outlasts_the_time_between_heartbeats():
    views = counters(21)
    world = World(views)
    await world.running()

    async def slow_heartbeats(name, operation, body):
        if operation == "PutItem":
            await anyio.sleep(4)

    world.intercept = slow_heartbeats
    await anyio.sleep(20)
    world.put(sale(1))
    await anyio.sleep(20)
    assert all(world.get(view, shop="s").sales == 1 for view in views)
