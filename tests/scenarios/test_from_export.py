"""Rebuilding and verifying from an export: exact, and with no scan of the table."""

import json
from collections import Counter
from contextlib import nullcontext

import anyio
import pytest

import tailrace as tr
from model_defs import chirp
from tailrace.admin.rebuild import dry_run_rebuild, prepare_rebuild, run_rebuild
from tailrace.admin.verify.orphans import kept_orphans
from tailrace.backfill.cluster import items
from tailrace.backfill.export.manifest import ExportRefused
from tailrace.backfill.export.s3 import S3
from tailrace.errors import Transient, UsageError
from tests.scenarios import social
from tests.scenarios.models import (
    Listing,
    Sale,
    Takings,
    counted,
    listed,
    mirror,
    recorder,
    sale,
    sold,
    takings_are_exact,
    traffic,
)
from tests.scenarios.operating_joins.commands import delete_unseen, put_unseen
from tests.support.exports import MemoryBucket, export_of
from tests.support.sliced import in_slices
from tests.support.world import HOUR, World, until, virtual

PATIENT = {"lease_seconds": 3600}


class ExportWorld(World):
    """A world with a bucket. It counts the scans of each table that its commands make."""

    def __init__(self, models, bucket=None, **options):
        super().__init__(models, **options)
        self.bucket = bucket or MemoryBucket()
        self.uris = []
        self.scans = Counter()
        self.intercept = self.count_scans

    async def count_scans(self, name, operation, body):
        if name == "export" and operation == "Scan":
            self.scans[json.loads(body)["TableName"]] += 1

    def export(self, table=None, **options):
        export = export_of(self.store, table or self.table, **options)
        self.uris.append(self.bucket.add(export))
        return export

    async def from_export(self, purpose, *names, **options):
        return await self.bucket.command(self.app("export", names), self.uris, purpose, **options)

    async def rebuild_from_export(self, *names, **options):
        command = await self.from_export("rebuild", *names, **options)
        outcomes = await command.rebuild(await command.chosen())
        assert not any(outcomes.values()), outcomes

    async def drift_from_export(self, *names):
        command = await self.from_export("verify", *names)
        verdicts = await command.verify(await command.chosen())
        return {verdict.projection: verdict.counts for verdict in verdicts if verdict.drift}

    def reshape(self):
        first, *others = self.stream.open_shards
        self.stream.split(first)
        for shard in others:
            self.stream.rollover(shard)

    def everything(self):
        """Returns the application's items, and each projection's stored state."""
        tables = [table.name for table in self.plan.tables]
        return [*map(self.raw, tables), [row for row in self.state_rows("FLEET") if "generation" in row]]


@pytest.fixture(params=["in one process", "in slices"])
def bucket(request, monkeypatch):
    """Runs a test as it is, and on the stand-in for Ray, whose tasks open this bucket for themselves."""
    bucket = MemoryBucket()
    monkeypatch.setattr(items, "open_s3", lambda: nullcontext(S3(bucket)))
    with in_slices() if request.param == "in slices" else nullcontext():
        yield bucket


def is_exact(world):
    return takings_are_exact(world) and listed(world) == sold(world)


@pytest.mark.parametrize("off_by", [-60, 0, 60])
@virtual
async def test_what_changed_since_the_export_comes_from_the_stream_across_shards(off_by):
    world = ExportWorld([Takings, Listing], shards=2)
    world.put(*(sale(number, shop=f"s{number % 3}") for number in range(30)))
    for _ in range(2):
        await anyio.sleep(13 * HOUR)  # until the stream has lost those, and their shards
        world.reshape()
    await anyio.sleep(HOUR)
    world.put(sale(0, amount=5), sale("brief"))
    await anyio.sleep(HOUR)
    world.put(sale(1, amount=6))
    world.export(time=world.store.clock() + off_by)
    for number in range(3):
        world.put(sale(1, amount=7 + number), sale(10 + number, shop="moved"), sale(f"new{number}"))
        world.delete(sale(20 + number), sale("brief"))
        world.reshape()
        await anyio.sleep(HOUR)

    await world.rebuild_from_export()

    assert len(sold(world)) == 30
    assert is_exact(world)
    assert world.table not in world.scans


@virtual
async def test_shards_that_closed_before_the_export_are_not_read():
    world = ExportWorld([Takings])
    world.put(sale(1))
    (old,) = world.stream.open_shards
    world.stream.rollover(old)
    await anyio.sleep(HOUR)
    world.export()
    asked_for = []

    async def note(name, operation, body):
        if operation == "GetShardIterator":
            asked_for.append(json.loads(body)["ShardId"])

    world.intercept = note
    await world.rebuild_from_export()

    assert counted(world) == 1
    assert set(asked_for) == set(world.stream.open_shards)


@virtual
async def test_a_rebuild_under_traffic_finds_the_rows_that_the_old_generation_wrote_meanwhile():
    world = ExportWorld([Takings, Listing, mirror], shards=2)
    worker = await world.running()
    writer = traffic(world)
    await anyio.sleep(5)
    world.export()
    await anyio.sleep(5)
    world.reshape()

    await world.rebuild_from_export()
    assert await world.drift_from_export() == {}
    writer.kill()
    await worker.stop()
    assert await world.catch_up()

    assert is_exact(world)
    assert await world.drift() == {}
    assert (await world.status("listing")).generation == 2
    assert world.table not in world.scans


def write_a_last_row(world, delay=0):
    """Has the old generation write a stale row after the cut, just as it is fenced."""
    (row,) = [row for row in world.raw() if row["PK"] == "LISTING#s"]

    async def intercept(name, operation, body):
        if name == "export" and b'"loading"' in body and world.intercept:
            world.intercept = None
            world.store.quirks.publication_delay = lambda _: delay
            world.put(row | {"SK": "gone", "id": "gone"})
            world.store.quirks.publication_delay = None

    world.intercept = intercept


@virtual
async def test_a_row_written_between_the_cut_and_the_fence_is_removed(bucket):
    world = ExportWorld([Listing], bucket)
    world.put(sale(1))
    await world.rebuild()
    world.export()
    write_a_last_row(world)

    await world.rebuild_from_export()

    assert world.intercept is None
    assert listed(world) == sold(world)


@virtual
async def test_a_row_deleted_between_the_export_and_the_cut_is_written_again(bucket):
    world = ExportWorld([Listing], bucket)
    world.put(sale(1), sale(2))
    await world.rebuild()
    await anyio.sleep(HOUR)
    world.export()
    world.delete({"PK": "LISTING#s", "SK": "1"})

    await world.rebuild_from_export()

    assert listed(world) == sold(world)


@virtual
async def test_a_last_row_voids_the_rebuild_if_its_record_is_later_than_the_settle_time():
    world = ExportWorld([Listing], write_units_per_second=10)
    world.put(sale(1))
    await world.rebuild()
    world.put(*(sale(number, shop="t") for number in range(2, 200)))  # so that the load outlasts the delay
    world.export()
    write_a_last_row(world, delay=10)

    await world.rebuild_from_export()

    assert ("s", "gone") in listed(world)
    assert "too late" in (await world.status("listing")).reason
    assert await world.catch_up()
    assert listed(world) == sold(world)


@virtual
async def test_verify_finds_drift_from_before_and_after_the_export_and_a_repair_undoes_it(bucket):
    world = ExportWorld([Takings, Listing], bucket)
    world.put(sale(1), sale(2), sale(3, shop="t"))
    assert await world.catch_up()
    delete_unseen(world, world.table, PK="LISTING#s", SK="1")
    await anyio.sleep(HOUR)
    world.export()
    world.put(world.raw_row("SHOP#t", "TAKINGS") | {"sales": 9})
    command = await world.from_export("verify")

    verdicts = await command.verify(await command.chosen())
    outcomes = await command.repair(verdicts)

    assert {verdict.projection: verdict.counts for verdict in verdicts} == {
        "listing": {"missing": 1, "extra": 0, "wrong": 0},
        "takings": {"missing": 0, "extra": 0, "wrong": 1},
    }
    assert outcomes == {"listing": None, "takings": None}
    assert is_exact(world)
    assert world.table not in world.scans


@virtual
async def test_verify_does_not_read_again_each_row_that_changed_long_ago():
    world = ExportWorld([Listing])
    world.export()
    world.put(*map(sale, range(5)))
    assert await world.catch_up()
    await anyio.sleep(HOUR)
    before = world.store.meter.calls["BatchGetItem"]

    assert await world.drift_from_export() == {}
    assert world.store.meter.calls["BatchGetItem"] == before


@virtual
async def test_a_download_may_take_longer_than_the_stream_keeps_its_records():
    world = ExportWorld([Takings, Listing], scan_segments=1, empty_pages=2, **PATIENT)
    world.put(*map(sale, range(9)))
    await anyio.sleep(HOUR)
    world.export()
    world.delete(sale(0))
    await anyio.sleep(23 * HOUR)
    command = await world.from_export("rebuild")
    command.exports.are_whole = True  # so that the slow download is that of the cut
    doomed = iter(range(1, 9))

    async def crawl(key):
        world.delete(sale(next(doomed)))
        world.stream.rollover(*world.stream.open_shards)
        await anyio.sleep(6.5 * HOUR)

    world.bucket.intercept = crawl
    outcomes = await command.rebuild(await command.chosen())

    assert not any(outcomes.values())
    assert counted(world) == 4
    assert is_exact(world)


async def stall(world):
    await anyio.sleep(2 * HOUR)


async def trim_early(world):
    world.stream.trim()


@pytest.mark.parametrize("mishap", [stall, trim_early])
@virtual
async def test_a_trim_that_overtakes_the_read_refuses_the_export(mishap):
    world = ExportWorld([Takings], **PATIENT)
    world.export()
    world.put(sale(1), sale(2), sale(3))
    await anyio.sleep(23 * HOUR)
    world.store.quirks.page_size = lambda operation, most: 1 if operation == "GetRecords" else most
    reads = Counter()

    async def intercept(name, operation, body):
        reads[operation] += 1
        if operation == "GetRecords" and reads[operation] == 2:
            await mishap(world)

    world.intercept = intercept

    with pytest.raises(ExportRefused, match=r"no longer has every change.*trimmed.*export the table again"):
        await world.rebuild_from_export()
    assert world.rows(Takings) == []


@virtual
async def test_a_shard_that_has_gone_with_changes_since_the_export_refuses_it():
    world = ExportWorld([Takings])
    await anyio.sleep(25 * HOUR)  # so that only its child's id shows that it has not simply expired
    (shard,) = world.stream.open_shards
    await world.rebuild()
    world.export()
    world.put(sale(1))
    world.stream.rollover(shard)
    world.stream.trim(shard)
    before = world.everything()

    with pytest.raises(ExportRefused, match=f"shard {shard} is gone"):
        await world.rebuild_from_export()
    assert world.everything() == before


@virtual
async def test_a_stream_that_is_replaced_once_the_export_is_chosen_refuses_it():
    world = ExportWorld([Takings])
    world.export()
    command = await world.from_export("rebuild")
    world.set_stream(None)
    world.put(sale(1))
    world.set_stream("NEW_AND_OLD_IMAGES")

    with pytest.raises(ExportRefused, match="has been replaced"):
        await command.rebuild(await command.chosen())


@virtual
async def test_a_passing_failure_of_s3_is_retried_and_a_lasting_one_changes_nothing():
    world = ExportWorld([Takings])
    world.put(sale(1))
    await anyio.sleep(HOUR)
    world.export()
    command = await world.from_export("rebuild")
    down_until = anyio.current_time() + 200

    async def fail(key):
        if anyio.current_time() < down_until:
            raise Transient("S3 is down")

    world.bucket.intercept = fail
    with pytest.raises(Transient, match="S3 is down"):
        await command.rebuild(await command.chosen())
    assert (counted(world), world.state_rows()) == (0, [])

    down_until = anyio.current_time() + 30
    await world.rebuild_from_export()
    assert counted(world) == 1


def history(pk="WAS#{id}", **options):
    class Was(tr.View, pk=pk, sk="WAS", history=True, **options):
        id = tr.key(Sale.id)
        amount = tr.copy(Sale.amount)

    return Was


@virtual
async def test_history_is_kept_whether_its_source_went_before_the_export_or_after():
    world = ExportWorld([was := history()])
    assert await world.catch_up()
    world.put(sale(1), sale(2))
    world.delete(sale(1))
    assert await world.catch_up()
    await anyio.sleep(HOUR)
    world.export()
    world.put(sale(3))
    world.delete(sale(2), sale(3))

    await world.rebuild_from_export()
    assert await world.catch_up()

    assert [row.id for row in world.rows(was)] == ["1", "2", "3"]


@virtual
async def test_a_reset_to_a_new_key_is_previewed_and_done_with_no_scan():
    world = ExportWorld([history(pk="OLD#{id}")])
    world.put(sale(1), sale(2))
    assert await world.catch_up()
    await anyio.sleep(HOUR)
    world.export()
    world.delete(sale(1))
    world.put(sale(3))
    assert await world.catch_up()
    world.use([history(schema_version=2)])
    app = world.app("export", ["was"])
    exports = await world.bucket.chosen(app, world.uris, "rebuild")

    prepared = await prepare_rebuild(app, reset=True, exports=exports)
    result = await run_rebuild(app, prepared)

    assert [forgotten.rows.count for forgotten in prepared.forgets] == [1]
    assert result.succeeded
    assert [item["PK"] for item in world.items()] == ["SALE#2", "SALE#3", "WAS#2", "WAS#3"]
    assert world.table not in world.scans


@virtual
async def test_a_dry_run_counts_no_read_units_and_writes_nothing():
    world = ExportWorld([Listing])
    world.put(sale(1), {"PK": "LISTING#s", "SK": "stray", "shop": "s", "id": "stray"})
    await anyio.sleep(HOUR)
    world.export()
    world.put(sale(2))
    app = world.app("export")
    before = world.raw()

    estimate = await dry_run_rebuild(
        app, adopt=True, exports=await world.bucket.chosen(app, world.uris, "rebuild")
    )

    (preview,) = estimate.projections[0].previews
    assert (preview.changes.create.count, preview.changes.delete.count) == (2, 1)
    assert estimate.read_units == 0
    assert (world.raw(), world.state_rows()) == (before, [])
    assert world.scans[world.table] == 16  # the first page of each segment, for the sample


@virtual
async def test_a_consumer_that_is_named_gets_each_row_as_it_stands_now():
    notify, seen = recorder(backfill=True)
    world = ExportWorld([notify])
    world.put(sale(1), sale(2), sale(3))
    await anyio.sleep(HOUR)
    world.export()
    world.put(sale(1, amount=5))
    world.delete(sale(2))

    await world.rebuild_from_export("notify")
    assert await world.catch_up()

    assert sorted((change.new.id, change.new.amount) for change in seen) == [("1", 5), ("3", 1)]
    with pytest.raises(UsageError, match="reads no table's items"):
        await world.rebuild_from_export()


def chirp_post(number, author):
    return chirp.Post(postId=f"p{number}", authorId=author, text="hi", createdAt="2")


async def exported_chirp(bucket=None):
    world = ExportWorld(chirp, bucket)
    world.put(*(chirp.User(userId=name, name=name.upper()) for name in "ab"))
    world.put(chirp.Follow(followerId="a", followeeId="b", since="1"), chirp_post(1, "b"))
    world.put(chirp.Like(postId="p1", userId="a"))
    await anyio.sleep(HOUR)
    exports = {table.name: world.export(table.name, prefix=f"{table.name}/") for table in world.plan.tables}
    world.put(chirp_post(2, "b"))
    return world, exports


@virtual
async def test_projections_that_read_each_other_are_built_in_turn_from_an_export_of_each_table(bucket):
    world, _ = await exported_chirp(bucket)

    for generation in (1, 2):
        await world.rebuild_from_export()

        assert (await world.status("user")).generation == generation
        assert [(one.postCount, one.timelineSize) for one in world.rows(chirp.User)] == [(0, 2), (2, 0)]
        assert [(one.likeCount, one.authorName) for one in world.rows(chirp.Post)] == [(1, "B"), (0, "B")]
        world.uris = ["s3://exports"]
    assert await world.catch_up()
    assert await world.drift_from_export() == {}
    assert world.scans.keys() == {world.state_table}


@virtual
async def test_a_views_own_table_is_scanned_unless_it_has_an_export_too():
    world, exports = await exported_chirp()
    await world.rebuild()
    world.uris = [exports["posts"].uri, exports["follows"].uri, exports["likes"].uri]

    await world.rebuild_from_export("timeline")

    assert world.scans.keys() == {"timelines", world.state_table}


@pytest.mark.parametrize("purpose", ["rebuild", "verify"])
@pytest.mark.parametrize("table", ["likes", "timelines"])
@virtual
async def test_damage_in_any_tables_export_is_refused_before_any_write(table, purpose, bucket):
    world, exports = await exported_chirp(bucket)
    world.bucket.objects[next(iter(exports[table].files))] = b"damaged"
    operations = set()

    async def note(name, operation, body):
        operations.add(operation)

    world.intercept = note
    command = await world.from_export(purpose)

    with pytest.raises(ExportRefused, match=f"damaged: s3://exports/{table}/"):
        await getattr(command, purpose)(await command.chosen())
    assert operations <= {"DescribeTable", "DescribeExport", "GetItem", "Query", "Scan"}
    assert world.state_rows() == []


@virtual
async def test_an_export_that_grows_too_old_while_its_files_are_checked_is_refused_before_any_write():
    world = ExportWorld([Takings])
    world.export()
    await anyio.sleep(23 * HOUR)
    command = await world.from_export("rebuild")
    world.bucket.intercept = lambda key: anyio.sleep(HOUR)

    with pytest.raises(ExportRefused, match="grew too old"):
        await command.rebuild(await command.chosen())
    assert world.state_rows() == []


@virtual
async def test_a_table_with_no_export_is_refused_and_the_projections_that_can_go_ahead_are_named():
    world, exports = await exported_chirp()
    world.uris = [exports["posts"].uri, exports["follows"].uri]

    with pytest.raises(UsageError) as refusal:
        await world.rebuild_from_export("timeline", "post_likes")

    assert str(refusal.value) == (
        "no export was given of table likes, which post_likes must read; add a --from-export for each table, "
        "or name the others: `tailrace rebuild timeline --from-export S3_URI`"
    )


@virtual
async def test_a_cascade_takes_children_for_a_removal_since_the_export_and_orphans_only_when_told():
    s = social.declare()
    world = ExportWorld([*social.entities(s), social.user_posts(s)])
    world.put(social.user("a"), social.user("b"), social.post(1, "a"), social.post(2, "b"))
    assert await world.catch_up()
    put_unseen(world, world.table, social.post(3, "nobody"))
    put_unseen(world, world.table, social.post(4, "late"))
    world.export()
    world.delete(social.user("a"))
    world.put(social.user("late"))

    def posts():
        return [item["postId"] for item in world.items() if "postId" in item]

    await world.rebuild_from_export()
    worker = await world.running()
    await until(lambda: posts() == ["2", "3", "4"])
    await worker.stop()

    with kept_orphans(world.app()) as orphans:
        command = await world.from_export("verify", orphans=orphans)
        await command.verify(await command.chosen())
        await orphans.delete()
    assert posts() == ["2", "4"]


class Tally(tr.View, pk="TALLY#{shop}", sk="TALLY", mode="mutation"):
    shop = tr.key(Sale.shop)
    sales = tr.count(Sale)


class Queued(tr.View, pk="QUEUED#{shop}", sk="QUEUED", source="outbox"):
    shop = tr.key(Sale.shop)
    sales = tr.count(Sale)


@pytest.mark.parametrize(
    ("view", "purpose", "cause"),
    [
        (Queued, "rebuild", "queued follows the outbox"),
        (Queued, "verify", "queued follows the outbox"),
        (Tally, "rebuild", "tally has mutation members"),
    ],
)
@virtual
async def test_what_only_a_scan_can_do_is_refused_with_the_command_for_the_rest(view, purpose, cause):
    world = ExportWorld([Takings, view])
    world.export()

    with pytest.raises(UsageError, match=f"{cause}.*`tailrace {purpose} takings --from-export S3_URI`"):
        await world.from_export(purpose)
    assert await world.from_export(purpose, "takings")


@virtual
async def test_mutation_members_are_verified_from_an_export_but_not_repaired():
    world = ExportWorld([Tally])
    await world.rebuild()
    world.put(sale(1))  # behind the client's back
    world.export()
    command = await world.from_export("verify")

    (verdict,) = await command.verify(await command.chosen())
    outcomes = await command.repair([verdict])

    assert verdict.drift == 1
    assert "`tailrace verify tally --repair` without --from-export" in str(outcomes["tally"])
    assert world.table not in world.scans
