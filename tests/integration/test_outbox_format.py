"""The stored format, as a writer in another language would follow docs/outbox.md."""

from decimal import Decimal
from hashlib import sha256

import pytest

import tailrace as tr
from tailrace.dynamo.codec import encode_item
from tailrace.sources.outbox_rows import bucket_of
from tests.support.clients import ClientWorld
from tests.support.world import until, virtual

notes = tr.Table("notes", pk="PK", sk="SK")


class Note(tr.Entity, table=notes, pk="NOTE#{id}", sk="NOTE"):
    id: tr.Attr[str]
    words: tr.Attr[int]


class Words(tr.View, pk="WORDS", sk="ALL", source="outbox"):
    words = tr.total(Note.words)


def image(id, words=1):
    return {"PK": f"NOTE#{id}", "SK": "NOTE", "id": id, "words": words}


def bucket_of_note(id):
    return int.from_bytes(sha256(f"NOTE#{id}\0NOTE".encode()).digest()[:4], "big") % 4


NEIGHBOUR = next(id for id in map(str, range(99)) if bucket_of_note(id) == bucket_of_note("a"))
STRANGER = next(id for id in map(str, range(99)) if bucket_of_note(id) != bucket_of_note("a"))


def append(world, row):
    """Appends a row to the bucket of note a. With None, only the head moves."""
    (head,) = [item for item in world.state_rows(f"OUTBOX#{bucket_of_note('a')}") if item["SK"] == "HEAD"]
    number = int(head["head"]) + 1
    if row is not None:
        world.store.put(world.state_table, encode_item(row | {"PK": head["PK"], "SK": f"{number:020}"}))
    world.store.put(world.state_table, encode_item(head | {"head": number}))


def test_the_bucket_of_a_key_is_as_documented():
    keys = [("ORDER#1", "ORDER"), ("é",), (Decimal("1.50"), b"\x01\x02")]
    assert [bucket_of(key, 16) for key in keys] == [
        int.from_bytes(sha256(data).digest()[:4], "big") % 16
        for data in (b"ORDER#1\0ORDER", b"\xc3\xa9", b"1.5\0\x01\x02")
    ]


@virtual
async def test_the_client_writes_the_documented_items():
    world = ClientWorld([Words])
    client = world.client()
    await client.create(Note(id="a", words=1))
    await client.update(Note, {"id": "a"}, {"words": 2})
    (meta,) = [row for row in world.state_rows("OUTBOX") if row["PK"] == "OUTBOX"]
    bucket = f"OUTBOX#{bucket_of_note('a')}"
    rows = {row.pop("SK"): row for row in world.state_rows(bucket)}
    asked = {"carry": {"PK", "SK", "id", "words"}, "tables": {"notes"}}
    second = rows["00000000000000000002"]
    assert meta == {"PK": "OUTBOX", "SK": "META", "v": 1, "id": meta["id"], "buckets": 4} | asked
    assert rows["HEAD"] == {"PK": bucket, "head": 2, "outbox": meta["id"]} | asked
    assert abs(float(second.pop("at")) - world.store.clock()) < 2
    assert second == {"PK": bucket, "v": 1, "table": "notes", "old": image("a", 1), "new": image("a", 2)}


@virtual
async def test_rows_from_another_writer_are_drained_with_or_without_a_time():
    world = ClientWorld([Words])
    await world.running()
    append(world, {"v": 1, "at": 0, "new": image("a", 5), "theirs": "ignored"})
    append(world, {"v": 1, "old": image("a", 5), "new": image("a", 7)})
    append(world, {"v": 1, "at": "soon", "old": None, "new": image(NEIGHBOUR, 100)})
    append(world, {"v": 1, "old": image(NEIGHBOUR, 100)})
    await until(lambda: not world.outbox_rows())
    assert world.get(Words).words == 7
    assert await world.letters("words") == []


MALFORMED = {
    "`v` is not 1": {"v": 3, "new": image("a")},
    "`v` is not 1 or 2, the formats": {"new": image("a")},
    "`table` is none of the head's": {"v": 2, "table": "other", "new": image("a")},
    "none of the head's `tables`": {"v": 1, "table": "other", "new": image("a")},
    "neither `old` nor `new`": {"v": 1},
    "`new` is not a map": {"v": 1, "new": '{"id": "a"}'},
    "lacks a valid key attribute SK": {"v": 1, "new": {"PK": "NOTE#a"}},
    "lacks a valid key attribute PK": {"v": 1, "old": {"PK": 5, "SK": "NOTE"}},
    "have different keys": {"v": 1, "old": image("a"), "new": image(NEIGHBOUR)},
    "belongs in bucket": {"v": 1, "new": image(STRANGER)},
}


@pytest.mark.parametrize(("reason", "row"), MALFORMED.items(), ids=MALFORMED)
@virtual
async def test_a_malformed_row_is_a_dead_letter_and_blocks_nothing(reason, row):
    world = ClientWorld([Words])
    await world.running()
    client = world.client()
    append(world, row)
    await client.wait(await client.create(Note(id="a", words=3)), Words)
    (letter,) = await world.letters("words")
    assert world.get(Words).words == 3
    assert letter.kind == "malformed"
    assert reason in letter.reason
    assert f"row 1 of outbox bucket {bucket_of_note('a')}" in letter.reason
    assert "discard it" in await world.redrive(letter)
    await until(lambda: not world.outbox_rows())


@virtual
async def test_a_row_that_names_no_table_is_a_dead_letter_once_the_first_has_been_replaced():
    world = ClientWorld([Words], state_table="state")
    assert await world.catch_up()
    world.use([Words], table="restored")
    await world.create_missing_tables()
    await world.rebuild()
    append(world, {"v": 1, "new": image("a", 100)})
    append(world, {"v": 1, "table": "restored", "new": image(NEIGHBOUR, 5)})
    assert await world.catch_up()
    (letter,) = await world.letters("words")
    assert "must name its table" in letter.reason
    assert world.get(Words).words == 5


@virtual
async def test_items_that_are_not_the_next_row_are_ignored():
    world = ClientWorld([Words])
    await world.running()
    for sort in ("0", "1", f"{1:020}x", f"{7:020}", "zebra"):
        stray = {"PK": f"OUTBOX#{bucket_of_note('a')}", "SK": sort, "v": 1, "new": image("a", 100)}
        world.store.put(world.state_table, encode_item(stray))
    client = world.client()
    await client.wait(await client.create(Note(id="a", words=3)), Words)
    assert world.get(Words).words == 3


@virtual
async def test_a_missing_row_is_a_loud_gap_that_a_rebuild_closes():
    world = ClientWorld([Words])
    await world.running()
    world.put(Note(id="a", words=4))
    append(world, None)
    await until(lambda: world.state_is("words", "paused"), every=1)
    assert "no row 1. Run `tailrace rebuild words`" in (await world.status("words")).reason
    await world.rebuild()
    client = world.client()
    await client.wait(await client.create(Note(id=NEIGHBOUR, words=1)), Words)
    assert world.get(Words).words == 5


@virtual
async def test_deleting_the_meta_item_starts_a_new_outbox_that_running_clients_follow():
    world = ClientWorld([Words])
    client = world.client()
    worker = await world.running()
    await client.wait(await client.create(Note(id="a", words=1)), Words)
    await worker.stop()
    for item in world.state_rows("OUTBOX"):
        world.store.delete(world.state_table, encode_item({"PK": item["PK"], "SK": item["SK"]}))
    world.settings["outbox_buckets"] = 8
    await world.rebuild()
    await world.running()
    await client.wait(await client.create(Note(id="b", words=2)), Words)
    assert world.get(Words).words == 3
    assert len((await world.status("words")).shards) == 8


@virtual
async def test_a_newer_outbox_or_no_state_table_stops_a_write_with_the_fix():
    world = ClientWorld([Words])
    world.store.put(world.state_table, encode_item({"PK": "OUTBOX", "SK": "META", "v": 2}))
    with pytest.raises(tr.SetupError, match="upgrade tailrace"):
        await world.client().create(Note(id="a", words=1))
    with pytest.raises(tr.SetupError, match="tailrace init"):
        await world.client(state_table="absent").create(Note(id="a", words=1))
    assert world.raw() == []


@virtual
async def test_many_malformed_rows_in_a_backlog_of_good_ones_block_nothing():
    world = ClientWorld([Words], flood_rows=10)
    assert await world.catch_up()
    for n in range(60):
        if n % 3 == 0:
            append(world, {"v": 1})
        else:
            append(world, {"v": 1, "old": image("a", n), "new": image("a", n + 1)})
    assert await world.catch_up()
    assert world.get(Words).words == 40
    assert len(await world.letters("words")) == 20
