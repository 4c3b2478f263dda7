"""`tailrace rebuild` beside the release's, from a scan and from an export, and on Ray."""

import os
import sys
import time
from pathlib import Path

from benchmarks import daemons
from benchmarks.report.markdown import Figures, rate, table
from benchmarks.sizes import Sizes
from benchmarks.speed import BACKFILLED, POSTS_PER_AUTHOR
from benchmarks.workload import MODELS
from tests.support.loopback import Loopback
from tests.support.ray_cluster import ray_environment

_REBUILD = [
    sys.executable,
    "-m",
    "tailrace",
    "rebuild",
    *BACKFILLED,
    "--models",
    MODELS,
    "--log-level",
    "error",
]
_MANY_POSTS = 200  # to an author
_BUILDS = ("first", "again")


def measure(sizes: Sizes) -> Figures:
    """Each table is built, and then built again, which lists and replaces the rows that stand."""
    items = sizes.rebuilt_items
    runs = []
    with daemons.released() as release:
        for posts in (_MANY_POSTS, POSTS_PER_AUTHOR):
            runs.append({"now": _twice(items, posts), "released": _twice(items, posts, release)})
    with daemons.replaying(items // _MANY_POSTS, posted=False) as server:
        server.control("fill", items=items)
        exported = _rebuild(server, "--from-export", server.control("export"))
    return {"items": items, "runs": runs, "exported": exported}


def _twice(items: int, posts: int, environment: daemons.Environment | None = None) -> Figures:
    with daemons.replaying(items // posts, posted=False) as server:
        authors = server.control("fill", items=items)
        return {"authors": authors} | {build: _rebuild(server, environment=environment) for build in _BUILDS}


def _rebuild(
    server: Loopback, *flags: str, environment: daemons.Environment | None = None
) -> dict[str, float]:
    used = daemons.usage_of(server, *_REBUILD, *daemons.NO_SETTLING, *flags, environment=environment)
    for view in BACKFILLED:
        daemons.check(server, "the rebuild", view)
    return used


def rebuild_table(figures: Figures) -> str:
    items = figures["items"]

    def cells(now: Figures, released: Figures) -> list[str]:
        seconds, before = now["cpu_seconds"], released["cpu_seconds"]
        speeds = [rate(items, seconds), rate(items, before), f"{before / seconds:.1f}"]
        return [*speeds, f"{seconds / items * 1e6:.0f}", f"{now['peak_megabytes']:.0f} MB"]

    rows = []
    for run in figures["runs"]:
        posts = f"{items / run['now']['authors']:.0f}"
        for build, label in zip(_BUILDS, ("First build", "Built again"), strict=True):
            rows.append([label, posts, *cells(run["now"][build], run["released"][build])])
    scanned = figures["runs"][0]["released"]["first"]
    rows.append(["First build, from an export", rows[0][1], *cells(figures["exported"], scanned)])
    speeds = ["Items per CPU-second", "0.1.0", "Times 0.1.0", "µs an item"]
    return table([f"{items:,} posts", "Posts to a row", *speeds, "Peak memory"], rows)


def on_ray(sizes: Sizes) -> Figures:
    """A first build of each length, in one process and on a cluster that it starts."""
    runs = []
    with ray_environment() as environment:
        for items in sizes.ray_items:
            ray = environment | {"TAILRACE_RAY_ADDRESS": "local"}
            runs.append(
                {"items": items, "here": _whole_machine(items, None), "ray": _whole_machine(items, ray)}
            )
    return {"runs": runs}


def _whole_machine(items: int, environment: daemons.Environment | None) -> dict[str, float]:
    """No one waits for Ray's workers, so their time shows only in the machine's."""
    with daemons.replaying(items // _MANY_POSTS, posted=False) as server:
        server.control("fill", items=items)
        began = time.monotonic()
        before = _busy_seconds() - server.control("cpu_seconds")
        _rebuild(server, environment=environment)
        seconds = _busy_seconds() - server.control("cpu_seconds") - before
        return {"cpu_seconds": seconds, "wall_seconds": time.monotonic() - began}


def _busy_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def ray_table(figures: Figures) -> str:
    runs = figures["runs"]
    places = ("here", "ray")
    rows = [
        [f"{run['items']:,}", *(f"{run[place][kind]:.0f} s" for place in places for kind in run[place])]
        for run in runs
    ]
    first, last = runs[0], runs[-1]
    if more := last["items"] - first["items"]:
        each = [
            (last[place][kind] - first[place][kind]) / more * 1e6 for place in places for kind in last[place]
        ]
        rows.append(["Each further item", *(f"{microseconds:.0f} µs" for microseconds in each)])
    return table(["Posts", "One process, CPU time", "Time", "Ray, CPU time", "Time"], rows)
