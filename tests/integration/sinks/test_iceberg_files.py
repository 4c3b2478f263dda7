"""Which files the Iceberg sink writes, and which it removes."""

import asyncio
import hashlib
import random
import time
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFileContent

from tailrace.sinks import Batch, Kind, SetupError
from tailrace.sinks.iceberg import expiry, merging, reading, removal, snapshots, trash, writing
from tailrace.sinks.iceberg.commit import Commit
from tailrace.sinks.iceberg.contents import Contents
from tests.integration.sinks.cases_iceberg import IcebergCase
from tests.support.lakes import compact, named_files
from tests.support.sinks import FIRST, SECOND, record


class Lake(IcebergCase):
    """A table of one column, with the rows that it should hold."""

    async def start(self):
        await super().start()
        self.columns = {"text": Kind("text")}
        self.wanted = {}
        self.version = 0
        self.generation = FIRST

    def settings(self):
        return super().settings() | {"reader_seconds": "0"}

    async def change(self, sink, updated, deleted=()):
        """Commits new values for some rows, and the deletion of others. Rows go by number."""
        self.version += 2
        records = {n: record(f"{n:06}", self.version, {"text": noise(n, self.version)}) for n in updated}
        records |= {n: record(f"{n:06}", self.version, None) for n in deleted}
        batch = Batch(self.generation, list(records.values()))
        assert not await sink.write(batch)
        changed = self.wanted | {one.id: one.document for one in batch.records}
        self.wanted = {id: row for id, row in changed.items() if row}

    async def assert_right(self):
        assert await self.read() == self.wanted

    def strays(self):
        """Returns the files that no metadata leads to."""
        return self.files().keys() - named_files(self.table())

    def compact(self):
        compact(self.table())


def noise(*seed):
    return hashlib.sha512(repr(seed).encode()).hexdigest()


@pytest.fixture
async def lake(start_case):
    return await start_case(Lake)


@pytest.fixture
def small_files(monkeypatch):
    """Scales the limits down, so that a few hundred rows meet them all."""
    monkeypatch.setattr(writing, "FILE_ROWS", 80)
    monkeypatch.setattr(writing, "GROUP_BYTES", 3000)
    monkeypatch.setattr(reading, "_BATCH_ROWS", 13)
    monkeypatch.setattr(merging, "OWN_FILE_POSITIONS", 6)
    monkeypatch.setattr(snapshots, "MANIFEST_FILES", 4)


@pytest.fixture
def clock(monkeypatch):
    """Lets a test move on the time by which snapshots are dated and files fall due."""
    clock = SimpleNamespace(ahead=0)
    moved = SimpleNamespace(time=lambda: time.time() + clock.ahead)
    monkeypatch.setattr(expiry, "time", moved)
    monkeypatch.setattr("pyiceberg.table.snapshots.time", moved)
    return clock


async def test_scattered_updates_write_as_much_to_a_large_table_as_to_a_small_one(start_case):
    written = []
    for rows in [1000, 10_000]:
        lake = await start_case(Lake)
        sink = await lake.published()
        await lake.change(sink, range(rows))
        before = lake.files()
        await lake.change(sink, range(0, rows, rows // 100))
        written.append(sum(size for path, size in lake.files().items() if path not in before))
        await lake.assert_right()
    assert max(written) < 1.1 * min(written) < 40_000


async def test_a_long_run_stays_right_in_few_files_and_copies_each_row_a_few_times(lake, small_files):
    chance = random.Random(0)
    sink = await lake.published(keep_snapshots="3")
    await lake.change(sink, range(400))
    changed = written = 0
    for turn in range(36):
        updated = chance.sample(range(440), chance.choice([1, 5, 30]))
        await lake.change(sink, updated, deleted=chance.sample(range(440), chance.choice([0, 0, 8])))
        summary = lake.table().current_snapshot().summary
        changed += len(updated)
        written += int(summary["added-records"] or 0)
        assert int(summary["total-records"]) - int(summary["total-position-deletes"]) == len(lake.wanted)
        assert int(summary["total-records"]) < 1.5 * len(lake.wanted)
        assert int(summary["total-data-files"]) + int(summary["total-delete-files"]) < 50
        if turn % 9 == 8:
            await lake.assert_right()
            assert lake.files().keys() == named_files(lake.table())
    assert written < 7 * changed
    assert {id: row async for id, row in sink.documents(FIRST)} == lake.wanted


async def test_a_backfill_in_many_batches_is_staged_in_few_files_which_go_once_it_is_published(lake):
    sink = await lake.open(reader_seconds="3600", keep_snapshots="2")
    await sink.create(FIRST)
    for start in range(0, 200, 10):
        await lake.change(sink, range(start, start + 15))
    staging = lake.catalog.load_table((lake.namespace, f"{lake.projection}__{FIRST.label}"))
    assert len(list(staging.scan().plan_files())) < 8
    await sink.publish(FIRST)
    await lake.assert_right()
    assert not lake.files(f"__{FIRST.label}")


async def test_a_reader_can_finish_a_snapshot_that_has_expired_and_its_files_go_later(
    lake, clock, monkeypatch
):
    monkeypatch.setattr(trash, "MOST_BAGS", 2)
    monkeypatch.setattr(expiry, "_MOST_LISTS", 3)
    sink = await lake.published(keep_snapshots="1", reader_seconds="600")
    await lake.change(sink, range(8))
    reader = lake.table()
    before = reader.scan().to_arrow()
    for _ in range(6):
        await lake.change(sink, range(8))
    clock.ahead = 500
    await lake.change(sink, range(8))
    assert len(lake.table().snapshots()) == 1
    assert reader.scan().to_arrow() == before

    clock.ahead = 1200
    successor = await lake.open(keep_snapshots="1")
    for _ in range(4):
        await lake.change(successor, range(8))
    assert not lake.strays()
    await lake.assert_right()


async def test_by_default_a_reader_has_an_hour_however_often_the_sink_commits(lake, clock):
    lake.settings = lambda: {**lake.place, "flush_seconds": "0.01"}
    sink = await lake.published(keep_snapshots="2")
    await lake.change(sink, range(8))
    reader = lake.table()
    before = reader.scan().to_arrow()
    for clock.ahead in [0, 0, 3500, 3500, 3500]:
        await lake.change(sink, range(8))
    assert not lake.table().snapshot_by_id(reader.current_snapshot().snapshot_id)
    assert reader.scan().to_arrow() == before


@pytest.mark.parametrize("kept_by", ["a tag", "being current beside a branch", "being recent"])
async def test_a_reader_that_has_just_begun_on_an_old_snapshot_can_finish(lake, clock, kept_by):
    sink = await lake.published(keep_snapshots="2", reader_seconds="600")
    await lake.change(sink, range(8))
    table = lake.table()
    old = table.current_snapshot().snapshot_id
    if kept_by == "being current beside a branch":
        table.manage_snapshots().create_branch(old, "audit").commit()
        table.overwrite(table.scan().to_arrow(), branch="audit")
    else:
        if kept_by == "a tag":
            table.manage_snapshots().create_tag(old, "monday").commit()
        await lake.change(sink, range(8))

    clock.ahead = 86_400
    reader = lake.table().scan(snapshot_id=old)
    before = reader.to_arrow()
    if kept_by == "a tag":
        lake.table().manage_snapshots().remove_tag("monday").commit()
    await lake.change(sink, range(8))
    assert not lake.table().snapshot_by_id(old)
    assert reader.to_arrow() == before


async def test_tags_of_neighbouring_snapshots_and_a_branch_keep_their_files(lake):
    sink = await lake.published(keep_snapshots="2")
    named = {}
    for name in ["first", "second", "branch"]:
        await lake.change(sink, range(8))
        table = lake.table()
        head = table.current_snapshot().snapshot_id
        with table.manage_snapshots() as manage:
            (manage.create_branch if name == "branch" else manage.create_tag)(head, name)
        named[head] = lake.wanted
    await lake.change(sink, [9])  # which has the files of the last named one too
    for _ in range(4):
        await lake.change(sink, range(10))
    assert len(lake.table().snapshots()) == 5
    assert {head: await lake.read(head) for head in named} == named
    assert not lake.strays()


async def test_expiry_leaves_the_files_of_a_commit_in_flight(lake):
    sink = await lake.published(keep_snapshots="1")
    await lake.change(sink, range(8))
    table = lake.table()
    transaction = table.transaction()
    transaction.append(table.scan().to_arrow())
    in_flight = lake.strays()
    assert len(in_flight) == 3
    for _ in range(3):
        await lake.change(sink, range(8))
    assert lake.strays() == in_flight


async def test_a_writer_whose_files_are_removed_under_it_starts_again(lake, monkeypatch):
    slow = await lake.published()
    fast = await lake.open(keep_snapshots="1")
    await lake.change(slow, range(8))
    batches = reading.batches
    loop = asyncio.get_running_loop()

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(lake.change(fast, range(1, 8), deleted=[0]), loop).result()
        return batches(*arguments, **options)

    monkeypatch.setattr(reading, "batches", overtaken)
    await slow.write(Batch(FIRST, [record("000003", 3, {"text": "late"})]))
    await lake.assert_right()


@pytest.mark.parametrize(("bucket", "ours"), [("lake", True), ("0a1b-2c3d--table-s3", False)])
def test_s3_tables_removes_its_own_files(bucket, ours):
    table = SimpleNamespace(location=lambda: f"s3://{bucket}", properties={})
    assert removal.is_ours_to_clean(table) == ours


async def test_no_file_goes_from_a_table_that_forbids_it(lake):
    sink = await lake.published(keep_snapshots="1")
    with lake.table().transaction() as transaction:
        transaction.set_properties({"gc.enabled": "false"})
    await lake.change(sink, range(8))
    before = lake.files()
    for _ in range(3):
        await lake.change(sink, range(8))
    assert before.keys() < lake.files().keys()


async def test_without_the_right_to_delete_it_warns_and_goes_on(lake, clock, monkeypatch, caplog):
    sink = await lake.published(keep_snapshots="1", reader_seconds="600")
    await lake.change(sink, range(8))
    await lake.change(sink, range(8))
    waiting = lake.strays()

    def denied(*_):
        raise PermissionError

    clock.ahead = 700
    with monkeypatch.context() as patch:
        patch.setattr(PyArrowFileIO, "delete", denied)
        await lake.change(sink, range(8))
    assert "Check the right to delete" in caplog.text
    await lake.assert_right()
    for _ in range(2):
        await lake.change(sink, range(8))
    assert waiting
    assert not waiting & lake.strays()


@pytest.mark.parametrize("by_way_of_the_table", [False, True])
async def test_a_file_that_was_imported_from_elsewhere_is_read_and_never_deleted(lake, by_way_of_the_table):
    sink = await lake.published(keep_snapshots="1")
    row = record("000001", 0, {"text": "imported"})
    path = Path(lake.tmp_path, "theirs.parquet")
    pq.write_table(pa.Table.from_pylist([{"_tr_id": row.id, "_tr_version": 0, **row.document}]), path)
    folder = f"{lake.table().location()}/../.." if by_way_of_the_table else f"file://{lake.tmp_path}"
    lake.table().add_files([f"{folder}/{path.name}"])
    for _ in range(3):
        await lake.change(sink, [1])
    await lake.assert_right()
    assert path.exists()


async def test_it_goes_on_after_another_engines_compaction_and_reads_that_in_pieces(lake, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 20_000)
    sink = await lake.published(keep_snapshots="2")
    await lake.change(sink, range(2000))
    await lake.change(sink, range(0, 2000, 50), deleted=[7])
    lake.compact()
    sizes = []
    as_schema = reading._as_schema
    monkeypatch.setattr(
        reading, "_as_schema", lambda *given: sizes.append(given[0].nbytes) or as_schema(*given)
    )

    await lake.change(sink, range(0, 2000, 40), deleted=[9])
    assert lake.table().current_snapshot().summary["added-records"] == "50"
    await lake.assert_right()
    await lake.change(sink, range(600))  # enough to have the large file rewritten
    await lake.change(sink, [1])
    assert int(lake.table().current_snapshot().summary["total-position-deletes"]) <= 1
    await lake.assert_right()
    assert max(sizes) < 40_000
    assert not lake.strays()


@pytest.mark.parametrize(("limit", "value"), [("FILE_ROWS", 100), ("FILE_BYTES", 7000)])
async def test_no_commit_copies_all_of_another_engines_large_file(lake, monkeypatch, limit, value):
    """That could take so long that other workers' commits always came first."""
    sink = await lake.published()
    await lake.change(sink, range(800))
    with lake.table().transaction() as transaction:
        transaction.set_properties({"write.parquet.row-group-limit": "150"})
    lake.compact()
    await lake.change(sink, [], deleted=range(199))
    monkeypatch.setattr(writing, limit, value)
    monkeypatch.setattr(merging, "FAN_IN", 16)  # so that no other rows are copied
    monkeypatch.setattr(reading, "_BATCH_ROWS", 40)
    read = []
    as_schema = reading._as_schema
    monkeypatch.setattr(reading, "_as_schema", lambda *given: read.append(given[0]) or as_schema(*given))
    for number in range(200, 208):
        read.clear()
        await lake.change(sink, [], deleted=[number])
        summary = lake.table().current_snapshot().summary
        assert int(summary["added-records"] or 0) < 120
        assert sum(len(batch) for batch in read if "text" in batch.schema.names) < 400
        await lake.assert_right()
    assert int(summary["total-records"]) < len(lake.wanted) + 8


async def test_equality_deletes_are_refused_and_a_rebuild_clears_them(lake):
    sink = await lake.published()
    await lake.change(sink, range(4))
    with Commit(Contents(lake.table())) as foreign:
        foreign.new.write_rows([lake.table().scan(limit=1).to_arrow().cast(foreign.contents.schema)])
        foreign.new.added[0][0] = DataFileContent.EQUALITY_DELETES
        foreign.finish(expiry.Retention(0, 0), {}, {})
    with pytest.raises(SetupError, match=r"equality deletes.*tailrace rebuild"):
        await lake.change(sink, [1])
    await sink.check()
    await sink.create(SECOND)
    lake.generation = SECOND
    await lake.change(sink, range(4))
    await sink.publish(SECOND)
    await lake.assert_right()


async def test_partitions_are_refused_until_they_are_undone(lake):
    sink = await lake.published()
    await lake.change(sink, range(20))
    with lake.table().update_spec() as update:
        update.add_identity("_tr_version")
    lake.compact()
    for call in [sink.check(), lake.change(sink, [1])]:
        with pytest.raises(SetupError, match="no partitions"):
            await call
    with lake.table().update_spec() as update:
        update.remove_field("_tr_version")
    await lake.change(sink, [1], deleted=[2])
    await lake.assert_right()
    assert lake.table().current_snapshot().summary["total-delete-files"] == "0"


@pytest.mark.parametrize("then", ["nothing", "a compaction", "an expiry"])
async def test_a_rollback_is_refused_until_a_rebuild(lake, then):
    sink = await lake.published()
    await lake.change(sink, range(4))
    earlier = lake.table().current_snapshot().snapshot_id
    await lake.change(sink, [4], deleted=[0])
    undone = lake.table().current_snapshot().snapshot_id
    lake.table().manage_snapshots().rollback_to_snapshot(earlier).commit()
    if then == "a compaction":
        lake.compact()
    if then == "an expiry":
        lake.table().maintenance.expire_snapshots().by_id(undone).commit()
    with pytest.raises(SetupError, match=r"rolled back.*tailrace rebuild"):
        await lake.change(sink, [1])
    await sink.check()
    await sink.create(SECOND)
    lake.generation = SECOND
    await lake.change(sink, range(1, 5))
    await sink.publish(SECOND)
    await lake.change(sink, [2])
    await lake.assert_right()


async def test_maintenance_does_not_end_the_refusal_of_a_rollback(lake):
    sink = await lake.published()
    await lake.change(sink, range(4))
    earlier = lake.table().current_snapshot().snapshot_id
    await lake.change(sink, [4], deleted=[0])
    lake.table().manage_snapshots().rollback_to_snapshot(earlier).commit()
    with pytest.raises(SetupError, match="rolled back"):
        await lake.change(sink, [1])
    lake.compact()
    table = lake.table()
    older = [one.snapshot_id for one in table.snapshots() if one != table.current_snapshot()]
    table.maintenance.expire_snapshots().by_ids(older).commit()
    with pytest.raises(SetupError, match="rolled back"):
        await lake.change(await lake.open(), [1])


async def test_undoing_a_rollback_ends_its_refusal(lake):
    sink = await lake.published()
    empty = lake.table().current_snapshot().snapshot_id
    await lake.change(sink, range(4))
    ours = lake.table().current_snapshot().snapshot_id
    lake.table().manage_snapshots().rollback_to_snapshot(empty).commit()
    with pytest.raises(SetupError, match="rolled back"):
        await lake.change(sink, [1])
    lake.table().manage_snapshots().set_current_snapshot(ours).commit()
    await lake.change(sink, [1])
    lake.compact()
    table = lake.table()
    table.maintenance.expire_snapshots().by_id(table.current_snapshot().parent_snapshot_id).commit()
    await lake.change(sink, [2])
    await lake.assert_right()


async def test_old_files_go_from_a_warehouse_whose_path_goes_up_a_folder(lake):
    (lake.tmp_path / "beside").mkdir()
    sink = await lake.published(keep_snapshots="1", warehouse=f"file://{lake.tmp_path}/beside/..")
    for _ in range(8):
        await lake.change(sink, range(8))
    assert len(list(lake.tmp_path.rglob("*.parquet"))) == 1


async def test_a_rollback_may_be_undone_and_may_undo_another_engines_commit(lake):
    sink = await lake.published()
    empty = lake.table().current_snapshot().snapshot_id
    await lake.change(sink, range(4))
    ours = lake.table().current_snapshot().snapshot_id
    lake.table().delete()
    for snapshot_id in [empty, ours]:
        lake.table().manage_snapshots().set_current_snapshot(snapshot_id).commit()
    await lake.change(sink, [1])
    await lake.assert_right()


async def test_another_engine_may_expire_the_sinks_last_snapshot(lake):
    sink = await lake.published()
    await lake.change(sink, range(4))
    ours = lake.table().current_snapshot().snapshot_id
    lake.compact()
    lake.table().maintenance.expire_snapshots().by_id(ours).commit()
    await lake.change(sink, [1])
    await lake.assert_right()
