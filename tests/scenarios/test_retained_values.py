"""Values that outlive their source rows are exact, and only `--reset` loses them."""

from decimal import Decimal

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.commands import Command
from tailrace.admin.preview.stream_rows import preview_stream_rows
from tailrace.admin.preview.wording import describe_rows
from tailrace.backfill.options import BuildOptions
from tailrace.state.fleet import read_fleet
from tests.scenarios.both_ways import both_ways, catch_up_and_verify, world_with
from tests.scenarios.models import Sale, Takings, recorder, sale, table
from tests.support.clients import ClientWorld
from tests.support.virtual_time import Process
from tests.support.world import HOUR, World, until, virtual


class Ever(tr.View, pk="SHOP#{shop}", sk="EVER"):
    shop = tr.key(Sale.shop)
    sales = tr.count(Sale, lifetime=True)


class Archive(tr.View, pk="ARCHIVE", sk="{id}", history=True):
    id = tr.key(Sale.id)
    amount = tr.copy(Sale.amount)


def ever(world, attribute="sales"):
    return world.raw_row("SHOP#s", "EVER").get(attribute)


def archived(world):
    return {row.id: row.amount for row in world.rows(Archive)}


class Score(tr.Item[Sale]):
    amount = tr.copy(Sale.amount)


class Best(tr.View, pk="SHOP#{shop}", sk="BEST", ignore_ttl=True):
    shop = tr.key(Sale.shop)
    highest = tr.maximum(Sale.amount)
    two = tr.top(2, Score, by=Sale.amount)


def best(world):
    row = world.get(Best, shop="s")
    return row.highest, [score.amount for score in row.two]


@both_ways
@virtual
async def test_a_maximum_and_a_list_that_ignore_ttl_are_refilled_after_a_delete(way):
    world = await world_with(way, [Best], sale(1, 10), sale(2, 20), sale(3, 999))
    world.delete(sale(3))
    await catch_up_and_verify(world)
    assert best(world) == (20, [20, 10])


@both_ways
@virtual
async def test_an_expired_entry_returns_to_the_top_when_better_ones_are_deleted(way):
    world = await world_with(way, [Best], sale(1, 10), sale(2, 20), sale(3, 30), sale(4, 999))
    world.expire(sale(2))
    await catch_up_and_verify(world)
    await world.rebuild()
    assert best(world) == (999, [999, 30])
    world.delete(sale(3), sale(4))
    await catch_up_and_verify(world)
    assert best(world) == (20, [20, 10])


class Turnover(tr.View, pk="SHOP#{shop}", sk="EVER", name="ever"):
    shop = tr.key(Sale.shop)
    amount = tr.total(Sale.amount, lifetime=True)


def renamed(**options):
    class Renamed(tr.View, pk="SHOP#{shop}", sk="EVER", name="ever", schema_version=2):
        shop = tr.key(Sale.shop)
        revenue = tr.total(Sale.amount, lifetime=True, **options)

    return Renamed


async def why_a_worker_pauses(world, name):
    node = world.start()
    await until(lambda: world.state_is(name, "paused"), every=1)
    reason = (await world.status(name)).reason
    await node.stop()
    return reason


async def with_200_of_300_gone(*models):
    world = await world_with("streamed", models, sale(1, 100), sale(2, 200))
    world.delete(sale(2))
    await catch_up_and_verify(world)
    return world


@virtual
async def test_renaming_a_member_with_retained_values_is_refused_until_a_reset():
    world = await with_200_of_300_gone(Turnover)
    before = world.raw()
    world.use([renamed()])
    for reason in (await why_a_worker_pauses(world, "ever"), (await world.refusals())["ever"]):
        assert "stored_as=" in reason
        assert "tailrace rebuild ever --reset" in reason
    assert world.raw() == before
    assert ever(world, "amount") == 300

    await world.rebuild("ever", reset=True)
    await catch_up_and_verify(world)
    assert ever(world, "revenue") == 100
    assert ever(world, "amount") is None


@virtual
async def test_a_renamed_member_goes_on_under_its_stored_name():
    world = await with_200_of_300_gone(Turnover)
    view = renamed(stored_as="amount")
    world.use([view])
    world.put(sale(3, 1))
    await catch_up_and_verify(world)
    assert world.get(view, shop="s").revenue == 301


@virtual
async def test_undoing_a_refused_change_goes_on_with_nothing_lost():
    world = await with_200_of_300_gone(Turnover)
    world.use([renamed()])
    world.put(sale(3, 1))
    world.delete(sale(3, 1))
    assert not await world.catch_up()
    world.use([Turnover])
    await catch_up_and_verify(world)
    assert ever(world, "amount") == 301


@virtual
async def test_a_new_key_is_refused_where_history_or_a_lifetime_total_would_be_left_behind():
    class MovedTotal(tr.View, pk="MOVED#{shop}", sk="EVER", name="ever", schema_version=2):
        shop = tr.key(Sale.shop)
        amount = tr.total(Sale.amount, lifetime=True)

    class MovedArchive(tr.View, pk="MOVED", sk="{id}", history=True, name="archive", schema_version=2):
        id = tr.key(Sale.id)
        amount = tr.copy(Sale.amount)

    world = await with_200_of_300_gone(Turnover, Archive)
    before = world.raw()
    world.use([MovedTotal, MovedArchive])
    refusals = await world.refusals()
    assert {name: "--reset" in reason for name, reason in refusals.items()} == {"ever": True, "archive": True}
    assert world.raw() == before

    await world.rebuild("ever", "archive", reset=True)
    amounts = [(item["PK"], item["amount"]) for item in world.items()]
    assert amounts == [("MOVED", 100), ("MOVED#s", 100), ("SALE#1", 100)]


class File(tr.Entity, table=table, pk="FILE#{id}", sk="FILE"):
    id: Attr[str]
    size: Attr[int]

    @tr.computed
    def kib(self) -> Decimal:
        return Decimal(self.size) / 1024


def usage(field, schema_version):
    class Usage(tr.View, pk="USAGE", sk="ALL", schema_version=schema_version):
        used = tr.total(field, ignore_ttl=True)

    return Usage


FILES = File(id="a", size=1024), File(id="b", size=2048)


@virtual
async def test_a_total_gets_its_new_unit_while_every_row_is_still_there():
    world = await world_with("streamed", [usage(File.size, 1)], *FILES)
    view = usage(File.kib, 2)
    world.use([view])
    await catch_up_and_verify(world)
    assert world.get(view).used == 3
    world.delete(FILES[0])
    world.expire(FILES[1])
    world.put(File(id="c", size=4096))
    await catch_up_and_verify(world)
    assert world.get(view).used == 6


@virtual
async def test_a_new_unit_is_refused_once_a_row_has_expired():
    world = await world_with("streamed", [usage(File.size, 1)], *FILES)
    world.expire(FILES[0])
    await catch_up_and_verify(world)
    view = usage(File.kib, 2)
    world.use([view])
    assert "--reset" in await why_a_worker_pauses(world, "usage")
    assert world.get(view).used == 3072


@virtual
async def test_a_row_that_expired_while_no_worker_ran_is_not_lost_in_silence_by_a_new_unit():
    world = await world_with("streamed", [usage(File.size, 1)], *FILES)
    world.expire(FILES[0])
    await anyio.sleep(60)
    view = usage(File.kib, 2)
    world.use([view])
    await catch_up_and_verify(world)
    assert world.get(view).used == 3


@virtual
async def test_creates_in_a_gap_are_counted_and_the_gap_is_told_until_a_reset():
    world = await world_with("streamed", [Ever], sale("first"))
    world.put(*map(sale, range(100)))
    await anyio.sleep(25 * HOUR)
    assert not await world.catch_up()
    for _ in range(2):
        await world.rebuild()
        await catch_up_and_verify(world)
        assert ever(world) == 101
        assert "the gap may hide rows that were removed" in (await world.status("ever")).note
        assert "the gap may hide" in (await world.verify())["ever"].note

    await world.rebuild("ever", reset=True)
    assert ever(world) == 101
    assert (await world.verify())["ever"].note == ""


@virtual
async def test_a_record_that_is_12_seconds_late_in_the_first_backfill_counts_once():
    world = World([Ever], settle_seconds=5)
    world.store.quirks.publication_delay = lambda table: 12
    world.put(sale(1))
    world.store.quirks.publication_delay = None
    await world.running()
    await anyio.sleep(60)
    assert ever(world) == 1
    assert await world.drift() == {}


async def five_writes(write, every):
    for n in range(5):
        await anyio.sleep(every)
        await write(sale(n))


@pytest.mark.parametrize("every", [0.01, 0.3, 1])
@pytest.mark.parametrize(("handlers", "right"), [(1, 6), (40, 45)])
@virtual
async def test_writes_during_adoption_are_counted(every, handlers, right):
    world = World([Ever], settle_seconds=2)
    world.put(sale("first"), {"PK": "SHOP#s", "SK": "EVER", "shop": "s", "sales": handlers})
    await anyio.sleep(10)

    async def put(row):
        world.put(row)

    writer = Process("application", five_writes, put, every)
    assert await world.catch_up(adopt=True)
    await writer.wait()
    await catch_up_and_verify(world)
    assert ever(world) == right


@pytest.mark.parametrize("every", [0.01, 0.5, 1.5])
@virtual
async def test_writes_during_a_move_to_the_outbox_are_counted(every):
    world = ClientWorld([Ever], settle_seconds=2)
    client = world.client()
    world.put(sale("gone"), sale("first"))
    await catch_up_and_verify(world)
    world.delete(sale("gone"))
    await catch_up_and_verify(world)

    world.settings["source"] = "outbox"
    world.use([Ever])
    writer = Process("application", five_writes, client.create, every)
    await world.rebuild()
    await writer.wait()
    await catch_up_and_verify(world)
    assert ever(world) == 7


@pytest.mark.parametrize("first_build", [True, False])
@virtual
async def test_a_build_that_stands_still_for_60_hours_is_a_gap_in_history(first_build):
    world = World([Archive])
    world.put(sale(1, 5))
    if not first_build:
        await catch_up_and_verify(world)
    loading = []

    async def hold(name, operation, body):
        if operation != "Scan" and b"ARCHIVE" in body and b'"amount":{"N"' in body:
            loading.append(name)
            await anyio.sleep_forever()

    world.intercept = hold
    world.put(sale(2, 6))
    builder = world.start() if first_build else Process("rebuild", world.rebuild)
    await until(lambda: loading)
    builder.kill()
    world.intercept = None
    world.put(sale("lost"))
    world.delete(sale("lost"))
    await anyio.sleep(60 * HOUR)

    assert not await world.catch_up()
    status = await world.status("archive")
    assert status.state == "paused"
    assert "gap" in status.reason
    await world.rebuild()
    await catch_up_and_verify(world)
    assert archived(world) == {"1": 5, "2": 6}
    assert "the gap may hide" in (await world.status("archive")).note


@both_ways
@virtual
async def test_a_count_on_removed_counts_removals_through_a_rebuild(way):
    class Refunds(tr.View, pk="SHOP#{shop}", sk="EVER"):
        shop = tr.key(Sale.shop)
        sales = tr.count(Sale, on="removed")
        amount = tr.total(Sale.amount, on="removed")

    world = await world_with(way, [Refunds], sale(1, 5), sale(2, 7), sale(3, 9))
    world.put(sale(1, 6))
    world.delete(sale(1))
    await catch_up_and_verify(world)
    assert ever(world) == 1
    assert ever(world, "amount") == 6
    world.expire(sale(2))
    await world.rebuild()
    await catch_up_and_verify(world)
    assert ever(world) == 2
    assert ever(world, "amount") == 13


@pytest.mark.parametrize("value", [-5, 1, 3])
@virtual
async def test_a_lifetime_count_that_is_set_by_hand_is_drift_and_a_rebuild_restores_it(value):
    world = await with_200_of_300_gone(Ever)
    world.put(world.raw_row("SHOP#s", "EVER") | {"sales": value})
    (wrong,) = (await world.drift())["ever"]
    assert (wrong.kind, wrong.expected, wrong.found) == ("wrong", {"sales": 2}, {"sales": value})
    await world.rebuild()
    await catch_up_and_verify(world)
    assert ever(world) == 2


@virtual
async def test_a_consumer_gets_the_standing_rows_again_only_when_it_is_named():
    notify, seen = recorder(on="created")
    world = World([notify, Takings])
    world.put(sale(1))
    assert await world.catch_up()
    world.put(sale(2))
    await world.rebuild()
    assert await world.catch_up()
    assert [change.new.id for change in seen] == ["1", "2"]

    await world.rebuild("notify")
    assert await world.catch_up()
    assert sorted(change.new.id for change in seen[2:]) == ["1", "2"]


@pytest.mark.parametrize("worker", [False, True])
@virtual
async def test_a_reset_forgets_what_its_dry_run_said_and_then_retains_again(worker):
    class Open(tr.View, pk="OPEN", sk="{amount}", where=Sale.amount.truthy(), lifetime=True):
        amount = tr.key(Sale.amount)
        sales = tr.count(Sale)

    def shown():
        return ever(world, "amount"), archived(world), sorted(row.amount for row in world.rows(Open))

    world = await with_200_of_300_gone(Turnover, Archive, Open)
    before = (world.raw(), world.state_rows())
    app = world.app()
    fleet = await read_fleet(await app.state())
    said = "would forget what has left the table in 1 row, such as "
    previews = await preview_stream_rows(
        app, fleet, app.projections, BuildOptions(by_command=True, reset=True)
    )
    assert {name: describe_rows(preview) for name, preview in previews.items()} == {
        "ever": [f"{said}(PK='SHOP#s', SK='EVER')"],
        "archive": [f"{said}(PK='ARCHIVE', SK='2')"],
        "open": [f"{said}('OPEN', '200')"],
    }
    assert (world.raw(), world.state_rows()) == before

    if worker:
        await world.running()
    await world.rebuild()
    assert shown() == (300, {"1": 100, "2": 200}, [100, 200])
    await world.rebuild("ever", "archive", "open", reset=True)
    await catch_up_and_verify(world)
    assert shown() == (100, {"1": 100}, [100])

    world.delete(sale(1))
    await world.rebuild()
    await catch_up_and_verify(world)
    assert shown() == (100, {"1": 100}, [100])


@virtual
async def test_a_repair_does_not_retain_an_edit_of_a_derived_field_that_never_had_a_source():
    class Store(tr.Entity, table=table, pk="SHOP#{shop}", sk="STORE", source="outbox"):
        shop: Attr[str]
        ever: tr.Derived[int] = tr.derived(lambda: tr.count(Sale, lifetime=True))

    world = ClientWorld([Store])
    world.put(Store(shop="s"))
    assert await world.catch_up()
    world.put(world.raw_row("SHOP#s", "STORE") | {"ever": 7})

    assert await Command(world.app()).repair(list((await world.verify()).values())) == {"store": None}
    assert not world.get(Store, shop="s").ever
    assert not await world.drift()
