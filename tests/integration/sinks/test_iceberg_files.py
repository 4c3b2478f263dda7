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
from tests.support.lakes import named_files
from tests.support.sinks import FIRST, SECOND, record


class Lake(IcebergCase):
    """A table of one column, with the rows that it should hold."""

    async def start(self):
        await super().start()
        self.columns = {"text": Kind("text")}
        self.wanted = {}
        self.version = 0
        self.generation = FIRST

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
        """Rewrites the table as one file in no order, as another engine might."""
        table = self.table()
        rows = table.scan().to_arrow().sort_by("text")
        with table.transaction() as transaction:
            with transaction.update_snapshot().overwrite() as overwrite:
                for task in table.scan().plan_files():
                    overwrite.delete_data_file(task.file)
            transaction.append(rows)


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
    """Lets a test move on the time by which files fall due."""
    clock = SimpleNamespace(ahead=0)
    monkeypatch.setattr(expiry, "time", SimpleNamespace(time=lambda: time.time() + clock.ahead))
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

    clock.ahead = 700
    successor = await lake.open(keep_snapshots="1", reader_seconds="600")
    for _ in range(4):
        await lake.change(successor, range(8))
    assert not lake.strays()
    await lake.assert_right()


async def test_with_the_default_retention_a_backlog_takes_no_file_from_a_reader(lake):
    sink = await lake.published(keep_snapshots="2", flush_seconds="60")
    await lake.change(sink, range(8))
    reader = lake.table()
    before = reader.scan().to_arrow()
    for _ in range(3):
        await lake.change(sink, range(8))
    assert not lake.table().snapshot_by_id(reader.current_snapshot().snapshot_id)
    assert reader.scan().to_arrow() == before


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

    def overtaken(*arguments):
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(lake.change(fast, range(1, 8), deleted=[0]), loop).result()
        return batches(*arguments)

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


async def test_a_file_that_was_imported_from_elsewhere_is_read_and_never_deleted(lake):
    sink = await lake.published(keep_snapshots="1")
    row = record("000001", 0, {"text": "imported"})
    path = Path(lake.tmp_path, "theirs.parquet")
    pq.write_table(pa.Table.from_pylist([{"_tr_id": row.id, "_tr_version": 0, **row.document}]), path)
    lake.table().add_files([f"file://{path}"])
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
