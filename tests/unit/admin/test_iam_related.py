"""The policy for joins, lookups and cascades, against every call that their workers and commands make."""

import json

import anyio
import pytest

from model_defs import chirp
from tailrace.admin.check.live import check_deployment
from tailrace.admin.commands import Command
from tailrace.admin.drop import drop
from tailrace.admin.iam import least_privilege_policy
from tailrace.admin.rebuild import dry_run_rebuild
from tailrace.admin.verify.by_key.operations import verify_selection
from tailrace.admin.verify.by_key.selection import parse_selection
from tailrace.admin.verify.operations import verify_projections
from tailrace.admin.verify.orphans import kept_orphans
from tailrace.compiler.loading import load_plan
from tailrace.settings import Settings
from tailrace.sources.log_ids import table_in
from tests.support.recording import ACCOUNT, REGION, Recording, needs, table_arn
from tests.support.world import World, virtual
from tests.unit.admin.library import CASCADE, CLEAR, JOIN, LOOKUP, LOOKUP_VIEW, book, library, shelf

WRITES = {"PutItem", "UpdateItem", "DeleteItem"}


def record(world, recording):
    """Notes what IAM would be asked about each call. An iterator is of a stream that was asked about."""

    async def note(name, operation, body):
        request = json.loads(body)
        if operation != "GetRecords":
            stream = request.get("StreamArn") and table_arn(f"{table_in(request['StreamArn'])}/stream/label")
            recording.needed.update(
                (f"dynamodb:{action}", arn) for action, arn in needs(operation, request, stream)
            )

    world.intercept = note


async def policy_of(plan, *only, **settings):
    report = await least_privilege_policy(plan, Settings(**settings), only, region=REGION, account=ACCOUNT)
    return report.policy.document()


def writes_on(policy, table):
    actions = [one["Action"] for one in policy["Statement"] if one["Resource"] == [table_arn(table)]]
    return {action.removeprefix("dynamodb:") for listed in actions for action in listed} & WRITES


async def run_every_command(world, keys):
    """`keys` has a `--key` for each projection. There must be unseen changes, a dead letter and orphans."""
    await check_deployment(world.app())
    await dry_run_rebuild(world.app(), adopt=True)
    for name, projection in world.plan.projections.items():
        await verify_selection(world.app(only=[name]), parse_selection(projection, [keys[name]]), repair=True)
    command = Command(world.app())
    await command.repair(await command.verify(await command.chosen()))
    await world.rebuild()
    assert await world.catch_up()
    app = world.app()
    with kept_orphans(app) as orphans:
        assert not any(verdict.drift for verdict in await verify_projections(app, orphans=orphans))
        assert sum(outcome.taken for outcome in (await orphans.delete()).values()) == bool(app.plan.cascades)
    letters = [letter for name in world.plan.projections for letter in await world.letters(name)]
    assert letters
    for letter in letters:
        await world.redrive(letter)
    for name in world.plan.projections:
        await world.status(name)
        await world.disable(name)
    for name, projection in world.plan.projections.items():
        await drop(world.app(), name, purge=projection not in world.plan.cascades)


@pytest.mark.parametrize(
    ("part", "on_items"),
    [
        (JOIN, {"PutItem", "DeleteItem"}),
        (LOOKUP, {"UpdateItem"}),
        (LOOKUP_VIEW, set()),
        (CASCADE, {"DeleteItem"}),
        (CLEAR, {"UpdateItem"}),
    ],
    ids=["join", "lookup", "view", "cascade", "clear"],
)
@virtual
async def test_each_kind_alone_makes_only_calls_that_are_allowed(tmp_path, monkeypatch, part, on_items):
    world = World(library(tmp_path, part))
    recording = Recording(monkeypatch)
    record(world, recording)
    world.put(shelf("s"), shelf("t"), book(1), book(2), book(3, "t"))
    assert await world.catch_up()
    world.put(shelf("s", "attic"), book(2, "t"), book(4), book("bad") | {"shelfId": 7})
    world.delete(shelf("t"), book(1))
    assert await world.catch_up()
    world.put(book("late", "t"), book("orphan", "never"))
    await run_every_command(world, dict.fromkeys(world.plan.projections, "bookId=late"))

    policy = await policy_of(world.plan, state_table=world.state_table)
    assert recording.denied_by(policy) == set()
    assert {
        action for action in WRITES if (f"dynamodb:{action}", table_arn("app")) in recording.needed
    } == on_items
    if part != JOIN:  # a view's table has all three, with which its rows are taken over and removed
        assert writes_on(policy, "app") == on_items


@virtual
async def test_chirp_makes_only_calls_that_are_allowed(monkeypatch):
    world = World(chirp)
    recording = Recording(monkeypatch)
    record(world, recording)
    ann, bob = (chirp.User(userId=name, name=name) for name in ("ann", "bob"))
    posts = [chirp.Post(postId=id, authorId=id[:3], text="t", createdAt="2") for id in ("ann1", "bob1")]
    world.put(ann, bob, *posts, chirp.Follow(followerId="bob", followeeId="ann", since="1"))
    assert await world.catch_up()
    world.put(
        chirp.Follow(followerId="ann", followeeId="bob", since="1"), chirp.Like(postId="ann1", userId="bob")
    )
    world.put({"postId": "bad", "authorId": 7}, table="posts")
    world.put(chirp.User(userId="bob", name="Robert"))
    world.delete(ann)
    assert await world.catch_up()
    world.put(chirp.Like(postId="ann1", userId="late"))
    world.put(chirp.Like(postId="bob1", userId="bob"), chirp.Like(postId="never", userId="bob"))
    by_post = dict.fromkeys(world.plan.projections, "postId=ann1")
    await run_every_command(world, by_post | {"user": "userId=bob", "timeline": "userId=ann"})

    assert recording.denied_by(await policy_of(world.plan, state_table="state")) == set()
    assert recording.needed >= {
        ("dynamodb:ConditionCheckItem", table_arn("users")),
        ("dynamodb:DeleteItem", table_arn("posts")),
        ("dynamodb:DeleteItem", table_arn("likes")),
    }


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (["user_posts"], {"posts": {"DeleteItem"}}),
        (["post_likes"], {"likes": {"DeleteItem"}}),
        (["timeline"], {"timelines": WRITES}),
        (
            [],
            {
                "users": {"PutItem", "UpdateItem"},
                "posts": WRITES,
                "likes": {"DeleteItem"},
                "timelines": WRITES,
            },
        ),
    ],
)
def test_a_cascade_may_delete_in_its_child_s_table_alone(only, expected):
    plan = load_plan(chirp)
    policy = anyio.run(lambda: policy_of(plan, *only, state_table="state"))

    granted = {table.name: writes_on(policy, table.name) for table in plan.tables}
    assert {table: actions for table, actions in granted.items() if actions} == expected


def test_a_note_says_where_a_cascade_may_delete():
    report = anyio.run(
        least_privilege_policy, load_plan(chirp), Settings(state_table="state"), ["post_likes"]
    )

    assert report.notes == [
        "for post_likes, the policy allows DeleteItem on table likes, which holds your Like items"
    ]


@pytest.mark.parametrize(("part", "tables"), [(LOOKUP_VIEW, ["cards"]), (JOIN, [])], ids=["view", "join"])
def test_init_may_turn_on_the_stream_that_a_view_with_lookups_needs(tmp_path, part, tables):
    plan = load_plan(library(tmp_path, part))
    report = anyio.run(lambda: least_privilege_policy(plan, Settings(state_table="state"), create_table=True))

    statements = report.policy.document()["Statement"]
    changed = [one["Resource"][0] for one in statements if "dynamodb:UpdateTable" in one["Action"]]
    assert [arn.rpartition("/")[2] for arn in changed] == tables
