"""A process's writes take turns at each outbox bucket, and no write's trouble becomes another's."""

import asyncio
import json
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from itertools import count, islice

import anyio
import pytest

import tailrace as tr
from tailrace.client import AlreadyExists, Client, Create, NotWritten, SyncClient, bucket_queues
from tailrace.client.bucket_queues import PROCESS_QUEUES, Bucket, BucketTurn
from tailrace.dynamo.transport import Reply
from tailrace.settings import Settings
from tailrace.sources.outbox_rows import bucket_of
from tests.support.clients import ClientWorld
from tests.support.world import Link, World, refusal, virtual

BUCKETS = 4
WRITE_SECONDS = 0.015  # two reads and a transaction


class Event(tr.Entity, table=tr.Table("events", pk="PK"), pk="EVENT#{id}"):
    id: tr.Attr[int]


class Events(tr.View, pk="COUNT", source="outbox"):
    events = tr.count(Event)


def events_in(bucket):
    return (Event(id=n) for n in count() if bucket_of((f"EVENT#{n}",), BUCKETS) == bucket)


def in_this_process(world, name="app", patience=30):
    return Client(world.plan, Settings(**world.settings), Link(world, name), patience)


async def opened():
    world = ClientWorld([Events])
    await world.client().prepare(Create(Event(id=0)))
    world.store.meter.reset()
    return world


def transactions(world):
    return world.store.meter.calls["TransactWriteItems"]


async def seconds_of(write):
    started = anyio.current_time()
    await write
    return anyio.current_time() - started


def stall(world, name, seconds):
    async def intercept(caller, operation, body):
        if caller == name and operation == "TransactWriteItems":
            await anyio.sleep(seconds)

    world.intercept = intercept


@pytest.fixture(autouse=True)
def no_queue_outlives_its_writes():
    yield
    assert not PROCESS_QUEUES._queues


@pytest.mark.parametrize("clients", [1, 50])
@virtual
async def test_fifty_writers_have_no_transaction_refused_and_use_every_bucket_at_once(clients):
    world = await opened()
    opened_clients = [in_this_process(world) for _ in range(clients)]
    events = [event for bucket in range(BUCKETS) for event in islice(events_in(bucket), 13)]
    writes = [opened_clients[n % clients].create(event) for n, event in enumerate(events)]
    assert await seconds_of(asyncio.gather(*writes)) < 15 * WRITE_SECONDS
    assert transactions(world) == len(world.outbox_rows()) == 52
    assert sum(world.store.meter.write_units.values()) == 52 * 6


@virtual
async def test_transactions_over_several_buckets_in_any_order_neither_deadlock_nor_conflict():
    world = await opened()
    client = in_this_process(world)
    chance = random.Random(1)
    sources = [events_in(bucket) for bucket in range(BUCKETS)]
    groups = [[Create(next(one)) for one in chance.sample(sources, chance.randint(1, 4))] for _ in range(60)]
    seconds = await seconds_of(asyncio.gather(*(client.transact(*group) for group in groups)))
    assert seconds < 60 * WRITE_SECONDS
    assert transactions(world) == 60


@virtual
async def test_a_transaction_over_every_bucket_gets_its_turn_among_single_writes():
    world = await opened()
    client = in_this_process(world)
    sources = [events_in(bucket) for bucket in range(BUCKETS)]

    async def keep_busy(events):
        for event in events:
            await client.create(event)

    async with anyio.create_task_group() as group:
        for events in sources * 2:
            group.start_soon(keep_busy, events)
            await anyio.sleep(0.004)  # so that the buckets are never free together by chance
        assert await seconds_of(client.transact(*(Create(next(events)) for events in sources))) < 0.5
        group.cancel_scope.cancel()


@virtual
async def test_a_write_that_waits_for_one_bucket_leaves_its_other_one_in_use():
    world = await opened()
    stall(world, "slow", 0.9)
    first, second = events_in(0), events_in(1)
    client = in_this_process(world)
    async with anyio.create_task_group() as group:
        group.start_soon(in_this_process(world, "slow").create, next(first))
        await anyio.sleep(0.1)
        group.start_soon(client.transact, Create(next(first)), Create(next(second)))
        await anyio.sleep(0.1)
        assert await seconds_of(client.create(next(second))) < 2 * WRITE_SECONDS
    assert transactions(world) == 3


@virtual
async def test_a_refusal_is_only_its_callers():
    world = await opened()
    client = in_this_process(world)
    taken, *others = islice(events_in(0), 4)
    await client.create(taken)
    started = anyio.current_time()
    failure, *positions = await asyncio.gather(*map(client.create, [taken, *others]), return_exceptions=True)
    assert isinstance(failure, AlreadyExists)
    assert [position.numbers for position in positions] == [{0: 2}, {0: 3}, {0: 4}]
    assert anyio.current_time() - started < 4 * WRITE_SECONDS


@pytest.mark.parametrize("cancelled", [0, 1], ids=["in its turn", "in the queue"])
@virtual
async def test_a_cancelled_write_leaves_nothing_and_holds_up_none(cancelled):
    world = await opened()
    client = in_this_process(world)
    events = list(islice(events_in(0), 3))
    await client.prepare(Create(events[0]))
    tasks = [asyncio.create_task(client.create(event)) for event in events]
    await anyio.sleep(0.002)
    tasks.pop(cancelled).cancel()
    del events[cancelled]
    assert await seconds_of(asyncio.gather(*tasks)) < 3 * WRITE_SECONDS
    assert {row.id for row in world.rows(Event)} == {event.id for event in events}


@virtual
async def test_a_write_whose_patience_ends_in_the_queue_says_so_and_was_not_sent():
    world = await opened()
    stall(world, "slow", 0.9)
    events = events_in(0)
    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(in_this_process(world, "slow").create, next(events))
        await anyio.sleep(0.1)
        with anyio.fail_after(1.6), pytest.raises(NotWritten, match="other writes to the same outbox bucket"):
            await in_this_process(world, patience=1.5).create(next(events))
    assert transactions(world) == 3


@virtual
async def test_a_stuck_write_loses_its_turn_and_still_counts_once():
    world = await opened()
    stall(world, "stuck", 10)
    events = events_in(0)
    client = in_this_process(world)
    async with anyio.create_task_group() as group:
        group.start_soon(in_this_process(world, "stuck").create, next(events))
        await anyio.sleep(0.1)
        assert await seconds_of(asyncio.gather(*map(client.create, islice(events, 10)))) < 1.2
        assert transactions(world) == 10
    assert len(world.outbox_rows()) == len(world.rows(Event)) == 11


@pytest.mark.parametrize("patience", [0.3, 1])
@virtual
async def test_writes_with_little_patience_pass_a_stuck_one_too(patience):
    world = await opened()
    stall(world, "stuck", 10)
    events = events_in(0)
    client = in_this_process(world, patience=patience)
    async with anyio.create_task_group() as group:
        group.start_soon(in_this_process(world, "stuck").create, next(events))
        await anyio.sleep(0.1)
        await asyncio.gather(*map(client.create, islice(events, 3)))
        assert transactions(world) == 3
    assert len(world.outbox_rows()) == 4


@virtual
async def test_a_write_whose_read_is_left_unprocessed_gives_up_its_turn():
    world = await opened()
    is_throttled = True

    async def intercept(name, operation, body):
        wanted = json.loads(body).get("RequestItems", {})
        if name == "unlucky" and "events" in wanted and is_throttled:
            reply = world.store.handle(operation, body)
            left = json.dumps({"Responses": {}, "UnprocessedKeys": wanted}).encode()
            return Reply(200, left, reply.date)
        return None

    world.intercept = intercept
    events = events_in(0)
    async with anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(in_this_process(world, "unlucky").create, next(events))
        await anyio.sleep(0.1)
        assert await seconds_of(in_this_process(world).create(next(events))) < 0.1
        assert transactions(world) == 1
        is_throttled = False
    assert len(world.outbox_rows()) == 6


@pytest.mark.parametrize("failing", ["BatchGetItem", "TransactWriteItems"])
@virtual
async def test_a_write_that_pauses_before_a_retry_gives_up_its_turn(failing):
    world = await opened()
    is_failing = True

    async def intercept(name, operation, body):
        if name == "unlucky" and operation == failing and is_failing:
            return refusal("RequestTimeoutException")
        return None

    world.intercept = intercept
    events = events_in(0)
    async with anyio.create_task_group() as group:
        for _ in range(5):
            group.start_soon(in_this_process(world, "unlucky").create, next(events))
        await anyio.sleep(0.1)
        assert await seconds_of(in_this_process(world).create(next(events))) < 0.1
        is_failing = False
    assert len(world.outbox_rows()) == 6


@virtual
async def test_another_process_gets_its_writes_in_beside_a_long_queue():
    world = await opened()
    chance = random.Random(1)
    world.intercept = lambda name, operation, body: anyio.sleep(chance.uniform(0, 0.005))
    events = events_in(0)
    client = in_this_process(world)
    async with anyio.create_task_group() as group:
        for event in islice(events, 200):
            group.start_soon(client.create, event)
        await anyio.sleep(0.1)
        position = await world.client("other").create(next(events))
    assert position.numbers[0] < 200
    assert len(world.outbox_rows()) == 201


class Shared:
    """A transport for clients on several threads. It counts the replies to transactions, by status."""

    def __init__(self):
        self.world = World.in_real_time([Events], outbox_buckets=1)
        self.replies = Counter()
        self._lock = threading.Lock()

    async def send(self, operation, body):
        await asyncio.sleep(0.001)
        with self._lock:
            reply = self.world.store.handle(operation, body)
            if operation == "TransactWriteItems":
                self.replies[reply.status] += 1
        return reply

    @asynccontextmanager
    async def connect(self):
        yield Client(self.world.plan, Settings(**self.world.settings), self)


@pytest.mark.parametrize("clients", [1, 8])
def test_threads_take_turns_whether_or_not_they_share_a_synchronous_client(clients, monkeypatch):
    monkeypatch.setattr(bucket_queues, "STUCK_SECONDS", 20)  # a busy machine must not look like a stuck write
    shared = Shared()
    opened_clients = [SyncClient(shared.connect) for _ in range(clients)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: opened_clients[n % clients].create(Event(id=n)), range(40)))
    for client in opened_clients:
        client.close()
    assert shared.replies == {200: 40}


def test_a_synchronous_write_passes_those_of_the_event_loop_that_it_blocks(monkeypatch):
    monkeypatch.setattr(bucket_queues, "STUCK_SECONDS", 0.05)
    shared = Shared()

    async def main(blocking):
        async with shared.connect() as client:
            await client.create(Event(id=0))
            tasks = [asyncio.create_task(client.create(Event(id=n))) for n in range(2, 7)]
            await asyncio.sleep(0)
            assert blocking.create(Event(id=1)).numbers == {0: 2}
            await asyncio.gather(*tasks)

    with SyncClient(shared.connect) as blocking:
        asyncio.run(main(blocking))
    assert shared.replies[200] == 7


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_writes():
    async def takes_at_once():
        turn = BucketTurn(PROCESS_QUEUES, deadline=time.monotonic())
        with turn.attempting():
            try:
                await turn.take([Bucket("outbox:1", 0)])
            except tr.Transient:
                return False
        return True

    with asyncio.Runner() as parent:
        held = BucketTurn(PROCESS_QUEUES, deadline=0)
        with held.attempting():
            parent.run(held.take([Bucket("outbox:1", 0)]))
            assert not asyncio.run(takes_at_once())
            child = os.fork()
            if not child:
                os._exit(0 if asyncio.run(takes_at_once()) else 1)
    assert os.waitpid(child, 0)[1] == 0
