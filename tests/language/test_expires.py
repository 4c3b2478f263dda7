"""`tr.expires`. A row's key holds its time here, so that each test can choose one."""

import threading
from datetime import datetime
from decimal import Decimal

import anyio
import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.dynamo.codec import encode_item
from tailrace.runtime.worker import Worker
from tailrace.testing import Harness
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.world import World, until, virtual

BOOKKEEPING = ("SHADOW#", "EMPTY#", "MEMBER#", "VALUE#", "EXPIRY#")
FAR = 4_000_000_000


class Hit(tr.Entity, table=table, pk="HIT#{id}", sk="{end}"):
    id: tr.Attr[str]
    end: tr.Attr[int]
    size: tr.Attr[int] = tr.attr(default=1)


def at_end(end):
    return end


def a_day_later(end):
    return end + 86_400


def rows_of_kind(kind, function=at_end, **options):
    members = {"end": tr.key(Hit.end)}
    if function:
        members["expiresAt"] = tr.expires(function)
    options = {"pk": "V#{end}"} | options
    if kind in ("copy", "history"):
        options |= {"sk": "{id}", "history": kind == "history"}
        return view(options, **members, id=tr.key(Hit.id), size=tr.copy(Hit.size))
    if kind != "sum":
        members |= {"most": tr.maximum(Hit.size), "sizes": tr.distinct(Hit.size, lifetime=True)}
    return view(options | {"sparse": kind == "sparse"}, **members, size=tr.total(Hit.size))


every_kind = pytest.mark.parametrize("kind", ["sum", "aggregate", "sparse", "copy", "history"])


def in_seconds(world, seconds):
    return int(world.store.clock()) + seconds


def stored(world):
    return [row for row in world.raw() if row["PK"].startswith("V#")]


def sizes(world):
    return {row["end"]: row["size"] for row in stored(world)}


def bookkeeping(world):
    return [row for row in world.state_rows() if row["PK"].startswith(BOOKKEEPING)]


def run_ttl(world):
    for row in stored(world):
        if row["expiresAt"] <= world.store.clock():
            world.expire({"PK": row["PK"], "SK": row["SK"]})


@every_kind
@virtual
async def test_a_row_holds_its_time_and_one_that_has_expired_is_never_made(kind):
    model = rows_of_kind(kind)

    def change(world):
        world.put(Hit(id="a", end=FAR), Hit(id="a", end=FAR, size=2), Hit(id="a", end=in_seconds(world, -5)))

    def check(world):
        assert [(row.size, row.expiresAt) for row in world.rows(model)] == [(2, FAR)]

    world = await holds_every_way([model], change, check)
    world.put(stored(world)[0] | {"expiresAt": 7})
    assert [one.found for one in (await world.drift())["v"]] == [{"expiresAt": 7}]
    assert await world.catch_up()
    check(world)
    world.delete(stored(world)[0])
    assert await world.catch_up()
    check(world)
    await drop(world.app(), "v", reset=True)
    assert bookkeeping(world) == []


@every_kind
@virtual
async def test_once_it_has_expired_nothing_changes_it_or_brings_it_back_and_its_bookkeeping_goes(kind):
    world = World([rows_of_kind(kind)], shards=2, lease_seconds=5)
    end = in_seconds(world, 60)
    world.put(Hit(id="a", end=end))
    await world.running()
    world.put(Hit(id="a", end=end, size=2), Hit(id="b", end=end + 1))
    await anyio.sleep(80)
    as_they_expired = stored(world)
    assert sizes(world) == {end: 2, end + 1: 1}
    assert bookkeeping(world) == []

    for rows in (as_they_expired, []):
        world.put(Hit(id="a", end=end, size=3 + len(rows)), Hit(id="late", end=end))
        world.delete(Hit(id="b", end=end + 1))
        await anyio.sleep(5)
        assert (stored(world), bookkeeping(world)) == (rows, [])
        (verdict,) = (await world.verify()).values()
        assert (verdict.drift, verdict.rows) == (0, 0)
        await world.rebuild()
        await anyio.sleep(20)
        assert (stored(world), bookkeeping(world)) == (rows, [])
        run_ttl(world)
    assert await world.letters("v") == []


@every_kind
@pytest.mark.parametrize("stood", [True, False])
@pytest.mark.parametrize("pause", [0, 60])
@virtual
async def test_a_write_that_was_held_up_does_not_bring_back_what_ttl_has_deleted(kind, stood, pause):
    world = World([rows_of_kind(kind)], lease_seconds=5)
    end = in_seconds(world, 100)
    if stood:
        world.put(Hit(id="a", end=end))
    frozen = await world.running()
    held = []

    async def hold(name, operation, body):
        if name == "a" and operation in ("UpdateItem", "TransactWriteItems") and b'"V#' in body:
            held.append((operation, body))
            await anyio.sleep_forever()

    world.intercept = hold
    world.put(Hit(id="a", end=end, size=2))
    await until(lambda: held)
    frozen.kill()
    if not stood:
        assert await world.catch_up()
    assert sizes(world)
    await anyio.sleep(end - world.store.clock())
    run_ttl(world)
    if pause:
        await anyio.sleep(pause)
        assert await world.catch_up()
    world.store.handle(*held[0])
    assert stored(world) == []
    assert await world.catch_up()
    assert (stored(world), bookkeeping(world)) == ([], [])


@virtual
async def test_a_leaderboard_sees_an_expired_row_until_ttl_removes_it():
    days = rows_of_kind("sum")

    class Board(tr.View, pk="BOARD", sk="BOARD"):
        best = tr.maximum(days.size)
        ever = tr.total(days.size, ignore_ttl=True)

    world = World([Board])
    end = in_seconds(world, 100)
    world.put(Hit(id="a", end=end, size=9), Hit(id="b", end=FAR, size=2))
    assert await world.catch_up()
    await anyio.sleep(100)
    await world.rebuild()
    assert await world.catch_up()
    assert world.rows(Board) == [Board(best=9, ever=11)]
    run_ttl(world)
    assert await world.catch_up()
    assert world.rows(Board) == [Board(best=2, ever=11)]
    assert await world.drift() == {}


@every_kind
@virtual
async def test_a_new_function_gives_every_row_its_time_even_one_that_has_expired_by_it(kind):
    world = World([rows_of_kind(kind, function=None)])
    past, soon = in_seconds(world, -90_000), in_seconds(world, 200)
    world.put(Hit(id="a", end=past), Hit(id="a", end=soon))
    assert await world.catch_up()
    if kind == "history":
        world.delete(Hit(id="a", end=soon))
    for version, function in enumerate([at_end, a_day_later], 2):
        world.use([rows_of_kind(kind, function, schema_version=version)])
        assert await world.catch_up()
        assert [row["expiresAt"] for row in stored(world)] == [function(past), function(soon)]
    await anyio.sleep(200)
    assert await world.catch_up()
    world.put(Hit(id="a", end=soon, size=5))
    assert await world.catch_up()
    assert sizes(world) == {past: 1, soon: 5}
    assert await world.drift() == {}


@pytest.mark.parametrize("kind", ["aggregate", "sparse"])
@virtual
async def test_a_new_function_is_never_only_accepted_and_the_old_times_sweep_nothing(kind):
    world = World([rows_of_kind(kind)])
    end = in_seconds(world, 100)
    world.put(Hit(id="a", end=end))
    assert await world.catch_up()
    world.use([rows_of_kind(kind, a_day_later, schema_version=2)])
    assert await world.catch_up(accept=["v"])
    assert [row["expiresAt"] for row in stored(world)] == [a_day_later(end)]
    kept = bookkeeping(world)
    await anyio.sleep(200)
    assert await world.catch_up()
    assert bookkeeping(world) == kept
    assert await world.drift() == {}

    world.use([rows_of_kind(kind, function=None, schema_version=3)])
    assert await world.catch_up()
    assert world.state_rows("EXPIRY#") == []
    await drop(world.app(), "v", purge=True, reset=True)
    assert (stored(world), bookkeeping(world)) == ([], [])


@every_kind
@virtual
async def test_someone_elses_item_at_an_expired_key_is_in_nobodys_way(kind):
    world = World([rows_of_kind(kind)])
    assert await world.catch_up()
    end = in_seconds(world, 100)
    theirs = {"PK": f"V#{end}", "SK": "a" if kind in ("copy", "history") else "V", "theirs": True}
    world.put(theirs, Hit(id="a", end=end))
    await world.catch_up(within=60)
    assert await world.letters("v") or kind == "aggregate"  # which pauses, since it retains
    await anyio.sleep(100)
    assert await world.catch_up()
    assert await world.letters("v") == []
    await world.rebuild()
    assert world.store.items(world.table).count(encode_item(theirs)) == 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda end: end * 1000, "not milliseconds"),
        (lambda end: 30 * 86_400, "not a duration"),
        (lambda end: float("nan"), "epoch seconds"),
        (lambda end: None, "returned a NoneType"),
        (lambda end: datetime.fromtimestamp(end), "returned a datetime"),
        (lambda end: end / 0, "V.expiresAt raised ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("kind", ["sum", "copy"])
def test_an_item_whose_row_gets_no_sensible_time_is_a_dead_letter(kind, function, reason):
    model = rows_of_kind(kind, function)
    harness = Harness([model])
    harness.put(Hit(id="a", end=FAR))
    assert [reason in letter.reason for letter in harness.dead_letters()] == [True]
    assert harness.rows(model) == []


def off_the_loop(name, /, *, end, extra=Decimal("0.5")):
    assert threading.current_thread() is not threading.main_thread()
    assert (name, type(end)) == ("ab", int)
    return end + extra


def test_the_function_runs_in_a_thread_with_the_fields_as_the_key_spells_them():
    keys = {"name": tr.key(Hit.id), "end": tr.key(Hit.end)}
    model = view(
        {"pk": "V#{end}#{name:lower}"}, **keys, n=tr.count(Hit), t=tr.expires(off_the_loop, stored_as="ttl")
    )

    async def build_and_follow():
        world = World.in_real_time(
            [model], settle_seconds=0, poll_seconds=0.05, empty_pages=2, lease_seconds=1
        )
        world.put(Hit(id="aB", end=FAR))
        assert await Worker(world.app(), "a").run(until_caught_up=True)
        world.put(Hit(id="Ab", end=FAR), Hit(id="AB", end=FAR + 1))
        assert await Worker(world.app(), "b").run(until_caught_up=True)
        assert sorted((row["n"], row["ttl"]) for row in stored(world)) == [(1, FAR + 2), (2, FAR + 1)]

    anyio.run(build_and_follow)


def test_a_misuse_names_the_fix_and_an_edit_is_noticed():
    class Owner(tr.Entity, table=table, pk="OWNER#{end}", sk="OWNER"):
        end: tr.Attr[int]
        expiresAt: tr.Derived[int] = tr.derived(lambda: tr.expires(at_end))

    assert "tr.View" in problem_of(Owner)
    assert "V.expiresAt: its function takes size" in problem_of(rows_of_kind("sum", lambda size: size))
    assert "tr.expires(lambda" in problem_of(rows_of_kind("sum", FAR))
    assert 'use mode="stream"' in problem_of(rows_of_kind("sum", mode="mutation"))
    twice = {name: tr.expires(lambda: FAR) for name in "ab"}
    assert "keep one" in problem_of(view(n=tr.count(Hit), **twice))
    assert differ(rows_of_kind("sum"), rows_of_kind("sum", a_day_later))
    assert not differ(rows_of_kind("sum"), rows_of_kind("sum"))

    def after(seconds):
        return rows_of_kind("sum", lambda end: end + seconds)

    assert differ(after(1), after(2))


@virtual
async def test_the_key_of_a_sparse_row_goes_with_it_before_its_time():
    members = {"id": tr.key(Hit.id), "end": tr.key(Hit.end), "most": tr.maximum(Hit.size)}
    world = World([view({"pk": "V#{end}", "sk": "{id}", "sparse": True}, **members, at=tr.expires(at_end))])
    world.put(Hit(id="private", end=FAR))
    assert await world.catch_up()
    assert "private" in repr(bookkeeping(world))
    world.delete(Hit(id="private", end=FAR))
    assert await world.catch_up()
    assert "private" not in repr(world.state_rows())
