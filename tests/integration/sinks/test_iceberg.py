"""What the contract suite does not cover of the Iceberg sink."""

import asyncio
import json

import pytest

from tailrace.sinks import Batch, Checkpoint, Kind, SetupError, Transient
from tailrace.sinks.iceberg import checkpoints, writing
from tailrace.sinks.iceberg.commit import Commit
from tailrace.sinks.iceberg.tables import PendingWrite
from tests.integration.sinks.cases_iceberg import IcebergCase
from tests.support.released_sinks import write_as_released
from tests.support.sinks import FIRST, SECOND, Log, assert_holds, busy_log, document, record


@pytest.fixture
async def case(start_case):
    return await start_case(IcebergCase)


async def test_every_snapshot_matches_the_checkpoint_that_it_names(case):
    sink = await case.published(keep_snapshots="6")
    log = busy_log(1)
    await log.deliver(sink, page=3)
    table = case.table()
    assert len(table.snapshots()) == 6
    assert len(table.current_snapshot().manifests(table.io)) <= 2
    for snapshot in table.snapshots():
        last = json.loads(snapshot.summary["tailrace.checkpoints"])["1"]["version"]
        state = {one.id: one.document for one in log.records if one.version <= last}
        assert await case.read(snapshot.snapshot_id) == {
            id: case.form(row) for id, row in state.items() if row
        }


async def test_lanes_share_one_commit(case):
    sink = await case.published(flush_seconds="3600", commit_rows="5")
    logs = [Log(shard) for shard in range(6)]
    for log in logs:
        log.add(f"row {log.shard}", document("shared"))
    await logs[0].deliver(sink)
    before = len(case.table().snapshots())
    await asyncio.gather(*(log.deliver(sink) for log in logs[1:]))
    assert len(case.table().snapshots()) == before + 1
    await assert_holds(case, [log.records[0] for log in logs])


async def test_a_writer_that_freezes_before_its_commit_cannot_revive_a_row(case, monkeypatch):
    frozen = await case.published()
    other = await case.open()
    log = Log()
    log.add("a", document("alive"))
    log.add("a", None)
    finish = Commit.finish
    loop = asyncio.get_running_loop()

    def overtaken(*arguments):
        monkeypatch.undo()
        asyncio.run_coroutine_threadsafe(log.deliver(other), loop).result()
        finish(*arguments)

    monkeypatch.setattr(Commit, "finish", overtaken)
    await log.deliver(frozen, last=1)
    assert await case.read() == {}


async def test_a_rebuild_changes_the_columns_of_a_table_in_many_files(case, monkeypatch):
    monkeypatch.setattr(writing, "FILE_ROWS", 4)
    monkeypatch.setattr(writing, "GROUP_BYTES", 50)
    await busy_log(2, length=6).deliver(await case.published())
    case.columns = {"title": Kind("integer"), "added": Kind("text")}
    sink = await case.open()
    rows = [record(f"r{n}", 0, {"title": n, "added": "x"}) for n in range(12)]
    with pytest.raises(SetupError, match="rebuild"):
        await sink.write(Batch(FIRST, rows))
    await sink.create(SECOND)
    await sink.write(Batch(SECOND, rows))
    await sink.publish(SECOND)
    await sink.write(Batch(SECOND, [record("r7", 1, None)]))
    assert len(list(case.table().scan().plan_files())) > 2
    assert await case.read() == {one.id: one.document for one in rows if one is not rows[7]}


async def test_until_the_first_publish_lands_a_query_of_a_column_fails(case, monkeypatch):
    sink = await case.open()
    await sink.create(FIRST)
    await sink.write(Batch(FIRST, [record("a", 0, document("a"))]))

    def disk_is_full(*_):
        raise OSError

    with monkeypatch.context() as patch:
        patch.setattr(writing.NewFiles, "write_rows", disk_is_full)
        with pytest.raises(Transient):
            await sink.publish(FIRST)
    with pytest.raises(ValueError, match="title"):
        case.table().scan(selected_fields=("title",)).to_arrow()
    await sink.publish(FIRST)
    await assert_holds(case, [record("a", 0, document("a"))])


async def test_a_filter_finds_a_value_that_is_too_long_for_parquets_bounds(case, monkeypatch):
    monkeypatch.setattr(writing, "GROUP_BYTES", 100)
    sink = await case.published()
    titles = ["a", "b", "z" * 10_000, "c"]
    await sink.write(Batch(FIRST, [record(f"r{n}", 0, document(one)) for n, one in enumerate(titles)]))
    assert case.table().scan("title > 'y'").to_arrow()["title"].to_pylist() == ["z" * 10_000]


@pytest.mark.parametrize("shards", [600, 2100])
async def test_metadata_does_not_grow_with_the_shards(case, shards):
    sink = await case.published(keep_snapshots="4")
    logs = [Log(shard) for shard in range(shards)]
    for turn in range(5):
        for log in logs:
            log.skip()
        batches = [log.batch("state", after=turn) for log in logs]
        await sink._commit(FIRST, [PendingWrite(FIRST, [], batch.checkpoint) for batch in batches])
    table = case.table()
    assert len(table.snapshots()) == 4
    assert len(table.io.new_input(table.metadata_location)) < 70_000
    assert len(json.loads(table.properties["tailrace.checkpoints"])) == 512
    assert len(json.loads(table.current_snapshot().summary["tailrace.checkpoints"])) == 16


async def test_a_deletion_holds_against_a_shard_that_is_no_longer_listed(case, monkeypatch):
    monkeypatch.setattr(checkpoints, "ALWAYS_KEPT", 1)
    monkeypatch.setattr(checkpoints, "KEPT_SECONDS", -60)
    sink = await case.published()
    log = Log(1)
    log.add("a", document("a"))
    log.add("a", None)
    other = Log(2)
    other.add("b", document("b"))
    await log.deliver(sink)
    await other.deliver(sink)
    assert list(json.loads(case.table().properties["tailrace.checkpoints"])) == ["2"]
    await log.deliver(sink, last=1)
    await assert_holds(case, other.records)


async def test_a_table_that_the_release_wrote_keeps_its_layout_until_a_rebuild(case):
    case.columns = {"createdAt": Kind("text")}
    log = Log()
    for name in "abcdefgh":
        log.add(name, {"createdAt": "first"})
    log.add("a", None)
    write_as_released(case, [log.batch("state", last=8), log.batch("state", after=8)], {"createdAt": "text"})

    def live(column):
        latest = {one.id: one.document for one in log.records}
        return {id: {column: row["createdAt"]} for id, row in latest.items() if row}

    def layout():
        table = case.table()
        has_deletes = any(task.delete_files for task in table.scan().plan_files())
        return table.properties["tailrace.layout"], has_deletes

    sink = await case.open(keep_snapshots="2")
    await sink.check()
    await log.deliver(sink, last=8)  # a replay, which must not revive the deleted row
    log.add("b", {"createdAt": "second"})
    await log.deliver(sink, after=9)
    assert await case.read() == live("createdAt")
    assert layout() == ("1", False)

    # A worker that has not been upgraded yet goes on beside it.
    log.add("c", {"createdAt": "third"})
    write_as_released(case, [log.batch("state", after=10)], {"createdAt": "text"})
    log.add("d", None)
    await log.deliver(sink, after=11)
    assert await case.read() == live("createdAt")

    await sink.create(SECOND)
    await log.deliver(sink, generation=SECOND)
    assert await case.read() == live("createdAt")
    await sink.publish(SECOND)
    log.add("e", {"createdAt": "fourth"})
    await log.deliver(sink, after=12, generation=SECOND)
    assert await case.read() == live("createdat")
    assert layout() == ("2", True)
    assert {id: row async for id, row in sink.documents(SECOND)} == live("createdAt")
    assert await case.generations() == {SECOND.label}


async def test_a_rebuild_that_the_release_began_is_published_in_its_layout(case):
    case.columns = {"createdAt": Kind("text")}
    rows = [record(name, 0, {"createdAt": name}) for name in "ab"]
    write_as_released(case, [Batch(FIRST, rows[:1])], {"createdAt": "text"})
    sink = await case.open()
    await sink.create(FIRST)
    await sink.write(Batch(FIRST, rows[1:]))
    await sink.publish(FIRST)
    assert await case.read() == {one.id: one.document for one in rows}
    assert case.table().properties["tailrace.layout"] == "1"


def test_checkpoints_stay_bounded_over_weeks_of_rollovers():
    positions = {}
    for turn in range(6 * 28):
        shards = [Checkpoint(turn * 10 + n, 0, 2, "1") for n in range(10)]
        positions = checkpoints.advanced(positions, shards, turn * 4 * 3600)
    assert sorted(positions) == list(range(1680 - checkpoints.ALWAYS_KEPT, 1680))
