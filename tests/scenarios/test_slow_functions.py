"""A slow computed field or mapper in a lane holds up only its own projection."""

import anyio
import pytest

import tailrace as tr
from tailrace import Attr
from tests.support.virtual_time import spend
from tests.support.world import World, until, virtual

SLOW_SECONDS = 0.02
visits = tr.Table("visits", pk="PK", sk="SK")


class Visit(tr.Entity, table=visits, pk="SITE#{site}", sk="VISIT#{id}"):
    site: Attr[str]
    id: Attr[str]
    seconds: Attr[int]  # that the computed field takes, or 0 for the usual time

    @tr.computed
    def label(self) -> str:
        spend(self.seconds or SLOW_SECONDS)
        return self.id.upper()


class Plain(tr.View, pk="PLAIN#{site}", sk="COUNT"):
    site = tr.key(Visit.site)
    visits = tr.count(Visit)


class Labelled(tr.View, pk="LABELLED#{site}", sk="COUNT"):
    site = tr.key(Visit.site)
    visits = tr.count(Visit, where=Visit.label.truthy())
    last = tr.latest(Visit.label, by=Visit.id)


@tr.projector(Visit, sink="memory")
def mapped(visit: Visit) -> dict:
    return {"label": visit.label}


@tr.consumer(Visit, where=Visit.label.truthy())
async def told(change):
    pass


def visit(number, seconds=0):
    return Visit(site="s", id=f"v{number:04}", seconds=seconds)


def count_of(world, view):
    row = world.get(view, site="s")
    return row.visits if row else 0


async def longest_pause(seconds):
    """Returns the longest that the event loop is held up in the next so many seconds."""
    longest = 0
    ends_at = anyio.current_time() + seconds
    while anyio.current_time() < ends_at:
        before = anyio.current_time()
        await anyio.sleep(0.01)
        longest = max(longest, anyio.current_time() - before - 0.01)
    return longest


@pytest.mark.parametrize("slow", [Labelled, mapped, told], ids=["view", "mapper", "consumer"])
@virtual
async def test_a_slow_function_delays_neither_the_loop_nor_another_view(slow):
    world = World([Plain, slow], shards=2)
    await world.running()
    world.put(*map(visit, range(600)))
    assert await longest_pause(4) < SLOW_SECONDS / 2
    assert count_of(world, Plain) == 600
    (name,) = set(world.plan.projections) - {"plain"}
    await until(lambda: world.state_is(name, "running"), every=1)
    status = await world.status(name)
    assert status.lag_seconds > 0
    assert "computed fields or mapper take" in status.slow


@virtual
async def test_a_refill_runs_the_function_off_the_loop_too():
    world = World([Labelled])
    await world.running()
    world.put(*map(visit, range(5)))
    await until(lambda: count_of(world, Labelled) == 5)
    world.delete(visit(4))
    assert await longest_pause(4) < SLOW_SECONDS / 2
    assert world.get(Labelled, site="s").last == "V0003"


@virtual
async def test_a_call_that_takes_an_hour_holds_up_no_other_view_and_no_stop():
    world = World([Plain, Labelled])
    node = await world.running()
    world.put(visit(0, seconds=3600), *map(visit, range(1, 50)))
    await anyio.sleep(30)
    assert count_of(world, Plain) == 50
    assert node.metric("lag_seconds", "labelled") == pytest.approx(30, abs=3)
    with anyio.fail_after(21):
        await node.stop()


@pytest.mark.parametrize("ending", ["kill", "stop"])
@virtual
async def test_a_slow_lane_checkpoints_within_a_page_and_stays_exact(ending):
    world = World([Labelled])
    node = await world.running()
    world.put(*map(visit, range(500)))
    await until(lambda: count_of(world, Labelled) >= 250)
    if ending == "kill":
        node.kill()
    else:
        with anyio.fail_after(2):
            await node.stop()
    assert count_of(world, Labelled) < 500
    (shard,) = (await world.status("labelled")).shards
    assert 150 < shard.checkpoint <= count_of(world, Labelled)
    assert await world.catch_up()
    assert count_of(world, Labelled) == 500
