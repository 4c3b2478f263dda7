"""The dead letters of joins, lookups and cascades: `tailrace dlq`, and the workers' own retries."""

import json

import pytest

import tailrace as tr
from tailrace.admin.dead_letters import discard_letters, redrive_letters
from tailrace.cli import dlq
from tailrace.dynamo.codec import encode_item
from tests.scenarios.operating_joins.commands import Invoked, printed, verify
from tests.scenarios.operating_joins.models import (
    Badge,
    Folder,
    Member,
    Team,
    badges,
    follow,
    post,
    small_chirp,
    user,
)
from tests.support.world import World, until, virtual


class Seat(
    tr.View, table=badges, pk="SEAT", sk="{memberId}#{folderId}", join=tr.join(Member.teamId, Folder.parentId)
):
    memberId = tr.key(Member.memberId)
    folderId = tr.key(Folder.folderId)


async def shown(world):
    """Returns the letters as `dlq show --json` has them, and checks that the other forms agree."""
    _, text = await printed(dlq._show(Invoked(world), (), json=True))
    letters = json.loads(text)
    _, listed = await printed(dlq._list(Invoked(world), (), json=False))
    _, whole = await printed(dlq._show(Invoked(world), (), json=False))
    assert all(letter["id"] in listed and letter["id"] in whole for letter in letters)
    return letters


async def close(world, how=redrive_letters):
    """Returns how many letters stay, and the output."""
    return await printed(dlq._close(Invoked(world), (), how, done="closed"))


@virtual
async def test_bad_parents_and_children_have_letters_which_close_once_they_are_mended():
    world = small_chirp()
    assert await world.catch_up()
    world.store.put("users", encode_item({"userId": "ann", "name": 7}))
    world.store.put("posts", encode_item({"postId": "b1", "authorId": 7, "text": "", "createdAt": "1"}))
    assert await world.catch_up()
    letters = await shown(world)
    about = {(one["projection"], one["table"], *one["key"].values()) for one in letters}
    assert about >= {("post", "users", "ann"), ("user_posts", "posts", "b1"), ("timeline", "posts", "b1")}
    assert all(one["new"] for one in letters)
    assert (await close(world))[0] == len(letters)

    world.put(user("ann"), post("b1", "bob"))
    assert (await close(world))[0] == 0
    assert await world.catch_up()
    assert await shown(world) == []
    assert await world.drift() == {}


@pytest.mark.parametrize("by_itself", [False, True])
@virtual
async def test_a_blocked_pair_gets_its_row_once_the_way_is_clear(by_itself):
    world = small_chirp()
    assert await world.catch_up()
    foreign = {"userId": "di", "postId": "b1", "theirs": True}
    world.put(foreign, table="timelines")
    world.put(follow("di", "bob"))
    assert await world.catch_up()
    (letter,) = await shown(world)
    assert (letter["kind"], letter["table"]) == ("blocked", "timelines")
    assert letter["key"] == {"userId": "di", "postId": "b1"}
    assert "did not write" in (await close(world))[1]

    world.delete(foreign, table="timelines")
    if by_itself:
        assert await world.catch_up()
    else:
        assert (await close(world))[0] == 0
    assert await shown(world) == []
    assert {"userId": "di", "postId": "b1", "authorId": "bob", "text": "hello"} in world.items("timelines")


@virtual
async def test_a_pair_whose_key_is_too_long_has_a_letter_until_it_ends_or_is_discarded():
    world = World([Seat])
    member = Member(memberId="m" * 600, teamId="t")
    world.put(member, Folder(folderId="f" * 600, parentId="t"))
    assert await world.catch_up()  # the load files one, and a lane the other
    world.put(Folder(folderId="g" * 600, parentId="t"))
    assert await world.catch_up()
    assert [len(one["key"]["SK"]) for one in await shown(world)] == [1201, 1201]
    assert (await close(world))[0] == 2
    for key in ([], [f"memberId={member.memberId}"]):
        ok, found = await verify(world, "seat", key=key, as_json=True)
        assert (ok, found["seat"]["rejected"]) == (False, 2)

    world.delete(Folder(folderId="g" * 600))
    assert await world.catch_up()
    assert len(await shown(world)) == 1
    assert (await close(world, discard_letters))[0] == 0
    assert await shown(world) == []


@virtual
async def test_a_copy_that_does_not_fit_comes_once_there_is_room():
    world = World([Badge])
    await world.running()
    world.put(Team(teamId="t", name="n" * 200_000), Member(memberId="m", teamId="t", bio="b" * 300_000))
    await until(lambda: world.letters("badge"), every=1)
    (letter,) = await shown(world)
    assert (letter["kind"], letter["key"]) == ("too_big", {"PK": "BADGE#m", "SK": "BADGE"})
    assert "mend it on the parent" in (await close(world))[1]
    assert (await world.verify())["badge"].rejected == 1

    world.put(Team(teamId="t", name="Tea"))

    async def closed():
        return not await world.letters("badge")

    await until(closed, within=300, every=5)
    assert world.rows(Badge)[0].team == "Tea"
