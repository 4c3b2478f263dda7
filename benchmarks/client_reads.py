"""A warm `get` of the synchronous client, beside boto3's `get_item`."""

import time
from collections.abc import Callable
from contextlib import closing
from statistics import median
from unittest.mock import patch

import boto3

from benchmarks import daemons
from benchmarks.report.markdown import Figures, table
from benchmarks.sizes import Sizes
from benchmarks.workload import TABLE, Inexact, key_of, post
from model_defs import forum
from tailrace.client import connect_sync

_BOTO3 = "boto3's `get_item`"
_TAILRACE = "tailrace's `get`"


def client_reads(sizes: Sizes) -> Figures:
    """Measures each reader's median seconds for a call. They take turns, so a busy moment favours neither."""
    item = post(0, 0, version=0)
    key = key_of(item)
    names = [name for name in item if name not in key]
    fields = {name: item[name]["S"] for name in ("threadId", "createdAt", "postId")}
    with (
        daemons.replaying(1, posted=False) as server,
        patch.dict("os.environ", AWS_ENDPOINT_URL=server.url),
        closing(boto3.Session().client("dynamodb", endpoint_url=server.url)) as dynamodb,
        connect_sync(forum) as client,
    ):
        server.seed(TABLE, [item])

        def stock() -> object:
            return dynamodb.get_item(TableName=TABLE, Key=key, ConsistentRead=True)["Item"]["body"]["S"]

        def ours() -> object:
            row = client.get(forum.Post, fields)
            return {name: getattr(row, name) for name in names}["body"]  # a field is decoded when it is read

        readers = {_BOTO3: stock, _TAILRACE: ours}
        for name, read in readers.items():
            if read() != item["body"]["S"]:
                raise Inexact(f"{name} did not return the item")
            _seconds_per_call(read, sizes.gets)  # to warm up
        turns: dict[str, list[tuple[float, float]]] = {name: [] for name in readers}
        for _ in range(sizes.turns):
            for name, read in readers.items():
                turns[name].append(_seconds_per_call(read, sizes.gets))
    return {name: [median(column) for column in zip(*times, strict=True)] for name, times in turns.items()}


def _seconds_per_call(read: Callable[[], object], calls: int) -> tuple[float, float]:
    """Returns the wall time, and the CPU time of all of this process's threads."""
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(calls):
        read()
    return (time.perf_counter() - wall) / calls, (time.process_time() - cpu) / calls


def client_reads_table(figures: Figures) -> str:
    rows = [[name, *(f"{seconds * 1000:.2f} ms" for seconds in times)] for name, times in figures.items()]
    ratios = [ours / stock for ours, stock in zip(figures[_TAILRACE], figures[_BOTO3], strict=True)]
    rows.append(["tailrace over boto3", *(f"{ratio:.2f}" for ratio in ratios)])
    return table(["One call", "Wall time", "CPU time"], rows)
