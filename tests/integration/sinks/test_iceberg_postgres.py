"""A SQL catalog in PostgreSQL, when something hangs."""

import asyncio
import socket

import psycopg
import pytest
import sqlalchemy
from pyiceberg.catalog.sql import SqlCatalog

from tailrace.sinks import Transient
from tests.integration.sinks.cases_iceberg import IcebergCase
from tests.support.postgres import USER, postgres_server
from tests.support.services import shared
from tests.support.sinks import Log, assert_holds, document


class InPostgres(IcebergCase):
    async def start(self):
        self.server = shared(postgres_server)
        self.server.query(f"CREATE SCHEMA {self.projection} AUTHORIZATION {USER}")
        uri = f"{self.server.url}?options=-csearch_path%3D{self.projection}"
        self.place = {"uri": uri, "warehouse": f"file://{self.tmp_path}"}
        self.catalog = self.cleanup.enter_context(SqlCatalog("default", **self.place))
        self.lock = f"SELECT FROM {self.projection}.iceberg_tables FOR UPDATE"


@pytest.fixture
async def case(start_case):
    return await start_case(InPostgres)


async def test_a_commit_that_waits_for_a_lock_times_out(case):
    await case.published()
    sink = await case.open(timeout_seconds="0.5")
    log = Log()
    log.add("a", document("a"))
    with psycopg.connect(case.server.url) as holder:
        holder.execute(case.lock)
        async with asyncio.timeout(20):
            with pytest.raises(Transient):
                await log.deliver(sink)
    await log.deliver(await case.open())
    await assert_holds(case, log.records)


async def test_a_worker_that_freezes_inside_its_commit_loses_its_lock(case):
    await case.published()
    frozen = await case.open(timeout_seconds="0.5")
    await frozen.check()
    log = Log()
    log.add("a", document("a"))

    def until_another_gets_the_lock(_):
        case.server.query(f"SET LOCAL lock_timeout = '20s'; {case.lock}")

    sqlalchemy.event.listen(frozen._catalog.engine, "commit", until_another_gets_the_lock)
    async with asyncio.timeout(15):
        with pytest.raises(Transient):
            await log.deliver(frozen)
    await log.deliver(await case.open())
    await assert_holds(case, log.records)


async def test_a_server_that_never_answers_times_out(case):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"postgresql://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/lake"
        sink = await case.open(uri=uri, timeout_seconds="1")
        async with asyncio.timeout(20):
            with pytest.raises(Transient) as raised:
                await sink.check()
    assert "hunter2" not in str(raised.value)
