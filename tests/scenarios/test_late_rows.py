"""A backfill that delivers rows to a queue or a consumer after another has taken over."""

import anyio
import pytest
from msgspec.structs import replace

import tailrace as tr
from tailrace.state.generations import raise_generation, read_projection
from tests.scenarios.models import Sale, sale
from tests.scenarios.test_events import amounts, held, redrive_all, sales, world_of
from tests.scenarios.test_events_resent import Line, cart, slow_down
from tests.support.virtual_time import Process
from tests.support.world import World, until, virtual


async def freeze_in_mid_send(world, builder="worker", reply_seconds=0):
    """Starts the first backfill, and returns its frozen process."""
    await anyio.sleep(600)
    sending = anyio.Event()
    sink = world.sinks["sales"]
    write = sink.write

    async def slowly(batch):
        sending.set()
        await anyio.sleep(1)
        rejected = await write(batch)
        await anyio.sleep(reply_seconds)
        return rejected

    sink.write = slowly
    first = world.start("first") if builder == "worker" else Process("first", world.refusals, "sales")
    await sending.wait()
    first.freeze()
    return first


async def overtake(world, first):
    await anyio.sleep(60)
    assert await world.catch_up()
    first.thaw()
    await anyio.sleep(60)
    first.kill()
    await anyio.sleep(60)
    assert await world.catch_up()


@pytest.mark.parametrize("builder", ["worker", "command"])
@pytest.mark.parametrize("rebuilt", [False, True])
@virtual
async def test_each_row_that_is_out_of_date_is_a_letter_that_corrects_it(builder, rebuilt):
    world = world_of(sales())
    world.put(sale("kept", 1), sale("changed", 2), sale("deleted", 3))
    first = await freeze_in_mid_send(world, builder)
    world.put(sale("changed", 20))
    world.delete(sale("deleted"))
    await overtake(world, first)
    # A command that is replaced starts over, and so sends the changed row again.
    assert amounts(world) == ([1, 2, 3] if builder == "worker" else [1, 3, 20])
    if rebuilt:
        await world.rebuild("sales")  # which sends no removal
    assert await redrive_all(world) == [True, True]
    assert amounts(world) == [1, 20]


@virtual
async def test_a_correction_undoes_no_later_change():
    world = world_of(sales())
    world.put(sale(1, 1))
    first = await freeze_in_mid_send(world)
    world.put(sale(1, 2))
    await overtake(world, first)
    world.put(sale(1, 3))
    assert await world.catch_up()
    assert await redrive_all(world) == [False]
    assert amounts(world) == [3]


@virtual
async def test_a_correction_removes_the_elements_that_came_back():
    world = world_of(tr.export(Line, sink="memory", name="sales"))
    world.put(cart(1, 2, 3))
    first = await freeze_in_mid_send(world)
    world.put(cart(1, 20))
    await overtake(world, first)
    assert amounts(world) == [1, 2, 3]
    assert await redrive_all(world) == [True]
    assert amounts(world) == [1, 20]


@virtual
async def test_a_row_of_an_earlier_definition_is_out_of_date():
    def mapping(version):
        @tr.projector(Sale, sink="memory", name="sales", schema_version=version)
        def document(sale: Sale) -> dict:
            return {"version": version}

        return document

    world = world_of(mapping(1))
    world.put(sale(1))
    first = await freeze_in_mid_send(world)
    world.use([mapping(2)])
    await overtake(world, first)
    assert list(held(world).values()) == [{"version": 1}]
    assert await redrive_all(world) == [True]
    assert list(held(world).values()) == [{"version": 2}]


@virtual
async def test_a_consumer_is_corrected_by_changes_that_are_no_backfill():
    begun, told = [], []

    @tr.consumer(Sale, name="sales")
    async def consume(change):
        begun.append(change)
        await anyio.sleep(1)
        told.append(change)

    world = World([consume])
    world.put(sale("kept", 1), sale("changed", 2), sale("deleted", 3))
    await anyio.sleep(600)
    first = world.start("first")
    await until(lambda: len(begun) == 3)
    first.freeze()
    world.put(sale("changed", 20))
    world.delete(sale("deleted"))
    await overtake(world, first)
    assert sorted(one.new.amount for one in told[-3:]) == [1, 2, 3]
    told.clear()
    assert await redrive_all(world) == [True, True]
    corrections = {(one.event, one.old.amount, one.new and one.new.amount, one.backfill) for one in told}
    assert corrections == {("updated", 2, 20, False), ("removed", 3, None, False)}


@virtual
async def test_a_worker_that_stops_before_the_reply_comes_still_looks():
    world = world_of(sales())
    world.put(sale(1, 1))
    first = await freeze_in_mid_send(world, reply_seconds=30)
    world.delete(sale(1))
    await anyio.sleep(60)
    assert await world.catch_up()
    first.thaw()
    await until(lambda: amounts(world))
    await first.stop()
    assert await redrive_all(world) == [True]
    assert amounts(world) == []


@pytest.mark.parametrize(("seconds", "is_replaced"), [(3, True), (30, False)])
@virtual
async def test_rows_that_nothing_can_have_overtaken_are_no_letters(seconds, is_replaced):
    world = world_of(sales())
    world.put(*(sale(n, 1) for n in range(1000)))
    await anyio.sleep(600)
    sink = world.sinks["sales"]
    slow_down(sink, seconds)
    command = Process("command", world.refusals, "sales")
    await until(lambda: sink.changes, 600)
    world.put(*(sale(n, 2) for n in range(1000)))
    if is_replaced:
        table = await world.app().state()
        loading = await read_projection(table, "sales")
        await raise_generation(table, loading, replace(loading, generation=loading.generation + 1))
    await command.wait()
    assert await world.catch_up(within=2000)
    assert amounts(world) == [2] * 1000
    assert await world.letters("sales") == []
