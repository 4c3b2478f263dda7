"""What happens in the middle of a run, while the traffic and the faults go on."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

from tailrace.admin.commands import Command
from tailrace.admin.status.reading import read_status
from tailrace.runtime.worker import Worker
from tailrace.state.generations import set_disabled
from tests.simulator.application import ANNEX
from tests.simulator.checks import wrong_rows
from tests.simulator.drift import plant_drift
from tests.simulator.simulation import Simulation
from tests.simulator.world import World


def draw_simulation(seed):
    """Returns the run that a seed stands for."""
    world = World(seed)
    kinds = [kind for kind in _SCENARIOS if world.source == "streams" or kind != "late records"]
    (kind,) = world.rng.choices(kinds, weights=[_SCENARIOS[kind].weight for kind in kinds])
    run = _SCENARIOS[kind].run
    if world.has_several_tables and world.source == "streams" and world.rng.random() < 0.2:
        kind, run = "gap in one log", _gap_in_one_log
    simulation = Simulation(world, kind, run)
    if kind == "brawl":
        world.leaseless = True
        world.count("run with no leases")
        simulation.worker_count = world.rng.choice([1, 2, 3])
    elif kind == "races":
        world.crowd_one_row()
        simulation.worker_count = 3
    return simulation


async def _follow(simulation):
    """Workers follow the log. The sink may go down, or a projection be disabled for a while."""
    world = simulation.world
    rng = simulation.rng
    await asyncio.sleep(rng.uniform(1, 5))
    views = [name for name in world.names if name not in ("mirror", "notifier")]
    if "mirror" in world.names and views and rng.random() < 0.5:
        await _sink_outage(simulation, views)
    elif rng.random() < 0.15:
        state = await world.new_app().state()
        name = rng.choice(world.names)
        world.faults.rates["late duplicate"] = 0  # a late "disable" would be obeyed, and rightly
        await set_disabled(state, name, disabled=True)
        await asyncio.sleep(rng.uniform(1, 6))
        await set_disabled(state, name, disabled=False)
        world.count("disable and enable")
    await asyncio.sleep(rng.uniform(3, 8))


async def _sink_outage(simulation, views):
    world = simulation.world
    world.documents.down = True
    world.count("sink outage")
    await asyncio.sleep(5)
    simulation.stop_traffic_and_chaos()
    world.faults.calm = True
    world.start_worker(mortal=False)
    await _require_right_within(world, 120, "the views did not get past a dead sink", views)
    world.documents.down = False


async def _no_leases(simulation):
    """Every worker is on every shard, and they crash and freeze as they write."""
    world = simulation.world
    rng = simulation.rng
    world.faults.rates |= {"crash": rng.choice([0, 0.04]), "freeze": 0.05, "slow call": rng.choice([0, 0.1])}
    world.application.entry_share = 0.9
    for _ in range(rng.randint(1, 3)):
        await asyncio.sleep(rng.uniform(1, 3))
        if rng.random() < 0.6:
            world.roll_every_shard()
    await asyncio.sleep(rng.uniform(0, 4))
    if "closer" in world.names and world.source == "streams":
        await _crash_before_publishing(simulation)


async def _crash_before_publishing(simulation):
    """Whoever folds the last change to a sparse row dies, so only a replay can publish it."""
    world = simulation.world
    simulation.stop_traffic_and_chaos()
    await asyncio.sleep(3)
    world.faults.crashes_after_shadows = True
    await world.application.put_entry(9, amount=1, author="last", st="closed")
    await asyncio.sleep(5)
    world.faults.crashes_after_shadows = False


async def _races(simulation):
    """Several shards send bursts into one list. Each is checked, before the next can repair it."""
    world = simulation.world
    rng = simulation.rng
    world.faults.rates |= {"slow call": 0.15, "crash": 0, "freeze": 0}
    for _ in range(5):
        for _ in range(rng.randint(2, 6)):
            await world.application.write()
            await asyncio.sleep(rng.choice([0, 0.5]))
        await asyncio.sleep(3)
        await _require_right_within(world, 300, "a burst did not end exact")
    if world.names == ("podium",) and world.source == "streams":
        await _remove_the_reserve_during_a_refill(world)


async def _remove_the_reserve_during_a_refill(world):
    """Removes a list's best entry, and then the one that a slow refill has read to replace it.

    The second removal leaves the list looking the same.
    """
    application = world.application
    world.faults.calm = True
    world.faults.slow_refills = True
    for turn in (1, 2):
        ranks = world.rng.sample(range(9), 3)
        keys = [await application.put_entry(rank, amount=100 * turn + rank) for rank in ranks]
        await _require_right_within(world, 300, "the list did not fill")
        reserve, _, best = sorted(keys, key=lambda key: key["SK"])
        await application.delete(best)
        await asyncio.sleep(world.rng.uniform(2, 4))
        await application.delete(reserve)
        await asyncio.sleep(6)
        await _require_right_within(world, 60, "a refill kept a removed entry")
    world.faults.slow_refills = False


async def _rebuild(simulation):
    """One or two rebuilds run, and may crash or freeze at any step."""
    world = simulation.world
    rng = simulation.rng
    for _ in range(rng.choice([1, 1, 2])):
        await asyncio.sleep(rng.uniform(0, 4))
        app = world.new_app(mortal=True)
        simulation.rebuilds.append(world.start("rebuild", Command(app).rebuild, app.projections))
        world.count("rebuild")
    await asyncio.sleep(rng.uniform(5, 10))


async def _late_records(simulation):
    """A rebuild runs while some records reach the stream later than the settle time."""
    simulation.world.count("record later than the settle time")
    await _rebuild(simulation)


async def _verify(simulation):
    """A verify runs under traffic, and must find nothing."""
    await asyncio.sleep(simulation.rng.uniform(0, 3))
    alarms = alarms_in(await run_verify(simulation.world))
    assert not alarms, f"false alarm: {alarms}"
    simulation.world.count("verify under traffic")


async def _repair(simulation):
    """Some rows are spoiled. A verify must find those and no others, and a repair put them right."""
    world = simulation.world
    rng = simulation.rng
    await asyncio.sleep(rng.uniform(1, 4))
    # A row that is deleted and made again restarts its revision, which old writes could then match.
    world.faults.rates["late duplicate"] = 0
    planted = {plant_drift(world) for _ in range(rng.randint(1, 3))}
    verdicts = await run_verify(world)
    alarms = alarms_in(verdicts)
    assert alarms.keys() <= planted, f"false alarm: {alarms}, having planted {planted}"
    world.count("verify under traffic")
    repairs_under_traffic = rng.random() < 0.5
    if repairs_under_traffic:
        await run_repair(world, verdicts)
    simulation.stop_traffic_and_chaos()
    world.faults.calm = True
    await simulation.drain()

    missed = set(wrong_rows(world))
    if any(name == "author_stats" for name, *_ in missed):
        # Leaders follows that view's rows as they stand, so drift there shows here until it is repaired.
        missed.discard(("leaders", "LEADERS", "ALL"))
    if not repairs_under_traffic:
        missed -= alarms.keys()
    if missed:
        # Drift can make a row look right, until a change that was still on its way is applied.
        assert missed <= planted - alarms.keys(), f"{missed} is still wrong: {wrong_rows(world)}"
        verdicts = await run_verify(world)
        assert missed <= alarms_in(verdicts).keys(), f"verify missed {missed}: {wrong_rows(world)}"
        world.count("drift that only a second verify found")
    if missed or not repairs_under_traffic:
        await run_repair(world, verdicts)


async def _freeze_every_worker(simulation):
    world = simulation.world
    await asyncio.sleep(simulation.rng.uniform(1, 5))
    simulation.stop_traffic_and_chaos()
    await asyncio.sleep(3)
    processes = [started.process for started in world.workers]
    for process in processes:
        process.freeze()
    world.faults.frozen += processes
    await asyncio.sleep(10)
    for process in processes:
        process.freeze()  # the end of an earlier, short freeze may have thawed it


async def _gap_in_one_log(simulation):
    """One table's stream loses records. Its readers must say so, and all others go on as they were."""
    world = simulation.world
    await _freeze_every_worker(simulation)
    world.faults.calm = True
    simulation.lossless = False
    world.count("gap in one log")
    await simulation.drain()
    readers = [name for name in world.names if ANNEX in [t.name for t in world.plan.projections[name].tables]]
    others = [name for name in world.names if name not in readers]
    generations = [world.projection_item(name)["generation"] for name in others]

    stream = world.store.stream(ANNEX)
    await world.application.write_extra()
    for shard in stream.open_shards:
        stream.rollover(shard)
    stream.trim()
    for _ in range(4):
        await world.application.write()
    await asyncio.sleep(10)

    app = world.new_app()
    caught_up = await Worker(app, "after").run(until_caught_up=True)
    assert caught_up == world.settings.rebuild_on_gap, "a gap went unnoticed, or was not rebuilt"
    if not caught_up:
        status = await read_status(app)
        stopped = [one.name for one in status.projections if "tailrace rebuild" in one.reason]
        assert sorted(stopped) == readers, status.projections
    if others:
        assert not wrong_rows(world, others), f"a gap held up others: {wrong_rows(world, others)}"
        assert [world.projection_item(name)["generation"] for name in others] == generations
    if not caught_up:
        errors = await Command(app).rebuild([world.plan.projections[name] for name in readers])
        assert not any(errors.values())


async def _outage(simulation):
    """Every worker stands still for about a day or longer, while the stream is trimmed."""
    world = simulation.world
    rng = simulation.rng
    await _freeze_every_worker(simulation)
    hours = rng.choice([22, 26, 60])
    for _ in range(4):
        await world.application.write()
        if rng.random() < 0.7 and world.source == "streams":
            world.reshape_stream()
        await asyncio.sleep(hours * 3600 / 4)
    world.faults.calm = True
    reads_only_the_outbox = not world.streamed_tables
    simulation.lossless = hours < 24 or reads_only_the_outbox
    if simulation.lossless:
        world.count("outage with nothing lost")
        return
    world.count("trimming")
    if not world.settings.rebuild_on_gap:
        await _require_gap_noticed_and_rebuild(world)


async def _require_gap_noticed_and_rebuild(world):
    app = world.new_app()
    assert not await Worker(app, "after").run(until_caught_up=True), "a gap went unnoticed"
    status = await read_status(app)
    for projection in status.projections:
        asks_for_rebuild = "tailrace rebuild" in projection.reason
        assert asks_for_rebuild or not wrong_rows(world, [projection.name]), projection
    errors = await Command(app).rebuild(app.projections)
    assert not any(errors.values())


async def _require_right_within(world, seconds, problem, names=None):
    await world.require_eventually(lambda: not wrong_rows(world, names), seconds, problem)


async def run_verify(world):
    """Verifies again if it says that it was behind, as workers without credentials or capacity can be."""
    for _ in range(5):
        app = world.new_app()
        verdicts = await Command(app).verify(app.projections)
        if not (world.faults.account.can_stop_workers and any(verdict.behind for verdict in verdicts)):
            break
    return verdicts


def alarms_in(verdicts):
    """Returns the differences that a verify found, keyed as `wrong_rows` keys them."""
    alarms = {}
    for verdict in verdicts:
        for difference in verdict.differences:
            if verdict.projection == "mirror":
                key = map(unquote, difference.key["id"].split(":"))
            else:
                key = difference.key.values()
            alarms[verdict.projection, *key] = difference
    return alarms


async def run_repair(world, verdicts):
    for _ in range(5):
        # A planted stray row has no stamp, and so is no one's to delete unasked.
        errors = await Command(world.new_app(), adopt=True).repair(verdicts)
        if not any(errors.values()):
            break
    if errors:  # it names each projection that was repaired, with or without an error
        world.count("repair")


class _Scenario(NamedTuple):
    run: Callable
    weight: int


_SCENARIOS = {
    "follow": _Scenario(_follow, weight=4),
    "brawl": _Scenario(_no_leases, weight=4),
    "races": _Scenario(_races, weight=2),
    "rebuild": _Scenario(_rebuild, weight=5),
    "verify": _Scenario(_verify, weight=3),
    "repair": _Scenario(_repair, weight=2),
    "outage": _Scenario(_outage, weight=1),
    "late records": _Scenario(_late_records, weight=1),
}
