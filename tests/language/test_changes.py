"""What a consumer is given: raw images, their JSON, and the changes to derived fields that it names."""

import dataclasses
import json
from decimal import Decimal
from functools import partial, singledispatch

import pytest

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.testing import Harness
from tests.language.support import table


class Post(tr.Entity, table=table, pk="POST#{postId}", sk="POST"):
    postId: tr.Attr[str]
    score: tr.Attr[Decimal | None] = tr.attr(default=None)
    likes: tr.Derived[int] = tr.derived(lambda: tr.count(Like))
    lastLiker: tr.Derived[str | None] = tr.derived(lambda: tr.maximum(Like.userId))


class Like(tr.Entity, table=table, pk="POST#{postId}", sk="LIKE#{userId}"):
    postId: tr.Attr[str]
    userId: tr.Attr[str]


def consumer(name, **options):
    async def ignore(change):
        pass

    return tr.consumer(Post, name=name, **options)(ignore)


def test_only_a_consumer_that_names_a_derived_field_gets_its_changes():
    plain, watching = consumer("plain"), consumer("watching", fields=[Post.likes], on="updated")
    filtering = consumer("filtering", where=Post.likes.ge(2))
    harness = Harness([plain, watching, filtering])
    harness.put(Post(postId="p"))
    harness.rows(Post)
    for user in "ab":
        harness.put(Like(postId="p", userId=user))
        harness.rows(Post)
    harness.delete(Like(postId="p", userId="a"))
    harness.put(Like(postId="p", userId="c"))  # only lastLiker changes
    assert [change.event for change in harness.calls(plain)] == ["created"]
    assert [change.new.likes for change in harness.calls(watching)] == [0, 1, 2]
    assert [(change.old.likes, change.new.likes) for change in harness.calls(filtering)] == [(1, 2)]


def test_raw_images_hold_every_attribute_and_nothing_else_shows_the_undeclared_ones():
    plain = consumer("plain")
    harness = Harness([plain])
    number = Decimal("0." + "1" * 38)
    item = {"PK": "POST#p", "SK": "POST", "postId": "p", "score": number, "secret": {b"x"}}
    harness.put(item)
    harness.rows(Post)
    harness.delete(item)
    created, removed = harness.calls(plain)
    assert (created.raw_old, created.raw_new) == (None, item)
    assert (removed.raw_old, removed.raw_new) == (item | {"likes": 0}, None)
    assert tr.to_json(created.raw_new) == (
        f'{{"PK":"POST#p","SK":"POST","postId":"p","score":{number},"secret":["eA=="]}}'
    )
    assert json.loads(tr.to_json(removed), parse_float=Decimal) == {
        "event": "removed",
        "key": {"PK": "POST#p", "SK": "POST"},
        "old": {"postId": "p", "score": number, "likes": 0, "lastLiker": None},
        "new": None,
        "idempotency_key": removed.idempotency_key,
        "expired": False,
        "backfill": False,
    }
    assert "secret" not in repr(created)
    assert "raw" not in [field.name for field in dataclasses.fields(created)]


def test_a_change_that_is_made_by_hand_has_json_but_no_raw_images():
    change = tr.Change("created", None, Post(postId="p"), "key")
    assert json.loads(tr.to_json(change))["new"]["postId"] == "p"
    with pytest.raises(tr.UsageError, match="made by hand"):
        _ = change.raw_new
    with pytest.raises(tr.BadRecord, match="Decimal"):
        tr.to_json({"a": 1.5})


def helper(change):
    return [change.raw_new for _ in range(1)]


class Forwarder:
    def send(self, change):
        return change.raw_old

    def count(self, change):
        return change.new


forwarder = Forwarder()


async def directly(change):
    return change.raw_new


async def by_a_helper(change):
    helper(change)


async def by_a_method(change):
    forwarder.send(change)


async def by_another_method(change):
    forwarder.count(change)


async def by_an_argument(function, change):
    function(change)


HANDLERS = {"created": [helper]}


async def by_a_table(change):
    HANDLERS[change.event][0](change)


async def by_a_default(change, then=helper):
    then(change)


@singledispatch
def dispatched(change):
    pass


dispatched.register(tr.Change, helper)


async def by_dispatch(change):
    dispatched(change)


async def by_a_pattern(change):
    match change:
        case tr.Change(raw_new=raw):
            return raw


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (directly, {}, True),
        (by_a_helper, {}, True),
        (by_a_method, {}, True),
        (partial(by_an_argument, helper), {}, True),
        *((function, {}, True) for function in (by_a_table, by_a_default, by_dispatch, by_a_pattern)),
        (by_another_method, {}, False),
        (by_another_method, {"raw": True}, True),
    ],
)
def test_the_compiler_sees_which_consumers_read_raw_images(function, options, expected):
    plan = load_plan([tr.consumer(Post, name="c", **options)(function)])
    assert plan.projections["c"].reads_raw is expected


def test_a_reader_of_raw_images_gets_a_put_that_changes_only_an_undeclared_attribute():
    audit = tr.consumer(Post, name="audit")(directly)
    harness = Harness([audit])
    item = {"PK": "POST#p", "SK": "POST", "postId": "p"}
    for version in (item | {"role": "admin"}, item):
        harness.put(version)
        harness.rows(Post)
    assert [change.raw_new.get("role") for change in harness.calls(audit)] == ["admin", None]


def test_a_mapper_that_hands_its_row_to_to_json_reads_the_derived_fields():
    def as_json(post):
        return {"body": tr.to_json({"post": post})}

    def as_text(post):
        return {"body": repr(post)}

    plan = load_plan([tr.projector(Post, sink="memory")(mapper) for mapper in (as_json, as_text)])
    assert plan.projections["as_json"].derived_read == {"likes", "lastLiker"}
    assert plan.projections["as_text"].derived_read == set()
