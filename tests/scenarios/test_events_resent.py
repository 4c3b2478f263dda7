"""A queue or a consumer that is sent its rows again, beside old workers, gaps and dead letters."""

from decimal import Decimal

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.app import deployed_plan
from tailrace.backfill.load import Load
from tailrace.client import Client
from tailrace.dynamo.codec import encode_item
from tailrace.settings import Settings
from tests.scenarios.models import Listing, Sale, bad_sale, sale, table
from tests.scenarios.test_events import QUEUE, amounts, held, redrive_all, sales, sent, world_of
from tests.scenarios.test_silent_stretches import read_in_stretches
from tests.support.clients import ClientWorld
from tests.support.virtual_time import Process
from tests.support.world import DAY, HOUR, FickleSink, Link, World, until, virtual


class Cart(tr.Entity, table=table, pk="CART#{id}", sk="CART"):
    id: Attr[str]
    lines: Attr[list[dict[str, object]]]


class Line(tr.Element, of=Cart.lines):
    amount: Attr[Decimal]


def cart(*values):
    return Cart(id="c", lines=[{"amount": one} for one in values])


def slow_down(sink, seconds):
    write = sink.write

    async def slowly(batch):
        await anyio.sleep(seconds)
        return await write(batch)

    sink.write = slowly


@pytest.mark.parametrize("stretch", [60, 10])
@virtual
async def test_no_change_is_lost_behind_a_silent_stretch(stretch):
    world = World([sales(), Listing], sinks=QUEUE)
    assert await world.catch_up()
    await world.disable("sales")
    await anyio.sleep(HOUR)
    world.put(sale(1, 1), sale(2, 2))
    world.delete(sale(1))
    await anyio.sleep(600)
    await world.catch_up()  # the other projection's checkpoint is past the silence
    await world.enable("sales")
    read_in_stretches(world, stretch)
    await world.rebuild("sales")
    world.start()
    await anyio.sleep(900)
    status = await world.status("sales")
    assert sent(world).count(("removed", 1, None)) == 1, (sent(world), status.state, status.generation)


@pytest.mark.parametrize("how", ["new sink", "wider where"])
@virtual
async def test_changes_that_only_the_old_definition_saw_go_before_the_rows(how, monkeypatch):
    both = QUEUE | {"other": {"type": "sqs"}}
    world = world_of(sales(where=Sale.shop.eq("t")) if how == "wider where" else sales(), both)
    world.put(sale(1, 0))
    await anyio.sleep(600)
    old = await world.running("old")
    if how == "new sink":
        world.sinks = {"sales": FickleSink("changes")}
        world.use([tr.export(Sale, sink="other", name="sales", schema_version=2)])
    else:
        world.use([sales(schema_version=2)])
    start = Load.start_generation

    async def later(self, *args):
        world.put(sale(1, 1))
        await anyio.sleep(5)
        result = await start(self, *args)
        await anyio.sleep(6)
        world.put(sale(1, 2))
        return result

    monkeypatch.setattr(Load, "start_generation", later)
    await world.rebuild("sales")
    old.kill()
    assert await world.catch_up()
    assert amounts(world) == [2], sent(world)


@virtual
async def test_a_replaced_load_that_wakes_sends_only_the_batch_in_hand():
    world = world_of(sales())
    world.put(*(sale(n, 1) for n in range(600)))
    await anyio.sleep(600)
    sink = world.sinks["sales"]
    slow_down(sink, 1)
    first = world.start("first")
    await until(lambda: sink.changes)
    first.freeze()
    world.put(*(sale(n, 2) for n in range(600)))
    await anyio.sleep(60)
    assert await world.catch_up()
    first.thaw()
    await anyio.sleep(60)
    assert await world.catch_up()
    assert amounts(world).count(1) == len(await world.letters("sales")) == 250
    assert all(await redrive_all(world))
    assert amounts(world) == [2] * 600


@virtual
async def test_the_later_of_two_rebuilds_has_the_last_word():
    world = world_of(sales())
    world.put(*(sale(n, 1) for n in range(1000)))
    await anyio.sleep(600)
    assert await world.catch_up()
    sink = world.sinks["sales"]
    slow_down(sink, 30)
    one = Process("one", world.refusals, "sales")
    await until(lambda: len(sink.changes) > 1000, 600, 1)
    two = Process("two", world.refusals, "sales")
    world.put(sale(999, 2))
    await one.wait()
    await two.wait()
    assert await world.catch_up()
    assert amounts(world).count(2) == 1


@pytest.mark.parametrize("how", ["frozen", "longer lease", "neither"])
@virtual
async def test_an_old_lane_delivers_nothing_that_a_row_would_undo(how):
    world = world_of(sales())
    world.put(*(sale(n, 1) for n in range(1000)))
    await anyio.sleep(600)
    assert await world.catch_up()
    options = {"lease_seconds": 300, "checkpoint_seconds": 120} if how == "longer lease" else {}
    old = await world.running("old", within=600, **options)
    sink = world.sinks["sales"]
    slow_down(sink, 3)
    if how == "frozen":
        await anyio.sleep(0.4)
        old.freeze()
    command = Process("command", world.rebuild, "sales")
    await until(lambda: len(sink.changes) > 1000, 600, 0.1)
    world.put(sale(999, 2))
    old.thaw()
    await command.wait()
    assert await world.catch_up(within=2000)
    assert amounts(world).count(2) == 1


@virtual
async def test_a_redrive_undoes_no_element_that_a_later_letter_has_delivered():
    world = world_of(tr.export(Line, sink="memory", name="sales"))
    sink = world.sinks["sales"]
    await world.rebuild()
    sink.rejects = lambda document: document["amount"] == 9
    world.put(cart(1, 1), cart(9, 1), cart(2, 9))
    assert await world.catch_up()
    sink.rejects = lambda document: False
    closed = await redrive_all(world)
    assert amounts(world) == [2, 9], closed


@virtual
async def test_a_redrive_of_two_bad_lists_leaves_only_the_last_ones_elements():
    class Loose(tr.Element, of=Cart.lines):
        amount: Attr[object]

    world = world_of(tr.export(Line, sink="memory", name="sales"))
    await world.rebuild()
    world.put(cart(1), cart(1, "many", 3), cart(1, "many"))
    assert await world.catch_up()
    world.use([tr.export(Loose, sink="memory", name="sales", schema_version=2)])
    assert await world.catch_up()
    closed = await redrive_all(world)
    assert [one["amount"] for one in held(world).values()] == [1, "many"], closed


@virtual
async def test_a_row_that_the_outbox_has_lost_is_a_gap_and_blocks_no_rebuild():
    world = ClientWorld([sales()], source="outbox", sinks=QUEUE)
    world.plan = deployed_plan([sales()], Settings(**world.settings))
    world.sinks["sales"].keeps = "changes"
    assert await world.catch_up()
    client = Client(world.plan, Settings(**world.settings), Link(world, "app"))
    before = {(r["PK"], r["SK"]) for r in world.state_rows("OUTBOX")}
    await client.create(sale(1, 1))
    new = {(r["PK"], r["SK"]) for r in world.state_rows("OUTBOX")} - before
    for pk, sk in new:
        world.store.call("DeleteItem", TableName=world.state_table, Key=encode_item({"PK": pk, "SK": sk}))
    await world.rebuild("sales")
    assert amounts(world) == [1]
    assert not await world.catch_up()
    assert "gap" in (await world.status("sales")).reason
    await world.rebuild("sales")
    assert await world.catch_up()


@virtual
async def test_a_flood_of_failures_in_the_backlog_blocks_no_rebuild():
    world = world_of(sales())
    assert await world.catch_up()
    world.put(*(bad_sale(n) for n in range(1200)))
    await anyio.sleep(60)
    assert not await world.catch_up()
    world.put(*(sale(n) for n in range(1200)))
    await anyio.sleep(600)
    await world.rebuild("sales")
    assert await world.catch_up()
    assert len(amounts(world)) == len(await world.letters("sales")) == 1200


@pytest.mark.parametrize("early", [False, True])
@virtual
async def test_a_stream_that_is_trimmed_during_the_load_is_a_gap(early):
    world = world_of(sales())
    world.put(sale(0, 0))
    assert await world.catch_up()
    world.put(sale(1, 1))
    world.delete(sale(0))
    world.stream.rollover(world.stream.open_shards[0])
    await anyio.sleep(600 if early else DAY - 3000)
    world.put(sale(2, 2))
    sink = world.sinks["sales"]
    create = sink.create

    async def late(generation):
        world.stream.trim() if early else await anyio.sleep(2 * HOUR)
        await create(generation)

    sink.create = late
    await world.refusals("sales")
    assert not await world.catch_up()
    assert "gap" in (await world.status("sales")).reason


@pytest.mark.parametrize(("megabytes", "pages"), [(108, 2), (10, 1)])
@virtual
async def test_a_backlog_holds_no_more_pages_than_its_room_takes(megabytes, pages):
    world = world_of(sales(), shards=16, buffer_megabytes=megabytes)
    assert await world.catch_up()
    world.put(*(sale(n, 1) for n in range(200)))
    sink = world.sinks["sales"]
    write = sink.write
    sending = anyio.Event()

    async def hang(batch):
        sending.set()
        await anyio.sleep(60)
        sink.write = write
        return await write(batch)

    sink.write = hang
    reads = []

    async def note_reads(name, operation, body):
        if operation == "GetRecords":
            reads.append(anyio.current_time())

    world.intercept = note_reads
    command = Process("command", world.rebuild, "sales")
    await sending.wait()
    began = anyio.current_time()
    await anyio.sleep(30)
    assert sum(at > began - 1 for at in reads) == pages
    await command.wait()
    assert amounts(world) == [1] * 200
