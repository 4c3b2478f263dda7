"""One post to many followers: its rate in virtual time, and the memory of a real process."""

import sys
from functools import partial

from benchmarks import daemons
from benchmarks.joins import by_hand, models
from benchmarks.joins.application import Application
from benchmarks.joins.keepers import KEEPERS, HandWritten, Keeper, Tailrace
from benchmarks.joins.store import PROJECTIONS, STATE_TABLE
from benchmarks.report.markdown import Figures
from benchmarks.sizes import Sizes
from benchmarks.workload import require_exact
from tests.support import virtual_time
from tests.support.loopback import loopback

PARTITION_WRITE_UNITS = 1000
_FLAGS = ("--models", models.__file__, "--state-table", STATE_TABLE, "--only", PROJECTIONS["join"])


def gather(application: Application, followers: int) -> None:
    for follower in range(followers):
        application.follow(f"f{follower}", "star")


async def _in_virtual_time(keeper_type: type[Keeper], followers: int) -> Figures:
    keeper = keeper_type("join")
    application = keeper.application
    gather(application, followers)
    await keeper.begin()
    unlimited = await keeper.measure(partial(application.post, "p1", "star", "to all"))
    keeper.store.partition_write_units = PARTITION_WRITE_UNITS
    limited = await keeper.measure(partial(application.post, "p2", "star", "to all"))
    return {"unlimited": unlimited, "limited": limited}


def _as_processes(followers: int) -> Figures:
    """Returns what a process of each uses, from finding a post in the stream to writing its last row."""
    with loopback(module="benchmarks.joins.server") as server:
        server.control("gather", followers=followers)
        daemons.catch_up(server, *_FLAGS)  # the backfill, which writes the followers' entries
        server.control("post", post="p1")
        ours = daemons.catch_up(server, *_FLAGS)
        require_exact(server.control("wrong_rows"), Tailrace.name)
        server.trim("posts")
        server.control("post", post="p2")
        theirs = daemons.usage_of(server, sys.executable, "-m", by_hand.__name__)
        require_exact(server.control("wrong_rows"), HandWritten.name)
    return {Tailrace.name: ours, HandWritten.name: theirs}


def fan_out(sizes: Sizes) -> Figures:
    followers = sizes.followers
    usage = _as_processes(followers)
    return {
        keeper.name: virtual_time.run(_in_virtual_time, keeper, followers)
        | {"process": usage[keeper.name], "rows": followers}
        for keeper in KEEPERS
    }
