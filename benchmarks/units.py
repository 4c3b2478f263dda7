"""Read and write units, counted by the store's meter, beside what the cost model predicts."""

import math
import time
from dataclasses import replace
from typing import Any

import anyio

from benchmarks import baselines
from benchmarks.rig import Rig, apply, create_tables, forum, spent
from benchmarks.sizes import Sizes
from benchmarks.workload import ITEMS, TABLE, Change, Workload, require_exact, thread
from tailrace.admin import costs
from tailrace.operators.costs import BACKLOG, FIRST_WRITES, LIVE, UNSHARED, Traffic, Units, busiest_source
from tailrace.plan.projections import ViewPlan
from tailrace.settings import Settings
from tailrace.testing.memory import MemoryDynamo
from tests.support import virtual_time

HEADLINE = "author_stats"
LIVE_RATE = 200
TOLERANCE = 0.2
PRINTED_STEP = 0.01  # `check` prints two decimals
_SEEDED = {"Post": 25}  # items to a row at the start: enough to fill the longest list, or else 5


def _cost(measured: Units, predicted: Units) -> dict[str, Any]:
    return {"measured": measured._asdict(), "predicted": predicted._asdict()}


def mispredicted(cost: dict[str, Any]) -> list[str]:
    """Returns the kinds of unit where `check` is off by over a fifth, and by more than it could print."""
    return [
        kind
        for kind, measured in cost["measured"].items()
        if abs(cost["predicted"][kind] - measured) > max(TOLERANCE * measured, PRINTED_STEP)
    ]


def _changes(workload: Workload, traffic: Traffic) -> list[Change]:
    if traffic.new_rows:
        return workload.creates(range(traffic.rows, traffic.rows + traffic.events))
    if traffic.skew is None:
        return workload.mixed(range(traffic.events))
    return workload.mixed(workload.popular(traffic.events))


def headline(sizes: Sizes) -> dict[str, Any]:
    """Measures `author_stats` alone beside the baselines, with everything that the worker spends."""
    live = Traffic(LIVE_RATE, LIVE_RATE * sizes.live_seconds, sizes.rows)
    cases = {
        "backlog": (Settings(), Traffic(events=sizes.backlog, rows=sizes.rows)),
        "live": (Settings(flush_seconds=1), live),
        "unshared": (
            Settings(),
            Traffic(events=sizes.baseline_events, rows=sizes.baseline_events, skew=None),
        ),
    }
    results: dict[str, Any] = {}
    for case, (settings, traffic) in cases.items():
        fewer = replace(traffic, events=min(traffic.events, sizes.baseline_events))
        results[case] = virtual_time.run(author_stats, settings, traffic) | {"events": traffic.events}
        results[case] |= {handler: baseline(handler, fewer) for handler in baselines.HANDLERS}
    return results


async def author_stats(settings: Settings, traffic: Traffic) -> dict[str, Any]:
    """Returns the measured and the predicted units per event of `author_stats` alone."""
    rig = Rig(settings, [HEADLINE], traffic.shards)
    workload = Workload(traffic.rows)
    await create_tables(rig.store)
    apply(rig.store, workload.writes(workload.creates(range(traffic.rows))))
    async with rig.working():
        if traffic.skew is not None:  # the worker has met these rows before, and so has every shard
            met = [*range(traffic.rows)] + [0] * 8 * (traffic.shards - 1)
            await rig.play(workload.writes(workload.creates(met)))
        await rig.play(workload.writes(_changes(workload, traffic)), traffic.per_second)
        measured = rig.per_event(traffic.events)
    require_exact(workload.wrong_rows(rig.get), "tailrace")
    return _cost(measured, costs.predict(forum().projections[HEADLINE], settings, traffic))


def baseline(handler: str, traffic: Traffic) -> float:
    """Returns a baseline's write units per event. Live, it is handed one second's events at a time."""
    store = MemoryDynamo(time.time)
    workload = Workload(traffic.rows)
    anyio.run(create_tables, store)
    with baselines.consumer("batched", store) as consumer:
        if traffic.skew is not None:
            apply(store, workload.writes(workload.creates(range(traffic.rows))))
            consumer.drain()
        consumer.handler = baselines.HANDLERS[handler]
        changes = _changes(workload, traffic)
        store.meter.reset()
        step = len(changes)
        if traffic.per_second < math.inf:
            step = int(traffic.per_second)
        for start in range(0, len(changes), step):
            apply(store, workload.writes(changes[start : start + step]))
            consumer.drain()
    require_exact(workload.wrong_rows(lambda key: store.get(TABLE, key)), handler)
    return spent(store).write / traffic.events


def views(sizes: Sizes) -> dict[str, Any]:
    """Measures every view of the forum on one worker with default settings, in the cases of `check`."""
    return virtual_time.run(_views, sizes)


async def _views(sizes: Sizes) -> dict[str, Any]:
    rig = Rig(Settings())
    rows = sizes.rows
    await create_tables(rig.store)
    workloads = {entity: Workload(rows, entity) for entity in ITEMS}
    apply(rig.store, (("put", thread(row)) for row in range(2 * rows)))
    for entity, workload in workloads.items():
        apply(rig.store, workload.writes(workload.creates([*range(rows)] * _SEEDED.get(entity, 5))))
    # The first case finds the row cache cold, and leaves it warm for the next two.
    cases = {
        "unshared": replace(UNSHARED, events=rows, rows=rows),
        "backlog": replace(BACKLOG, events=sizes.view_backlog, rows=rows),
        "live": replace(LIVE, events=LIVE_RATE * sizes.live_seconds, rows=rows),
        "first_write": replace(FIRST_WRITES, events=rows, rows=rows),
    }
    every_view = [p for p in forum().projections.values() if isinstance(p, ViewPlan)]
    results: dict[str, Any] = {view.name: {} for view in every_view}
    running = costs.running_projections(forum(), rig.settings)
    async with rig.working():
        for entity, workload in workloads.items():
            fed = [view for view in every_view if busiest_source(view).name == entity]
            for case, traffic in cases.items():
                # Copy rows are never shared, so the cases with no skew tell nothing new of them.
                counted = [view for view in fed if traffic.skew is not None or not view.copy]
                if counted:
                    await rig.play(workload.writes(_changes(workload, traffic)), traffic.per_second)
                for view in counted:
                    predicted = costs.predict(view, rig.settings, traffic, running)
                    results[view.name][case] = _cost(rig.per_event(traffic.events, view.name), predicted)
    for view in (HEADLINE, "thread_stats"):
        require_exact(workloads["Post"].wrong_rows(rig.get, view), view)
    return results


def idle(sizes: Sizes) -> dict[str, Any]:
    """Measures what one worker spends in an hour on a table that no one writes to."""
    return {str(shards): virtual_time.run(_idle, shards, seconds) for shards, seconds in sizes.idle_shards}


async def _idle(shards: int, seconds: int) -> dict[str, Any]:
    rig = Rig(Settings(), [HEADLINE], shards)
    await create_tables(rig.store)
    async with rig.working():
        await anyio.sleep(15)  # for the polls to slow down
        rig.reset()
        await anyio.sleep(seconds)
        calls = rig.store.meter.calls.copy()
        read, write = spent(rig.store)
    hours = seconds / 3600
    model = costs.idle_hour(rig.settings)
    predicted_writes = model.per_worker.write
    if hours >= 1:  # a shorter watch sees no checkpoint
        predicted_writes += model.checkpoints_per_shard * shards
    return {
        "seconds": seconds,
        "requests": calls.total() / hours,
        "measured": {"polls": calls["GetRecords"] / hours, "read": read / hours, "write": write / hours},
        "predicted": {
            "polls": model.polls_per_shard * shards,
            "read": model.per_worker.read,
            "write": predicted_writes,
        },
    }
