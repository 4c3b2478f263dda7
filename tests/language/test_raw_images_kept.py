"""Raw images are whole after an outbox row or a dead letter has held them, or else reading them fails."""

import pytest

import tailrace as tr
from tailrace.client import Client
from tailrace.settings import Settings
from tests.language.support import table
from tests.support.world import Link, World, virtual


class Post(tr.Entity, table=table, pk="POST#{postId}", sk="POST"):
    postId: tr.Attr[str]
    title: tr.Attr[str]


class Draft(tr.Entity, table=table, pk="DRAFT#{postId}", sk="DRAFT"):
    postId: tr.Attr[str]
    title: tr.Attr[str]


class Forwarder:
    def __init__(self, **options):
        self.sent = []
        self.failing = False

        async def forward(change):
            if self.failing:
                raise ValueError("no")
            self.sent.append((change.raw_old, change.raw_new))

        self.consumer = tr.consumer(Post, backfill=False, **options)(forward)


def item(kind="POST", **attributes):
    return {"PK": f"{kind}#p", "SK": kind, "postId": "p", "title": "a", "extra": "kept"} | attributes


async def retitle(world, model):
    client = Client(world.plan, Settings(**world.settings), Link(world, "client"))
    await client.update(model, {"postId": "p"}, {"title": "b"})
    await client.aclose()


@virtual
async def test_the_outbox_carries_every_attribute_but_only_of_the_entity_that_is_read_raw():
    forwarder = Forwarder(source="outbox")
    world = World([forwarder.consumer, Draft])
    world.put(item(), item("DRAFT"))
    assert await world.catch_up()
    await retitle(world, Post)
    await retitle(world, Draft)
    rows = [row["new"] for row in world.state_rows("OUTBOX#") if "new" in row]
    assert {row["SK"]: "extra" in row for row in rows} == {"POST": True, "DRAFT": False}
    assert await world.catch_up()
    assert forwarder.sent == [(item(), item(title="b"))]


@virtual
async def test_an_outbox_row_that_is_not_whole_is_a_dead_letter():
    forwarder = Forwarder(source="outbox", raw=False)
    world = World([forwarder.consumer])
    world.put(item())
    assert await world.catch_up()
    await retitle(world, Post)
    world.use([Forwarder(source="outbox").consumer])
    assert await world.catch_up()
    (letter,) = await world.letters("forward")
    assert "kept only the declared attributes" in letter.reason
    assert "kept only the declared attributes" in await world.redrive(letter)


@pytest.mark.parametrize("raw", [True, False])
@virtual
async def test_a_redrive_gives_whole_images_or_none(raw):
    forwarder = Forwarder(raw=raw)
    world = World([forwarder.consumer])
    assert await world.catch_up()
    forwarder.failing = True
    world.put(item())
    assert await world.catch_up()
    forwarder.failing = False
    (letter,) = await world.letters("forward")
    stays = await world.redrive(letter)
    assert ("give the consumer raw=True" in stays) is not raw
    assert forwarder.sent == ([(None, item())] if raw else [])


@virtual
async def test_a_redrive_does_not_undo_a_later_change_to_an_undeclared_attribute():
    forwarder = Forwarder()
    world = World([forwarder.consumer])
    assert await world.catch_up()
    forwarder.failing = True
    world.put(item())
    assert await world.catch_up()
    forwarder.failing = False
    world.put(item(extra="newer"))
    assert await world.catch_up()
    (letter,) = await world.letters("forward")
    assert "--force" in await world.redrive(letter)
