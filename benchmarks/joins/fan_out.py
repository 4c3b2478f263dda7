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


def _as_a_process(keeper_type: type[Keeper], followers: int) -> Figures:
    """Returns what a process uses that finds the post in the stream, and ends once it is fanned out."""
    with loopback(module="benchmarks.joins.server") as server:
        server.control("gather", followers=followers)
        if keeper_type is Tailrace:
            daemons.catch_up(server, *_FLAGS)  # the backfill, which writes the followers' entries
        server.control("post")
        if keeper_type is HandWritten:
            usage = daemons.usage_of(server, sys.executable, "-m", by_hand.__name__)
        else:
            usage = daemons.catch_up(server, *_FLAGS)
        require_exact(server.control("wrong_rows"), keeper_type.name)
    return usage


def fan_out(sizes: Sizes) -> Figures:
    followers = sizes.followers
    return {
        keeper.name: virtual_time.run(_in_virtual_time, keeper, followers)
        | {"process": _as_a_process(keeper, followers), "rows": followers}
        for keeper in KEEPERS
    }
