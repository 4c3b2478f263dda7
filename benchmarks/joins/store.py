"""The in-memory store, able to say how long a piece of work took, and to limit each partition's writes."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import anyio
import msgspec

from benchmarks.joins import models
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.tables import table_specification
from tailrace.dynamo.transport import Reply
from tailrace.plan.projections import Plan
from tailrace.state.table import state_schema
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.memory.errors import cancelled
from tailrace.testing.memory.meter import TRANSACTION_FACTOR

STATE_TABLE = "state"
PROJECTIONS = {"lookup": "post", "cascade": "user_posts", "join": "timeline"}

_INDEXED = {"posts": "authorId", "follows": "followeeId"}  # for the hand-written handlers
_STATE_TABLE_BYTES = msgspec.json.encode(STATE_TABLE)


@cache
def plan() -> Plan:
    return load_plan(models)


def _is_work(operation: str, body: bytes) -> bool:
    """Whether a call is for a record. Polls, checkpoints, heartbeats and sweeps for tombstones are not."""
    if not operation.endswith(("Item", "Items", "Query")):
        return False
    if _STATE_TABLE_BYTES not in body or b"ENTRY#" in body or b"CURSOR#" in body:
        return True
    return b"TOMBSTONE#" in body and operation != "Query"


class Store(MemoryDynamo):
    """It has the models' tables. With `indexed`, posts and follows each have an index."""

    def __init__(self, clock: Callable[[], float], *, indexed: bool, shards: int = 1) -> None:
        super().__init__(clock, shards=shards)
        self.partition_write_units = math.inf  # a second
        self.cpu_seconds = 0.0  # its own
        self._first_page_at = math.inf
        self._worked_at = -math.inf
        self._credit: dict[tuple[str, str], tuple[float, float]] = {}  # a partition's units, and when
        for table in (*plan().tables, state_schema(STATE_TABLE)):
            request = table_specification(table, stream=table in plan().source_tables)
            if indexed and (attribute := _INDEXED.get(table.name)):
                _add_index(request, attribute)
            self.call("CreateTable", **request)

    def start_measuring(self) -> None:
        self.meter.reset()
        self.cpu_seconds = 0
        self._first_page_at = math.inf
        self._worked_at = -math.inf

    @property
    def busy_seconds(self) -> float | None:
        """From the first page of records until the last call that any of them led to, if there was one."""
        return self._worked_at - self._first_page_at if self._worked_at > self._first_page_at else None

    async def quiet(self, seconds: float) -> None:
        """Waits until no record has led to a call for so long."""
        began = self.clock()
        while self.clock() < max(began, self._worked_at) + seconds:
            await anyio.sleep(1)

    def handle(self, operation: str, body: bytes, began: float = math.inf) -> Reply:
        started = time.process_time()
        reply = self._throttled(operation, body) or super().handle(operation, body, began)
        if _is_work(operation, body):
            self._worked_at = self.clock()
        elif operation == "GetRecords" and b'"eventID"' in reply.body:
            self._first_page_at = min(self._first_page_at, self.clock())
        self.cpu_seconds += time.process_time() - started
        return reply

    def _throttled(self, operation: str, body: bytes) -> Reply | None:
        """Cancels a transaction that a partition has no units for. Its other actions still spend theirs.

        Only transactions meet on a partition here, and their items are under 1 KB.
        """
        if operation != "TransactWriteItems" or self.partition_write_units == math.inf:
            return None
        requests = [next(iter(action.values())) for action in msgspec.json.decode(body)["TransactItems"]]
        admitted = [self._admits(request) for request in requests]
        if all(admitted):
            return None
        for request, is_admitted in zip(requests, admitted, strict=True):
            self.meter.write_units[request["TableName"]] += TRANSACTION_FACTOR * is_admitted
        error = cancelled(
            [{"Code": "None" if is_admitted else "ThrottlingError"} for is_admitted in admitted]
        )
        return Reply(400, msgspec.json.encode(error.body()), int(self.clock()))

    def _admits(self, request: dict[str, Any]) -> bool:
        """Each partition key counts as a partition, which saves up one second's units."""
        table = self.table(request["TableName"])
        attribute = table.definition["KeySchema"][0]["AttributeName"]
        partition = table.name, (request.get("Key") or request["Item"])[attribute]["S"]
        rate = self.partition_write_units
        now = self.clock()
        units, then = self._credit.get(partition, (rate, now))
        units = min(rate, units + (now - then) * rate)
        is_admitted = units >= TRANSACTION_FACTOR
        self._credit[partition] = units - TRANSACTION_FACTOR * is_admitted, now
        return is_admitted


def _add_index(request: dict[str, Any], attribute: str) -> None:
    if all(known["AttributeName"] != attribute for known in request["AttributeDefinitions"]):
        request["AttributeDefinitions"].append({"AttributeName": attribute, "AttributeType": "S"})
    request["GlobalSecondaryIndexes"] = [
        {
            "IndexName": attribute,
            "KeySchema": [{"AttributeName": attribute, "KeyType": "HASH"}],
            "Projection": {"ProjectionType": "INCLUDE", "NonKeyAttributes": ["text"]},
        }
    ]
