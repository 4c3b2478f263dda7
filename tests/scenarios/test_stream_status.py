"""A stream that is being switched on or off, or that cannot be reached although DynamoDB can."""

import anyio
import pytest

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.tables import check_logs
from tailrace.admin.init import SetupWarning, initialize
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.transport import STREAM_OPERATIONS
from tailrace.errors import SetupError, Transient
from tests.scenarios.models import Takings, counted, recorder, sale, takings_are_exact, traffic
from tests.scenarios.stream_helpers import assert_current, failing
from tests.support.world import DAY, Link, World, refusal, until, virtual

UNREACHABLE = failing(STREAM_OPERATIONS, Transient("cannot connect to streams.example"))


def enabling_for(seconds, models=(Takings,)):
    world = World(list(models))
    world.set_stream(None)
    world.store.quirks.stream_switch_delay = lambda table: seconds
    world.set_stream("NEW_AND_OLD_IMAGES")
    return world


def command_app(world):
    """Returns an `App` that gives up on a failing call as a command does."""
    return world.app().with_connection(Dynamo(Link(world, "command"), patience=10))


async def init_warnings(app):
    return [str(step.error) async for step in initialize(app) if isinstance(step, SetupWarning)]


def unready(node):
    return "\n".join(node.worker.report().unready)


@pytest.mark.parametrize("builder", ["job", "rebuild", "worker"])
@virtual
async def test_a_backfill_waits_for_an_enabling_stream_and_misses_no_write(builder):
    world = enabling_for(60)
    application = traffic(world, ids=2000)

    if builder == "job":
        assert await world.catch_up()
    elif builder == "rebuild":
        await world.rebuild()
    else:
        await world.running(within=90)
    application.kill()

    assert await world.catch_up()
    assert takings_are_exact(world)
    assert (await world.status("takings")).generation == 1


@virtual
async def test_a_worker_is_not_ready_while_the_stream_is_enabling():
    notify, seen = recorder(backfill=False)
    world = enabling_for(60, [notify])
    node = world.start()
    await anyio.sleep(30)
    assert "still ENABLING" in unready(node)
    assert not node.report("notify").paused

    assert await until(lambda: not unready(node)) >= 30
    world.put(sale(1))
    await until(lambda: seen)


@pytest.mark.parametrize("command", ["init", "verify"])
@virtual
async def test_init_and_verify_wait_for_an_enabling_stream(command):
    world = enabling_for(60)
    if command == "init":
        assert await init_warnings(world.app()) == []
    else:
        assert await world.drift() == {}
    assert world.stream.status == "ENABLED"


@virtual
async def test_a_stream_that_streams_does_not_know_yet_is_waited_for():
    world = enabling_for(0)
    world.intercept = failing(STREAM_OPERATIONS, refusal("ResourceNotFoundException"))
    node = world.start(until_caught_up=True)
    await anyio.sleep(20)
    world.intercept = None
    await node.process.wait()
    assert node.succeeded


@virtual
async def test_every_command_gives_up_on_a_stream_that_stays_enabling():
    world = enabling_for(DAY)
    with anyio.fail_after(4 * 320):
        assert "still ENABLING" in (await world.refusals())["takings"]
        assert "still ENABLING" in (await init_warnings(world.app()))[0]
        with pytest.raises(SetupError, match="still ENABLING"):
            await world.verify()
        node = world.start(until_caught_up=True)
        await node.process.wait()
    assert not node.succeeded
    assert "still ENABLING" in node.report("takings").paused


@virtual
async def test_check_names_a_stream_that_is_enabling():
    world = enabling_for(60)
    findings = Findings()
    await check_logs(
        world.app(),
        {world.table: world.store.call("DescribeTable", TableName=world.table)["Table"]},
        findings,
    )
    assert any("still ENABLING" in finding.message for finding in findings.found)


@virtual
async def test_a_stream_that_is_disabling_stops_workers_and_commands_with_the_cause():
    world = World([Takings])
    node = await world.running()
    world.store.quirks.stream_switch_delay = lambda table: 600
    world.set_stream(None)
    world.put(sale("missed"))

    await until(lambda: "DISABLING" in node.report("takings").paused, within=5)
    with anyio.fail_after(30):
        assert "DISABLING" in (await world.refusals())["takings"]
        with pytest.raises(SetupError, match="DISABLING"):
            await world.verify()
        assert not await world.catch_up()

    await anyio.sleep(600)
    world.set_stream("NEW_AND_OLD_IMAGES")
    await anyio.sleep(60)
    assert "still ENABLING" in unready(node)
    await until(lambda: node.report("takings").paused.startswith("gap"), within=600, every=1)
    await world.rebuild()
    await anyio.sleep(10)
    assert counted(world) == 1
    await assert_current(world, node)


@virtual
async def test_a_stream_that_is_disabled_during_the_scan_fails_the_build():
    world = World([Takings])

    async def disable(name, operation, body):
        if operation == "Scan" and world.table.encode() + b'"' in body:
            world.set_stream(None)

    world.intercept = disable
    with anyio.fail_after(30):
        assert "DISABLED" in (await world.refusals())["takings"]


@pytest.mark.parametrize("built", [False, True])
@virtual
async def test_a_worker_that_starts_without_streams_is_never_ready_and_says_why(built):
    world = World([Takings])
    if built:
        await world.rebuild()
    world.put(sale(1))
    world.intercept = UNREACHABLE
    node = world.start()
    for _ in range(40):
        await anyio.sleep(0.5)
        assert unready(node)
    assert "cannot connect to streams.example" in unready(node)

    await anyio.sleep(90)
    assert "cannot connect to streams.example" in (await world.status("takings")).reason
    assert not node.worker.report().wedged

    world.intercept = None
    await until(lambda: counted(world) == 1, within=15)
    await anyio.sleep(5)
    await assert_current(world, node)


@virtual
async def test_workers_that_lose_streams_are_not_ready_even_if_they_hold_no_shard():
    world = World([Takings])
    nodes = [await world.running("a"), world.start("b")]
    await anyio.sleep(20)
    assert not nodes[1].shards()
    assert not any(map(unready, nodes))

    world.intercept = UNREACHABLE
    world.put(sale(1))
    await until(lambda: all("cannot connect" in unready(node) for node in nodes), within=30)
    await anyio.sleep(300)
    assert not any(node.report("takings").paused for node in nodes)

    world.intercept = None
    await until(lambda: counted(world) == 1 and not any(map(unready, nodes)), within=15)


@pytest.mark.parametrize("lost", ["at once", "during the backfill", "while following"])
@virtual
async def test_a_job_without_streams_ends_with_the_cause(lost):
    world = World([Takings])
    if lost == "while following":
        await world.rebuild()
    node = world.start(until_caught_up=True)
    if lost != "at once":
        await until(lambda: node.calls["Scan"] > 1 or node.calls["GetRecords"], every=0.001)
    world.intercept = UNREACHABLE

    with anyio.fail_after(120):
        await node.process.wait()

    assert not node.succeeded
    assert "cannot connect to streams.example" in node.report("takings").paused


@virtual
async def test_a_job_outlasts_an_outage_of_dynamodb_and_streams_together():
    world = World([Takings])
    await world.rebuild()
    node = world.start(until_caught_up=True)
    await until(lambda: node.calls["GetRecords"], every=0.001)

    async def down(name, operation, body):
        raise Transient("no network")

    world.intercept = down
    await anyio.sleep(900)
    world.intercept = None
    await node.process.wait()
    assert node.succeeded


@virtual
async def test_init_warns_that_streams_cannot_be_reached():
    world = World([Takings])
    world.intercept = UNREACHABLE
    with anyio.fail_after(20):
        (warning,) = await init_warnings(command_app(world))
    assert "cannot connect to streams.example" in warning
