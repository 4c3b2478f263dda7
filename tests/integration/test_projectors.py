"""Projectors end to end, on each sink's server."""

from contextlib import AsyncExitStack
from decimal import Decimal

import pytest

from tailrace.engine.redrive import redrive
from tailrace.operators.protocols import LetterStays
from tailrace.plan.changes import version_of
from tailrace.sinks import Batch, Record
from tests.integration.sinks.cases_bigquery import BigQueryCase
from tests.integration.sinks.cases_events import Http, SqsFifo
from tests.integration.sinks.cases_graph import VertexCase
from tests.integration.sinks.cases_iceberg import IcebergCase
from tests.integration.sinks.cases_ipfs import Ipfs
from tests.integration.sinks.cases_postgres import PostgresCase
from tests.integration.sinks.cases_s3 import S3
from tests.integration.sinks.cases_search import Elasticsearch, OpenSearch
from tests.support.sinks import document
from tests.support.site import Site, Stock, good


@pytest.fixture
async def site_of(tmp_path):
    async def start(case_class, options=None, **settings):
        case = case_class(tmp_path)
        cleanup.push_async_callback(case.cleanup.aclose)
        await case.start()
        case.options = options or case.options
        return Site(case, **settings)

    async with AsyncExitStack() as cleanup:
        yield start


@pytest.mark.parametrize(
    "case_class",
    [OpenSearch, Elasticsearch, IcebergCase, BigQueryCase, VertexCase, PostgresCase, S3, Ipfs],
    ids=lambda c: c.name,
)
async def test_a_sink_is_backfilled_follows_the_stream_and_is_rebuilt(site_of, case_class):
    site = await site_of(case_class)
    world = site.world
    twins = good("first twin", "a#b", "c"), good("second twin", "a", "b#c")
    long = good("first long", "é" * 500, "x"), good("second long", "é" * 500, "y")
    awkward = {
        "count": 3804086584686624769,
        "price": Decimal("123456789012345678901234567890123456000"),
        "blob": b"\x00\xff\x80",
        "extra": {"s": {"b", "10", "9"}, "n": {10, 9, Decimal("1.5")}, "b": {b"\xff", b"\x00"}},
    }
    world.put(*twins, *long, good("brief"), good("awkward", **awkward))
    async with site.running():
        await site.assert_mirrors()

        world.put(good("brief", count=2), good("new", **awkward))
        for shard in world.stream.open_shards:
            world.stream.rollover(shard)
        world.delete(twins[0], long[0], good("brief"))
        await site.drained()
        await site.assert_mirrors()
        if site.case.keeps == "changes":
            assert len(await site.changes()) == 6 + 5, "each change once"

        # What is written while the stream is off reaches the sink only through the rebuild.
        world.set_stream(None)
        world.delete(good("new"))
        world.put(good("unseen"))
        world.set_stream("NEW_AND_OLD_IMAGES")
        assert await site.command("rebuild") == {site.name: None}
        await site.assert_mirrors()

        await site.wait(lambda: world.state_is(site.name, "running"))
        world.put(good("last"))
        await site.drained()
    await site.assert_mirrors()
    assert await world.letters(site.name) == []


@pytest.mark.parametrize("case_class", [SqsFifo, Http], ids=lambda c: c.name)
async def test_events_tell_of_the_backfill_the_stream_and_a_rebuild(site_of, case_class):
    site = await site_of(case_class)
    world = site.world

    async def told():
        events = await site.case.events()
        return sorted(
            (one["subject"], one["type"].split(".")[1], one.get("backfill", False)) for one in events
        )

    world.put(good("kept"), good("brief"))
    async with site.running():
        world.put(good("kept", count=2))
        for shard in world.stream.open_shards:
            world.stream.rollover(shard)
        world.delete(good("brief"))
        await site.drained()
        backfilled = [("brief:r", "created", True), ("kept:r", "created", True)]
        streamed = [("brief:r", "removed", False), ("kept:r", "updated", False)]
        assert await told() == sorted(backfilled + streamed)

        assert await site.command("rebuild") == {site.name: None}
        assert await told() == sorted([*backfilled, *streamed, ("kept:r", "created", True)])
    await site.assert_mirrors()
    assert await world.letters(site.name) == []


async def test_views_stay_current_while_opensearch_is_stopped_and_the_index_then_catches_up(site_of):
    site = await site_of(OpenSearch, sink={"timeout_seconds": "3"}, batch_records=20)
    world = site.world
    world.store.quirks.page_size = lambda operation, most: 10 if operation == "GetRecords" else most

    def held():
        lanes = site.worker._coordinator.assigned.lanes(site.name)
        return max(lane.read.ordinal - lane.applied.ordinal for lane in lanes)

    async with site.running():
        world.put(good("before"))
        await site.drained()
        with site.case.server.suspended():
            for turn in range(1, 4):
                world.put(*(good(f"{turn}.{n}", count=turn) for n in range(101)), good("before", count=turn))
                world.delete(good(f"{turn}.0"))
                await site.wait(lambda turn=turn: world.get(Stock).goods == 1 + 100 * turn)
                assert held() <= 100, "two batches, with the view's own writes between their records"
            await site.wait(lambda: site.report().errors["transient"])
            report = site.worker.report()
            assert report.wedged == ""
            assert report.unready == []
            assert min(lane.head - lane.checkpoint for lane in site.report().lanes) > 100
        await site.drained()
    await site.assert_mirrors()
    assert await world.letters(site.name) == []


async def test_a_document_that_the_mapping_rejects_is_one_dead_letter_and_can_be_redriven(site_of):
    site = await site_of(OpenSearch, {"mappings": {"properties": {"title": {"type": "date"}}}})
    async with site.running():
        site.world.put(*(good(title, "one bulk", title) for title in ("2012-06-12", "unknown", "2013-01-01")))
        await site.drained()
    await site.assert_mirrors(but=["unknown"])
    (letter,) = await site.world.letters(site.name)
    assert "unknown" in letter.key
    assert "[title]" in letter.reason
    assert [one.kind for one in (await site.command("verify"))[0].differences] == ["rejected"]

    async with site.deployed() as app:
        with pytest.raises(LetterStays, match=r"\[title\]"):
            await redrive(app, letter)
        lenient = {"properties": {"title": {"type": "date", "ignore_malformed": True}}}
        site.case.call("PUT", f"/{site.name}/_mapping", lenient)
        await redrive(app, letter)
        await redrive(app, letter)  # a repeat finds it closed
    await site.assert_mirrors()
    assert await site.world.letters(site.name) == []


@pytest.mark.parametrize("case_class", [OpenSearch, IcebergCase, PostgresCase], ids=lambda c: c.name)
async def test_verify_finds_missing_wrong_and_extra_documents_and_a_rebuild_repairs_them(site_of, case_class):
    site = await site_of(case_class)
    site.world.put(good("kept", price=Decimal("0.10"), blob=b"\xff"), good("lost"), good("bent"))
    async with site.running():
        (verdict,) = await site.command("verify")
        assert verdict.rows == 3
        assert verdict.drift == 0
        assert verdict.skipped == ""

        damage = {"lost": None, "bent": document("bent", count=9), "stray": document("stray")}
        records = [Record(f"{id}:r", {"PK": id, "SK": id}, version_of(9, 1), d) for id, d in damage.items()]
        async with site.deployed() as app:
            assert not await app.sinks[site.name].write(Batch(await site.generation(), records))
        (verdict,) = await site.command("verify")
        found = {difference.key["id"]: difference.kind for difference in verdict.differences}
        assert found == {"lost:r": "missing", "bent:r": "wrong", "stray:r": "extra"}
        assert not verdict.behind

        assert await site.command("rebuild") == {site.name: None}
        assert (await site.command("verify"))[0].drift == 0
    await site.assert_mirrors()
