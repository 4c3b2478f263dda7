"""The client learns from the state table that the daemon follows the outbox."""

import anyio
import pytest

import tailrace as tr
from tailrace.client import Client
from tailrace.model.loading import load_plan
from tailrace.settings import Settings
from tests.support.clients import ClientWorld
from tests.support.orchard import apples, crop, models
from tests.support.world import Link, refusal, virtual

m = models(mode="stream")


def unaware_client(world, *declared):
    return Client(load_plan(list(declared)), Settings(), Link(world, "app"))


def move_daemon(world, source):
    world.settings["source"] = source
    world.use([m.Crop])


@pytest.mark.parametrize("declared", [m.Crop, m.Apple], ids=["same models", "models that lack the view"])
@virtual
async def test_writes_are_counted_though_only_the_daemon_has_the_setting(declared):
    world = ClientWorld([m.Crop], source="outbox")
    assert await world.catch_up()
    await unaware_client(world, declared).create(m.Apple(id="0", grams=7))
    assert await world.catch_up()
    assert crop(world) == (1, 7)


@virtual
async def test_such_a_client_can_wait_for_its_write():
    world = ClientWorld([m.Crop], source="outbox")
    await world.running()
    client = unaware_client(world, m.Crop)
    await client.wait(await client.create(m.Apple(id="0")), m.Crop)
    assert crop(world) == (1, 10)


@virtual
async def test_a_connected_client_follows_the_daemon_to_the_outbox_and_back():
    world = ClientWorld([m.Crop])
    client = unaware_client(world, m.Crop)
    await client.create(m.Apple(id="0"))
    assert await world.catch_up()
    move_daemon(world, "outbox")
    await world.rebuild()
    await client.create(m.Apple(id="1"))
    assert await world.catch_up()
    assert crop(world) == (2, 20)

    move_daemon(world, "streams")
    await world.rebuild()
    await anyio.sleep(61)
    assert not (await client.create(m.Apple(id="2"))).outbox


@virtual
async def test_a_client_that_may_read_the_outbox_but_not_write_it_is_refused():
    world = ClientWorld([m.Crop], source="outbox")
    assert await world.catch_up()

    async def read_only(name, operation, body):
        if name == "app" and operation not in ("GetItem", "Query") and world.state_table.encode() in body:
            return refusal("AccessDeniedException")
        return None

    world.intercept = read_only
    with pytest.raises(tr.SetupError, match="tailrace iam"):
        await unaware_client(world, m.Crop).create(m.Apple(id="0"))
    assert world.raw() == []


@virtual
async def test_on_streams_a_client_reads_the_state_table_once_a_second_however_much_it_writes():
    world = ClientWorld([m.Crop])
    link = Link(world, "app")
    client = Client(world.plan, Settings(), link)
    for apple in apples(m, 50):
        await client.create(apple)
    assert link.calls == {"Query": 1, "GetItem": 1, "BatchGetItem": 50, "TransactWriteItems": 50}
