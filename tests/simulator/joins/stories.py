"""What happens in the middle of a run, while the faults go on."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial
from typing import NamedTuple

from tailrace.admin.commands import Command
from tailrace.runtime.view_upkeep import ViewUpkeep
from tailrace.runtime.worker import Worker
from tailrace.state.fleet import read_fleet
from tests.simulator.joins import duels
from tests.simulator.joins.definitions import CASCADES, JOINS, key_in, table_of
from tests.simulator.joins.drift import plant_drift
from tests.simulator.joins.simulation import JoinSimulation
from tests.simulator.joins.world import JoinWorld
from tests.simulator.scenarios import alarms_in, run_repair, run_verify
from tests.support.virtual_time import current_process

_HOUR = 3600


def draw_simulation(seed):
    """Returns the run that a seed stands for."""
    world = JoinWorld(seed)
    kinds = [kind for kind, story in STORIES.items() if story.suits(world)]
    (kind,) = world.rng.choices(kinds, weights=[STORIES[kind].weight for kind in kinds])
    simulation = JoinSimulation(world, kind, STORIES[kind].run)
    if kind in ("brawl", "arrival together"):
        world.leaseless = True
        simulation.worker_count = 2
    return simulation


async def _races(simulation):
    """Bursts of writes, with slow calls between their steps. Each is checked before the next."""
    world = simulation.world
    world.faults.rates |= {"slow call": simulation.rng.choice([0.03, 0.1])}
    for _ in range(3):
        simulation.meddlings_left = simulation.rng.choice([0, 2, 4])
        earlier = _watched_rows(world)
        await simulation.burst()
        if earlier and simulation.rng.random() < 0.3:
            _damage_row(world, earlier)
        await simulation.come_right()


def _watched_rows(world):
    """Returns a lone join's rows by key, if their table's stream shows it what others do to them."""
    if not _is_alone_among(JOINS)(world) or world.layout.rows not in world.streamed_tables:
        return {}
    (name,) = world.names
    return {key: world.item(name, key) for key in map(key_in, world.tables.of_kind(name))}


def _damage_row(world, earlier):
    """Someone deletes a row, or writes back what they read of it earlier."""
    key = world.rng.choice(list(earlier))
    if key in world.tables.rows:
        world.change(world.names[0], key, world.rng.choice([None, earlier[key]]))
        world.count("row of a join damaged")


async def _brawl(simulation):
    """Every worker is on every shard. They crash and freeze as they write, while shards roll over."""
    world = simulation.world
    rng = simulation.rng
    world.faults.rates |= {"crash": rng.choice([0, 0.02]), "freeze": 0.02, "slow call": rng.choice([0, 0.05])}
    for _ in range(2):
        await simulation.burst()
        if rng.random() < 0.4:
            world.roll_every_shard()
        await simulation.burst()
        await asyncio.sleep(rng.uniform(0, 2))


async def _rebuild(simulation):
    """One or two rebuilds run under traffic, and may crash or freeze at any step. So may the old workers."""
    world = simulation.world
    rng = simulation.rng
    await simulation.traffic(seconds=1)
    if rng.random() < 0.4:
        world.monitor.on_new_generation = partial(_wake_soon, world)
    for _ in range(rng.choice([1, 1, 2])):
        if rng.random() < 0.5:
            await simulation.burst()
            await asyncio.sleep(rng.uniform(0, 1))
            world.freeze_workers()
            world.count("old worker frozen over a rebuild")
            await world.application.remove_parent()
            simulation.worker_count = rng.choice([0, 1])
        app = world.new_app(mortal=True)
        simulation.rebuilds.append(world.start("rebuild", Command(app).rebuild, app.projections))
        await simulation.traffic(seconds=rng.uniform(0, 4))
    for name in filter(CASCADES.__contains__, world.names):
        await simulation.wait_for_rebuilds()
        await world.application.write(CASCADES[name].reference.child)  # which may need an older tombstone


async def _last_gasp(simulation):
    """A worker freezes in a fan-out, and goes on just as a rebuild fences it. Its writes show late."""
    world = simulation.world
    world.faults.calm = True
    await simulation.burst()
    await simulation.come_right()
    simulation.worker_count = 0  # none takes its place
    world.store.on_look = partial(_freeze_at_look, world)
    await simulation.traffic(seconds=3)
    await simulation.burst()
    world.faults.rates = dict.fromkeys(world.faults.rates, 0)
    world.faults.late_step_rate = 0.7
    world.faults.calm = False
    world.store.on_look = lambda _: 0
    world.freeze_workers()
    world.monitor.on_new_generation = partial(_wake_soon, world)
    app = world.new_app()
    await Command(app).rebuild(app.projections)


def _freeze_at_look(world, _):
    current_process().freeze()
    world.faults.frozen.append(current_process())
    return 0


def _wake_soon(world):
    """Has old workers and their late writes come back just as they are being fenced."""
    world.count("old workers woken as a generation begins")
    loop = asyncio.get_running_loop()
    loop.call_later(world.rng.uniform(0, 0.03), world.faults.wake_everything, context=Context())


async def _verify(simulation):
    """A verify runs under traffic, and must find no drift."""
    world = simulation.world
    traffic = world.start("application", simulation.traffic, 6)
    await asyncio.sleep(simulation.rng.uniform(0, 2))
    verdicts = await run_verify(world)
    assert not any(verdict.drift for verdict in verdicts), f"false alarm: {alarms_in(verdicts)}"
    await traffic.wait()


async def _repair(simulation):
    """Drift is planted in tables at rest. A verify must find it, and a repair under traffic put it right."""
    world = simulation.world
    await simulation.burst()
    simulation.stop_traffic_and_chaos()
    world.faults.calm = True
    world.faults.wake_everything()
    await asyncio.sleep(5)  # for the writes that are on their way
    await simulation.drain()
    simulation.require_exact()
    if not plant_drift(world):
        return
    verdicts = await run_verify(world)
    drifted = {verdict.projection for verdict in verdicts if verdict.drift}
    wrong = {key if isinstance(key, str) else key[0] for key in world.wrong()}
    assert drifted == wrong, f"verify found {alarms_in(verdicts)}, and wrong are {world.wrong()}"
    # A projection that reads the spoiled row would be given an old image that it has never seen.
    traffic = world.start("application", simulation.traffic, 3 if len(world.names) == 1 else 0)
    await run_repair(world, verdicts)
    await traffic.wait()


async def _obstacle(simulation):
    """Someone's item stands where a pair's row belongs. It must stay, and the row come once it has gone."""
    world = simulation.world
    (name,) = world.names
    await simulation.burst()
    simulation.stop_traffic_and_chaos()
    world.faults.calm = True
    await simulation.drain()
    if not (rows := world.tables.of_kind(name)):
        return
    key = key_in(world.rng.choice(rows))
    sources = {(kind, key_in(row)) for kind in ("Follow", "Post") for row in world.tables.of_kind(kind)}
    items = {source: world.item(*source) for source in sorted(sources)}
    for source in items:
        world.change(*source, None)
    await simulation.drain()
    foreign = {"PK": {"S": key[0]}, "SK": {"S": key[1]}, "theirs": {"S": "yes"}}
    world.change(name, key, dict(foreign))
    for source, item in items.items():
        world.change(*source, item)
    await simulation.drain()
    assert world.item(name, key) == foreign, "a row replaced someone's item"
    letters = world.oracle.wrong_letters(world.names)
    assert letters.get("needless") == {(name, key)}, f"the blocked row has no letter: {letters}"
    world.count("blocked row")
    world.change(name, key, None)


async def _stand_still(simulation):
    """Ends the faults, and freezes every worker until the end of the run, some in the middle of a step."""
    world = simulation.world
    await asyncio.sleep(world.rng.uniform(0, 2))
    simulation.stop_traffic_and_chaos()
    world.faults.calm = True
    for _ in range(2):  # the end of an earlier, short freeze may thaw one
        world.freeze_workers()
        await asyncio.sleep(9)


async def _outage(simulation):
    """Every worker stands still for about a day, while the stream is trimmed."""
    world = simulation.world
    rng = simulation.rng
    await simulation.burst()
    await _stand_still(simulation)
    hours = rng.choice([22, 26, 60])
    for _ in range(2):
        await simulation.burst()
        if rng.random() < 0.7:
            world.reshape_stream()
        await asyncio.sleep(hours * _HOUR / 2)
    if hours < 24:
        return
    world.count("trimming")
    simulation.lossless = False
    world.monitor.gone.clear()  # the gap may hide their removal
    world.monitor.backfilled = False
    if not world.settings.rebuild_on_gap:
        app = world.new_app()
        assert not await Worker(app, "after").run(until_caught_up=True), "a gap went unnoticed"
        errors = await Command(app).rebuild(app.projections)
        assert not any(errors.values())


async def _next_day(simulation):
    """Children come 22 hours after their parent went, and are read at 25. Only then may its tombstone go."""
    world = simulation.world
    await simulation.burst()
    await world.application.remove_parent()
    await _stand_still(simulation)
    await asyncio.sleep(22 * _HOUR)
    await simulation.drain()
    (name,) = world.names
    child = CASCADES[name].reference.child
    stream = world.store.stream(table_of(child, world.layout))
    # A sweep must also wait for a shard that no lane has opened, while the others have gone ahead.
    stream.rollover(world.rng.choice(stream.open_shards), listed_after=3 * _HOUR + 25)
    for _ in range(4):
        await world.application.write(child)
    if world.oracle.wrong_rows(world.names):
        world.count("late child")
    await asyncio.sleep(3 * _HOUR)
    old = [one for one in world.tables.in_state("TOMBSTONE#") if one["at"] < world.store.clock() - 24 * _HOUR]
    sweeper = world.start("sweeper", _keep_sweeping, world)
    await simulation.drain()
    sweeper.kill()
    simulation.is_drained = True
    simulation.require_exact()
    await _sweep(world.new_app())
    left = [one for one in world.tables.in_state("TOMBSTONE#") if one in old]
    assert not left, f"tombstones outlived their day: {left}"
    if old:
        world.count("tombstone swept")


async def _keep_sweeping(world):
    """A leader's sweep may come at any moment."""
    app = world.new_app()
    while True:
        await asyncio.sleep(6)
        await _sweep(app)


async def _sweep(app):
    await ViewUpkeep(app).sweep(await read_fleet(await app.state()))


def _any(world):
    return True


def _on_streams(world):
    return world.source == "streams"


def _is_alone_among(projections):
    return lambda world: _on_streams(world) and len(world.names) == 1 and world.names[0] in projections


class _Story(NamedTuple):
    run: Callable
    weight: int
    suits: Callable = _any


STORIES = {
    "races": _Story(_races, 12),
    "brawl": _Story(_brawl, 6),
    "rebuild": _Story(_rebuild, 8),
    "verify": _Story(_verify, 3),
    "repair": _Story(_repair, 2),
    "outage": _Story(_outage, 1, _on_streams),
    "late records": _Story(_rebuild, 1, _on_streams),
    "last gasp": _Story(_last_gasp, 2, _is_alone_among(JOINS)),
    "obstacle": _Story(_obstacle, 2, _is_alone_among(JOINS)),
    "next day": _Story(_next_day, 2, _is_alone_among(CASCADES)),
    "move under a sweep": _Story(duels.move_under_a_sweep, 3, _is_alone_among(["timeline"])),
    "arrival together": _Story(duels.arrival_together, 2, _is_alone_among(["timeline"])),
    "child gone under a purge": _Story(duels.child_gone_under_a_purge, 3, _is_alone_among(["user_posts"])),
    "removals before a rebuild": _Story(duels.removals_before_a_rebuild, 3, _is_alone_among(["user_posts"])),
}
