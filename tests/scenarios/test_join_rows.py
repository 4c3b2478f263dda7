"""The rows of joins and lookups that expire, stand in an index, or come near DynamoDB's 400 KB."""

import anyio
import pytest

import tailrace as tr
from tests.scenarios.social import (
    SocialWorld,
    author_name,
    card,
    declare,
    follow,
    like_count,
    post,
    timeline,
    user,
)
from tests.support.virtual_time import EPOCH
from tests.support.world import HOUR, virtual

BIG = "x" * 250_000

indexed = tr.Table(
    "indexed",
    pk="PK",
    sk="SK",
    delimiter="#",
    indexes={
        "byText": tr.Index(pk="G1PK", sk="G1SK"),
        "byTitle": tr.Index(pk="title"),
        "byName": tr.Index(pk="by", sk="postId"),
    },
)


def hours_by_id(postId: str) -> float:
    return EPOCH + HOUR * int(postId)


def expiring(s):
    class Feed(
        tr.View, pk="FEED#{userId}", sk="{postId}", join=tr.join(s.Follow.followeeId, s.Post.authorId)
    ):
        userId = tr.key(s.Follow.followerId)
        postId = tr.key(s.Post.postId)
        text = tr.copy(s.Post.text)
        until = tr.expires(hours_by_id)

    class Card(tr.View, pk="CARD#{postId}", sk="CARD"):
        postId = tr.key(s.Post.postId)
        by = author_name(s)
        until = tr.expires(hours_by_id)

    return Feed, Card


@pytest.mark.parametrize("taken_by_ttl", [False, True])
@virtual
async def test_an_expired_row_is_passed_by_and_its_entries_go_with_its_items(taken_by_ttl):
    s = declare()
    world = await SocialWorld.built(s, *expiring(s), items=[user("a"), follow("x"), post(1), post(9)])
    assert world.shown("FEED#", "until") == {"1": EPOCH + HOUR, "9": EPOCH + 9 * HOUR}
    await anyio.sleep(2 * HOUR)
    if taken_by_ttl:
        world.expire(world.raw_row("FEED#x", "1"), world.raw_row("CARD#1", "CARD"))
    world.write(user("a", "Ann"), post(1, text="new"), post(9, text="new"), follow("y"))

    for step in (world.settle, world.rebuild):
        await step()
        old_row, old_card = ({}, {}) if taken_by_ttl else ({("x", "1"): "hello"}, {"1": "A"})
        assert world.feed() == old_row | {("x", "9"): "new", ("y", "9"): "new"}
        assert world.shown("CARD#", "by") == old_card | {"9": "Ann"}
    assert not await world.drift()

    world.remove(post(1), post(9), follow("x"), follow("y"))
    world.expire(*(row for row in world.under("") if row.get("postId") == "1"))
    await world.settle()
    assert world.kept_for_rows() == []


def in_indexes(s):
    join = tr.join(s.Follow.followeeId, s.Post.authorId)
    by_text = {"byText": ("TEXT#{text}", "{userId}")}

    class Feed(tr.View, table=indexed, pk="FEED#{userId}", sk="{postId}", join=join, indexes=by_text):
        userId = tr.key(s.Follow.followerId)
        postId = tr.key(s.Post.postId)
        text = tr.copy(s.Post.text)
        title = tr.copy(s.Post.text)

    return Feed, card(s, table=indexed)


def listed(world, index, attribute, value):
    reply = world.store.call(
        "Query",
        TableName="indexed",
        IndexName=index,
        KeyConditionExpression="#key = :value",
        ExpressionAttributeNames={"#key": attribute},
        ExpressionAttributeValues={":value": {"S": value}},
    )
    return [item["PK"]["S"] for item in reply["Items"]]


@virtual
async def test_rows_follow_their_values_through_an_index():
    s = declare()
    world = await SocialWorld.built(s, *in_indexes(s))
    world.write(post(1, text="new"), user("a", "Ann"))
    await world.settle()
    assert listed(world, "byText", "G1PK", "TEXT#new") == ["FEED#x", "FEED#y"]
    assert listed(world, "byText", "G1PK", "TEXT#hello") == ["FEED#y"]
    assert listed(world, "byName", "by", "Ann") == ["CARD#1"]
    assert listed(world, "byName", "by", "A") == []


async def assert_letters_until_mended(world, names, check, *mended):
    """Checks a state with dead letters, from the stream and from a build, and that mending ends it."""
    for step in (world.settle, world.rebuild):
        await step()
        await world.settle()
        check()
        assert {name for name in world.plan.projections if await world.letters(name)} == names
        assert not await world.drift()
    world.write(*mended)
    await world.settle()
    await world.assert_as_if_built_afresh()
    assert [await world.letters(name) for name in names] == [[] for _ in names]


@virtual
async def test_a_value_that_an_index_does_not_take_leaves_no_stale_one():
    s = declare()
    world = await SocialWorld.built(s, *in_indexes(s))
    world.write(post(1, text="x" * 3000), user("b") | {"name": ""})

    def check():
        assert world.feed() == {("y", "2"): "hello"}
        assert world.shown("CARD#", "by") == {"1": "A", "2": None, "3": None}

    await assert_letters_until_mended(world, {"feed", "card"}, check, post(1), user("b"))


@pytest.mark.parametrize("counts", [{}, {"likes": like_count}], ids=["alone", "beside a count"])
@virtual
async def test_a_child_with_no_room_for_its_copy_has_none_until_it_shrinks(counts):
    s = declare(by=author_name, **counts)
    world = await SocialWorld.built(s, card(s), items=[user("a"), post(1, text=BIG), post(2)])
    world.write(user("a", BIG))

    def check():
        assert world.shown("POST#", "by") == world.shown("CARD#", "by") == {"1": None, "2": BIG}

    await assert_letters_until_mended(world, {"post", "card"}, check, post(1))


@virtual
async def test_a_pair_that_would_pass_the_limit_has_no_row_until_it_shrinks():
    s = declare()

    class Feed(tr.View, pk="FEED#{userId}", sk="{postId}", join=tr.join(s.User.userId, s.Post.authorId)):
        userId = tr.key(s.User.userId)
        postId = tr.key(s.Post.postId)
        name = tr.copy(s.User.name)
        text = tr.copy(s.Post.text)

    world = await SocialWorld.built(s, Feed, items=[user("a"), post(1, text=BIG), post(2)])
    world.write(user("a", BIG))

    def check():
        assert world.shown("FEED#", "name") == {"2": BIG}

    await assert_letters_until_mended(world, {"feed"}, check, post(1))


@virtual
async def test_large_rows_are_spread_within_the_size_of_a_transaction():
    s = declare()
    world = await SocialWorld.built(s, timeline(s), items=[follow(str(number)) for number in range(20)])
    world.write(post(1, text="x" * 400_000))
    await world.settle()
    assert len(world.feed()) == 20
    assert world.feed() == world.right_feed()


@virtual
async def test_an_item_whose_entry_would_pass_the_limit_is_a_dead_letter_and_has_no_rows():
    s = declare()
    world = await SocialWorld.built(s, timeline(s), items=[follow("x"), post(1), post(2)])
    world.write(post(1, text="x" * (400 * 1024 - 50)))

    def check():
        assert world.feed() == {("x", "2"): "hello"}

    await assert_letters_until_mended(world, {"feed"}, check, post(1))
