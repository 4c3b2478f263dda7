"""Verify and repair of joins, lookups and cascades, whole and by key."""

import random

import anyio
import pytest

from model_defs.chirp import User
from tailrace.dynamo.codec import encode_item
from tests.scenarios.operating_joins.commands import delete_unseen, put_unseen, verify
from tests.scenarios.operating_joins.models import (
    CHIRP,
    Badge,
    Member,
    Team,
    follow,
    keys,
    like,
    post,
    small_chirp,
    user,
)
from tests.support.world import World, virtual


def item(world, table, **key):
    return next(one for one in world.raw(table) if key.items() <= one.items())


def drop_entry(world, name, role="child"):
    entry = next(one for one in world.state_rows(f"ENTRY#{name}#") if one["PK"].endswith(role))
    world.store.delete(world.state_table, encode_item({"PK": entry["PK"], "SK": entry["SK"]}))


async def office():
    world = World([Badge])
    world.put(
        Team(teamId="t", name="Tea"), Member(memberId="m", teamId="t"), Member(memberId="n", teamId="t")
    )
    assert await world.catch_up()
    return world


async def chirp():
    world = small_chirp()
    assert await world.catch_up()
    return world


async def cy_removed():
    world = await chirp()
    world.delete(user("cy"))
    assert await world.catch_up()
    return world


def missing_pair(world):
    delete_unseen(world, "timelines", userId="bob", postId="a1")


def wrong_pair(world):
    put_unseen(world, "timelines", item(world, "timelines", userId="bob", postId="a1") | {"text": "no"})


def extra_pair(world):
    put_unseen(world, "timelines", item(world, "timelines", userId="bob", postId="a1") | {"postId": "b1"})


def wrong_copy(world):
    put_unseen(world, "posts", item(world, "posts", postId="a1") | {"authorName": "no"})


def late_child(world):
    put_unseen(world, "posts", {"postId": "c1", "authorId": "cy", "text": "", "createdAt": "1"})


def missing_badge(world):
    delete_unseen(world, "badges", PK="BADGE#m", SK="BADGE")


def wrong_badge(world):
    put_unseen(world, "badges", item(world, "badges", PK="BADGE#m") | {"bio": "no"})


def wrong_team(world):
    put_unseen(world, "badges", item(world, "badges", PK="BADGE#m") | {"team": "no"})


def lost_entries(world):
    for _ in world.state_rows("ENTRY#post#"):
        drop_entry(world, "post")


@pytest.mark.parametrize("by_key", [False, True])
@pytest.mark.parametrize(
    ("make", "plant", "name", "key", "kind"),
    [
        (chirp, missing_pair, "timeline", "userId=bob", "missing"),
        (chirp, wrong_pair, "timeline", "postId=a1", "wrong"),
        (chirp, extra_pair, "timeline", "userId=bob", "extra"),
        (chirp, wrong_copy, "post", "postId=a1", "wrong"),
        (cy_removed, late_child, "user_posts", "postId=c1", "extra"),
        (office, missing_badge, "badge", "memberId=m", "missing"),
        (office, wrong_badge, "badge", "memberId=m", "wrong"),
        (office, wrong_team, "badge", "memberId=m", "wrong"),
    ],
)
@virtual
async def test_planted_drift_is_found_and_mended(make, plant, name, key, kind, by_key):
    world = await make()
    table = {"timeline": "timelines", "badge": "badges"}.get(name, "posts")
    right = world.items(table)
    plant(world)
    ok, found = await verify(world, name, key=[key] if by_key else (), repair=True, as_json=True)
    assert found[name]["differences"][0]["kind"] == kind
    assert (ok, found[name]["repaired"]) == (True, True), found[name]["repair_error"]
    assert world.items(table) == right  # with no worker, so a row has its lookups from the start
    assert await world.catch_up()
    assert await world.drift(name) == {}


@virtual
async def test_a_pairs_row_that_was_repaired_by_key_goes_with_its_pair():
    world = await chirp()
    missing_pair(world)
    assert (await verify(world, "timeline", key=["userId=bob"], repair=True))[0]
    world.delete(follow("bob", "ann"))
    assert await world.catch_up()
    assert keys(world, "timelines", "userId") == ["cy", "cy"]


@virtual
async def test_a_repair_by_key_writes_no_row_for_a_pair_that_has_just_ended():
    world = await chirp()
    missing_pair(world)

    async def intercept(name, operation, body):
        if name == "command" and operation == "TransactWriteItems" and b"timelines" in body:
            world.intercept = None
            world.delete(follow("bob", "ann"))
            assert await world.catch_up()

    world.intercept = intercept
    written = []
    handle = world.store.handle

    def watching(operation, body):
        reply = handle(operation, body)
        written.extend(keys(world, "timelines", "userId", "postId"))
        return reply

    world.store.handle = watching
    assert (await verify(world, "timeline", key=["userId=bob"], repair=True))[0]
    assert world.intercept is None
    assert "bob/a1" not in written


@virtual
async def test_a_lost_entry_is_drift_which_only_a_join_cannot_mend_by_key():
    world = await chirp()
    lost_entries(world)
    drop_entry(world, "timeline", "left")
    drop_entry(world, "timeline", "left")
    assert (await verify(world, "post", key=["postId=a1"], repair=True))[0]
    assert len(world.state_rows("ENTRY#post#")) == 1
    ok, text = await verify(world, "timeline", key=["userId=bob"], repair=True)
    assert not ok
    assert "`tailrace verify timeline --repair` rebuilds all of it" in text
    ok, found = await verify(world, repair=True, as_json=True)
    assert ok
    assert {name: one["missing"] for name, one in found.items() if one["repaired"]} == {
        "post": 2,
        "timeline": 2,
        "user": 0,
    }
    assert await world.drift() == {}


@virtual
async def test_by_key_it_lists_both_items_of_a_pair_and_a_lookups_parent():
    world = await chirp()
    _, found = await verify(world, "timeline", key=["userId=bob", "postId=a1"], as_json=True)
    (row,) = found["timeline"]["listed"]
    assert [source["table"] for source in row["sources"]] == ["follows", "posts"]
    assert [read["by"] for read in found["timeline"]["reads"]] == ["Query"] * 3
    ok, text = await verify(world, "post", key=["postId=a1"])
    assert ok
    assert "exact (1 row compared)" in text
    assert '- users {"userId":"ann"}' in text


@virtual
async def test_before_a_first_build_it_compares_an_old_handlers_rows():
    world = small_chirp()
    rows = [
        {"userId": name, "postId": "a1", "authorId": "ann", "text": "hello"} for name in ("bob", "cy", "di")
    ]
    world.put(*rows, rows[0] | {"postId": "a2", "text": "stale"}, table="timelines")
    world.put(item(world, "posts", postId="a1") | {"authorName": "ANN", "likeCount": 1}, table="posts")
    world.store.call("DeleteTable", TableName=world.state_table)
    verdicts = await world.verify()
    assert verdicts["timeline"].counts == {"missing": 1, "extra": 1, "wrong": 1}
    assert {one.key["postId"] for one in verdicts["post"].differences} == {"a2", "b1"}
    assert not verdicts["user_posts"].drift
    _, found = await verify(world, "timeline", key=["userId=cy"], as_json=True)
    assert [one["key"] for one in found["timeline"]["differences"]] == [{"userId": "cy", "postId": "a2"}]


async def traffic(world, chance):
    people = [f"u{number}" for number in range(4)]
    while True:
        one, other = chance.choices(people, k=2)
        name = f"p{chance.randrange(6)}"
        row = chance.choice(
            [
                User(userId=one, name=str(chance.random())),
                post(name, one, str(chance.random())),
                follow(one, other),
                like(name, one),
                Team(teamId=one, name=str(chance.random())),
                Member(memberId=name, teamId=one),
            ]
        )
        (world.delete if chance.random() < 0.25 else world.put)(row)
        await anyio.sleep(0.15)


@pytest.mark.parametrize("seed", [1])
@virtual
async def test_traffic_raises_no_false_alarm(seed):
    world = World([*CHIRP, Badge])
    await world.running()
    by_key = {"timeline": "userId=u1", "post": "postId=p1", "user_posts": "postId=p2", "badge": "memberId=p3"}
    async with anyio.create_task_group() as group:
        group.start_soon(traffic, world, random.Random(seed))
        await anyio.sleep(5)
        assert await world.drift() == {}
        for name, key in by_key.items():
            ok, text = await verify(world, name, key=[key])
            assert ok, text
        group.cancel_scope.cancel()
