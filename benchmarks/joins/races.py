"""Follows, posts and deletes that race, with kills: the rows that are wrong once all is quiet."""

import random
from collections import Counter

import anyio

from benchmarks.joins.application import Application
from benchmarks.joins.keepers import HandWritten, Keeper, Tailrace
from benchmarks.report.markdown import Figures
from benchmarks.rig import spent
from benchmarks.sizes import Sizes
from benchmarks.workload import require_exact
from tests.support import virtual_time

_SHARDS = 4
_USERS = 30
_WRITES_PER_SECOND = 50
_MIX = {"post": 25, "edit": 10, "delete": 20, "follow": 25, "unfollow": 20}
_RECENT = 20  # edits and deletes take one of so many of the newest posts
_SECONDS_BETWEEN_KILLS = 15
_RESTART_SECONDS = 1
_CASES = {  # with the seconds by which an index lags. tailrace reads none
    Tailrace.name: (Tailrace, 0),
    HandWritten.name: (HandWritten, 0),
    f"{HandWritten.name}, indexes 0.1 s behind": (HandWritten, 0.1),
    f"{HandWritten.name}, indexes 1 s behind": (HandWritten, 1),
}


def _write(application: Application, chance: random.Random) -> None:
    (action,) = chance.choices(list(_MIX), list(_MIX.values()))
    user, other = (f"u{number}" for number in chance.sample(range(_USERS), 2))
    serial = application.writes
    if action == "follow":
        application.follow(user, other)
    elif action == "unfollow" and application.follows:
        application.unfollow(*chance.choice(list(application.follows)))
    elif action == "post" or not application.posts:
        application.post(f"p{serial}", user, "first")
    else:
        post = chance.choice(list(application.posts)[-_RECENT:])
        if action == "edit":
            author, _ = application.posts[post]
            application.post(post, author, f"edit {serial}")
        else:
            application.remove_post(post)


async def race(keeper_type: type[Keeper], index_lag: float, seed: int, seconds: int) -> Counter[str]:
    """Returns the totals of one run. Each kill comes just as a row is written, before the reply."""
    keeper = keeper_type("join", _SHARDS)
    store = keeper.store
    if index_lag:
        store.quirks.staleness = lambda table: index_lag
    chance = random.Random(seed)
    totals: Counter[str] = Counter()
    await keeper.begin()
    store.start_measuring()

    async def kill_at_a_write() -> None:
        written = anyio.Event()
        store.on_write = lambda table, *_: written.set() if table == "timelines" else None
        await written.wait()
        store.on_write = None
        keeper.kill()
        totals["kills"] += 1
        with anyio.CancelScope(shield=True):
            await anyio.sleep(_RESTART_SECONDS)
        keeper.start()

    async def keep_killing() -> None:
        for at in range(_SECONDS_BETWEEN_KILLS // 3, seconds, _SECONDS_BETWEEN_KILLS):
            await anyio.sleep_until(began + at)
            await kill_at_a_write()

    began = anyio.current_time()
    async with anyio.create_task_group() as group:
        group.start_soon(keep_killing)
        for _ in range(seconds * _WRITES_PER_SECOND):
            await anyio.sleep(chance.expovariate(_WRITES_PER_SECOND))
            _write(keeper.application, chance)
        group.cancel_scope.cancel()
    await keeper.quiet()
    totals["read_units"], totals["write_units"] = spent(store)
    totals["writes"] = keeper.application.writes
    totals["rows"] = len(store.table("timelines").rows)
    totals["wrong"] = keeper.application.wrong_rows("join")
    return totals


def races(sizes: Sizes) -> Figures:
    figures: Figures = {name: Counter() for name in _CASES}
    for name, case in _CASES.items():
        for seed in range(sizes.races):
            figures[name].update(virtual_time.run(race, *case, seed, sizes.race_seconds))
    require_exact(figures[Tailrace.name]["wrong"], Tailrace.name)
    return figures
