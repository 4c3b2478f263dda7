"""What is measured by the wall clock, and so needs a quiet machine."""

import time
from contextlib import closing
from typing import Any

import anyio
import boto3

from benchmarks import daemons
from benchmarks.rig import Rig, apply, create_tables
from benchmarks.sizes import Sizes
from benchmarks.stopwatch import Stopwatch, schedule
from benchmarks.workload import TABLE, Inexact, Workload, require_exact
from tailrace.settings import Settings
from tailrace.state.keys import FleetItem
from tailrace.state.leases import Heartbeat
from tailrace.state.table import from_item
from tests.support import virtual_time
from tests.support.loopback import Loopback

SHARDS = 4
_LATENCY_ROWS = 100


def latency(sizes: Sizes) -> dict[str, Any]:
    """Times a write's way to its view, with default settings and every view of the forum running."""
    rows = min(sizes.rows, _LATENCY_ROWS)
    with daemons.released() as environment:
        runs = {
            "real": _real_latency(rows, sizes.latency_seconds),
            "released": _real_latency(rows, sizes.latency_seconds, environment),
            "virtual": virtual_time.run(virtual_latency, rows, sizes.latency_seconds),
        }
    if any(run["unseen"] for run in runs.values()):
        raise Inexact("the stopwatch never saw some posts counted")
    return runs


def _real_latency(
    rows: int, seconds: float, environment: daemons.Environment | None = None
) -> dict[str, Any]:
    """Returns the stopwatch's summary of a real process's run, with what the process used."""
    with daemons.replaying(rows) as server:
        daemons.catch_up(server, environment=environment)
        with daemons.running(server, environment=environment) as used:
            server.control("post", rollover=False)
            daemons.wait_until(lambda: daemons.is_exact(server), "the daemon to start")
            server.control("start_stopwatch")
            for pause, rollover in schedule(seconds):
                time.sleep(pause)
                server.control("post", rollover=rollover)
            daemons.wait_until(lambda: daemons.is_exact(server), "the last post to be counted")
        return server.control("latency") | used


async def virtual_latency(rows: int, seconds: float) -> dict[str, Any]:
    """Returns the stopwatch's summary of a run in virtual time."""
    rig = Rig(Settings())
    workload = Workload(rows)
    await create_tables(rig.store)
    apply(rig.store, workload.writes(workload.creates(range(rows))))
    async with rig.working():
        apply(rig.store, workload.writes(workload.creates([0])))
        await anyio.sleep(rig.settings.idle_poll_seconds + 1)  # the shard was idle, and is now active
        stopwatch = Stopwatch(rig.store)
        stream = rig.store.stream(TABLE)
        for pause, rollover in schedule(seconds):
            await anyio.sleep(pause)
            if rollover:
                stream.rollover(*stream.open_shards)
            apply(rig.store, workload.writes(workload.creates(workload.popular(1))))
        await rig.quiet()
    require_exact(workload.wrong_rows(rig.get), "tailrace")
    return stopwatch.summary()


def processes(sizes: Sizes) -> dict[str, Any]:
    """Measures the throughput of one process and of two."""
    return {"runs": [_throughput(count, sizes) for count in (1, 2)]}


def _throughput(count: int, sizes: Sizes) -> dict[str, float]:
    """Times a backlog, from when it appears before waiting workers until their last write to a row."""
    events = 3 * sizes.backlog
    flags = [*daemons.AUTHOR_STATS, *daemons.NO_SETTLING, "--idle-poll-seconds", "0.2"]
    # Preparing the backlog stalls the server, and no lease should run out meanwhile.
    flags += ["--processes", str(count), "--lease-seconds", str(max(3, events / 10_000))]
    with daemons.replaying(sizes.rows, SHARDS) as server, daemons.running(server, *flags):
        daemons.wait_until(lambda: daemons.is_exact(server), "the backfill")
        daemons.wait_until(lambda: _shards_per_worker(server) == [SHARDS // count] * count, "an even spread")
        server.control("backlog", events=events, prepared=True)
        server.meter(reset=True)
        served = server.control("cpu_seconds")
        # Checking every row all along would hold the server up.
        daemons.wait_until(lambda: server.control("busiest_row_is_counted"), "the backlog")
        daemons.wait_until(lambda: daemons.is_exact(server), "the backlog to be applied exactly")
        return {
            "processes": count,
            "events": events,
            "wall_seconds": server.control("busy_seconds"),
            "server_cpu_seconds": server.control("cpu_seconds") - served,
            "write_units": sum(server.meter()["write_units"].values()),
        }


def _shards_per_worker(server: Loopback) -> list[int]:
    session = boto3.Session("test", "test", region_name="us-east-1")
    with closing(session.client("dynamodb", endpoint_url=server.url)) as dynamo:
        items = dynamo.scan(TableName=Settings().state_table_for(TABLE))["Items"]
    beats = [from_item(item, Heartbeat) for item in items if item["SK"]["S"].startswith(FleetItem.WORKER)]
    return [sum(len(claim.shards) for claim in beat.claims.values()) for beat in beats]
