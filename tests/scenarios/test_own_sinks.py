"""A user's own sink that fails in ways which the protocol does not foresee."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

import tailrace as tr
from tailrace.admin.check.live import check_deployment
from tailrace.sinks.custom import open_guarded_sink
from tailrace.testing.memory_sink import MemorySink
from tests.scenarios.models import Takings, counted, mirror, sale
from tests.support.misbehaving import SECRET, every_odd_error, raise_odd
from tests.support.world import World, until, virtual


class OwnSink(MemorySink):
    """Calls `act` with the name of each step, before it takes it."""

    act = staticmethod(lambda step: None)

    async def check(self):
        self.act("check")

    async def write(self, batch):
        self.act("write")
        return await super().write(batch)

    async def documents(self, generation, ids=None):
        self.act("documents")
        async for found in super().documents(generation, ids):
            yield found


@pytest.fixture
def own(monkeypatch):
    """The sink that this module's factory gives."""
    sink = OwnSink()
    monkeypatch.setitem(globals(), "SINK", sink)
    return sink


SINK = None


@asynccontextmanager
async def factory(destination):
    async def keep_alive():
        while True:
            await asyncio.sleep(1)
            SINK.act("background")

    SINK.act("open")
    async with anyio.create_task_group() as group:
        group.start_soon(keep_alive)
        yield SINK
        group.cancel_scope.cancel()
    SINK.act("close")


@asynccontextmanager
async def world_with_own_sink():
    world = World([Takings, mirror], sinks={"memory": {"type": f"{__name__}:factory"}})
    async with open_guarded_sink(world.app().destination(world.plan.projections["mirror"])) as sink:
        world.sinks["mirror"] = sink
        yield world


def failing_at(failing_step, odd):
    def act(step):
        if step == failing_step:
            raise_odd(odd)

    return act


@every_odd_error
@virtual
async def test_a_factory_that_fails_is_a_usage_error(own, odd):
    own.act = failing_at("open", odd)
    with pytest.raises(tr.UsageError, match="Sink memory cannot be opened: its code raised"):
        async with world_with_own_sink():
            pass


@every_odd_error
@virtual
async def test_a_failing_write_pauses_its_projection_alone_and_loses_nothing(own, odd):
    async with world_with_own_sink() as world:
        node = await world.running()
        own.act = failing_at("write", odd)
        world.put(sale(1))
        await until(lambda: world.state_is("mirror", "paused"), every=1)
        assert node.report("mirror").paused.startswith("the sink raised ")
        assert counted(world) == 1

        own.act = failing_at("close", odd)
        await until(lambda: own.shown, within=120, every=1)
        assert await world.drift() == {}


@every_odd_error
@virtual
async def test_check_and_verify_report_it(own, odd):
    async with world_with_own_sink() as world:
        await world.rebuild()
        own.act = failing_at("check", odd)
        (problem,) = (await check_deployment(world.app())).problems
        assert problem.startswith("the sink of mirror: the sink raised ")
        own.act = failing_at("documents", odd)
        verdicts = await world.verify()
        assert verdicts["mirror"].unreadable
        assert "the sink raised " in verdicts["mirror"].skipped
        assert not verdicts["takings"].skipped


@virtual
async def test_a_sink_whose_own_task_exits_is_opened_again(own):
    async with world_with_own_sink() as world:
        node = await world.running()
        own.act = failing_at("background", "exit")
        await anyio.sleep(2)
        steps = []
        own.act = steps.append
        world.put(sale(1))
        await until(lambda: node.report("mirror").paused)
        assert "SystemExit" in node.report("mirror").paused
        await until(lambda: own.shown)
        assert steps.count("open") == 1


@virtual
async def test_a_network_error_is_retried_and_a_message_loses_the_batch_s_values(own):
    def down(step):
        if step == "write":
            raise error

    async with world_with_own_sink() as world:
        await world.running()
        error = ConnectionResetError(SECRET)
        own.act = down
        world.put(sale(SECRET))
        await until(lambda: world.state_is("mirror", "retrying"), every=1)
        assert (await world.status("mirror")).reason.endswith("the sink raised ConnectionResetError")

        error = tr.SetupError(f"no room for SALE#{SECRET}")
        await until(lambda: world.state_is("mirror", "paused"), every=1)
        assert (await world.status("mirror")).reason == "no room for <value>"
