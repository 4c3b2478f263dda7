"""A consumer's call waits for no other item's, and the checkpoint waits for all that came before it."""

import random

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.operators.delivery.window import CallWindow
from tests.scenarios.models import Sale, recorder, table
from tests.support.world import World, refusal, until, virtual


class Doubled(tr.Entity, table=table, pk="SALE#{id}", sk="SALE"):
    """A sale, read through a function, so that its records go by way of the lane's inbox."""

    id: Attr[str]
    amount: Attr[int]

    @tr.computed
    def double(self) -> int:
        return 2 * self.amount


def sale(id, amount=1, shop="s"):
    """Returns an item that is both a `Sale` and a `Doubled`."""
    return {"PK": f"SALE#{id}", "SK": "SALE", "id": str(id), "shop": shop, "amount": amount}


FOLLOWED = pytest.mark.parametrize(
    "followed", [{}, {"entity": Doubled, "where": Doubled.double.ge(0)}], ids=["plain", "computed"]
)


class Held:
    """A consumer that takes 10 ms, but holds each change of the item "held" until it is released."""

    def __init__(self, **options):
        self.release = anyio.Event()
        self.done = []
        self.notify, self.seen = recorder(act=self._act, **options)

    async def _act(self, change):
        if change.new.id == "held":
            await self.release.wait()
        await anyio.sleep(0.01)
        if change.new.id.startswith("bad"):
            raise KeyError
        self.done.append((change.new.id, change.new.amount))


async def checkpoint(world):
    return (await world.status("notify")).shards[0].checkpoint


@pytest.mark.parametrize("live", [False, True])
@virtual
async def test_one_slow_call_in_a_hundred_leaves_700_records_a_second(live):
    began = []

    async def call(change):
        began.append(anyio.current_time())
        await anyio.sleep(1 if change.new.id.endswith("50") else 0.01)

    notify, _ = recorder(act=call)
    world = World([notify])
    world.store.quirks.page_size = lambda operation, most: min(most, 300)
    await world.running()
    for start in range(0, 3000, 100):
        world.put(*map(sale, range(start, start + 100)))
        await anyio.sleep(0.1 if live else 0)
    await until(lambda: len(began) == 3000)
    assert 3000 / (began[-1] - began[0]) > 700


@FOLLOWED
@virtual
async def test_later_pages_pass_a_held_call_but_not_its_item_nor_its_checkpoint(followed):
    consumer = Held(**followed)
    world = World([consumer.notify])
    node = await world.running()
    for one in (sale("first", 1), sale("held", 1), sale("other", 1), sale("held", 2), sale("other", 2)):
        world.put(one)
        await anyio.sleep(3)
    assert consumer.done == [("first", 1), ("other", 1), ("other", 2)]
    assert len(consumer.seen) == 4
    assert await checkpoint(world) == 1
    assert 11 <= node.metric("lag_seconds", "notify") <= 13

    consumer.release.set()
    await anyio.sleep(2)
    assert consumer.done[3:] == [("held", 1), ("held", 2)]
    assert await checkpoint(world) == 5
    assert node.metric("lag_seconds", "notify") == 0


@virtual
async def test_a_crash_repeats_the_call_that_others_had_passed():
    consumer = Held()
    world = World([consumer.notify])
    node = await world.running()
    world.put(*map(sale, range(100)), sale("held", 1), *map(sale, range(100, 300)))
    await anyio.sleep(10)
    assert len(consumer.done) == 300
    assert 50 < await checkpoint(world) <= 100
    node.kill()
    consumer.release.set()
    assert await world.catch_up()
    assert ("held", 1) in consumer.done


@FOLLOWED
@virtual
async def test_others_run_only_so_far_past_a_call_that_hangs(followed):
    consumer = Held(**followed)
    world = World([consumer.notify], batch_records=100)
    world.store.quirks.page_size = lambda operation, most: min(most, 10)
    await world.running()
    world.put(sale("held"), *map(sale, range(400)))
    await anyio.sleep(30)
    assert 99 <= len(consumer.done) < 210
    consumer.release.set()
    await until(lambda: len(consumer.done) == 401, within=5)


@FOLLOWED
@virtual
async def test_the_changes_that_wait_behind_a_hung_call_keep_to_the_budget(followed, monkeypatch):
    windows = set()
    add = CallWindow.add
    monkeypatch.setattr(CallWindow, "add", lambda self, *calls: (windows.add(self), add(self, *calls)))
    consumer = Held(**followed)
    world = World([consumer.notify], buffer_megabytes=3)
    await world.running()
    for amount in range(200):
        world.put(sale("held", amount, shop="s" * 10_000))
    await anyio.sleep(30)
    (window,) = windows
    assert 0 < window.calls * 20_000 < 1 << 20, "the images in hand fit the third that batches get"
    consumer.release.set()
    await until(lambda: len(consumer.done) == 200, within=20)
    assert [amount for _, amount in consumer.done] == list(range(200))


@virtual
async def test_a_dead_letter_is_filed_beside_a_held_call_and_passed_only_once_it_is_stored():
    consumer = Held()
    world = World([consumer.notify])
    await world.running()

    async def refuse_letters(name, operation, body):
        return refusal("ThrottlingException") if b"LETTER#" in body and b"TransactItems" in body else None

    world.intercept = refuse_letters
    world.put(sale("bad"))
    await anyio.sleep(10)
    assert await checkpoint(world) == 0
    world.intercept = None
    world.put(sale("held"))
    await anyio.sleep(10)
    world.put(sale("bad too"))
    await anyio.sleep(10)
    assert len(await world.letters("notify")) == 2
    assert await checkpoint(world) == 1


@virtual
async def test_a_flood_pauses_beside_a_held_call_and_before_it_has_run_far():
    consumer = Held()
    world = World([consumer.notify])
    node = await world.running()
    world.latency = 0.2
    world.put(sale("held"), *(sale(f"bad {n}") for n in range(900)))
    await until(lambda: node.report("notify").paused)
    assert "most records are failing" in node.report("notify").paused
    assert len(consumer.seen) < 400


@virtual
async def test_failures_that_come_sooner_than_successes_are_no_flood():
    async def fail_fast(change):
        assert int(change.new.id) % 3
        await anyio.sleep(5)

    notify, seen = recorder(act=fail_fast)
    world = World([notify], flood_rows=5)
    await world.rebuild()
    world.put(*map(sale, range(144)))
    assert await world.catch_up()
    assert len(seen) == 144
    assert len(await world.letters("notify")) == 48


@virtual
async def test_a_pause_keeps_what_was_done_before_it():
    async def refuse(change):
        await anyio.sleep(0.01)
        if change.new.id == "200":
            raise tr.SetupError("no")

    notify, _ = recorder(act=refuse)
    world = World([notify])
    node = await world.running()
    world.put(*map(sale, range(300)))
    await until(lambda: node.report("notify").paused)
    assert await checkpoint(world) == 192


@virtual
async def test_a_failure_of_the_reader_lets_the_calls_under_way_end():
    consumer = Held()
    world = World([consumer.notify])
    node = await world.running()
    world.put(sale("held", 1))
    await until(lambda: consumer.seen)

    async def deny(name, operation, body):
        return refusal("AccessDeniedException") if operation == "GetRecords" else None

    world.intercept = deny
    await anyio.sleep(5)
    consumer.release.set()
    await until(lambda: node.report("notify").paused)
    assert consumer.done == [("held", 1)]
    assert await checkpoint(world) == 1


@virtual
async def test_a_stop_waits_for_a_slow_call_and_then_nothing_is_repeated():
    consumer = Held()
    world = World([consumer.notify])
    node = await world.running()
    world.put(sale("held"), *map(sale, range(100)))
    await anyio.sleep(3)
    async with anyio.create_task_group() as group:
        group.start_soon(node.stop)
        await anyio.sleep(3)
        consumer.release.set()
    assert await world.catch_up()
    assert len(consumer.seen) == len(consumer.done) == 101


@virtual
async def test_a_window_that_is_never_empty_still_stores_how_far_in_time_it_has_read():
    notify, _ = recorder(act=lambda change: anyio.sleep(5))
    world = World([notify])
    node = await world.running()
    for number in range(100):
        world.put(sale(number))
        await anyio.sleep(1)
    (lane,) = node.worker._coordinator.assigned.lanes("notify")
    assert world.store.clock() - lane.stored.complete_to < 20


@virtual
async def test_no_more_calls_run_than_the_setting_allows_and_each_items_in_order():
    chance = random.Random(1)
    running = set()
    most = 0

    async def call(change):
        nonlocal most
        assert change.new.id not in running
        running.add(change.new.id)
        most = max(most, len(running))
        await anyio.sleep(chance.choice([0.01, 0.01, 0.5]))
        running.remove(change.new.id)

    notify, seen = recorder(Sale, call)
    world = World([notify], write_concurrency=4)
    await world.running()
    for amount in range(200):
        world.put(sale(chance.randrange(10), amount))
        await anyio.sleep(0.02)
    assert await world.catch_up()
    assert most == 4
    assert await world.letters("notify") == []
    for number in range(10):
        amounts = [change.new.amount for change in seen if change.new.id == str(number)]
        assert amounts == sorted(set(amounts))
    assert len(seen) == 200
