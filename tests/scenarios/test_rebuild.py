"""Rebuild, verify and repair, beside workers and traffic."""

import anyio
import pytest

from model_defs import forum
from tailrace.admin.commands import Command
from tailrace.dynamo.codec import decode_item
from tailrace.errors import SetupError
from tests.scenarios.models import (
    Listing,
    Takings,
    bad_sale,
    counted,
    listed,
    mirror,
    post,
    sale,
    sold,
    takings_are_exact,
    traffic,
)
from tests.support.virtual_time import Process
from tests.support.world import DAY, SLEEPY, World, until, virtual


async def a_built_forum():
    world = World(forum)
    world.put(forum.Thread(threadId="t", title="T"), *(post("t", n) for n in range(5)))
    world.put(forum.User(userId="by-t", displayName="Ann"), forum.Follow(followerId="a", followeeId="b"))
    world.put(forum.Task(taskId="1", title="T", status="active", assigneeId="u"))
    world.put(*(forum.Revision(docId="d", version=n, body=f"v{n}") for n in (1, 2)))
    assert await world.catch_up()
    return world


ROWS = {
    "thread_stats": ("STATS#t", "STATS", {"latestPosts": []}),
    "author_stats": ("AUTHOR#by-t", "STATS", {"postCount": 6}),
    "thread": ("THREAD#t", "META", {"postRefs": [{"postId": "x"}]}),
    "user_feed": ("FEED#by-t", "VIEW", {"displayName": "x"}),
    "profile_card": ("CARD#by-t", "CARD", {"bioPreview": "x"}),
    "active_task": ("ACTIVE#u", "TASK#1", {"title": "x"}),
    "doc_latest": ("DOC#d", "LATEST", {"body": "x"}),
    "doc_history": ("HISTORY#d", "V#00000001", {"body": "x"}),
    "followed_by": ("FOLLOWED#b", "BY#a", {"followerId": "x"}),
}


@pytest.mark.parametrize("damage", ["wrong", "missing"])
@virtual
async def test_verify_finds_damage_in_every_pattern_and_repair_ends_it(damage):
    world = await a_built_forum()
    right = world.items()
    assert await world.drift() == {}
    for name, (pk, sk, change) in ROWS.items():
        row = world.raw_row(pk, sk)
        if damage == "wrong" or name == "thread":
            world.put(row | change)
        else:
            world.delete(row)

    before = world.raw(), world.store.meter.write_units[world.table]
    verdicts = await world.verify()
    assert (world.raw(), world.store.meter.write_units[world.table]) == before
    kinds = {name: [difference.kind for difference in v.differences] for name, v in verdicts.items()}
    assert kinds == {name: [damage] for name in ROWS} | {"thread": ["wrong"]}
    (count,) = verdicts["author_stats"].differences
    if damage == "wrong":
        assert (count.expected, count.found) == ({"postCount": 5}, {"postCount": 6})

    assert not any((await Command(world.app()).repair(list(verdicts.values()))).values())
    assert world.items() == right
    assert await world.drift() == {}


@virtual
async def test_adoption_deletes_stray_copy_rows_empties_aggregate_ones_and_keeps_history():
    world = await a_built_forum()
    world.put(
        {"PK": "ACTIVE#x", "SK": "TASK#9", "title": "stray"},
        {"PK": "STATS#x", "SK": "STATS", "threadId": "x", "postCount": 4, "lastPostAt": "z", "note": "kept"},
    )
    extra = {name: [d.kind for d in found] for name, found in (await world.drift()).items()}
    assert extra == {"active_task": ["extra"], "thread_stats": ["extra"]}

    world.set_stream(None)
    world.delete(forum.Revision(docId="d", version=1, body=""), *(post("t", n) for n in range(5)))
    world.put(forum.Revision(docId="d", version=3, body="v3"))
    world.put(forum.Task(taskId="1", title="T", status="done", assigneeId="u"))
    world.set_stream("NEW_AND_OLD_IMAGES")
    await world.rebuild(adopt=True)

    assert world.rows(forum.ActiveTask) == []
    stats = [(s.threadId, s.postCount, s.latestPosts, s.lastPostAt) for s in world.rows(forum.ThreadStats)]
    assert stats == [("t", 0, [], None), ("x", 0, [], None)]
    assert world.raw_row("STATS#x", "STATS")["note"] == "kept"
    assert world.get(forum.Thread, threadId="t").postRefs == []
    assert [row.body for row in world.rows(forum.DocHistory)] == ["v1", "v2", "v3"]
    assert await world.drift() == {}


@virtual
async def test_readers_see_no_change_at_any_moment_of_rebuilding_what_is_right():
    world = await a_built_forum()
    await world.running()
    writes = []

    def shown(item):
        return item and {name: value for name, value in decode_item(item).items() if name[:3] != "_tr"}

    def note(table, old, new):
        if table == world.table:
            writes.append(shown(old) == shown(new))

    world.store.on_write = note
    await world.rebuild()
    await anyio.sleep(10)
    assert writes
    assert all(writes)


@virtual
async def test_a_rebuild_under_traffic_ends_exact_and_verify_raises_no_alarm_meanwhile():
    world = World([Takings, Listing, mirror], shards=3)
    await world.running("a")
    await world.running("b")
    writer = traffic(world)
    for _ in range(2):
        assert await world.drift() == {}
        world.stream.split(world.stream.open_shards[0])
        await world.rebuild()
    writer.kill()
    assert await world.catch_up()
    assert takings_are_exact(world)
    assert listed(world) == sold(world)


@virtual
async def test_results_of_verify_and_rebuild_become_metrics():
    world = World([Takings], settle_seconds=10)
    node = await world.running()
    world.put(sale(1))
    await anyio.sleep(5)
    world.put(world.raw_row("SHOP#s", "TAKINGS") | {"sales": 7, "_trRev": 99})  # as if tailrace wrote it
    await world.verify()
    await until(lambda: node.metric("verify_drift_rows", "takings") == 1, within=5)
    assert (await world.status("takings")).drift_rows == 1

    rebuild = Process("rebuild", lambda: world.rebuild(settle_seconds=30))
    await anyio.sleep(10)
    assert node.metric("rebuilding", "takings") == 1
    assert 0 < node.metric("rebuild_progress_ratio", "takings") < 1
    assert (await world.status("takings")).build.phase == "settling"
    await rebuild.wait()
    await anyio.sleep(5)
    assert node.metric("rebuild_duration_seconds", "takings") == pytest.approx(31, abs=1.5)
    assert node.metric("verify_drift_rows", "takings") == node.metric("rebuilding", "takings") == 0


@pytest.mark.parametrize(("kind", "rate"), [("read", 10), ("write", 50)])
@virtual
async def test_a_rebuild_keeps_to_its_rate_limit(kind, rate):
    world = World([Takings, Listing])
    world.store.quirks.page_size = lambda operation, most: 20 if operation == "Scan" else most
    world.put(*({**bad_sale(n), "shop": f"s{n}", "amount": 1, "pad": "x" * 2000} for n in range(600)))
    spent = getattr(world.store.meter, f"{kind}_units")
    rebuild = Process("rebuild", lambda: world.rebuild(**{f"{kind}_units_per_second": rate}))
    # A call is paid for afterwards, so each scan segment or projection may be one call ahead.
    ahead = rate + {"read": 4 * 11, "write": 2 * 200}[kind]
    while rebuild.alive:
        await anyio.sleep(0.5)
        assert spent[world.table] <= rate * anyio.current_time() + ahead
    await rebuild.wait()
    assert spent[world.table] > 3 * ahead
    assert anyio.current_time() < spent[world.table] / rate + 10
    assert takings_are_exact(world)


@virtual
async def test_verify_waits_out_a_sink_that_fails_for_a_moment():
    world = World([Takings, mirror])
    world.put(sale(1))
    assert await world.catch_up()
    world.sinks["mirror"].down = True
    verify = Process("verify", world.verify)
    await anyio.sleep(10)
    world.sinks["mirror"].down = False
    await verify.wait()
    assert (await world.status("mirror")).drift_rows == 0


@virtual
async def test_a_sink_that_cannot_be_read_fails_only_its_own_verdict():
    async def refuse(generation, ids=None):
        raise SetupError("its view has been dropped")
        yield

    world = World([Takings, mirror])
    world.put(sale(1))
    assert await world.catch_up()
    world.sinks["mirror"].documents = refuse
    verdicts = await world.verify()
    assert (verdicts["takings"].rows, verdicts["takings"].skipped) == (1, "")
    assert (verdicts["mirror"].unreadable, verdicts["mirror"].skipped) == (True, "its view has been dropped")


@virtual
async def test_verify_with_no_worker_says_that_stale_rows_may_only_be_behind():
    world = World([Takings])
    assert await world.catch_up()
    world.put(sale(1))
    await anyio.sleep(100)
    verdict = (await world.verify())["takings"]
    assert verdict.drift == 1
    assert verdict.behind


@virtual
async def test_a_scan_that_outlasts_the_stream_changes_nothing_and_says_so():
    world = World([Takings], **SLEEPY)
    world.put(sale(1))

    async def crawl(name, operation, body):
        seconds = DAY if operation == "Scan" else 0
        await anyio.sleep(seconds)

    world.intercept = crawl
    with pytest.raises(AssertionError, match="outlasted"):
        await world.rebuild()
    assert counted(world) == 0


@virtual
async def test_two_rebuilds_at_once_both_finish_and_end_exact():
    world = World([Takings, Listing], shards=2)
    await world.running()
    writer = traffic(world)
    for rebuild in [Process(name, world.rebuild) for name in "ab"]:
        await rebuild.wait()
    writer.kill()
    assert await world.catch_up()
    assert takings_are_exact(world)
    assert listed(world) == sold(world)
