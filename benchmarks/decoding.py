"""Reading a shard and decoding its images: tailrace beside stock aiobotocore with boto3's deserializer."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from decimal import Decimal
from functools import partial
from operator import itemgetter
from statistics import median
from typing import Any

import anyio
from aiobotocore.session import AioSession, get_session
from boto3.dynamodb.types import TypeDeserializer

from benchmarks import daemons
from benchmarks.rig import forum
from benchmarks.sizes import Sizes
from benchmarks.workload import Inexact
from tailrace.dynamo.aws import connect
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.images import images_of
from tailrace.runtime.hosting.garbage import relax_garbage_collector
from tailrace.settings import Settings
from tailrace.sources.log import Position
from tailrace.sources.streams import StreamLog, open_stream


def decoding(sizes: Sizes) -> dict[str, Any]:
    """Measures the CPU time that each way of reading takes for the same records."""
    with daemons.replaying(sizes.rows, posted=False) as server:
        server.control("backlog", events=sizes.decoded_records, prepared=True)
        session = get_session()
        session.set_credentials("test", "test")
        session.set_config_variable("region", "us-east-1")
        create_client = session.create_client
        session.create_client = lambda *name, **more: create_client(*name, endpoint_url=server.url, **more)
        return {"records": sizes.decoded_records, "cpu_seconds": anyio.run(_compare, session, sizes.rounds)}


@contextmanager
def _daemon_collector() -> Iterator[None]:
    """Gives the garbage collector the daemon's settings for the length of the block."""
    thresholds = gc.get_threshold()
    relax_garbage_collector()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)


async def _compare(session: AioSession, rounds: int) -> dict[str, float]:
    """Returns each reader's median time. They take turns, so that a busy moment favours no one."""
    async with connect(session) as transport, session.create_client("dynamodbstreams") as streams:
        log = await open_stream(Dynamo(transport), forum().source_tables[0], Settings())
        (shard,) = await log.shards()
        stock = partial(_stock, streams, log, shard.id)
        ours = partial(_ours, log, shard.id)
        readers = {
            "stock": (stock, nullcontext),
            "stock_tuned": (stock, _daemon_collector),
            "tailrace": (partial(ours, "Post"), _daemon_collector),
            "unread": (partial(ours, "Task"), _daemon_collector),
            "fetch": (partial(_fetch, log, shard.id), _daemon_collector),
        }
        seconds: dict[str, list[float]] = {name: [] for name in readers}
        for _ in range(rounds):
            totals = {}
            for name, (read, collector) in readers.items():
                with collector():
                    started = time.process_time()
                    totals[name] = await read()
                    seconds[name].append(time.process_time() - started)
            if not 0 < totals["stock"] == totals["tailrace"]:
                raise Inexact(f"the readers disagree on the sum of the scores: {totals}")
    return {name: median(times) for name, times in seconds.items()}


async def _stock(streams: Any, log: StreamLog, shard: str) -> Decimal:
    """Returns the sum of the scores, read as users would read them."""
    deserialize = TypeDeserializer().deserialize
    iterator = await log.calls.iterator(shard, "TRIM_HORIZON")
    points = Decimal(0)
    while True:
        page = await streams.get_records(ShardIterator=iterator)
        if not page["Records"]:
            break
        iterator = page["NextShardIterator"]
        for record in page["Records"]:
            for side in ("OldImage", "NewImage"):
                if image := record["dynamodb"].get(side):
                    points += {name: deserialize(wire) for name, wire in image.items()}["score"]
    return points


async def _ours(log: StreamLog, shard: str, wanted: str) -> Decimal:
    """Returns the sum of the scores. It reads every field of the wanted entity, which no forum view does."""
    entity = forum().entities[wanted]
    iterator = log.iterate(shard, Position())
    points = Decimal(0)
    every_field = itemgetter("score", *(name for name in entity.fields if name != "score"))
    while records := (await iterator.read()).records:
        for record in records:
            for image in images_of(entity, record):
                if image is not None:
                    points += every_field(image)[0]
    return points


async def _fetch(log: StreamLog, shard: str) -> None:
    """Fetches every page and decodes none, which leaves signing and HTTP."""
    request = {"ShardIterator": await log.calls.iterator(shard, "TRIM_HORIZON")}
    while True:
        body = await log.calls.dynamo.call_raw("GetRecords", request)
        if body.startswith(b'{"Records":[]'):
            return
        # The server spells the next iterator last, so it is found with no parsing.
        request = {"ShardIterator": body[body.rindex(b'"arn:') + 1 : -2].decode()}
