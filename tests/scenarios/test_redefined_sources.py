"""New definitions that would give another meaning to rows which stand already."""

import pytest

import tailrace as tr
from tests.support.clients import ClientWorld
from tests.support.world import World, virtual

table = tr.Table("app", pk="PK", sk="SK")


class Post(tr.Entity, table=table, pk="POST#{id}", sk="POST"):
    id: tr.Attr[str]
    topic: tr.Attr[str]
    score: tr.Attr[int] = tr.attr(default=0)


def models(version, members, **options):
    key = {"topic": tr.key(Post.topic)}
    options |= {"pk": "TOPIC#{topic}", "sk": "TOPIC", "schema_version": version}
    Topic = type("Topic", (tr.View,), key | {name: make() for name, make in members.items()}, **options)

    class Topics(tr.View, pk="TOPICS", sk="ALL"):
        topics = tr.count(Topic)

    return [Topics]


POSTS = {"posts": lambda: tr.count(Post)}
POPULAR = {"popular": lambda: tr.count(Post, where=Post.score.gt(0))}
EDITS = {
    "made sparse": ((POSTS, {}), (POSTS, {"sparse": True}), 2),
    "no longer sparse": ((POPULAR, {"sparse": True}), (POPULAR, {}), 1),
    "a member renamed": ((POSTS, {}), ({"renamed": POSTS["posts"]}, {}), 2),
    "a member removed": ((POSTS | POPULAR, {}), (POPULAR, {}), 1),
}


@pytest.mark.parametrize("accept", [(), ["topic"]])
@pytest.mark.parametrize(("before", "after", "expected"), EDITS.values(), ids=EDITS)
@virtual
async def test_the_reader_counts_the_rows_that_are_sources_now(before, after, expected, accept):
    world = World(models(1, before[0], **before[1]))
    world.put(Post(id="1", topic="emptied"))
    assert await world.catch_up()
    world.put(Post(id="1", topic="quiet"), Post(id="2", topic="busy", score=1))
    assert await world.catch_up()

    (Topics,) = models(2, after[0], **after[1])
    world.use([Topics])
    assert await world.catch_up(accept=accept)
    assert world.get(Topics).topics == expected
    assert await world.drift("topics") == {}


@pytest.mark.parametrize("edit", [{"copied": Post.id}, {"on": "created"}])
@virtual
async def test_the_client_s_history_takes_no_other_meaning_without_a_reset(edit):
    def past(copied=Post.topic, **options):
        class Past(tr.View, pk="PAST#{id}", sk="PAST", history=True, mode="mutation", **options):
            id = tr.key(Post.id)
            text = tr.copy(copied)

        return Past

    world = ClientWorld([past()])
    assert await world.catch_up()
    await world.client().put(Post(id="1", topic="gone"))
    await world.client().delete(Post, {"id": "1"})
    world.use([past(schema_version=2, **edit)])
    assert "--reset" in (await world.refusals())["past"]
    await world.rebuild(reset=True)
    assert world.raw() == []
