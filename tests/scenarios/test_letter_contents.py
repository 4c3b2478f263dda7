"""What a dead letter keeps of an item, and how it is stored."""

import json
import random
import zlib

import msgspec
import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.cli.dlq import letter_summary
from tailrace.dynamo.codec import decode_item, encode_item
from tailrace.dynamo.images import NO_IMAGE, as_created
from tailrace.dynamo.transport import Reply
from tailrace.plan.changes import LogRecord
from tailrace.state.failures import RecordFailure
from tests.scenarios.models import Sale, Takings, bad_sale, mirror, recorder, table
from tests.support.letters import lane_fence
from tests.support.world import World, virtual


class Upload(tr.Entity, table=table, pk="UPLOAD#{id}", sk="UPLOAD"):
    id: Attr[str]
    size: Attr[int]
    data: Attr[bytes]
    owner: Attr[str]


class Sizes(tr.View, pk="SIZES", sk="SIZES"):
    size = tr.total(Upload.size)


@tr.projector(Upload, sink="memory")
def uploads(upload: Upload) -> dict:
    return {"size": upload.size}


def bad_upload(size=0, seed=0, **more):
    data = random.Random(seed).randbytes(size)
    return {"PK": "UPLOAD#1", "SK": "UPLOAD", "id": "1", "size": "big", "data": data, "owner": "ann"} | more


async def refuse(change):
    raise ValueError(change.new)


def decoded(image):
    if not image:
        return None
    return decode_item(json.loads(bytes(image)))


async def images(world, name):
    """Returns the old and the new image in each of a projection's dead letters, oldest letter first."""
    queue = await world.dead_letter_queue(name)
    letters = sorted(await world.letters(name), key=lambda letter: letter.version)
    records = [await queue.payload(letter) for letter in letters]
    return [[decoded(record.old), decoded(record.new)] for record in records]


def everything_stored(world):
    payloads = [zlib.decompress(row["data"]) for row in world.state_rows("PAYLOAD")]
    return str([world.state_rows(), payloads])


@pytest.mark.parametrize("backfilled", [False, True])
@virtual
async def test_no_letter_holds_an_undeclared_attribute(backfilled):
    notify, _ = recorder(act=refuse)
    world = World([Takings, mirror, notify])
    if not backfilled:
        await world.rebuild()
    world.put(bad_sale(1, passwordHash="hunter1"), bad_sale(1, passwordHash="hunter2", shop="t"))
    assert await world.catch_up()
    for name in ("takings", "mirror", "notify"):
        assert (await images(world, name))[-1][1] == bad_sale(1, shop="t")
    assert "hunter" not in everything_stored(world)


@virtual
async def test_a_row_letter_has_no_old_image_and_a_views_has_only_what_the_view_reads():
    world = World([Sizes, uploads])
    await world.rebuild()
    world.put(bad_upload(owner="bob"), bad_upload())
    assert await world.catch_up()
    assert await images(world, "uploads") == [[None, bad_upload()]]
    assert await images(world, "sizes") == [
        [None, {"PK": "UPLOAD#1", "SK": "UPLOAD", "id": "1", "size": "big"}]
    ]


@virtual
async def test_a_letter_holds_two_full_size_incompressible_images():
    notify, _ = recorder(Upload, act=refuse)
    world = World([notify])
    await world.rebuild()
    old = bad_upload(409_500, 1)
    new = bad_upload(409_500, 2)
    world.put(old, new)
    assert await world.catch_up()
    assert await images(world, "notify") == [[None, old], [old, new]]

    queue = await world.dead_letter_queue("notify")
    assert [await queue.close(letter) for letter in await world.letters("notify")] == [True, True]
    assert world.state_rows("PAYLOAD") == []


async def with_a_long_letter(counts_its_parts):
    world = World([uploads])
    await world.rebuild()
    world.put(bad_upload(409_500))
    assert await world.catch_up()
    assert len(world.state_rows("PAYLOAD")) == 2
    if not counts_its_parts:
        (head,) = world.state_rows("LETTER")
        del head["parts"]
        world.store.call("PutItem", TableName=world.state_table, Item=encode_item(head))
    assert await images(world, "uploads") == [[None, bad_upload(409_500)]]
    return world


@pytest.mark.parametrize("counts_its_parts", [True, False])
@virtual
async def test_a_shorter_letter_leaves_no_part_of_the_one_that_it_replaces(counts_its_parts):
    world = await with_a_long_letter(counts_its_parts)
    world.put(bad_upload(5))
    assert await world.catch_up()
    assert await images(world, "uploads") == [[None, bad_upload(5)]]
    assert len(world.state_rows("PAYLOAD")) == 1


@pytest.mark.parametrize("counts_its_parts", [True, False])
@virtual
async def test_a_letter_that_closes_by_itself_leaves_no_part(counts_its_parts):
    world = await with_a_long_letter(counts_its_parts)
    world.store.call("DeleteItem", TableName=world.table, Key=encode_item({"PK": "UPLOAD#1", "SK": "UPLOAD"}))
    assert await world.catch_up()
    assert world.state_rows("PAYLOAD") + world.state_rows("LETTER") == []


@virtual
async def test_a_payload_is_whole_though_a_query_would_miss_a_part():
    world = await with_a_long_letter(counts_its_parts=True)

    async def tear(name, operation, body):
        if operation == "Query" and b"PAYLOAD#" in body:
            page = json.loads(world.store.handle(operation, body).body)
            return Reply(200, json.dumps(page | {"Items": page["Items"][1:]}).encode(), 0)
        return None

    world.intercept = tear
    assert await images(world, "uploads") == [[None, bad_upload(409_500)]]


@virtual
async def test_a_malformed_outbox_row_is_trimmed_too():
    world = World([Takings])
    fence = await lane_fence(world, "takings")
    row = {"v": 2, "new": bad_sale(1, passwordHash="hunter1"), "old": "hunter2", "other": "hunter3"}
    record = LogRecord("1", 1, 0, "", (), NO_IMAGE, msgspec.Raw(json.dumps(encode_item(row))))
    await fence.file([RecordFailure("malformed", "`v` is not 1", record, 2)])
    assert await images(world, "takings") == [[None, {"v": 2, "new": bad_sale(1)}]]


@virtual
async def test_a_blocked_letter_is_about_a_derived_row():
    class Elsewhere(tr.View, table=tr.Table("totals", pk="shop_key"), pk="{shop}"):
        shop = tr.key(Sale.shop)
        sales = tr.count(Sale)

    world = World([Elsewhere])
    fence = await lane_fence(world, "elsewhere")
    payload = msgspec.Raw(json.dumps(encode_item({"undeclared": 1})))
    await fence.file([RecordFailure("blocked", "an item is in the way", as_created("", ("s",), payload))])

    letter = await fence.letters.about("blocked", ("s",))
    assert letter.kind == "blocked"
    assert letter_summary(world.plan, letter)["key"] == {"shop_key": "s"}
    assert await images(world, "elsewhere") == [[None, {"undeclared": 1}]]
    (head,) = world.state_rows("LETTER")
    assert head["kind"] == "malformed", "a kind that workers of the last release can read"
