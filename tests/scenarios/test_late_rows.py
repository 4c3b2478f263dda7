"""A backfill that delivers rows to a queue or a consumer after another has taken over."""

from decimal import Decimal

import anyio
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

import tailrace as tr
from tailrace import Attr
from tailrace.backfill.load import Load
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
async def test_a_correction_ends_at_the_present():
    world = world_of(sales())
    world.put(sale(1, 1))
    first = await freeze_in_mid_send(world)
    world.put(sale(1, 2))
    await overtake(world, first)
    world.put(sale(1, 3))
    assert await world.catch_up()
    assert await redrive_all(world) == [True]
    assert amounts(world) == [3]


@virtual
async def test_a_correction_removes_the_elements_that_came_back():
    world = world_of(tr.export(Line, sink="memory", name="sales"))
    world.put(cart(1, 2, 3))
    first = await freeze_in_mid_send(world)
    world.put(cart(1, 20))
    await overtake(world, first)
    assert amounts(world) == [1, 2, 3]
    world.put(cart(1, 21))
    assert await world.catch_up()
    assert await redrive_all(world) == [True]
    assert amounts(world) == [1, 21]


@virtual
async def test_a_row_of_an_earlier_definition_is_out_of_date():
    class Narrow(tr.Entity, table=tr.Table("sales", pk="PK", sk="SK"), pk="SALE#{id}", sk="SALE"):
        id: Attr[str]
        amount: Attr[Decimal]

    world = world_of(tr.export(Narrow, sink="memory", name="sales"))
    world.put({"PK": "SALE#1", "SK": "SALE", "id": "1", "shop": "s", "amount": 1})
    first = await freeze_in_mid_send(world)
    world.use([sales(schema_version=2)])
    await overtake(world, first)
    assert list(held(world).values()) == [{"id": "1", "amount": 1}]
    assert await redrive_all(world) == [True]
    assert list(held(world).values()) == [{"id": "1", "shop": "s", "amount": 1}]


@virtual
async def test_a_change_to_what_is_not_declared_is_no_letter():
    world = world_of(sales())
    row = {"PK": "SALE#1", "SK": "SALE", "id": "1", "shop": "s", "amount": 1}
    world.put(row)
    first = await freeze_in_mid_send(world)
    world.put(row | {"undeclared": 1})
    await overtake(world, first)
    assert await world.letters("sales") == []


@virtual
async def test_a_row_that_was_made_anew_is_corrected_where_updates_are_not_followed():
    world = world_of(sales(on=("created", "removed")))
    world.put(sale(1, 1))
    first = await freeze_in_mid_send(world)
    world.delete(sale(1))
    world.put(sale(1, 2))
    await overtake(world, first)
    assert await redrive_all(world) == [True]
    assert amounts(world) == [2]


@virtual
async def test_an_archive_loses_a_row_that_may_have_expired_only_by_force():
    world = world_of(sales(ignore_ttl=True))
    world.put(sale(1, 1))
    first = await freeze_in_mid_send(world)
    world.expire(sale(1))
    await overtake(world, first)
    assert await redrive_all(world) == [False]
    assert amounts(world) == [1]
    await world.redrive(*await world.letters("sales"), force=True)
    assert amounts(world) == []


async def overtaken_consumer(**options):
    """Returns a world whose consumer got three rows late, of which two were out of date, and its calls."""
    begun, told = [], []

    @tr.consumer(Sale, name="sales", **options)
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
    return world, told


@virtual
async def test_a_consumer_is_corrected_by_changes_that_are_no_backfill():
    world, told = await overtaken_consumer()
    told.clear()
    assert await redrive_all(world) == [True, True]
    corrections = {(one.event, one.old.amount, one.new and one.new.amount, one.backfill) for one in told}
    assert corrections == {("updated", 2, 20, False), ("removed", 3, None, False)}


@virtual
async def test_a_late_row_is_known_by_its_kind_and_stored_as_one_that_the_release_keeps():
    world, told = await overtaken_consumer()
    assert [letter.kind for letter in await world.letters("sales")] == ["late", "late"]
    for head in world.state_rows("LETTER"):
        assert head["kind"] == "change"
        world.put_state(head | {"reason": "in other words"})
    world.put(sale("changed", 200))
    assert await world.catch_up()
    told.clear()
    assert await redrive_all(world) == [True, True]
    assert {one.new and one.new.amount for one in told} == {200, None}


@virtual
async def test_one_look_serves_all_the_slow_calls_that_end_together_and_the_next():
    ended = []
    looks = []

    @tr.consumer(Sale, name="sales")
    async def consume(change):
        await anyio.sleep(10)
        ended.append(change)

    async def count_looks(name, operation, body):
        if operation == "GetItem" and b"PROJECTION#sales" in body and 0 < len(ended) < 32:
            looks.append(body)

    world = World([consume])
    world.put(*map(sale, range(32)))
    world.intercept = count_looks
    await world.rebuild()
    assert len(looks) == 1


@virtual
async def test_a_consumer_of_creations_is_corrected_under_a_key_that_it_has_seen():
    world, told = await overtaken_consumer(on="created")
    seen = {one.idempotency_key for one in told}
    told.clear()
    assert await redrive_all(world) == [True, True]
    assert [(one.new.amount, one.backfill, one.idempotency_key in seen) for one in told] == [(20, True, True)]


@pytest.mark.parametrize("builder", ["worker", "command"])
@virtual
async def test_a_load_that_was_frozen_before_its_first_row_sends_none(builder, monkeypatch):
    world = world_of(sales())
    world.put(sale(1, 1))
    await anyio.sleep(600)
    write_rows = Load.write_rows
    about_to = anyio.Event()

    async def after_a_moment(*args):
        about_to.set()
        await anyio.sleep(0.1)
        await write_rows(*args)

    monkeypatch.setattr(Load, "write_rows", after_a_moment)
    first = world.start("first") if builder == "worker" else Process("first", world.refusals, "sales")
    await about_to.wait()
    first.freeze()
    world.delete(sale(1))
    await overtake(world, first)
    assert amounts(world) == []


@virtual
async def test_a_load_that_wakes_with_no_way_to_dynamodb_looks_once_it_has_one():
    world = world_of(sales())
    world.put(sale(1, 1))
    first = await freeze_in_mid_send(world)
    world.delete(sale(1))
    await anyio.sleep(60)
    assert await world.catch_up()
    back_at = anyio.current_time() + 40
    world.intercept = lambda *_: anyio.sleep_until(back_at)
    first.thaw()
    await anyio.sleep(120)
    assert await redrive_all(world) == [True]
    assert amounts(world) == []


@virtual
async def test_a_stop_ends_in_time_and_says_that_it_could_not_look():
    world = world_of(sales())
    world.put(sale(1, 1))
    await anyio.sleep(600)
    slow_down(world.sinks["sales"], 100)
    node = world.start("first")
    await anyio.sleep(30)
    world.intercept = lambda *_: anyio.sleep(1000)
    with anyio.fail_after(20), capture_logs() as logs:
        await node.stop()
    assert any("came too late" in line["event"] for line in logs)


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
