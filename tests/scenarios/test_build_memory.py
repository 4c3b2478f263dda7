"""Builds go by bytes and not by rows, however large the items are."""

from collections import Counter

import pytest

import tailrace as tr
from tailrace.backfill.multimap import DiskMultimap
from tailrace.budget import MemoryBudget
from tailrace.dynamo.codec import encode_item
from tailrace.operators.aggregate.load import AggregateLoader
from tailrace.operators.copy.load import CopyLoader
from tests.support.notes import Note, watch_batch_reads, watch_sink_batches
from tests.support.world import World, virtual

SMALL_BUDGET = {"buffer_megabytes": 9}
BUDGET = MemoryBudget.of(SMALL_BUDGET["buffer_megabytes"]).builds
BODY = 20_000
NOTES = 150


class Copied(tr.View, pk="COPY#{tag}", sk="COPY#{id}"):
    tag = tr.each(Note.tags)
    id = tr.key(Note.id)
    body = tr.copy(Note.body)


class Latest(tr.View, pk="LATEST#{tag}", sk="LATEST"):
    tag = tr.each(Note.tags)
    body = tr.latest(Note.body, by=Note.id)


class KeptByClient(tr.View, pk="CLIENT#{id}", sk="COPY", mode="mutation"):
    id = tr.key(Note.id)
    body = tr.copy(Note.body)


@tr.projector(Note, sink="memory")
def bodies(note: Note) -> dict[str, str]:
    return {"body": note.body}


@tr.projector(Note, sink="memory")
def inflated(note: Note) -> dict[str, str]:
    return {"body": note.body * BODY}


def notes(letter="a", size=BODY):
    return [Note(id=str(number), body=letter * size, tags=[str(number)]) for number in range(NOTES)]


@virtual
async def test_all_views_together_load_no_more_rows_at_once_than_the_budget_holds(monkeypatch):
    rows = Counter()

    def counting(load):
        async def counted_load(loader, chunk, fence):
            rows["loading"] += len(chunk)
            rows["most"] = max(rows["most"], rows["loading"])
            await load(loader, chunk, fence)
            rows["loading"] -= len(chunk)

        return counted_load

    for loader in (CopyLoader, AggregateLoader):
        monkeypatch.setattr(loader, "load", counting(loader.load))
    world = World([Copied, Latest], **SMALL_BUDGET)
    world.put(*notes())
    await world.rebuild()
    assert 1 < rows["most"] < BUDGET / 4 / BODY
    assert [len(world.rows(view)) for view in (Copied, Latest)] == [NOTES, NOTES]
    assert await world.drift() == {}


@pytest.mark.parametrize("view", [Copied, Latest])
@virtual
async def test_the_rows_of_one_item_go_to_disk_a_few_at_a_time(view, monkeypatch):
    held = Counter()
    make = DiskMultimap.entry
    insert = DiskMultimap.insert

    def counted_entry(multimap, *arguments):
        entry = make(multimap, *arguments)
        held["now"] += len(entry.pickled)
        held["most"] = max(held["most"], held["now"])
        return entry

    def counted_insert(multimap, entry):
        held["now"] -= len(entry.pickled)
        insert(multimap, entry)

    monkeypatch.setattr(DiskMultimap, "entry", counted_entry)
    monkeypatch.setattr(DiskMultimap, "insert", counted_insert)
    world = World([view], **SMALL_BUDGET)
    world.put(Note(id="1", body="a" * BODY, tags=[str(number) for number in range(NOTES)]))
    await world.rebuild()
    assert BODY < held["most"] < BUDGET / 16
    assert len(world.rows(view)) == NOTES


@pytest.mark.parametrize(("projector", "item_size"), [(bodies, BODY), (inflated, 1)])
@virtual
async def test_a_sink_gets_large_documents_in_small_batches(projector, item_size):
    world = World([projector], **SMALL_BUDGET)
    (sink,) = world.sinks.values()
    sizes = watch_sink_batches(sink)
    world.put(*notes(size=item_size))
    await world.rebuild()
    assert 1 < max(sizes) < BUDGET / 2 / BODY
    assert len(sink.shown) == NOTES


@virtual
async def test_verify_reads_large_rows_a_few_at_a_time_and_counts_all_but_lists_some():
    world = World([Copied], **SMALL_BUDGET)
    world.put(*notes())
    await world.rebuild()
    world.put(*notes("b"))
    sizes = watch_batch_reads(world)
    verdict = (await world.verify())["copied"]
    assert verdict.counts["wrong"] == NOTES
    assert max(sizes) < BUDGET / 8 / BODY
    assert 0 < len(verdict.differences) < BUDGET / (2 * BODY)


@virtual
async def test_a_build_of_mutation_members_reads_large_rows_a_few_at_a_time():
    world = World([KeptByClient], **SMALL_BUDGET)
    for note in notes():
        item = {"PK": f"NOTE#{note.id}", "SK": "NOTE", "id": note.id, "body": note.body, "tags": []}
        world.store.put(world.table, encode_item(item))
    sizes = watch_batch_reads(world)
    await world.rebuild()
    assert max(sizes) < BUDGET / 8 / BODY
    assert len(world.rows(KeptByClient)) == NOTES
