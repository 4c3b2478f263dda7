"""Asking a stream about its shards: which it lists, which it still has, and where to begin reading one."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import anyio

from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import SetupError
from tailrace.plan.changes import Shard
from tailrace.sources.log import LogNotReady
from tailrace.sources.shard_ages import may_be_expiring
from tailrace.tasks import monotonic
from tailrace.turns import without_turn

NOT_FOUND = "ResourceNotFoundException"
TRIMMED = "TrimmedDataAccessException"

_NEW_STREAM_SECONDS = 120  # for which Streams may not know a stream that the table already names


@dataclass
class _SharedListing:
    """The latest listing that a reader asked for, so that many readers in doubt need only one."""

    lock: anyio.Lock = field(default_factory=anyio.Lock)
    asked_at: float = -math.inf
    shards: dict[str, Shard] = field(default_factory=dict)  # by id


@dataclass(frozen=True)
class StreamShards:
    """The calls of DescribeStream and GetShardIterator on one stream."""

    dynamo: Dynamo
    table: str
    arn: str
    began: float  # when the stream was asked for
    take_turn: Callable[[], Awaitable[None]]  # awaited before each DescribeStream
    _shared: _SharedListing = field(default_factory=_SharedListing)

    async def require_enabled(self) -> None:
        await self._describe_enabled({"Limit": 1})

    async def listing(self, parent: str | None = None) -> list[Shard]:
        """Returns every page. Raises `SetupError` unless the stream is enabled."""
        return await list_shards(self._describe_enabled, parent)

    async def exists(self, shard: str) -> bool:
        try:
            await self.iterator(shard, "TRIM_HORIZON")
        except ServiceError as error:
            if error.code in (NOT_FOUND, TRIMMED):
                return False
            raise
        return True

    async def iterator(self, shard: str, start: str, sequence: str = "") -> str | None:
        """Calls GetShardIterator, whose reply need not hold one."""
        request = {"StreamArn": self.arn, "ShardId": shard, "ShardIteratorType": start}
        if sequence:
            request["SequenceNumber"] = sequence
        response = await self.dynamo.call("GetShardIterator", request)
        return response.get("ShardIterator") or None

    async def confirms_gone(self, shard: str, since: float) -> bool:
        """Whether a listing made after `since` agrees that a shard which cannot be found has gone."""
        shared = self._shared
        async with without_turn(), shared.lock:
            if shared.asked_at < since:
                asked_at = monotonic()
                shared.shards = {listed.id: listed for listed in await self.listing()}
                shared.asked_at = asked_at
        listed = shared.shards.get(shard)
        if listed is None:
            return True
        return listed.closed and may_be_expiring(shard, self.dynamo.clock.now())

    async def _describe(self, request: dict[str, Any]) -> dict[str, Any]:
        await self.take_turn()
        try:
            response = await self.dynamo.call("DescribeStream", {"StreamArn": self.arn, **request})
        except ServiceError as error:
            if error.code == NOT_FOUND and self.dynamo.clock.now() - self.began < _NEW_STREAM_SECONDS:
                return {"StreamStatus": "ENABLING"}
            raise
        description: dict[str, Any] = response["StreamDescription"]
        return description

    async def _describe_enabled(self, request: dict[str, Any]) -> dict[str, Any]:
        description = await self._describe(request)
        status = description.get("StreamStatus")
        if status == "ENABLING":
            raise LogNotReady(
                f"the stream of table {self.table} is still ENABLING, and may not record writes yet; "
                "wait until `aws dynamodbstreams describe-stream` shows it as ENABLED"
            )
        if status in ("DISABLING", "DISABLED"):
            raise SetupError(
                f"the stream of table {self.table} is {status}, and records no more writes; "
                "enable a stream again, then run `tailrace rebuild`"
            )
        return description


async def list_shards(
    describe: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]], parent: str | None = None
) -> list[Shard]:
    """Returns a stream's shards, or a parent's children. `describe` gives one request's StreamDescription."""
    request: dict[str, Any] = {}
    if parent:
        request["ShardFilter"] = {"Type": "CHILD_SHARDS", "ShardId": parent}
    shards = []
    while True:
        page = await describe(request)
        for shard in page.get("Shards", []):
            closed = bool(shard.get("SequenceNumberRange", {}).get("EndingSequenceNumber"))
            shards.append(Shard(shard["ShardId"], shard.get("ParentShardId"), closed))
        if not page.get("LastEvaluatedShardId"):
            return shards
        request["ExclusiveStartShardId"] = page["LastEvaluatedShardId"]
