"""A cascade deletes a child only if it has seen that child's parent removed."""

import anyio
import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.dynamo.tables import table_specification
from tests.scenarios.social import (
    HOME,
    PEOPLE,
    SocialWorld,
    declare,
    post,
    team,
    user,
    user_posts,
)
from tests.support.world import DAY, HOUR, SLEEPY, World, refusal, until, virtual

ALL = ["1", "2", "3"]
WITHOUT_A = ["2", "3"]


def redeclared(users):
    s = declare(users)
    return s, user_posts(s)


async def cascading(users=HOME):
    return await SocialWorld.built(*redeclared(users))


async def assert_nothing_goes(world, posts=ALL):
    """Neither a build nor the children's own records may delete any."""
    assert world.posts() == posts
    await world.rebuild()
    for item in world.under("POST#"):
        world.remove(item)
        world.write(item)
    await world.settle()
    assert world.posts() == posts


@virtual
async def test_a_parent_that_went_before_the_first_build_or_never_existed_keeps_its_children():
    s = declare()
    world = SocialWorld(s, user_posts(s))
    world.remove(user("a"))
    await world.settle()
    await assert_nothing_goes(world)
    assert not await world.drift()


@pytest.mark.parametrize("first", ["another parent", "a view"])
@virtual
async def test_what_was_no_removal_under_the_last_definition_is_none_under_the_next(first):
    s = declare()

    class Earlier(tr.View, pk="E#{postId}", sk="E", name="user_posts"):
        postId = tr.key(s.Post.postId)

    earlier = {
        "another parent": tr.cascade(
            s.Team, s.Post, bind={s.Post.authorId: s.Team.teamId}, name="user_posts"
        ),
        "a view": Earlier,
    }
    world = await SocialWorld.built(s, earlier[first])
    world.remove(user("a"))
    await world.deploy(s, user_posts(s, version=2))
    await world.settle()
    await assert_nothing_goes(world)


@virtual
async def test_a_removal_while_workers_are_down_counts_after_a_change_to_the_children():
    world = await cascading()
    world.remove(user("a"))
    s = declare()
    await world.deploy(s, user_posts(s, version=2, on="editorId", ignore_ttl=True))
    await world.settle()
    assert world.posts() == ["1", "2"]


@virtual
async def test_a_removal_while_it_was_dropped_does_not_count():
    world = await cascading()
    await drop(world.app(), "user_posts")
    world.remove(user("a"))
    await world.settle()
    await assert_nothing_goes(world)


tagged = tr.Table("tagged", pk="PK", sk="SK")


class Folder(tr.Entity, table=tagged, pk="{folderId}", sk="ITEM", tag=("type", "folder")):
    folderId: tr.Attr[str]


class File(tr.Entity, table=tagged, pk="{fileId}", sk="ITEM", tag=("type", "file")):
    fileId: tr.Attr[str]
    folderId: tr.Attr[str]


FOLDER = {"PK": "f", "SK": "ITEM", "folderId": "f", "type": "folder"}


@pytest.mark.parametrize(
    "change",
    [{"type": "archive"}, {"folderId": "other"}, {"folderId": 7}],
    ids=["another tag", "another id than its key", "an id of another type"],
)
@virtual
async def test_a_parent_that_is_retagged_or_malformed_keeps_its_children_even_when_it_goes(change):
    world = World([tr.cascade(Folder, File)])
    world.put(FOLDER, File(fileId="1", folderId="f"))
    assert await world.catch_up()
    for step in (world.put, world.delete):
        step(FOLDER | change)
        assert await world.catch_up()
        await world.rebuild()
        assert len(world.rows(File)) == 1


@pytest.mark.parametrize("how", ["deleted", "replaced", "renamed"])
@virtual
async def test_a_parents_table_that_is_gone_or_new_is_no_removal(how):
    world = await cascading(PEOPLE)
    node = await world.running()
    if how == "renamed":
        await node.stop()
        world.settings["tables"] = {"people": "people-2"}
        await world.deploy(*redeclared(PEOPLE))
    else:
        world.store.call("DeleteTable", TableName="people")
        if how == "replaced":
            people = world.plan.entities["User"].table
            world.store.call("CreateTable", **table_specification(people, stream=True))
        world.write(post(4))
        await anyio.sleep(90)
        await node.stop()
        world.remove(post(4))
    assert not await world.catch_up()
    assert world.posts() == ALL

    await world.create_missing_tables()
    await assert_nothing_goes(world)


@virtual
async def test_a_parent_that_cannot_be_read_deletes_nothing_until_it_can():
    world = await cascading(PEOPLE)
    node = await world.running()

    async def deny(name, operation, body):
        is_denied = operation in ("GetItem", "TransactWriteItems") and b'"people"' in body
        return refusal("AccessDeniedException") if is_denied else None

    world.intercept = deny
    world.remove(user("a"), user("b"))
    world.write(user("b"))
    await anyio.sleep(30)
    assert "tailrace iam" in node.report("user_posts").paused
    assert world.posts() == ALL

    world.intercept = None
    await until(lambda: world.posts() == WITHOUT_A, within=300, every=1)
    await anyio.sleep(10)
    assert world.posts() == WITHOUT_A


@virtual
async def test_a_removal_in_a_gap_deletes_nothing_and_status_says_so():
    world = await cascading()
    world.remove(user("a"))
    await anyio.sleep(2 * DAY)
    assert not await world.catch_up()
    await assert_nothing_goes(world)
    assert "orphans" in str(await world.status("user_posts"))


@virtual
async def test_a_child_that_is_written_days_after_the_removal_stays_though_no_worker_ran():
    world = await cascading()
    world.remove(user("a"))
    await world.settle()
    await anyio.sleep(3 * DAY)
    world.write(post(1))
    await assert_nothing_goes(world)


@pytest.mark.parametrize("same_name", [False, True])
@virtual
async def test_children_that_are_restored_into_a_new_table_stay(same_name):
    world = await cascading(PEOPLE)
    world.store.clone("app", "backup")
    world.remove(user("a"))
    await world.settle()
    assert world.posts() == WITHOUT_A

    world.store.call("DeleteTable", TableName="app")
    if same_name:
        world.store.clone("backup", "app")
        world.store.call("DeleteTable", TableName="backup")
        world.set_stream("NEW_AND_OLD_IMAGES", "app")
    else:
        world.settings["tables"] = {"app": "backup"}
        await world.deploy(*redeclared(PEOPLE))
    assert not await world.catch_up()
    await assert_nothing_goes(world)


@pytest.mark.parametrize("at", ["Scan", "GetRecords", "TransactWriteItems"])
@virtual
async def test_a_removal_during_a_rebuild_is_not_lost(at):
    world = await cascading()
    world.write(post(4))

    async def remove_once(name, operation, body):
        if operation == at and ("USER#a", "USER") in world.written:
            world.remove(user("a"))

    world.intercept = remove_once
    await world.rebuild()
    await world.settle()
    assert world.posts() == WITHOUT_A


@virtual
async def test_a_removal_outlasts_a_load_that_is_killed():
    world = await cascading()
    world.remove(user("a"))

    async def hold_up_the_end(name, operation, body):
        if operation == "UpdateItem" and b'"ready"' in body:
            scope.cancel()
            await anyio.sleep_forever()

    world.intercept = hold_up_the_end
    with anyio.CancelScope() as scope:
        await world.rebuild()
    assert scope.cancelled_caught
    world.intercept = None
    await world.settle()
    assert world.posts() == WITHOUT_A


@virtual
async def test_late_children_go_before_and_after_a_rebuild_until_the_parent_is_back():
    world = await cascading()
    world.remove(user("a"))
    await world.settle()
    world.write(post(4), post(2, "a"))
    await world.settle()
    assert world.posts() == ["3"]

    world.write(post(5))
    await world.rebuild()
    world.write(post(6))
    await world.settle()
    assert world.posts() == ["3"]

    world.write(user("a"), post(7))
    await assert_nothing_goes(world, ["3", "7"])


@virtual
async def test_a_disabled_cascade_deletes_nothing_even_when_a_rebuild_names_it():
    world = await cascading()
    world.remove(user("a"))
    await world.settle()
    await world.disable("user_posts")
    world.write(post(1))
    assert "tailrace enable user_posts" in (await world.refusals("user_posts"))["user_posts"]
    assert world.posts() == ALL


@virtual
async def test_a_tombstone_goes_after_a_day_and_a_child_then_stays():
    world = await cascading()
    world.remove(user("a"))
    world.start(**SLEEPY)
    await anyio.sleep(23 * HOUR)
    world.write(post(4))
    await anyio.sleep(HOUR / 2)
    assert world.posts() == WITHOUT_A
    await until(lambda: not world.state_rows("TOMBSTONE#"), within=8 * HOUR, every=HOUR)
    world.write(post(5))
    await anyio.sleep(HOUR)
    assert world.posts() == [*WITHOUT_A, "5"]


@virtual
async def test_a_tombstone_waits_for_a_lane_that_is_behind():
    world = await cascading()
    world.remove(user("a"))
    await anyio.sleep(20 * HOUR)
    await world.settle()
    world.write(post(4))
    await anyio.sleep(12 * HOUR)

    async def hold_up_the_entry(name, operation, body):
        if operation == "TransactWriteItems" and b"ENTRY#" in body:
            await anyio.sleep(20)

    world.intercept = hold_up_the_entry
    world.start()
    await until(lambda: world.posts() == WITHOUT_A, within=120, every=1)


@virtual
async def test_a_view_that_takes_a_cascades_name_leaves_none_of_its_bookkeeping():
    world = await cascading()
    world.remove(user("nobody"), user("b"), team("a"))
    await world.settle()
    s = declare()

    class Later(tr.View, pk="L#{postId}", sk="L", name="user_posts", schema_version=2):
        postId = tr.key(s.Post.postId)

    await world.deploy(s, Later)
    await world.settle()
    assert world.kept_for_rows() == []


@virtual
@pytest.mark.parametrize("is_read", [True, False])
async def test_a_parent_that_has_come_back_loses_its_tombstone_so_no_load_acts_on_it(is_read):
    s = declare()
    world = await SocialWorld.built(s, user_posts(s, ignore_ttl=True))
    world.remove(user("a"))
    await world.settle()
    world.write(user("a"), post(7))
    if is_read:
        await world.settle()
    world.expire(user("a"))
    await world.rebuild()
    await world.settle()
    assert world.posts() == [*WITHOUT_A, "7"]


@virtual
async def test_verify_reads_the_tombstones_of_many_orphans_together():
    s = declare()
    items = [user("a"), *(post(number, f"gone{number}") for number in range(200))]
    world = await SocialWorld.built(s, user_posts(s), items=items)
    reads = []

    async def count_reads(name, operation, body):
        reads.extend([operation] * (b"TOMBSTONE#" in body))

    world.intercept = count_reads
    assert (await world.verify())["user_posts"].orphans == 200
    assert len(reads) == 2


@virtual
async def test_a_held_up_tombstone_cannot_land_once_its_removal_is_called_off():
    s = declare()
    world = await SocialWorld.built(s, user_posts(s))
    held = []

    async def hold(name, operation, body):
        if name == "first" and operation == "TransactWriteItems" and b"TOMBSTONE#" in body:
            held.append((operation, body))
            await anyio.sleep_forever()

    world.intercept = hold
    first = await world.running("first")
    world.remove(user("a"))
    await until(lambda: held)
    first.kill()
    world.write(user("a"))
    await world.settle()
    assert world.store.handle(*held[0]).status == 400
    assert (world.state_rows("TOMBSTONE#"), world.posts()) == ([], ALL)
