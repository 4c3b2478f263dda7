"""What the contract suite does not cover of the graph sink."""

import asyncio
import itertools
import json
import random
from contextlib import suppress
from unittest import mock

import neo4j
import pytest

from tailrace import backoff
from tailrace.sinks import Batch, SetupError, Superseded, Transient, UsageError
from tailrace.sinks.graph import locks
from tailrace.sinks.graph.connection import Settings, signature
from tailrace.sinks.graph.generations import GenerationStore
from tests.integration.sinks.cases_graph import GraphCase
from tests.support.released_sinks import write_as_released
from tests.support.sinks import FIRST, SECOND, Log, record

USERS = {"vertex": "User", "id": "name"}
FOLLOWS = {"edge": "FOLLOWS", "from_label": "User", "from_id": "a", "to_label": "User", "to_id": "b"}


@pytest.fixture
async def case(start_case, monkeypatch):
    numbers = itertools.count()  # so that no two writers pick one lock by chance
    monkeypatch.setattr(backoff.chance, "randrange", lambda limit: next(numbers) % limit)
    return await start_case(GraphCase)


async def projector(case, name, options, **settings):
    """Returns the published sink of another projector on the same graph."""
    case.projection = name
    case.options = options
    case.columns = {}
    return await case.published(**settings)


async def put(sink, name, version, document, generation=FIRST):
    assert not await sink.write(Batch(generation, [record(name, version, document)]))


def follows(case):
    return case.query("MATCH (a:User)-[:FOLLOWS]->(b:User) RETURN a.name AS a, b.name AS b")


async def test_edges_and_vertices_arrive_in_any_order_move_and_rebuild_apart(case):
    users = await projector(case, "users", USERS, publish_rows="1")
    edges = await projector(case, "follows", FOLLOWS)
    await put(edges, "e", 2, {"a": "ann", "b": "bo"})
    assert not case.query("MATCH (u:User) RETURN u")
    for name in ["ann", "bo", "cy"]:
        await put(users, name, 2, {"name": name})
    assert follows(case) == [{"a": "ann", "b": "bo"}]
    await put(edges, "e", 4, {"a": "ann", "b": "cy"})
    assert follows(case) == [{"a": "ann", "b": "cy"}]

    await users.create(SECOND)
    await put(users, "ann", 0, {"name": "ann"}, SECOND)
    await users.publish(SECOND)
    assert case.query("MATCH (u:User) RETURN u.name AS name") == [{"name": "ann"}]
    await put(users, "cy", 2, {"name": "cy"}, SECOND)
    assert follows(case) == [{"a": "ann", "b": "cy"}]

    await put(users, "cy", 4, None, SECOND)
    await edges.create(SECOND)
    await edges.publish(SECOND)
    assert case.query("MATCH (v:TailraceVertex) RETURN v._tr_key AS key") == [{"key": "User:ann"}]


async def test_a_name_that_changes_hands_ends_with_its_new_owner(case):
    users = await projector(case, "users", USERS)
    await put(users, "1", 2, {"name": "ann", "owner": 1})
    await put(users, "2", 2, {"name": "ann", "owner": 2})
    await put(users, "1", 4, None)
    assert case.query("MATCH (u:User) RETURN u.owner AS owner") == [{"owner": 2}]


class Stalled:
    """A write that has run all its statements, and waits before its commit."""

    async def start(self, writing):
        async def write_and_wait(store, rows, held):
            await write(store, rows, held)
            stalled.set()
            await self._woken.wait()

        write = GenerationStore.write
        stalled = asyncio.Event()
        self._woken = asyncio.Event()
        with mock.patch.object(GenerationStore, "write", write_and_wait):
            self.task = asyncio.create_task(writing)
            await stalled.wait()
        return self

    async def finish(self):
        """Lets it commit, and returns whether it had to run again."""
        with mock.patch.object(
            GenerationStore, "write", autospec=True, side_effect=GenerationStore.write
        ) as run:
            self._woken.set()
            await self.task
        return run.called


def names(case):
    return [row["name"] for row in case.query("MATCH (u:User) RETURN u.name AS name ORDER BY name")]


def posts(case):
    return case.query("MATCH (lock:TailraceLock) WHERE lock.keys <> '' RETURN lock.number")


def vertices(case):
    return [row["key"] for row in case.query("MATCH (v:TailraceVertex) RETURN v._tr_key AS key ORDER BY key")]


@pytest.mark.parametrize("is_one_worker", [True, False])
async def test_writes_of_different_rows_neither_wait_for_nor_undo_each_other(case, is_one_worker):
    def pages(prefix, version):
        rows = [record(f"{prefix}{n}", version, {"name": f"{prefix}{n}", "v": version}) for n in range(20)]
        return Batch(FIRST, rows)

    users = await projector(case, "users", USERS)
    other = users if is_one_worker else await case.open()
    await put(users, "first", 2, {"name": "first", "v": 4})
    for version in [2, 4]:  # new rows, then the same again
        stalled = await Stalled().start(users.write(pages("a", version)))
        await asyncio.wait_for(other.write(pages("b", version)), 60)
        assert not await stalled.finish()
    assert case.query("MATCH (u:User) RETURN u.v AS v, count(u) AS n") == [{"v": 4, "n": 41}]


async def test_with_one_connection_a_workers_writes_take_turns(case):
    users = await projector(case, "users", USERS, connections="1")
    stalled = await Stalled().start(put(users, "1", 2, {"name": "ann"}))
    waiting = asyncio.create_task(put(users, "2", 2, {"name": "bo"}))
    done, _ = await asyncio.wait([waiting], timeout=0.5)
    assert not done
    await stalled.finish()
    await waiting
    assert names(case) == ["ann", "bo"]


async def test_after_a_conflict_a_workers_writes_take_turns(case):
    users = await projector(case, "users", USERS)
    await put(users, "0", 2, {"name": "al"})
    stalled = await Stalled().start(put(users, "0", 4, {"name": "al"}))
    await put(await case.open(), "0", 6, {"name": "al"})
    assert await stalled.finish()
    stalled = await Stalled().start(put(users, "1", 2, {"name": "ann"}))
    waiting = asyncio.create_task(put(users, "2", 2, {"name": "bo"}))
    done, _ = await asyncio.wait([waiting], timeout=1)
    assert not done
    await stalled.finish()
    await waiting
    assert names(case) == ["al", "ann", "bo"]


async def test_a_write_is_one_transaction_beside_single_statements_even_if_it_deletes(case):
    def counting(name):
        method = getattr(neo4j.AsyncSession, name)
        return mock.patch.object(neo4j.AsyncSession, name, autospec=True, side_effect=method)

    users = await projector(case, "users", USERS)
    for version, document, statements in [(2, {"name": "ann"}, 2), (4, None, 3)]:
        with counting("begin_transaction") as begin, counting("run") as run:
            await put(users, "1", version, document)
        assert (begin.call_count, run.call_count) == (1, statements)
    assert vertices(case) == []
    assert not posts(case)


async def test_two_workers_that_create_one_row_leave_its_highest_version(case):
    users = await projector(case, "users", USERS)
    await put(users, "0", 2, {"name": "al"})
    stalled = await Stalled().start(put(users, "1", 2, {"name": "ann"}))
    await put(await case.open(), "1", 4, {"name": "bo"})
    await stalled.finish()
    assert names(case) == ["al", "bo"]


async def test_two_projectors_that_need_one_new_vertex_make_it_once(case):
    users = await projector(case, "users", USERS)
    edges = await projector(case, "follows", FOLLOWS)
    await put(users, "bo", 2, {"name": "bo"})
    await put(edges, "loop", 2, {"a": "bo", "b": "bo"})
    stalled = await Stalled().start(put(edges, "e", 2, {"a": "ann", "b": "cy"}))
    await put(users, "ann", 2, {"name": "ann"})
    await stalled.finish()
    assert vertices(case) == ["User:ann", "User:bo", "User:cy"]


@pytest.mark.parametrize(("document", "left"), [(None, []), ({"name": "bo"}, ["User:bo"])])
async def test_a_delete_or_a_move_holds_the_vertex_that_its_row_had(case, document, left):
    users = await projector(case, "users", USERS)
    await put(users, "1", 2, {"name": "ann", "owner": 1})
    await put(users, "2", 2, {"name": "ann", "owner": 2})
    stalled = await Stalled().start(put(users, "1", 4, document))  # which hands the vertex to row 2
    await put(await case.open(), "2", 4, None)
    assert await stalled.finish()
    assert vertices(case) == left


async def test_a_publish_loses_no_write_that_was_under_way_and_shows_no_replaced_one(case):
    users = await projector(case, "users", USERS)
    await put(users, "al", 2, {"name": "al"})
    await users.create(SECOND)
    loading = await Stalled().start(put(await case.open(), "ann", 0, {"name": "ann"}, SECOND))
    late = await Stalled().start(put(await case.open(), "bo", 2, {"name": "bo"}))
    await users.publish(SECOND)
    await loading.finish()
    with pytest.raises(Superseded):
        await late.finish()
    assert names(case) == ["ann"]
    assert vertices(case) == ["User:ann"]
    assert await case.generations() == {SECOND.label}
    assert not posts(case)


async def test_a_writer_that_loses_its_lock_before_it_begins_starts_again(case):
    async def post_and_stall(self, owner, hashes):
        rivals = await post(self, owner, hashes)
        patch.stop()
        case.query("MATCH (lock:TailraceLock) SET lock.owner = 'another', lock.keys = '0'")
        return rivals

    users = await projector(case, "users", USERS)
    await put(users, "0", 2, {"name": "al"})
    post = locks.Locks._post
    patch = mock.patch.object(locks.Locks, "_post", post_and_stall)
    patch.start()
    log = Log()
    log.add("1", {"name": "ann"})
    log.add("1", {"name": "bo"})
    stalled = await Stalled().start(log.deliver(users, last=1))
    assert case.query("MATCH (lock:TailraceLock) WHERE lock.keys <> '0' RETURN lock.number")  # a new post
    await log.deliver(await case.open(), after=1)
    await stalled.finish()
    assert names(case) == ["al", "bo"]


@pytest.mark.parametrize("cleared_by", ["its replay", "the next build"])
async def test_a_dead_writers_keys_block_nobody_and_are_cleared(case, cleared_by):
    users = await projector(case, "users", USERS)
    stalled = await Stalled().start(put(users, "1", 2, {"name": "ann"}))
    stalled.task.cancel()
    await asyncio.wait([stalled.task])
    assert posts(case)
    if cleared_by == "its replay":
        await put(await case.open(), "1", 2, {"name": "ann"})
        assert names(case) == ["ann"]
    else:
        await users.create(SECOND)
    assert not posts(case)


async def test_workers_that_race_over_few_vertices_leave_exactly_the_live_rows(case):
    async def work(sink, records):
        for one in records:
            for _ in range(50):
                with suppress(Transient):
                    await sink.write(Batch(FIRST, [one]))
                    break
            else:
                pytest.fail("A write never succeeded.")

    chance = random.Random(1)
    workers = []
    live = {}
    for name, options, fields in [("users", USERS, ["name"]), ("follows", FOLLOWS, ["a", "b"])]:
        records = []
        for version in range(2, 50, 2):
            document = {field: chance.choice("uvwxyz") for field in fields}
            records.append(record(str(chance.randrange(8)), version, chance.choice([None, *[document] * 3])))
        live[name] = [row for row in {one.id: one.document for one in records}.values() if row]
        chance.shuffle(records)
        workers += [(await projector(case, name, options), records[start::2]) for start in range(2)]
    await asyncio.gather(*itertools.starmap(work, workers))
    users = {row["name"] for row in live["users"]}
    ends = sorted((f"User:{row['a']}", f"User:{row['b']}") for row in live["follows"])
    edges = case.query("MATCH (a)-[:FOLLOWS]->(b) RETURN a._tr_key AS a, b._tr_key AS b")
    assert names(case) == sorted(users)
    assert sorted((edge["a"], edge["b"]) for edge in edges) == ends
    assert vertices(case) == sorted({f"User:{name}" for name in users}.union(*ends))


async def test_a_graph_that_the_release_wrote_goes_on_and_its_workers_still_take_turns_with_ours(case):
    case.options = USERS
    case.columns = {}
    log = Log()
    for name in ["ann", "bo", "cy"]:
        log.add(name, {"name": name})
    log.add("cy", None)
    loaded = Batch(SECOND, [record("di", 0, {"name": "di"})])
    write_as_released(case, [log.batch("state"), loaded])
    users = await case.open()
    await log.deliver(users, last=3)
    log.add("ann", None)
    await log.deliver(users, after=4)
    assert names(case) == ["bo"]

    log.add("eve", {"name": "eve"})
    log.add("eve", {"name": "eva"})
    stalled = await Stalled().start(log.deliver(users, after=5, last=6))
    write_as_released(case, [log.batch("state", after=6)])
    await stalled.finish()
    assert names(case) == ["bo", "eva"]
    await users.publish(SECOND)
    assert vertices(case) == ["User:di"]


@pytest.mark.parametrize("options", [{}, {"vertex": "a`b", "id": "x"}, {"vertex": "User", "id": "_tr_key"}])
async def test_bad_options_are_refused(case, options):
    with pytest.raises(UsageError, match="option"):
        await projector(case, "users", options)


async def test_a_wrong_password_needs_a_person(case):
    case.options = USERS
    case.columns = {}
    with pytest.raises(SetupError, match="denied"):
        await (await case.open(password="mistyped")).check()


async def test_a_check_finds_a_newer_layout(case):
    users = await projector(case, "users", USERS)
    await users.check()
    case.query("MATCH (build:TailraceBuild) SET build.layout = 2")
    with pytest.raises(SetupError, match="newer version"):
        await users.check()


def test_an_iam_password_is_a_signed_request():
    settings = Settings(url="bolt://127.0.0.1:8182", auth="iam", region="eu-west-1")
    headers = json.loads(signature(settings).auth.credentials)
    assert (headers["Host"], headers["HttpMethod"]) == ("127.0.0.1:8182", "GET")
    assert "/eu-west-1/neptune-db/aws4_request" in headers["Authorization"]
