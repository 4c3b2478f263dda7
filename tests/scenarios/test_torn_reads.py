"""A Query, Scan or BatchGetItem may show one write of a transaction and miss another."""

import json

import anyio
import pytest

from model_defs import shop
from tailrace.admin.drop import drop
from tailrace.dynamo.codec import encode_item
from tailrace.runtime.trimming import Trimming
from tailrace.state.fleet import read_fleet
from tests.scenarios.models import Listing, Takings, counted, listed, mirror, sale, sold, takings_are_exact
from tests.support.clients import ClientWorld, customer, order
from tests.support.virtual_time import Process
from tests.support.world import World, until, virtual


def entries(world):
    return world.state_rows("SHARDS#")


def assert_each_shard_is_registered_once(world):
    assert sorted(entry["id"] for entry in entries(world)) == sorted(s.id for s in world.stream.shards())


def edited(reply, edit):
    body = json.loads(reply.body)
    return reply._replace(body=json.dumps(body | {"Items": edit(body["Items"])}).encode())


@pytest.mark.parametrize(("children", "dropped"), [(2, 0), (2, 1), (256, 0), (256, 150)])
@virtual
async def test_a_reply_that_lacks_one_of_the_entries_written_together(children, dropped):
    world = World([Takings])
    await world.rebuild()
    torn = []

    async def tear_once(name, operation, body):
        if name == "a" and operation == "Query" and b"SHARDS#" in body and not torn:
            reply = world.store.handle(operation, body)
            torn.append(json.loads(reply.body)["Items"][1 + dropped])
            return edited(reply, lambda items: [item for item in items if item != torn[0]])
        return None

    while len(world.stream.open_shards) < children:
        for shard in world.stream.open_shards:
            world.stream.split(shard)
    registry = await world.app().registry(world.stream.arn)
    await registry.discover(await world.app().log("streams"))
    world.intercept = tear_once
    other = await world.app("a").registry(world.stream.arn)

    await other.discover(await world.app().log("streams"))

    assert torn
    assert other.shards == registry.shards
    assert_each_shard_is_registered_once(world)


@virtual
async def test_an_entry_that_commits_long_after_the_head_is_no_gap():
    world = World([Takings], shards=2)
    await world.running("a")
    await world.running("b")
    first_child = encode_item({"PK": entries(world)[0]["PK"], "SK": f"{2:010}"})
    world.store.quirks.commit_delay = lambda table, key: 30 if key == first_child else 0

    world.put(*map(sale, range(200)))
    world.stream.split(world.stream.open_shards[0])
    world.put(*map(sale, range(200, 400)))
    await anyio.sleep(90)

    assert await world.state_is("takings", "running")
    assert counted(world) == 400
    assert_each_shard_is_registered_once(world)


@virtual
async def test_a_part_of_a_later_registration_is_not_taken_for_the_whole():
    world = World([Takings])
    await world.rebuild()
    log = await world.app().log("streams")
    writer = await world.app().registry(log.id)

    async def register_during_the_query(name, operation, body):
        if name == "reader" and operation == "Query":
            world.intercept = None
            world.stream.split(world.stream.open_shards[0])
            await writer.discover(log)
            reply = world.store.handle(operation, body)
            return edited(reply, lambda items: [item for item in items if item["number"] != {"N": "1"}])
        return None

    world.intercept = register_during_the_query
    reader = await world.app("reader").registry(log.id)
    await reader.catch_up()
    assert list(reader.shards) == list(range(reader.head.count))
    await reader.catch_up()
    assert list(reader.shards) == [0, 1, 2]


def register(world, shard, parent):
    """As the first release did after a torn read, with no look at whether the shard has a number."""
    [head] = [row for row in world.state_rows("FLEET") if row["SK"].startswith("LOG#")]
    number = int(head["count"])
    entry = {"PK": entries(world)[0]["PK"], "SK": f"{number:010}", "number": number, "id": shard}
    world.store.put(world.state_table, encode_item(entry | {"parent": parent, "ended_at": 0}))
    world.store.put(world.state_table, encode_item(head | {"count": number + 1}))
    return number


async def with_a_shard_registered_twice():
    world = World([Takings, Listing, mirror], shards=2)
    world.put(*map(sale, range(100)))
    assert await world.catch_up()
    return world, register(world, entries(world)[0]["id"], None)


@virtual
async def test_a_shard_that_was_registered_twice_stops_its_readers_until_a_rebuild():
    world, _ = await with_a_shard_registered_twice()
    world.put(*map(sale, range(100, 200)))

    world.start()
    await anyio.sleep(30)
    for name in world.plan.projections:
        status = await world.status(name)
        assert status.state == "paused"
        assert f"tailrace rebuild {name}" in status.reason
    assert counted(world) <= 200

    await world.rebuild()
    world.put(*map(sale, range(200, 400)))
    await anyio.sleep(30)
    assert counted(world) == 400
    assert_each_shard_is_registered_once(world)


@pytest.mark.parametrize("child_of", [None, "first", "second"])
@virtual
async def test_a_rebuild_reads_a_shard_that_was_registered_twice_once(child_of):
    world, second = await with_a_shard_registered_twice()
    if child_of:
        child = world.stream.rollover(entries(world)[0]["id"])
        parent = second if child_of == "second" else 0
        register(world, child, parent)

    await world.rebuild()
    world.put(*map(sale, range(100, 400)))
    assert await world.catch_up()
    assert counted(world) == 400
    for shard in world.stream.open_shards:
        world.stream.rollover(shard)
    world.delete(*map(sale, range(50)))
    assert await world.catch_up()

    assert takings_are_exact(world)
    assert listed(world) == sold(world)
    assert await world.drift() == {}
    assert_each_shard_is_registered_once(world)
    ids = {entry["number"]: entry["id"] for entry in entries(world)}
    parents = {entry["id"]: ids.get(entry["parent"]) for entry in entries(world)}
    assert parents == {shard.id: shard.parent_id for shard in world.stream.shards()}


@virtual
async def test_a_worker_that_wakes_after_the_rebuild_does_not_stop_it_again():
    world, _ = await with_a_shard_registered_twice()
    woken = anyio.Event()

    async def sleep_before_listing_the_projections(name, operation, body):
        if name == "sleeper" and operation == "Query" and b"PROJECTION#" in body:
            await woken.wait()

    world.intercept = sleep_before_listing_the_projections
    registry = await world.app("sleeper").registry(world.stream.arn)
    sleeper = Process("sleeper", registry.discover, await world.app().log("streams"))
    await anyio.sleep(1)
    await world.rebuild()
    woken.set()
    await sleeper.wait()

    assert await world.catch_up()


@virtual
async def test_an_outbox_row_that_commits_long_after_its_head_is_no_gap():
    world = ClientWorld()
    await world.client().create(customer())
    await world.running()
    world.store.quirks.commit_delay = lambda table, key: 60 if key["SK"]["S"].isdigit() else 0

    Process("application", world.client().create, order("a"))
    await anyio.sleep(90)

    assert await world.state_is("open_order", "running")
    assert len(world.rows(shop.OpenOrder)) == 1


@virtual
async def test_the_outbox_is_not_trimmed_under_a_build_that_ends_during_the_read_of_the_fleet():
    world = ClientWorld()
    await world.client().create(customer())
    worker = await world.running()
    await until(lambda: not world.outbox_rows())
    scanned = anyio.Event()
    trimming = anyio.Event()
    loaded = anyio.Event()

    async def interleave(name, operation, body):
        raising = operation == "UpdateItem" and b"PROJECTION#spending" in body and b"attempt" in body
        if name == "command" and raising:
            scanned.set()
            await trimming.wait()
        if name == "trimmer" and operation == "Query" and b"FLEET" in body and not trimming.is_set():
            early = json.loads(world.store.handle(operation, body).body)["Items"]
            trimming.set()
            await loaded.wait()
            projections = [item for item in early if not item["SK"]["S"].startswith("WORKER#")]
            reply = world.store.handle(operation, body)
            return edited(reply, lambda items: projections + [i for i in items if "worker" in i])
        return None

    async def rebuild():
        await world.rebuild("spending")
        loaded.set()

    world.intercept = interleave
    Process("rebuild", rebuild)
    await scanned.wait()
    await world.client().create(order("a"))
    await anyio.sleep(20)
    await worker.stop()
    earlier = await read_fleet(await world.app().state())

    await Trimming(world.app("trimmer")).trim(earlier)

    assert len(world.outbox_rows()) == 1
    assert await world.catch_up()
    assert await world.drift() == {}


@pytest.mark.parametrize("late", ["the head", "the item"])
@virtual
async def test_a_write_that_is_half_committed_during_a_rebuild_is_counted_once(late):
    world = ClientWorld([Takings], source="outbox", outbox_buckets=1)
    await world.client().create(sale(1))
    assert await world.catch_up()
    late_table = {"the head": world.state_table, "the item": world.table}[late]

    async def write_first(name, operation, body):
        scanning = operation == "Scan"
        reading_the_head = operation == "TransactGetItems" and b'"HEAD"' in body
        is_the_moment = scanning if late == "the head" else reading_the_head
        if name == "command" and is_the_moment:
            world.intercept = None
            world.store.quirks.commit_delay = lambda table, key: 0.8 if table == late_table else 0
            Process("application", world.client().create, sale(2))
            await anyio.sleep(0.2)
            world.store.quirks.commit_delay = None

    world.intercept = write_first
    await world.rebuild(scan_segments=1)
    await anyio.sleep(5)

    assert await world.catch_up()
    assert counted(world) == 2


@pytest.mark.parametrize("command", ["rebuild", "purge"])
@pytest.mark.parametrize(
    ("view", "name", "row"), [(Listing, "listing", "LISTING#late"), (Takings, "takings", "SHOP#late")]
)
@virtual
async def test_a_row_that_an_old_worker_has_half_committed_is_not_missed(view, name, row, command):
    world = World([view])
    await world.running("a")
    held = []

    async def commit_just_before_the_fence(process, operation, body):
        if process == "a" and operation == "TransactWriteItems" and row.encode() in body:
            held.append(body)
            await anyio.sleep_forever()
        if process == "command" and operation == "DeleteItem" and b"LANE#" in body:
            world.store.quirks.commit_delay = lambda table, key: 0.8 if key["PK"]["S"] == row else 0
            assert world.store.handle("TransactWriteItems", held[0]).status == 200
            world.store.quirks.commit_delay = world.intercept = None

    world.intercept = commit_just_before_the_fence
    world.put(sale(1, shop="late"))
    await until(lambda: held)
    world.delete(sale(1, shop="late"))
    await anyio.sleep(5)

    await (world.rebuild() if command == "rebuild" else drop(world.app(), name, purge=True))
    await anyio.sleep(1)

    assert world.intercept is None
    assert (len(listed(world)) if view is Listing else counted(world, "late")) == 0
