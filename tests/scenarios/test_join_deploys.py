"""Adding, changing, renaming and removing joins, lookups and cascades. Nothing stale may stay."""

import asyncio

import anyio
import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.errors import UsageError
from tests.scenarios.social import (
    ELSEWHERE,
    HOME,
    PEOPLE,
    SocialWorld,
    author_name,
    author_rank,
    card,
    declare,
    editor_name,
    follow,
    like,
    like_count,
    post,
    team_name,
    timeline,
    user,
    user_posts,
)
from tests.support.world import World, until, virtual


def with_view(view, users=HOME, **options):
    def models(version):
        s = declare(users)
        return s, view(s, version, **options)

    return models


def with_fields(users=HOME, **derived):
    return lambda version: (declare(users, version=version, **derived),)


def copied_feed(s, version):
    class Feed(tr.View, pk="FEED#{userId}", sk="{postId}", schema_version=version):
        userId = tr.key(s.Like.userId)
        postId = tr.key(s.Like.postId)

    return Feed


def counted_feed(s, version):
    class Feed(tr.View, pk="FEED#{userId}", sk="{postId}", schema_version=version, sparse=True):
        userId = tr.key(s.Like.userId)
        postId = tr.key(s.Like.postId)
        likes = tr.count(s.Like)

    return Feed


CHANGES = {
    "a copy view and a join": (with_view(copied_feed), with_view(timeline)),
    "a sparse view and a join": (with_view(counted_feed), with_view(timeline)),
    "a join's field": (with_view(timeline), with_view(timeline, on="editorId")),
    "a join's key": (with_view(timeline), with_view(timeline, pk="OTHER#{userId}")),
    "a join's table": (with_view(timeline), with_view(timeline, table=ELSEWHERE)),
    "a view's only lookup": (with_view(card, looked_up=None), with_view(card)),
    "a view's only lookup, of another table": (
        with_view(card, PEOPLE, looked_up=None),
        with_view(card, PEOPLE),
    ),
    "a view's copy and a lookup": (
        with_view(card, looked_up=lambda s: tr.copy(s.Post.authorId)),
        with_view(card),
    ),
    "a view's via": (with_view(card), with_view(card, looked_up=editor_name)),
    "a view's parent": (with_view(card), with_view(card, looked_up=team_name)),
    "a lookup view's key": (with_view(card), with_view(card, pk="OTHER#{postId}")),
    "a lookup view's table": (with_view(card), with_view(card, table=ELSEWHERE)),
    "a field's via": (with_fields(by=author_name), with_fields(by=editor_name)),
    "a field's parent": (with_fields(by=author_name), with_fields(by=team_name)),
    "a second field": (with_fields(score=author_rank), with_fields(score=author_rank, by=author_name)),
    "a lookup beside a count": (with_fields(likes=like_count), with_fields(likes=like_count, by=author_name)),
    "a lookup of another table beside a count": (
        with_fields(PEOPLE, likes=like_count),
        with_fields(PEOPLE, likes=like_count, by=author_name),
    ),
    "a count beside a lookup": (with_fields(by=author_name), with_fields(likes=like_count, by=author_name)),
    "a count and a lookup on one attribute": (with_fields(score=like_count), with_fields(score=author_rank)),
    "a cascade's field": (with_view(user_posts), with_view(user_posts, on="editorId")),
}


def traffic(number):
    return user("a", f"A{number}", rank=number), post(2, "b", text=str(number)), like(1, f"z{number}")


@pytest.mark.parametrize("change", CHANGES)
@virtual
async def test_a_change_and_its_rollback_leave_what_a_first_build_would(change):
    before, after = CHANGES[change]
    world = await SocialWorld.built(*before(1))
    for version, models in ((2, after), (3, before)):
        world.write(follow(f"f{version}"), post(f"p{version}", "b", editor="a"))
        await world.deploy(*models(version))
        await world.settle()
        world.write(*traffic(version))
        await world.settle()
        await world.assert_as_if_built_afresh()


@pytest.mark.parametrize(
    "change", ["a join's field", "a view's only lookup", "a count and a lookup on one attribute"]
)
@virtual
async def test_a_load_that_is_killed_and_then_rolled_back_leaves_nothing(change):
    before, after = CHANGES[change]
    world = await SocialWorld.built(*before(1))
    await world.deploy(*after(2))

    async def hold_up_the_end(name, operation, body):
        if name == "a" and b'"ready"' in body and operation == "UpdateItem":
            reached.set()
            await anyio.sleep_forever()

    reached = anyio.Event()
    world.intercept = hold_up_the_end
    node = world.start("a")
    await until(reached.is_set)
    node.kill()
    world.write(*traffic(2))

    await world.deploy(*before(3))
    await world.settle()
    await world.assert_as_if_built_afresh()


@pytest.mark.parametrize(
    "change", ["a join's field", "a view's only lookup", "a field's via", "a cascade's field"]
)
@virtual
async def test_an_accepted_change_is_built_all_the_same(change):
    before, after = CHANGES[change]
    world = await SocialWorld.built(*before(1))
    for version, models in ((2, after), (3, before)):
        await world.deploy(*models(version))
        await world.settle(accept=list(world.plan.projections))
        await world.assert_as_if_built_afresh()


@pytest.mark.parametrize(
    "change", ["a join's field", "a view's via", "a field's parent", "a cascade's field"]
)
@virtual
async def test_a_change_with_the_same_version_is_refused(change):
    before, after = CHANGES[change]
    world = await SocialWorld.built(*before(1))
    await world.deploy(*after(1))
    with pytest.raises(UsageError, match="schema version is still 1"):
        await world.catch_up()


@virtual
async def test_new_names_for_classes_and_fields_need_no_build():
    class Person(tr.Entity, table=HOME, pk="USER#{id}", sk="USER"):
        id: tr.Attr[str] = tr.attr("userId")
        called: tr.Attr[str] = tr.attr("name")

    class Note(tr.Entity, table=HOME, pk="POST#{id}", sk="POST", name="post"):
        id: tr.Attr[str] = tr.attr("postId")
        writer: tr.Attr[str | None] = tr.attr("authorId", default=None)
        body: tr.Attr[str] = tr.attr("text", default="")
        signed: tr.Derived[str | None] = tr.derived(
            lambda: tr.lookup(Person.called, via=Note.writer, stored_as="by")
        )

    class Edge(tr.Entity, table=HOME, pk="FOLLOW#{source}", sk="{target}"):
        source: tr.Attr[str] = tr.attr("followerId")
        target: tr.Attr[str] = tr.attr("followeeId")

    class Wall(tr.View, pk="FEED#{who}", sk="{note}", join=tr.join(Edge.target, Note.writer), name="feed"):
        who = tr.key(Edge.source, stored_as="userId")
        note = tr.key(Note.id, stored_as="postId")
        body = tr.copy(Note.body, stored_as="text")

    class Tile(tr.View, pk="CARD#{note}", sk="CARD", name="card"):
        note = tr.key(Note.id, stored_as="postId")
        body = tr.copy(Note.body, stored_as="text")
        signed = tr.lookup(Person.called, via=Note.writer, stored_as="by")

    s = declare(by=author_name)
    world = await SocialWorld.built(s, timeline(s), card(s), user_posts(s))
    world.remove(user("b"))
    await world.settle()
    world.write(user("a", "Ann"), follow("z"), post(4, "b"))
    world.remove(follow("x"))
    world.use([Wall, Tile, tr.cascade(Person, Note, bind={Note.writer: Person.id}, name="user_posts")])
    await world.settle()

    assert {(await world.status(name)).generation for name in world.plan.projections} == {1}
    assert world.shown("POST#", "by") == world.shown("CARD#", "by") == {"1": "Ann", "3": None}
    assert world.feed() == {("y", "1"): "hello", ("z", "1"): "hello"}


def lifetime_likes(s):
    return tr.count(s.Like, lifetime=True)


@virtual
async def test_a_lifetime_count_goes_on_as_a_lookup_comes_and_goes():
    world = await SocialWorld.built(declare(likes=lifetime_likes))
    world.remove(like(1, "x"))
    await world.settle()
    for version, lookups in ((2, {"by": author_name}), (3, {})):
        world.write(like(1, f"brief{version}"), user("a", f"A{version}"))
        world.remove(like(1, f"brief{version}"))
        await world.deploy(declare(version=version, likes=lifetime_likes, **lookups))
        await world.settle()
        assert world.shown("POST#", "likes")["1"] == 1 + version
        assert world.shown("POST#", "by")["1"] == ("A2" if lookups else None)
    assert world.state_rows("ENTRY#") == []


@virtual
async def test_a_lookup_of_another_table_takes_a_lifetime_count_only_with_a_reset():
    world = await SocialWorld.built(declare(PEOPLE, likes=lifetime_likes))
    world.remove(like(1, "x"))
    await world.settle()
    await world.deploy(declare(PEOPLE, version=2, likes=lifetime_likes, by=author_name))
    assert not await world.catch_up(accept=["post"])
    refusal = (await world.refusals())["post"]
    assert "--reset" in refusal
    assert "--accept-change" not in refusal
    assert world.shown("POST#", "likes")["1"] == 2

    await world.rebuild(reset=True)
    await world.assert_as_if_built_afresh()


@pytest.mark.parametrize("name", ["feed", "card", "post", "user_posts"])
@pytest.mark.parametrize("purge", [False, True])
@virtual
async def test_a_drop_after_it_has_left_the_models_leaves_nothing_in_the_state_table(name, purge):
    s = declare(by=author_name) if name == "post" else declare()
    declared = {"feed": [timeline(s)], "card": [card(s)], "post": [], "user_posts": [user_posts(s)]}
    world = await SocialWorld.built(s, *declared[name], items=[user("a"), user("gone"), follow("x")])
    world.write(post(1), post(2, "nobody"))
    world.remove(user("gone"))
    await world.settle()
    assert world.state_rows("ENTRY#")
    assert world.state_rows("CURSOR#")
    rows = world.under("")

    await world.deploy(declare())
    if purge and name == "user_posts":
        with pytest.raises(UsageError, match=r"cascade.*without --purge"):
            await drop(world.app(), name, purge=True)
        purge = False
    await drop(world.app(), name, purge=purge)

    assert world.kept_for_rows() == world.state_rows("CURSOR#") == []
    if purge:
        rows = [item for _, item in sorted(world.written.items())]
    assert world.under("") == rows


@virtual
async def test_those_that_are_disabled_for_a_while_miss_nothing():
    s = declare(by=author_name)
    world = await SocialWorld.built(s, timeline(s), card(s), user_posts(s))
    await world.running()
    for name in world.plan.projections:
        await world.disable(name)
    await anyio.sleep(30)
    world.write(user("a", "Ann"), follow("z"))
    world.remove(user("b"))
    await anyio.sleep(30)
    assert world.shown("CARD#", "by") == {"1": "A", "2": "B", "3": None}

    for name in world.plan.projections:
        await world.enable(name)
    await anyio.sleep(40)
    assert world.shown("POST#", "by") == world.shown("CARD#", "by") == {"1": "Ann", "3": None}
    assert set(world.feed()) == {("x", "1"), ("y", "1"), ("z", "1")}


@virtual
async def test_a_reset_builds_them_again_and_a_cascade_keeps_its_removals():
    s = declare(by=author_name)
    world = await SocialWorld.built(s, timeline(s), card(s), user_posts(s))
    world.write(user("a", "Ann"))
    world.remove(user("b"), follow("x"))
    await world.rebuild(reset=True)
    await world.settle()
    assert world.shown("POST#", "by") == world.shown("CARD#", "by") == {"1": "Ann", "3": None}
    assert set(world.feed()) == {("y", "1")}


@pytest.mark.parametrize("way", ["rebuild", "purge"])
@virtual
async def test_a_lookup_that_is_removed_is_not_written_again_by_a_slow_old_worker(way):
    without, with_lookup = CHANGES["a lookup beside a count"]
    world = await SocialWorld.built(*with_lookup(1))
    await world.running("old")

    async def hold_up_the_copy(name, operation, body):
        if operation == "UpdateItem" and name == "old" and b'{"S":"A"}' in body:
            asyncio.get_running_loop().call_later(8, world.store.handle, operation, body)
            sent.set()
            await anyio.sleep(8)

    sent = anyio.Event()
    world.intercept = hold_up_the_copy
    world.write(post(1, text="overwritten"))
    await until(sent.is_set)
    if way == "rebuild":
        await world.deploy(*without(2))
        await world.rebuild()
    else:
        await world.disable("post")
        await drop(world.app(), "post", purge=True)
    await anyio.sleep(10)
    assert set(world.shown("POST#", "by").values()) == {None}


def liked_posts(version):
    """Returns a lifetime count over two tables, which gains a third in version 2."""
    likes, posts, users = (tr.Table(name, pk="PK") for name in ("likes", "posts", "users"))

    class User(tr.Entity, table=users, pk="{id}"):
        id: tr.Attr[str]

    class Like(tr.Entity, table=likes, pk="{id}"):
        id: tr.Attr[str]
        postId: tr.Attr[str]

    class Post(tr.Entity, table=posts, pk="{postId}", schema_version=version):
        postId: tr.Attr[str]
        likes: tr.Derived[int] = tr.derived(lambda: tr.count(Like, lifetime=True))
        if version == 2:
            author: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(User.id, via=Post.postId))

    return [User, Like, Post]


@virtual
@pytest.mark.parametrize("retains", [False, True])
async def test_a_retaining_member_that_gains_a_third_table_counts_right_or_is_refused(retains):
    world = World(liked_posts(1))
    likes = [{"PK": str(number), "id": str(number), "postId": "p"} for number in range(120)]
    world.put({"PK": "p", "postId": "p"}, table="posts")
    world.put(*likes[:5], table="likes")
    await world.running("old")
    world.delete(*likes[:retains], table="likes")
    await anyio.sleep(5)
    world.use(liked_posts(2))
    world.latency = 0.02
    new = world.start("new")
    for item in likes[5:]:
        world.put(item, table="likes")
        await anyio.sleep(0.1)
    await anyio.sleep(30)
    if retains:
        assert "--reset" in new.report("post").paused
    else:
        assert world.raw("posts")[0]["likes"] == len(likes)
