"""One row that is fed live: write units per event, and how stale it gets."""

from typing import NamedTuple

from benchmarks.kinds.events import HOT_GROUP, TABLE, HotTraffic, owner
from benchmarks.kinds.lanes import plan, title
from benchmarks.kinds.staleness import Staleness
from benchmarks.report import markdown
from benchmarks.report.markdown import Figures
from benchmarks.rig import Rig, create_tables
from benchmarks.sizes import Sizes
from benchmarks.versus_release.both import VERSIONS, on_release
from benchmarks.workload import Inexact
from tailrace.admin import costs
from tailrace.operators.costs import Traffic
from tailrace.plan.projections import Storage
from tailrace.settings import Settings
from tailrace.state.generations import read_projection
from tests.support import virtual_time

_HOUR = 3600
_OTHER_VIEWS = ("average", "top_by_partition", "top_by_index", "distinct", "embedded", "sparse")
_UNPREDICTED = ("distinct",)  # `check` takes every event to bring a new value


class Case(NamedTuple):
    """One view's row, and the traffic to it."""

    view: str
    shards: int
    per_second: float
    workers: int = 1


async def live(case: Case, seconds: float, settings: Settings | None = None) -> Figures:
    """Returns all the write units that the workers spend on an event, and the worst staleness."""
    rig = Rig(settings or Settings(), [case.view], case.shards, plan())
    await create_tables(rig.store, plan())
    view = plan().projections[case.view]
    if view.storage is Storage.EMBEDDED:
        rig.store.put(TABLE, owner(case.view, HOT_GROUP))
    traffic = HotTraffic(rig.store)
    async with rig.working(case.workers) as app:
        traffic.meet_every_shard()
        await rig.quiet()
        staleness = Staleness(rig.store)
        units = await traffic.write_units_per_event(case.per_second, seconds)
        await rig.quiet()
        registry = await app.numbering((await read_projection(await app.state(), case.view)).log)
    return {"units": units, "stale_seconds": staleness.worst(registry.shards)}


def predicted(case: Case) -> float:
    """Returns the write units per event by the model behind `check`, with one worker's heartbeats."""
    settings = Settings()
    traffic = Traffic(case.per_second, rows=1, shards=case.shards)
    heartbeats = costs.idle_hour(settings).per_worker.write / _HOUR
    return (
        costs.predict(plan().projections[case.view], settings, traffic).write + heartbeats / case.per_second
    )


def measure(sizes: Sizes) -> Figures:
    many = sizes.hot_shards
    compared = [Case("sum", many, per_second) for per_second in (50, 1000)]
    cases = [
        *compared,
        *(Case("sum", shards, per_second) for shards in (1, 8, many) for per_second in (1, 5, 20, 200)),
        *(Case("sum", many, per_second, workers=4) for per_second in (5, 50, 1000)),
        *(Case(view, many, 50) for view in _OTHER_VIEWS),
        Case("sparse", many, 50, workers=4),
    ]

    def seconds(case: Case) -> float:
        return min(sizes.hot_seconds, sizes.hot_events / case.per_second)

    released = on_release("hot_counter", [(case.shards, case.per_second, seconds(case)) for case in compared])
    if any(run["uncounted"] for run in released):
        raise Inexact("the release left the hot row wrong")
    runs = [case._asdict() | virtual_time.run(live, case, seconds(case)) for case in cases]
    for case, run in zip(cases, runs, strict=True):
        if case.workers == 1 and case.view not in _UNPREDICTED:
            run["predicted"] = predicted(case)
    for run, before in zip(runs, released, strict=False):
        run["released"] = before["units"]
    return {"runs": runs}


def table(figures: Figures) -> str:
    rows = []
    for run in figures["runs"]:
        units = markdown.amount(run["units"])
        if "predicted" in run:
            units += f" ({markdown.amount(run['predicted'])})"
        released = markdown.amount(run["released"]) if "released" in run else ""
        traffic = [str(run["shards"]), str(run["workers"]), f"{run['per_second']:,}"]
        rows.append([title(run["view"]), *traffic, units, released, f"{run['stale_seconds']:.1f} s"])
    header = [
        "Shards",
        "Workers",
        "Events a second",
        "Write units per event",
        VERSIONS["released"],
        "Stalest",
    ]
    return markdown.table(["Row", *header], rows)
