"""Rows a second into a real PostgreSQL server: through the sink, and by a plain `executemany`."""

import random
import time
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import anyio
import psycopg
from psycopg.types.json import Jsonb

from benchmarks.report import markdown
from benchmarks.report.markdown import Figures, rate
from benchmarks.sizes import Sizes
from benchmarks.workload import Inexact
from tailrace.sinks import Batch, Destination, Generation, Kind, Record
from tailrace.sinks.registry import open_sink
from tailrace.tasks import batched
from tests.support.postgres import Postgres, postgres_server
from tests.support.sinks import MemoryReceipts

_BATCH_ROWS = 1000
_STAGES = ("Inserts", "Updates")
_GENERATION = Generation("5eed01aa", 1)
_COLUMNS = {
    "orderId": Kind("text"),
    "customer": Kind("text"),
    "status": Kind("text"),
    "quantity": Kind("integer"),
    "total": Kind("decimal"),
    "paid": Kind("boolean"),
    "address": Kind("map"),
}
_PLAIN_TABLE = """
    CREATE TABLE plain ("orderId" text PRIMARY KEY, customer text, status text, quantity numeric,
        total numeric, paid boolean, address jsonb)
"""
_PLAIN_UPSERT = """
    INSERT INTO plain VALUES (%s, %s, %s, %s, %s, %s, %s) ON CONFLICT ("orderId") DO UPDATE
    SET customer = excluded.customer, status = excluded.status, quantity = excluded.quantity,
        total = excluded.total, paid = excluded.paid, address = excluded.address
"""
_DIFFERING = """
    SELECT count(*) FROM plain FULL JOIN orders USING ("orderId")
    WHERE to_jsonb(plain) IS DISTINCT FROM to_jsonb(orders) - '_tr_id'
"""

Order = dict[str, Any]


def measure(sizes: Sizes) -> Figures:
    """Times one writer of each kind, on a server that waits for its disk at each commit."""
    with postgres_server(durable=True) as server:
        seconds = anyio.run(_write_both, server, sizes.sql_rows)
        ((version,),) = server.query("SHOW server_version")
        ((differing,),) = server.query(_DIFFERING)
        ((count,),) = server.query("SELECT count(*) FROM orders")
    if differing or count != sizes.sql_rows:
        raise Inexact(f"the sink has {count} of {sizes.sql_rows} rows, and {differing} differ")
    return {"rows": sizes.sql_rows, "server": version, "seconds": seconds}


def table(figures: Figures) -> str:
    count = figures["rows"]
    rows = []
    for stage, seconds in figures["seconds"].items():
        rows.append([f"{stage}, {count:,}", rate(count, seconds["sink"]), rate(count, seconds["plain"])])
    header = [f"Rows a second, PostgreSQL {figures['server']}", "The sink", "Plain `executemany`"]
    return markdown.table(header, rows)


async def _write_both(server: Postgres, count: int) -> dict[str, dict[str, float]]:
    """The two take turns at each batch, so that checkpoints and other load slow them alike."""
    settings = {"type": "postgres", "url": server.url}
    destination = Destination(
        "orders", 1, "sql", settings, MemoryReceipts(), _COLUMNS, state_table="state", key_fields=("orderId",)
    )
    seconds = {stage: {"sink": 0.0, "plain": 0.0} for stage in _STAGES}
    async with open_sink(destination) as sink:
        await sink.create(_GENERATION)
        await sink.publish(_GENERATION)
        with psycopg.connect(server.url) as plain:
            plain.execute(_PLAIN_TABLE)
            plain.commit()
            for version, stage in enumerate(_STAGES):
                for orders in batched(_orders(count, seed=version), _BATCH_ROWS):
                    records = [Record(one["orderId"], {}, version, one) for one in orders]
                    started = time.perf_counter()
                    await sink.write(Batch(_GENERATION, records))
                    between = time.perf_counter()
                    _write_plainly(plain, orders)
                    seconds[stage]["sink"] += between - started
                    seconds[stage]["plain"] += time.perf_counter() - between
    return seconds


def _write_plainly(connection: psycopg.Connection[Any], orders: list[Order]) -> None:
    """It has no version guard, remembers no deletion, and fails whole if one row does."""
    rows = [tuple((one | {"address": Jsonb(one["address"])}).values()) for one in orders]
    connection.cursor().executemany(_PLAIN_UPSERT, rows)
    connection.commit()


def _orders(count: int, seed: int) -> Iterator[Order]:
    """Yields the same random ids for any seed, in another order and with other values."""
    same = random.Random(0)
    ids = [same.randbytes(16).hex() for _ in range(count)]
    chance = random.Random(seed + 1)
    chance.shuffle(ids)
    for id in ids:
        yield {
            "orderId": id,
            "customer": f"customer-{chance.randrange(10_000)}",
            "status": chance.choice(["placed", "packed", "shipped"]),
            "quantity": chance.randint(1, 20),
            "total": Decimal(chance.randrange(100_000)) / 100,
            "paid": chance.random() < 0.5,
            "address": {"city": f"city-{chance.randrange(500)}", "street": chance.randbytes(12).hex()},
        }
