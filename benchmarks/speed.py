"""CPU time and peak memory of real processes."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

from benchmarks import baselines, daemons
from benchmarks.peer import runs as peer
from benchmarks.sizes import Sizes
from tests.support.loopback import Loopback

BACKFILLED = ("author_stats", "thread_stats")
POSTS_PER_AUTHOR = 20  # so that the derived rows grow with the table
_cpu_seconds = itemgetter("cpu_seconds")


def backlog(sizes: Sizes) -> dict[str, Any]:
    """Measures tailrace, the release, the peer and the baselines on backlogs.

    The baselines run beside each of tailrace's runs, and keep their best, so that noise favours them.
    """
    ours = []
    released = []
    theirs = defaultdict(list)
    with daemons.released() as environment:
        for events in sizes.lengths:
            ours.append(_daemon(sizes.rows, events))
            released.append(_daemon(sizes.rows, events, environment))
            for handler in baselines.HANDLERS:
                theirs[handler].append(_baseline(handler, sizes))
    best = {handler: min(runs, key=_cpu_seconds) for handler, runs in theirs.items()}
    return {"tailrace": ours, "released": released, **_peers(sizes), **best}


def _peers(sizes: Sizes) -> dict[str, Any]:
    """Tries each batch size on the shortest backlog, and gives the longer ones the fastest."""
    if not peer.is_installed():
        return {"peer": [], "peer_sweep": []}
    shortest, *longer = sizes.lengths
    sweep = [_peer(sizes.rows, shortest, batch) for batch in sizes.peer_batches]
    fastest = min(sweep, key=_cpu_seconds)
    runs = [fastest, *(_peer(sizes.rows, events, fastest["batch"]) for events in longer)]
    return {"peer": runs, "peer_sweep": sweep}


def _daemon(rows: int, events: int, environment: daemons.Environment | None = None) -> dict[str, Any]:
    with daemons.replaying(rows) as server:
        catch_up = partial(daemons.catch_up, server, *daemons.AUTHOR_STATS, environment=environment)
        return _on_a_backlog(server, events, catch_up, "the release" if environment else "tailrace")


def _peer(rows: int, events: int, batch: int) -> dict[str, Any]:
    with daemons.replaying(rows) as server, peer.recovering(server, batch) as catch_up:
        return _on_a_backlog(server, events, catch_up, "the peer") | {"batch": batch}


def _on_a_backlog(
    server: Loopback, events: int, catch_up: Callable[[], dict[str, float]], subject: str
) -> dict[str, Any]:
    """Has one process write the rows, and measures the next, which finds the backlog."""
    catch_up()
    server.control("backlog", events=events, prepared=False)
    server.meter(reset=True)
    used = catch_up()
    daemons.check(server, subject)
    return used | {"events": events, "write_units": sum(server.meter()["write_units"].values())}


def _baseline(handler: str, sizes: Sizes) -> dict[str, float]:
    """Times a baseline. It runs in this process, so its start-up is not counted."""
    with daemons.replaying(sizes.rows) as server, baselines.consumer("batched", server.url) as consumer:
        consumer.drain()
        server.control("backlog", events=sizes.timed_events, prepared=True)
        consumer.handler = baselines.HANDLERS[handler]
        started = time.process_time()
        consumer.drain()
        used = time.process_time() - started
        daemons.check(server, handler)
        return {"events": sizes.timed_events, "cpu_seconds": used}


def backfill(sizes: Sizes) -> dict[str, Any]:
    """Measures a first backfill of tables of each length."""
    return {"runs": [_backfill(items) for items in sizes.lengths]}


def _backfill(items: int) -> dict[str, float]:
    with daemons.replaying(items // POSTS_PER_AUTHOR, posted=False) as server:
        authors = server.control("fill", items=items)
        flags = []
        for view in BACKFILLED:
            flags += ["--only", view]
        used = daemons.catch_up(server, *flags)
        for view in BACKFILLED:
            daemons.check(server, "the backfill", view)
        return used | {"items": items, "rows": authors * len(BACKFILLED)}
