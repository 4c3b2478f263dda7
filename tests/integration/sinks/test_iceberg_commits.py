"""Commits that raise, whether or not they have landed."""

import asyncio

import pytest
from botocore.client import BaseClient
from pyiceberg import exceptions
from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.sinks import Batch, Transient, canonical_json
from tests.integration.sinks.cases_iceberg import IcebergCase
from tests.support.services import moto_server, shared
from tests.support.sinks import FIRST, Log, assert_holds, busy_log, document, record


class GlueCase(IcebergCase):
    """pyiceberg's Glue catalog, over moto."""

    async def start(self):
        self.properties = {
            "type": "glue",
            "warehouse": f"file://{self.tmp_path}",
            "glue.endpoint": shared(moto_server).url,
            "glue.region": "us-east-1",
            "glue.access-key-id": "test",
            "glue.secret-access-key": "test",
        }
        self.catalog = GlueCatalog("default", **self.properties)

    def settings(self):
        return {"properties": canonical_json.dumps(self.properties).decode(), "flush_seconds": "0"}


@pytest.fixture
async def case(start_case):
    return await start_case(IcebergCase)


async def backfill_and_follow(case):
    sink = await case.open()
    log = busy_log(1, length=9)
    standing = record("standing", 0, document("standing"))
    await sink.create(FIRST)
    await sink.write(Batch(FIRST, [standing]))
    await sink.publish(FIRST)
    await log.deliver(sink, page=3)
    await assert_holds(case, [standing, *log.records])


def replace_next_commit(monkeypatch, act):
    """Runs `act` in place of the next commit. It gets a function that makes the commit."""
    commit_table = SqlCatalog.commit_table

    def once(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit_table", commit_table)
        return act(lambda: commit_table(*arguments))

    monkeypatch.setattr(SqlCatalog, "commit_table", once)


@pytest.mark.parametrize(
    "error",
    [
        exceptions.CommitFailedException,
        exceptions.ValidationException,
        exceptions.CommitStateUnknownException,
        TimeoutError,
    ],
)
async def test_every_commit_may_land_and_then_raise(case, monkeypatch, error):
    commit_table = SqlCatalog.commit_table

    def landed(*arguments):
        commit_table(*arguments)
        raise error("The reply was lost.")

    monkeypatch.setattr(SqlCatalog, "commit_table", landed)
    await backfill_and_follow(case)


async def test_glue_may_refuse_the_second_try_of_every_commit(start_case, monkeypatch):
    case = await start_case(GlueCase)
    call = BaseClient._make_api_call
    refusals = {"UpdateTable": "ConcurrentModificationException", "CreateTable": "AlreadyExistsException"}

    def sent_twice(client, operation, request):
        reply = call(client, operation, request)
        if code := refusals.get(operation):
            raise client.exceptions.from_code(code)({"Error": {"Code": code}}, operation)
        return reply

    monkeypatch.setattr(BaseClient, "_make_api_call", sent_twice)
    await backfill_and_follow(case)


async def test_files_stay_if_the_catalog_cannot_say_what_landed(case, monkeypatch):
    sink = await case.published()
    log = Log()
    log.add("a", document("a"))

    def down(*_):
        raise ConnectionError

    def landed(commit):
        commit()
        monkeypatch.setattr(SqlCatalog, "load_table", down)
        raise exceptions.CommitFailedException

    replace_next_commit(monkeypatch, landed)
    with pytest.raises(Transient):
        await log.deliver(sink)
    monkeypatch.undo()
    await assert_holds(case, log.records)


async def test_files_stay_if_their_snapshot_has_landed_and_expired(case, monkeypatch):
    sink = await case.published()
    other = await case.open(keep_snapshots="1", reader_seconds="0")
    ours = Log(1)
    theirs = Log(2)
    loop = asyncio.get_running_loop()
    for name in "abcd":
        ours.add(name, document(name))
    theirs.add("z", document("z"))

    def landed(commit):
        commit()
        asyncio.run_coroutine_threadsafe(theirs.deliver(other), loop).result()
        assert len(case.table().snapshots()) == 1
        raise exceptions.CommitFailedException

    replace_next_commit(monkeypatch, landed)
    await ours.deliver(sink)
    await assert_holds(case, ours.records + theirs.records)


async def test_a_commit_that_lost_a_race_removes_its_files(case, monkeypatch):
    sink = await case.published()
    other = await case.open()
    log = Log()
    loop = asyncio.get_running_loop()
    log.add("a", document("a"))

    def overtaken(commit):
        asyncio.run_coroutine_threadsafe(log.deliver(other), loop).result()
        return commit()

    replace_next_commit(monkeypatch, overtaken)
    await log.deliver(sink)
    await assert_holds(case, log.records)
    assert len(list(case.tmp_path.rglob("*.parquet"))) == 1
