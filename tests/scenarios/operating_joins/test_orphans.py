"""Verify lists a cascade's orphans, and only `--repair --delete-orphans` deletes them."""

import pytest
from click.testing import CliRunner

import tailrace as tr
from model_defs import chirp
from tailrace.admin.verify import listing as listing_module
from tailrace.admin.verify.by_key.operations import verify_selection
from tailrace.admin.verify.by_key.selection import parse_selection
from tailrace.admin.verify.operations import verify_projections
from tailrace.admin.verify.orphans import kept_orphans
from tailrace.cli import invocation
from tailrace.cli.verify import verify as verify_command
from tailrace.dynamo.codec import encode_item
from tests.scenarios.operating_joins.commands import put_unseen, verify
from tests.scenarios.operating_joins.models import (
    CHIRP,
    Member,
    Team,
    keys,
    leavers,
    like,
    post,
    small_chirp,
    user,
)
from tests.support.world import World, virtual

ALL_POSTS = ["a1", "a2", "b1", "x1", "x2", "y1"]


async def with_orphans(built=True):
    world = small_chirp()
    world.put(post("x1", "x"), post("x2", "x"), post("y1", "y"), like("x1", "bob"))
    if built:
        assert await world.catch_up()
    return world


def posts(world):
    return keys(world, "posts", "postId")


@virtual
async def test_orphans_are_listed_without_failing_and_go_only_when_asked():
    world = await with_orphans()
    ok, text = await verify(world, "user_posts", repair=True)
    assert ok
    assert "user_posts: no drift (6 rows compared)" in text
    assert '{"postId":"y1"} points to {"userId":"y"}' in text
    assert "would set off post_likes, which deletes each Like of a removed Post" in text
    await world.rebuild("user_posts")
    assert posts(world) == ALL_POSTS

    ok, text = await verify(world, delete_orphans=True)
    assert ok
    assert (
        "user_posts: deleted 3 of 3 orphans\n  once workers read these removals, they set off post_l" in text
    )
    assert posts(world) == ["a1", "a2", "b1"]
    assert await world.catch_up()
    assert keys(world, "likes", "postId") == ["a1", "a2", "b1"]


@virtual
async def test_by_key_it_deletes_only_the_orphan_that_was_named():
    world = await with_orphans()
    ok, found = await verify(world, "user_posts", key=["postId=x1"], repair=True, as_json=True)
    assert (ok, found["user_posts"]["orphans"], posts(world)) == (True, 1, ALL_POSTS)
    assert found["user_posts"]["listed"][0]["found"] == {"parent": {"userId": "x"}, "has_parent": False}
    ok, found = await verify(world, "user_posts", key=["postId=x1"], delete_orphans=True, as_json=True)
    assert (ok, found["user_posts"]["orphans_deleted"]) == (True, 1)
    assert posts(world) == ["a1", "a2", "b1", "x2", "y1"]


@virtual
async def test_orphans_crowd_no_drift_out_of_the_listing(monkeypatch):
    monkeypatch.setattr(listing_module, "SHOWN_DIFFERENCES", 2)
    world = await with_orphans()
    world.delete(user("cy"))
    assert await world.catch_up()
    put_unseen(world, "posts", {"postId": "z", "authorId": "cy", "text": "", "createdAt": "1"})
    ok, found = await verify(world, "user_posts", as_json=True)
    found = found["user_posts"]
    assert (ok, found["orphans"], len(found["listed_orphans"])) == (False, 3, 2)
    assert (found["differences"][0]["kind"], found["differences"][0]["key"]) == ("extra", {"postId": "z"})


@virtual
async def test_what_has_changed_since_the_verify_is_spared_and_so_is_a_newer_orphan():
    world = await with_orphans()
    app = world.app(only=["user_posts"])
    with kept_orphans(app) as orphans:
        await verify_projections(app, orphans=orphans)
        world.put(user("y"), post("x2", "nobody"), post("x3", "x"))
        outcome = (await orphans.delete())["user_posts"]
    assert (outcome.taken, outcome.spared, outcome.error) == (1, 2, "")
    assert posts(world) == ["a1", "a2", "b1", "x2", "x3", "y1"]


@virtual
async def test_disabling_the_cascade_stops_the_deletes_partway():
    world = await with_orphans()

    async def intercept(name, operation, body):
        if operation == "TransactWriteItems" and b'"y1"' in body:
            await world.disable("user_posts")

    world.intercept = intercept
    ok, text = await verify(world, "user_posts", delete_orphans=True)
    assert not ok
    assert "deleted 2 of 3 orphans: it was disabled" in text
    assert "y1" in posts(world)


@virtual
async def test_a_repair_takes_no_child_of_a_disabled_cascade():
    world = World([leavers])
    world.put(Team(teamId="t", name="T"))
    assert await world.catch_up()
    world.delete(Team(teamId="t", name="T"))
    assert await world.catch_up()
    await world.disable("leavers")
    world.put(Member(memberId="a", teamId="t"))
    for options in ({}, {"repair": True}):
        ok, text = await verify(world, "leavers", **options)
        assert not ok
        assert "leavers is disabled, and a repair would take the children" in text
    assert not (await verify(world, "leavers", key=["memberId=a"], repair=True))[0]
    assert [member.teamId for member in world.rows(Member)] == ["t"]


@virtual
async def test_a_cascade_that_clears_keeps_the_orphan():
    world = World([leavers])
    world.put(Team(teamId="t", name="T"), Member(memberId="a", teamId="t"), Member(memberId="b", teamId="u"))
    assert await world.catch_up()
    ok, text = await verify(world, delete_orphans=True)
    assert ok
    assert "leavers: cleared 1 of 1 orphan" in text
    assert [member.teamId for member in world.rows(Member)] == ["t", None]


async def disabled(world):
    await world.disable("user_posts")


async def other_models(world):
    other = tr.cascade(
        chirp.User,
        chirp.Post,
        bind={chirp.Post.authorId: chirp.User.userId},
        where=chirp.Post.text.eq("hello"),
        name="user_posts",
        schema_version=2,
    )
    world.use([other if model is chirp.user_posts else model for model in CHIRP])


async def other_table(world):
    world.settings["tables"] = {"users": "staging_users"}
    world.use(CHIRP)
    await world.create_missing_tables()
    world.put(user("bob"))


async def new_stream(world):
    world.set_stream("NEW_AND_OLD_IMAGES", "users")


async def no_parents(world):
    world.delete(user("ann"), user("bob"), user("cy"))


async def no_child_with_a_parent(world):
    world.delete(post("a1", "ann"), post("a2", "ann"), post("b1", "bob"))


async def mostly_invalid(world):
    world.settings["flood_rows"] = 5
    for number in range(20):
        world.store.put("posts", encode_item({"postId": f"bad{number}", "authorId": number}))


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        (None, "it has not been built"),
        (disabled, "it is disabled"),
        (other_models, "built from other models"),
        (other_table, "it was built on table users"),
        (new_stream, "has been replaced"),
        (no_parents, "table users holds no User at all"),
        (no_child_with_a_parent, "no Post has a User"),
        (mostly_invalid, "cannot be read as the models say"),
    ],
)
@virtual
async def test_it_refuses_where_sound_children_could_look_like_orphans(trouble, reason):
    world = await with_orphans(built=False)
    if trouble:
        await world.rebuild("user_posts")
        await trouble(world)
    before = posts(world)
    ok, found = await verify(world, "user_posts", delete_orphans=True, as_json=True)
    assert not ok
    assert reason in found["user_posts"]["orphans_error"]
    assert posts(world) == before


def test_the_flag_goes_only_with_repair(monkeypatch):
    monkeypatch.setattr(invocation, "configure_logs", lambda level: None)
    environment = {"TAILRACE_MODELS": "model_defs.chirp", "TAILRACE_STATE_TABLE": "state"}
    result = CliRunner().invoke(verify_command, ["--delete-orphans"], env=environment)
    assert result.exit_code == 2
    assert "--delete-orphans goes with --repair" in result.output


@virtual
async def test_a_child_at_a_parents_key_is_no_sign_that_the_table_holds_parents():
    table = tr.Table("drive", pk="id")

    class Folder(tr.Entity, table=table, pk="{id}", tag=("type", "folder")):
        id: tr.Attr[str]

    class File(tr.Entity, table=table, pk="{id}", tag=("type", "file")):
        id: tr.Attr[str]
        folderId: tr.Attr[str]

    world = World([tr.cascade(Folder, File, bind={File.folderId: Folder.id})])
    world.put(File(id="1", folderId="f"))
    assert await world.catch_up()
    selection = parse_selection(world.plan.projections["folder_file"], ["id=1"])
    with kept_orphans(world.app()) as orphans:
        await verify_selection(world.app(), selection, repair=True, orphans=orphans)
        assert "holds no Folder at all" in (await orphans.delete())["folder_file"].error
    assert len(world.rows(File)) == 1
