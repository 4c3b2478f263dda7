"""The client beside joins, lookups and cascades."""

import anyio
import pytest

import tailrace as tr
from tailrace.client import Create, Delete, InvalidWrite, Put, Update
from tailrace.compiler.loading import load_plan
from tailrace.errors import ModelError, UsageError
from tests.scenarios.social import (
    ELSEWHERE,
    HOME,
    PEOPLE,
    author_name,
    card,
    declare,
    entities,
    timeline,
    user_posts,
)
from tests.support.clients import ClientWorld
from tests.support.world import until, virtual


def likes_by_client(s):
    return tr.count(s.Like, mode="mutation")


async def world_with_users(s, *models, **settings):
    world = ClientWorld([*entities(s), *models], **settings)
    await world.rebuild()
    client = world.client()
    await client.transact(Create(s.User(userId="a", name="A")), Create(s.User(userId="b", name="B")))
    return world, client


@pytest.mark.parametrize("users", [HOME, PEOPLE], ids=["one table", "two tables"])
@pytest.mark.parametrize("members", [{}, {"likes": likes_by_client}], ids=["alone", "with a mutation member"])
@virtual
async def test_every_kind_of_write_keeps_a_looked_up_field_right(users, members):
    s = declare(users, by=author_name, **members)
    world, client = await world_with_users(s)
    await world.running()
    key = {"postId": "1"}

    async def name_after(*writes):
        await client.transact(*writes)
        await anyio.sleep(5)
        return (await client.get(s.Post, key)).by

    assert await name_after(Create(s.Post(postId="1", authorId="a"))) == "A"
    read_earlier = await client.get(s.Post, key)
    await client.create(s.Like(postId="1", userId="x"))
    await client.put(s.Post(postId="1", authorId="a", text="new"))
    assert (await client.get(s.Post, key)).by == "A"  # at once, since a put leaves derived fields

    assert await name_after(Update(s.User, {"userId": "a"}, {"name": "Ann"})) == "Ann"
    assert await name_after(Put(read_earlier)) == "Ann"
    assert await name_after(Update(s.Post, key, lambda post: {"authorId": "b"})) == "B"
    assert await name_after(Update(s.Post, key, {"authorId": None})) is None
    assert await name_after(Delete(s.Post, key), Create(s.Post(postId="1", authorId="a"))) == "Ann"
    await client.delete(s.Post, key)
    assert await name_after(Put(read_earlier), Put(s.User(userId="a", name="Anna"))) == "Anna"
    with pytest.raises(InvalidWrite, match="no stored field by"):
        await client.update(s.Post, key, {"by": "mine"})
    assert world.raw_row("POST#1", "POST").get("likes") == (1 if members else None)
    assert not await world.drift()


@pytest.mark.parametrize("users", [HOME, PEOPLE], ids=["one table", "two tables"])
@virtual
async def test_a_lookup_comes_and_goes_beside_a_mutation_member(users):
    def lifetime_likes(s):
        return tr.count(s.Like, mode="mutation", lifetime=True)

    s = declare(users, likes=lifetime_likes)
    world, client = await world_with_users(s)
    await client.transact(Create(s.Post(postId="1", authorId="a")), Create(s.Like(postId="1", userId="x")))
    await client.delete(s.Like, {"postId": "1", "userId": "x"})
    for version, lookups in ((2, {"by": author_name}), (3, {})):
        s = declare(users, version=version, likes=lifetime_likes, **lookups)
        world.use(entities(s))
        assert await world.catch_up()
        await world.client().create(s.Like(postId="1", userId=str(version)))
        row = world.raw_row("POST#1", "POST")
        assert (row["likes"], row.get("by")) == (version, "A" if lookups else None)
    assert world.state_rows("ENTRY#") == world.state_rows("CURSOR#") == []


@virtual
async def test_the_rows_of_a_join_and_of_a_lookup_view_are_read_and_listed():
    s = declare()
    Feed, Card = timeline(s, table=ELSEWHERE), card(s)
    world, client = await world_with_users(s, Feed, Card)
    posts = [s.Post(postId=str(number), authorId="ab"[number % 2], text=f"t{number}") for number in range(5)]
    await client.transact(*map(Create, [*posts, s.Follow(followerId="x", followeeId="a")]))
    assert await world.catch_up()

    first = await client.query(Feed, {"userId": "x"}, descending=True, limit=2)
    rest = await client.query(Feed, {"userId": "x"}, descending=True, cursor=first.cursor)
    assert [row.text for row in (*first.rows, *rest.rows)] == ["t4", "t2", "t0"]
    assert (await client.get(Feed, {"userId": "x", "postId": "2"})).text == "t2"
    assert await client.get(Feed, {"userId": "x", "postId": "1"}) is None
    assert [row.by for row in (await client.query(Card, {"postId": "1"})).rows] == ["B"]
    with pytest.raises(UsageError, match="is a view"):
        await client.delete(Feed, {"userId": "x", "postId": "2"})


@virtual
async def test_a_wait_for_a_join_on_the_outbox_ends_after_the_whole_fan_out():
    s = declare()
    Feed = timeline(s)
    world, client = await world_with_users(s, Feed, source="outbox")
    node = await world.running()
    for start in (0, 40, 80):
        follows = [s.Follow(followerId=str(number), followeeId="a") for number in range(start, start + 40)]
        await client.wait(await client.transact(*map(Create, follows)), Feed)
    await client.wait(await client.create(s.Post(postId="1", authorId="a", text="first")), Feed)
    assert [row.text for row in world.rows(Feed)] == ["first"] * 120

    await node.stop()
    await client.update(s.Post, {"postId": "1"}, {"text": "second"})
    await world.rebuild()
    await world.running("b")
    await client.wait(await client.delete(s.Follow, {"followerId": "0", "followeeId": "a"}), Feed)
    assert [row.text for row in world.rows(Feed)] == ["second"] * 119
    await client.delete(s.Post, {"postId": "1"})
    await until(lambda: not world.rows(Feed), every=1)


@virtual
async def test_a_wait_for_a_lookup_or_a_cascade_does_not_advise_the_outbox():
    s = declare(by=author_name)
    cascade = user_posts(s)
    _, client = await world_with_users(s, cascade)
    position = await client.create(s.Post(postId="1", authorId="a"))
    for projection in (s.Post, cascade):
        with pytest.raises(UsageError, match="can follow nothing else"):
            await client.wait(position, projection)


def test_a_cascade_may_not_delete_the_owner_of_mutation_members():
    s = declare(likes=likes_by_client)
    with pytest.raises(ModelError, match='mutation members of a deleted Post; give those mode="stream"'):
        load_plan([user_posts(s)])


@virtual
async def test_a_cascade_may_clear_a_field_of_the_owner_of_mutation_members():
    s = declare(likes=likes_by_client)
    world, client = await world_with_users(s, user_posts(s, clear=True))
    await client.transact(Create(s.Post(postId="1", authorId="a")), Create(s.Like(postId="1", userId="x")))
    await client.delete(s.User, {"userId": "a"})
    assert await world.catch_up()
    await client.create(s.Like(postId="1", userId="y"))
    assert [(post.authorId, post.likes) for post in world.rows(s.Post)] == [(None, 2)]
