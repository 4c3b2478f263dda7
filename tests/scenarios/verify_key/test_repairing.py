"""A repair by key makes those rows right, touches no other, and leaves the lanes able to go on."""

import anyio
import pytest

from tailrace.dynamo.codec import encode_item
from tailrace.state.fleet import read_fleet
from tests.scenarios.verify_key.tenants import (
    MODELS,
    alter,
    built,
    by_key,
    counted,
    derived,
    event,
    rows_of,
    traffic,
)
from tests.support.world import World, until, virtual


async def generations(world):
    fleet = await read_fleet(await world.app().state())
    return [fleet.state(name).generation for name in world.plan.projections]


async def goes_on_exactly(world):
    before = await generations(world)
    world.put(event("t1", 6))
    world.delete(event("t1", 2))
    assert await world.catch_up()
    assert await world.drift() == {}
    assert await generations(world) == before  # no lane took the repair for damage


@pytest.mark.parametrize("harm", ["edited", "deleted"])
@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"lifetime"}))
@virtual
async def test_it_writes_only_the_selected_rows(name, harm):
    world = await built(MODELS[name])
    table = world.plan.projections[name].table.name
    row, others = rows_of(world, name, "t1")[0], rows_of(world, name, "t10")[0]
    if harm == "deleted" and name != "tenant":
        world.delete(row, table=table)
    else:
        alter(world, name, row, events=99)
    alter(world, name, others, events=77)
    before = world.raw(table)

    report = await by_key(world, name, "tenant=t1", repair=True)
    assert (report.verdict.drift, report.repaired, report.repair_error) == (1, True, "")
    changed = [one for one in world.raw(table) if one not in before]
    assert [(one["PK"], one["SK"], one["events"]) for one in changed] == [
        (row["PK"], row["SK"], row["events"])
    ]

    assert (await by_key(world, name, "tenant=t10", repair=True)).repaired
    await goes_on_exactly(world)


@pytest.mark.parametrize("name", ["usage", "apart", "sparse", "copies"])
@virtual
async def test_an_extra_row_is_emptied_or_deleted(name):
    world = await built(MODELS[name])
    alter(world, name, rows_of(world, name, "t1")[0], SK="m9#9" if name == "copies" else "m9", month="m9")
    report = await by_key(world, name, "tenant=t1", repair=True)
    assert (report.verdict.counts["extra"], report.repaired) == (1, True)
    await goes_on_exactly(world)


@pytest.mark.parametrize("prefix", ["MEMBER#", "VALUE#", "SHADOW#"])
@virtual
async def test_lost_bookkeeping_is_put_back(prefix):
    world = await built(MODELS["sparse"])
    for lost in world.state_rows(prefix):
        world.store.delete(world.state_table, encode_item({"PK": lost["PK"], "SK": lost["SK"]}))
    for month in ("m0", "m1"):
        assert (await by_key(world, "sparse", f"month={month}", repair=True)).repaired
        assert await world.catch_up()
    await goes_on_exactly(world)


@virtual
async def test_a_row_with_changes_that_the_lanes_have_yet_to_apply_is_left_alone():
    world = await built(MODELS["apart"])
    world.put(event("t1", 4))
    before = world.raw("derived")
    report = await by_key(world, "apart", "tenant=t1", repair=True)
    assert "behind the log" in report.repair_error
    assert world.raw("derived") == before
    await goes_on_exactly(world)


@virtual
async def test_an_item_under_another_key_counts_in_the_repaired_row():
    world = await built(counted("plain", table=derived))
    world.put(world.raw_row("T#t2", "E#m0#2") | {"tenant": "t1"}, table="main")
    assert await world.catch_up()
    alter(world, "plain", rows_of(world, "plain", "t1")[0], events=0)
    assert (await by_key(world, "plain", "tenant=t1", repair=True)).repaired
    assert rows_of(world, "plain", "t1")[0]["events"] == 5


@pytest.mark.parametrize("busy", [("t2",), ("t1", "t2")], ids=["others are busy", "it is busy"])
@virtual
async def test_a_repair_beside_traffic_loses_no_change(busy):
    world = await built(MODELS["apart"], shards=2)
    world.put(event("t1", 20, units=1000))
    assert await world.catch_up()
    row = rows_of(world, "apart", "t1")[0]
    alter(world, "apart", row, units=row["units"] + 500, users=9, biggest=[{"id": "?"}] * 2)
    await world.running()
    reports = []

    async def repair():
        reports.append(await by_key(world, "apart", "tenant=t1", repair=True))

    async with anyio.create_task_group() as group:
        group.start_soon(traffic, world, busy)
        async with anyio.create_task_group() as two_people:
            two_people.start_soon(repair)
            two_people.start_soon(repair)
        await anyio.sleep(3)
        group.cancel_scope.cancel()
    await anyio.sleep(5)
    assert [report.repaired for report in reports] == [True, True]
    assert await world.drift() == {}


@virtual
async def test_what_a_row_has_retained_stays():
    world = await built(counted("ever", lifetime=True, table=derived))
    world.delete(event("t1", 0))
    assert await world.catch_up()
    (row,) = rows_of(world, "ever", "t1")
    alter(world, "ever", row, events=99)
    assert (await by_key(world, "ever", "tenant=t1", repair=True)).repaired
    assert rows_of(world, "ever", "t1")[0]["events"] == 4

    world.delete(row, table="derived")
    report = await by_key(world, "ever", "tenant=t1", repair=True)
    assert "had retained is not known" in report.repair_error
    assert rows_of(world, "ever", "t1") == []


@pytest.mark.parametrize("name", ["apart", "sparse", "copies"])
@virtual
async def test_someone_elses_item_is_replaced_only_with_adopt(name):
    world = await built(MODELS[name])
    row = rows_of(world, name, "t1")[0]
    theirs = {"PK": row["PK"], "SK": row["SK"], "events": 99}
    alter(world, name, theirs)
    assert "--adopt" in (await by_key(world, name, "tenant=t1", repair=True)).repair_error
    assert rows_of(world, name, "t1")[0] == theirs
    assert (await by_key(world, name, "tenant=t1", repair=True, adopt=True)).repaired
    await goes_on_exactly(world)


@virtual
async def test_what_the_client_keeps_takes_a_whole_repair():
    world = World([counted("kept", mode="mutation")])
    world.put(event("t1", 1))
    await world.rebuild()
    alter(world, "kept", rows_of(world, "kept", "t1")[0], events=0)
    before = world.raw()
    assert (
        "`tailrace verify kept --repair`"
        in (await by_key(world, "kept", "tenant=t1", repair=True)).repair_error
    )
    assert world.raw() == before


@virtual
async def test_a_worker_that_wakes_with_an_old_batch_adds_nothing_to_a_restored_row():
    world = await built(counted("plain", table=derived))
    woken = anyio.Event()
    held = []

    async def hold_its_read_of_the_row(name, operation, body):
        if name == "frozen" and operation == "BatchGetItem" and b"plain#t1" in body:
            held.append(operation)
            frozen.freeze()
            await woken.wait()

    world.intercept = hold_its_read_of_the_row
    frozen = await world.running("frozen")
    world.put(event("t1", 9))
    await until(lambda: held)
    assert await world.catch_up()
    world.delete(rows_of(world, "plain", "t1")[0], table="derived")
    assert (await by_key(world, "plain", "tenant=t1", repair=True)).repaired

    frozen.thaw()
    woken.set()
    await anyio.sleep(10)
    assert rows_of(world, "plain", "t1")[0]["events"] == 5
