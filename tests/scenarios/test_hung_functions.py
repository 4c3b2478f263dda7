"""Code that never returns holds up no other projection's verdict or build, and not the outbox's trimming."""

import itertools
from contextlib import asynccontextmanager

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.verify.operations import all_is_right, verify_projections
from tailrace.errors import SetupError
from tailrace.sinks.custom import open_guarded_sink
from tailrace.state.fleet import read_fleet
from tailrace.state.leases import BuildProgress
from tailrace.testing.memory_sink import MemorySink
from tests.support.clients import ClientWorld
from tests.support.virtual_time import spend
from tests.support.world import DAY, Node, World, until, virtual

table = tr.Table("parcels", pk="PK", sk="SK")
MINUTE = 60
FOR_EVER = 1000 * DAY


class Parcel(tr.Entity, table=table, pk="PARCEL#{id}", sk="PARCEL"):
    id: Attr[str]
    seconds: Attr[int]  # that each function takes over it

    @tr.computed
    def zone(self) -> str:
        spend(self.seconds)
        return "north"


class Parcels(tr.View, pk="ALL", sk="COUNT"):
    parcels = tr.count(Parcel)


class FromOutbox(tr.View, pk="QUEUED", sk="COUNT", source="outbox"):
    parcels = tr.count(Parcel)


class ClientCount(tr.View, pk="CLIENT", sk="COUNT", mode="mutation"):
    parcels = tr.count(Parcel)


class ByZone(tr.View, pk="ZONE#{zone}", sk="COUNT"):
    zone = tr.key(Parcel.zone)
    parcels = tr.count(Parcel)


class ClientZones(tr.View, pk="ZONES#{zone}", sk="COUNT", mode="mutation"):
    zone = tr.key(Parcel.zone)
    parcels = tr.count(Parcel)


@tr.projector(Parcel, sink="memory")
def labels(parcel: Parcel) -> dict[str, str]:
    spend(parcel.seconds)
    return {"id": parcel.id}


@tr.projector(Parcel, sink="memory")
def ids(parcel: Parcel) -> dict[str, str]:
    return {"id": parcel.id}


@tr.consumer(Parcel)
async def waits(change):
    await anyio.sleep(change.new.seconds)


class SilentSink(MemorySink):
    """A user's sink, one of whose methods never returns."""

    def __init__(self, silent_in):
        super().__init__()
        self.silent_in = silent_in

    async def check(self):
        if self.silent_in == "check":
            await anyio.sleep_forever()

    async def documents(self, generation, ids=None):
        if self.silent_in == "documents":
            await anyio.sleep_forever()
        async for found in super().documents(generation, ids):
            yield found


@asynccontextmanager
async def open_silent_sink(destination):
    yield SilentSink(destination.settings["silent_in"])


@asynccontextmanager
async def world_with_silent_sink(method):
    settings = {"type": f"{__name__}:open_silent_sink", "silent_in": method}
    world = World([Parcels, ids], sinks={"memory": settings})
    async with open_guarded_sink(world.app().destination(world.plan.projections["ids"])) as sink:
        world.sinks["ids"] = sink
        yield world


def parcel(number, seconds=0):
    return Parcel(id=str(number), seconds=seconds)


def assert_only_hung(world, verdicts, name):
    assert "has not returned" in verdicts[name].skipped
    assert not all_is_right(world.app(), [verdicts.pop(name)])
    assert verdicts
    assert all(verdict.rows and not verdict.skipped for verdict in verdicts.values())


every_hung_function = pytest.mark.parametrize(
    ("hung", "name"), [(ByZone, "by_zone"), (ClientZones, "client_zones"), (labels, "labels")]
)


@every_hung_function
@virtual
async def test_verify_names_a_hung_function_and_judges_the_others(hung, name):
    world = World([Parcels, ids, hung])
    world.put(parcel(1))
    await world.rebuild()
    world.put(parcel(2, seconds=FOR_EVER))

    with anyio.fail_after(2 * MINUTE):
        verdicts = await world.verify()

    assert_only_hung(world, verdicts, name)
    assert verdicts["parcels"].counts["wrong"] == verdicts["ids"].counts["missing"] == 1


@pytest.mark.parametrize("phase", ["scanning", "comparing"])
@every_hung_function
@virtual
async def test_verify_outlasts_a_function_that_hangs_on_an_item_which_only_the_log_has(hung, name, phase):
    world = World([Parcels, ids, hung])
    world.put(parcel(1))
    await world.rebuild()
    world.put(parcel(2))
    progress = BuildProgress(())

    async def write_meanwhile(process, operation, body):
        if progress.phase == phase:
            world.intercept = None
            world.put(parcel(3, seconds=FOR_EVER))
            world.delete(parcel(3))

    world.intercept = write_meanwhile
    with anyio.fail_after(2 * MINUTE):
        verdicts = {one.projection: one for one in await verify_projections(world.app(), progress)}

    assert_only_hung(world, verdicts, name)
    assert verdicts["ids"].counts["missing"] == 1


@virtual
async def test_verify_names_a_users_sink_that_gives_nothing_back():
    async with world_with_silent_sink("documents") as world:
        world.put(parcel(1))
        await world.rebuild()
        with anyio.fail_after(2 * MINUTE):
            assert_only_hung(world, await world.verify(), "ids")


@virtual
async def test_verify_waits_for_a_slow_function_as_long_as_its_calls_return():
    world = World([Parcels, ByZone, labels])
    world.put(*(parcel(number, seconds=40) for number in range(30)))
    await world.rebuild()
    verdicts = await world.verify()
    assert [verdicts[name].rows for name in ("by_zone", "labels")] == [1, 30]
    assert all_is_right(world.app(), list(verdicts.values()))


@virtual
async def test_verify_waits_longer_for_a_projection_by_itself():
    world = World([Parcels, ByZone])
    world.put(parcel(1, seconds=10 * MINUTE))
    await world.rebuild()
    assert (await world.verify("by_zone"))["by_zone"].rows == 1
    world.put(parcel(2, seconds=FOR_EVER))
    assert "has not returned" in (await world.verify("by_zone"))["by_zone"].skipped


@pytest.mark.parametrize(("hung", "name", "within"), [(ByZone, "by_zone", 5 * MINUTE), (waits, "waits", 30)])
@virtual
async def test_verify_does_not_wait_out_a_workers_hung_build(hung, name, within):
    world = World([Parcels, hung])
    world.put(parcel(1, seconds=FOR_EVER))
    world.start()
    await until(lambda: world.get(Parcels))
    with anyio.fail_after(within):
        verdicts = await world.verify()
    assert verdicts["parcels"].rows == 1
    assert verdicts[name].skipped
    # A consumer is never compared, so it is no failure of the verify.
    assert all_is_right(world.app(), list(verdicts.values())) == (hung is waits)


@virtual
async def test_verify_waits_for_a_healthy_build_that_shows_no_progress_for_long():
    world = World([Parcels, ByZone], settle_seconds=5 * MINUTE, poll_seconds=5, idle_poll_seconds=5)
    world.put(parcel(1))
    world.start()
    await anyio.sleep(5)
    verdicts = await world.verify()
    assert [(verdict.rows, verdict.skipped) for verdict in verdicts.values()] == [(1, "")] * 2


@virtual
async def test_a_sink_that_never_answers_its_check_fails_its_build_and_keeps_its_generation():
    world = World([ids])
    await world.rebuild()
    world.sinks["ids"].check = anyio.sleep_forever
    with anyio.fail_after(16 * MINUTE):
        assert "has not answered" in (await world.refusals())["ids"]
    assert (await read_fleet(await world.app().state())).state("ids").stage == (1, "ready")


@virtual
async def test_a_sink_that_is_slow_to_fail_its_check_keeps_its_generation():
    world = World([Parcels, ids])
    world.put(parcel(1))
    await world.rebuild()

    async def slow_denial():
        await anyio.sleep(MINUTE)
        raise SetupError("the sink denies access")

    world.sinks["ids"].check = slow_denial
    assert await world.refusals() == {"ids": "the sink denies access"}
    fleet = await read_fleet(await world.app().state())
    assert [fleet.state(name).stage for name in ("ids", "parcels")] == [(1, "ready"), (2, "ready")]


@virtual
async def test_a_hung_view_does_not_later_take_over_a_handlers_rows_without_the_others():
    world = World([Parcels, ByZone], lease_seconds=600, poll_seconds=60, idle_poll_seconds=120)
    handlers_rows = [{"PK": key, "SK": "COUNT", "parcels": 7} for key in ("ZONE#north", "ALL")]
    world.put(parcel(1, seconds=FOR_EVER), *handlers_rows)
    node = world.start(adopt=True)
    await anyio.sleep(40 * MINUTE)
    world.put(parcel(1))
    await anyio.sleep(DAY / 3)
    assert [world.raw_row(row["PK"], "COUNT") for row in handlers_rows] == handlers_rows
    await node.stop()
    world.start(adopt=True)
    await until(lambda: world.get(Parcels).parcels == world.get(ByZone, zone="north").parcels == 1, DAY, 60)


@virtual
async def test_a_commands_mutation_build_keeps_the_outboxs_rows_after_a_load_that_failed():
    class QueuedByClient(tr.View, pk="BYCLIENT", sk="COUNT", mode="mutation", source="outbox"):
        parcels = tr.count(Parcel)

    async def slow_denial(batch):
        await anyio.sleep(30)
        raise SetupError("denied")

    world = ClientWorld([FromOutbox, QueuedByClient, ids], lease_seconds=60, settle_seconds=5)
    await world.rebuild()
    client = world.client()
    await client.create(parcel(0))
    Node(world.app("a", only=["from_outbox"]), "a")
    await anyio.sleep(20)
    world.sinks["ids"].write = slow_denial

    async def keep_writing():
        for number in itertools.count(1):
            await client.create(parcel(number))
            await anyio.sleep(0.5)

    async with anyio.create_task_group() as group:
        group.start_soon(keep_writing)
        refusals = await world.refusals("ids", "queued_by_client")
        group.cancel_scope.cancel()
    assert refusals == {"ids": "denied"}


@virtual
async def test_a_hung_view_in_mutation_mode_fails_alone():
    world = World([ClientZones, ClientCount])
    world.put(parcel(1, seconds=FOR_EVER), parcel(2))
    with anyio.fail_after(2 * MINUTE):
        refusals = await world.refusals()
    assert list(refusals) == ["client_zones"]
    assert "has not returned" in refusals["client_zones"]
    assert world.get(ClientCount).parcels == 2


@virtual
async def test_a_users_sink_whose_check_hangs_holds_up_no_other_build():
    async with world_with_silent_sink("check") as world:
        world.put(parcel(1))
        world.start()
        await until(lambda: world.get(Parcels), within=30)
        assert world.get(Parcels).parcels == 1


@pytest.mark.parametrize(("hung", "name"), [(ByZone, "by_zone"), (labels, "labels")])
@virtual
async def test_a_rebuild_gives_up_on_a_hung_function_and_goes_on_to_its_next_scan(hung, name):
    world = World([hung, Parcels, ClientCount])
    world.put(parcel(1, seconds=FOR_EVER))
    with anyio.fail_after(16 * MINUTE):
        refusals = await world.refusals()
    assert list(refusals) == [name]
    assert "has not returned" in refusals[name]
    assert world.get(Parcels).parcels == world.get(ClientCount).parcels == 1


@virtual
async def test_a_view_that_may_be_refused_holds_up_the_others_only_until_it_is_given_up():
    world = World([Parcels, ByZone])
    world.put(parcel(1, seconds=FOR_EVER), {"PK": "ZONE#north", "SK": "COUNT", "parcels": 7})
    with anyio.fail_after(16 * MINUTE):
        refusals = await world.refusals()
    assert "has not returned" in refusals["by_zone"]
    # The old handler that wrote that row may keep the other view too.
    assert "started together with by_zone" in refusals["parcels"]
    assert world.get(Parcels) is None


@pytest.mark.parametrize(
    ("hung", "name", "within"), [(ByZone, "by_zone", 16 * MINUTE), (waits, "waits", MINUTE)]
)
@virtual
async def test_a_hung_build_from_streams_does_not_stop_the_outbox_from_being_trimmed(hung, name, within):
    world = ClientWorld([FromOutbox, hung])
    world.put(parcel(1, seconds=FOR_EVER))
    node = world.start()
    await until(lambda: node.report("from_outbox").lanes)
    await world.client().create(parcel(2))
    assert world.outbox_rows()
    await until(lambda: not world.outbox_rows(), within, every=1)
    await anyio.sleep(10)
    status = await world.status(name)
    assert "has not returned" in status.reason + status.slow
    assert not status.holds_outbox


@virtual
async def test_a_hung_load_from_the_outbox_keeps_its_rows_and_is_named():
    @tr.consumer(Parcel, source="outbox")
    async def queued(change):
        await anyio.sleep(change.new.seconds)

    world = ClientWorld([FromOutbox, queued])
    world.put(parcel(1, seconds=FOR_EVER))
    node = world.start()
    await until(lambda: node.report("from_outbox").lanes)
    await world.client().create(parcel(2))
    await anyio.sleep(MINUTE)
    assert len(world.outbox_rows()) == 1
    assert (await world.status("queued")).holds_outbox
