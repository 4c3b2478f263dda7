"""`run --until-caught-up` waits for lookups' echoes, chains of cascades and trees."""

import json

import anyio
import pytest
from structlog.testing import capture_logs

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.plan.settling import Settling
from tailrace.runtime import caught_up
from tests.scenarios.operating_joins.models import (
    CHIRP,
    Badge,
    Folder,
    Member,
    Team,
    keys,
    leavers,
    small_chirp,
    subfolders,
    user,
)
from tests.support.world import World, until, virtual


def steps(models):
    plan = load_plan(models)
    settling = Settling(plan)
    return {name: settling.steps(name) for name in plan.projections}, settling.trees


def test_each_projection_waits_for_just_the_writes_that_can_reach_it():
    assert steps(CHIRP) == ({"user": 2, "post": 2, "timeline": 1, "user_posts": 1, "post_likes": 2}, [])
    assert steps([Badge]) == ({"badge": 1}, [])
    assert steps([Badge, leavers]) == ({"badge": 2, "leavers": 1}, [])
    assert steps([subfolders]) == ({"subfolders": 0}, ["subfolders"])


def test_two_cascades_that_reach_each_other_are_trees_and_two_of_one_child_are_not():
    members = tr.cascade(Team, Member, bind={Member.teamId: Team.teamId}, name="members")
    teams = tr.cascade(Member, Team, bind={Team.name: Member.memberId}, name="teams")
    by_folder = tr.cascade(Folder, Member, bind={Member.bio: Folder.folderId}, name="by_folder")
    assert steps([members, teams])[1] == ["members", "teams"]
    assert steps([members, by_folder]) == ({"members": 1, "by_folder": 1}, [])


def slow_transactions(world):
    """Each level of writes then falls into a pass of its own."""

    async def intercept(name, operation, body):
        if operation == "TransactWriteItems" and "CURSOR#" in json.dumps(json.loads(body)):
            await anyio.sleep(8)

    world.intercept = intercept


@virtual
async def test_a_job_ends_after_a_chain_of_cascades_and_what_counts_their_children():
    world = small_chirp()
    assert await world.catch_up()
    slow_transactions(world)
    world.delete(user("ann"))
    assert await world.catch_up()
    assert keys(world, "likes", "postId") == ["b1"]
    assert world.raw("timelines") == []
    assert [item["timelineSize"] for item in world.raw("users")] == [0, 0]
    assert len(world.state_rows("ENTRY#post_likes#")) == 1


@virtual
async def test_a_job_ends_after_a_views_row_has_come_back_and_has_its_entry():
    world = World([Badge])
    assert await world.catch_up()

    async def intercept(name, operation, body):
        if operation == "TransactWriteItems":
            await anyio.sleep(60 if b"ENTRY#" in body else 8)  # longer than a stop waits for a batch

    world.intercept = intercept
    world.put(Team(teamId="t", name="Tea"), Member(memberId="m", teamId="t"))
    assert await world.catch_up()
    assert len(world.state_rows("ENTRY#badge#")) == 1


def deep_tree(levels, **options):
    world = World([subfolders], **options)
    world.put(Folder(folderId="0"), Folder(folderId="other"))
    world.put(*(Folder(folderId=str(level + 1), parentId=str(level)) for level in range(levels)))
    return world


@pytest.mark.parametrize("beside_a_worker", [False, True])
@virtual
async def test_a_job_follows_a_tree_to_its_end(beside_a_worker):
    world = deep_tree(8)
    assert await world.catch_up()
    if beside_a_worker:
        await world.running()  # it holds the only shard, and keeps it
    slow_transactions(world)
    world.delete(Folder(folderId="0"))
    assert await world.catch_up()
    assert keys(world, "office", "folderId") == ["other"]


@virtual
async def test_a_job_gives_up_on_a_tree_at_its_bound_and_says_so(monkeypatch):
    monkeypatch.setattr(caught_up, "_MOST_TREE_PASSES", 2)
    world = deep_tree(12)
    assert await world.catch_up()
    slow_transactions(world)
    world.delete(Folder(folderId="0"))
    with capture_logs() as logs:
        assert await world.catch_up()
    assert len(world.raw()) > 1
    assert [one["projections"] for one in logs if "still deleting" in one["event"]] == [["subfolders"]]
    await world.running()
    await until(lambda: len(world.raw()) == 1, within=600, every=5)
