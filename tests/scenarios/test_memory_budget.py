"""Lanes under a budget that is far smaller than their work. The benchmarks measure the real memory."""

import gc

import anyio
import msgspec

import tailrace as tr
from tailrace.engine.processor import LaneProcessor
from tailrace.engine.shelf import KeptPage
from tests.scenarios.models import Listing, Sale, Takings, listed, sale, sold, takings_are_exact
from tests.support.notes import Note, watch_batch_reads, watch_sink_batches
from tests.support.world import World, refusal, until, virtual

MEGABYTE = 1 << 20


class Card(tr.View, pk="CARD#{id}", sk="CARD"):
    id = tr.key(Note.id)
    body = tr.copy(Note.body)


class Tagged(tr.View, pk="TAG#{tag}", sk="{id}"):
    tag = tr.each(Note.tags)
    id = tr.key(Note.id)
    body = tr.copy(Note.body)


class Newest(tr.View, pk="NEWEST#{tag}", sk="NEWEST"):
    tag = tr.each(Note.tags)
    body = tr.latest(Note.body, by=Note.id)


@tr.projector(Note, sink="memory")
def inflated(note: Note) -> dict:
    return {"text": note.id * 20_000}


def note(number, size=10_000, tags=0):
    return Note(id=f"{number:05}", body=f"{number:05}".ljust(size, "x"), tags=[str(n) for n in range(tags)])


class Holdings:
    """The most that all lanes have held at once, by their own weights."""

    def __init__(self, monkeypatch):
        self.most = 0
        processors = set()
        take = LaneProcessor.take

        def watched_take(processor, *arguments):
            processors.add(processor)
            weight = take(processor, *arguments)
            self.most = max(self.most, sum(one.weight for one in processors))
            return weight

        monkeypatch.setattr(LaneProcessor, "take", watched_take)


async def with_backlog(world, items):
    """Builds the projections, writes the items while no worker runs, and starts one."""
    assert await world.catch_up()
    world.put(*items)
    return world.start()


def has_rows(world, count):
    return len(world.store.items(world.table)) == count


@virtual
async def test_a_backlog_on_many_shards_stays_within_the_budget(monkeypatch):
    holdings = Holdings(monkeypatch)
    world = World([Card], shards=16, buffer_megabytes=6)
    await with_backlog(world, [note(n) for n in range(800)])
    await until(lambda: has_rows(world, 1600))
    assert holdings.most < 2.1 * MEGABYTE
    await anyio.sleep(1)
    gc.collect()
    assert not any(type(one) is KeptPage for one in gc.get_objects()), "a reader that waits holds no page"
    assert {(row.id, row.body) for row in world.rows(Card)} == {(n.id, n.body) for n in world.rows(Note)}


@virtual
async def test_a_page_that_is_taken_in_parts_is_kept_and_not_read_again():
    world = World([Card], buffer_megabytes=1)
    records_read = 0

    async def count_records(name, operation, body):
        nonlocal records_read
        if operation != "GetRecords" or name != "a":
            return None
        reply = world.store.handle(operation, body)
        records_read += reply.body.count(b'"Keys":{"PK":{"S":"NOTE#')
        return reply

    world.intercept = count_records
    await with_backlog(world, [note(n) for n in range(90)])
    await until(lambda: has_rows(world, 180))
    assert records_read == 90


@virtual
async def test_the_rows_of_a_wide_record_share_its_values_and_survive_a_kill_among_them(monkeypatch):
    holdings = Holdings(monkeypatch)
    world = World([Tagged])
    world.latency = 0.2
    node = await with_backlog(world, [note(1, size=20_000, tags=300)])
    await until(lambda: len(world.store.items(world.table)) > 100)
    node.kill()
    assert not has_rows(world, 301)
    assert holdings.most < MEGABYTE, "the rows come to 6 MB"
    world.put(note(1, size=30_000, tags=200))
    assert await world.catch_up()
    assert [len(row.body) for row in world.rows(Tagged)] == [30_000] * 200


@virtual
async def test_large_aggregate_rows_are_read_a_few_at_a_time():
    world = World([Newest])
    world.put(note(1, size=200_000, tags=60))
    await with_backlog(world, [note(2, size=200_000, tags=60)])
    reads = watch_batch_reads(world)
    await until(lambda: all(row.body.startswith("00002") for row in world.rows(Newest)), every=1)
    assert 0 < max(reads) <= 15


@virtual
async def test_a_document_counts_for_its_own_size_and_not_its_items():
    world = World([inflated], buffer_megabytes=6)
    sink = world.sinks["inflated"]
    batches = watch_sink_batches(sink)
    await with_backlog(world, [note(n, size=5) for n in range(100)])
    await until(lambda: len(sink.shown) == 100)
    assert max(batches) * 100_000 < 2 * MEGABYTE


@virtual
async def test_stuck_projections_that_have_filled_the_budget_hold_up_no_other():
    def mirror(name):
        return tr.projector(Sale, sink="memory", name=name)(lambda sale: {"shop": sale.shop})

    world = World([Takings, Listing, *map(mirror, ["one", "two", "three"])], shards=4, buffer_megabytes=1)
    await world.running()
    for sink in world.sinks.values():
        sink.hanging = True
    for turn in range(10):
        world.put(*(sale(turn * 100 + n, shop=f"s{n % 7}") for n in range(100)))
        await anyio.sleep(2.5)
        assert takings_are_exact(world)
        assert listed(world) == sold(world)
    for sink in world.sinks.values():
        sink.hanging = False
    await until(lambda: all(len(sink.shown) == 1000 for sink in world.sinks.values()), every=1)


@virtual
async def test_batches_stop_gathering_when_another_lane_waits_for_their_memory():
    world = World([Card], shards=8, buffer_megabytes=1, flush_seconds=3000)
    await world.running()
    world.put(*(note(n, size=1000) for n in range(8)))
    await anyio.sleep(5)
    assert not world.rows(Card)
    for _ in range(4):
        world.put(note(0, size=300_000), note(0, size=300_001))  # all on one shard
    await until(lambda: len(world.rows(Card)) == 8, within=20, every=1)


@virtual
async def test_shards_whose_reads_keep_failing_leave_the_turns_to_the_others():
    world = World([Card], shards=6, buffer_megabytes=1)  # which gives two full reads at a time
    first, *failing, last = (shard.id for shard in world.stream.shards())

    async def fail_reads(name, operation, body):
        if operation == "GetShardIterator" and msgspec.json.decode(body)["ShardId"] in failing:
            return refusal("ThrottlingException")
        return None

    node = await with_backlog(world, [note(n, size=100) for n in range(60)])
    world.intercept = fail_reads
    await anyio.sleep(10)
    report = node.report("card")
    assert {lane.shard for lane in report.lanes if lane.checkpoint} == {first, last}
    assert report.retrying_seconds > 5
    failing.clear()
    await until(lambda: len(world.rows(Card)) == 60)


@virtual
async def test_readers_that_wait_for_a_throttled_listing_leave_a_turn_to_the_one_that_asks_for_it():
    world = World([Card], shards=16)
    await with_backlog(world, [note(n, size=100) for n in range(50)])
    started = anyio.current_time()

    async def put_shards_in_doubt(name, operation, body):
        if operation == "GetShardIterator":
            return refusal("ResourceNotFoundException")
        if operation == "DescribeStream" and anyio.current_time() - started > 1.5:
            return refusal("LimitExceededException")
        return None

    world.intercept = put_shards_in_doubt
    await anyio.sleep(10)
    assert not world.rows(Card)
    world.intercept = None
    await until(lambda: len(world.rows(Card)) == 50)
