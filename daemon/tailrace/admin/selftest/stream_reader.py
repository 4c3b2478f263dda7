"""Reading a stream plainly. The daemon's own reader would hide the very things that are to be measured."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anyio

from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ServiceError
from tailrace.plan.changes import Shard
from tailrace.plan.values import Item
from tailrace.sources.stream_shards import list_shards
from tailrace.tasks import monotonic, task_group

POLL_SECONDS = 0.2
_LISTING_SECONDS = 2
_NEW_SHARD_SECONDS = 30
_PASSING_ERRORS = ("ExpiredIteratorException", "ResourceNotFoundException")


@dataclass(frozen=True)
class Record:
    """A stream record, and when it came. The times other than `created` are the event loop's."""

    shard: str
    sequence: str
    created: float
    item: str  # its sort key, which no other item has
    old: Item | None
    new: Item | None
    missed_at: float  # when the read before was sent, which did not give it
    seen_at: float


class Cursor:
    """A place in one shard: its oldest record, or the one that follows a sequence number."""

    def __init__(self, stream: "Stream", shard: str, after: str = "") -> None:
        self.ended = False
        self._stream = stream
        self._shard = shard
        self._after = after
        self._iterator = ""
        self._asked_at = 0.0

    async def read(self) -> list[Record]:
        """Returns the next page."""
        missed_at = self._asked_at
        self._asked_at = monotonic()
        page = await self._get_records()
        self._iterator = page.get("NextShardIterator") or ""
        self.ended = not self._iterator
        records = [self._record(one["dynamodb"], missed_at) for one in page.get("Records", [])]
        if records:
            self._after = records[-1].sequence
        return records

    async def _get_records(self) -> dict[str, Any]:
        """For a while a new shard may be unknown, or give no iterator. Workers wait that out too."""
        patient_until = monotonic() + _NEW_SHARD_SECONDS
        while True:
            try:
                self._iterator = self._iterator or await self._new_iterator()
                if self._iterator:
                    return await self._stream.dynamo.call("GetRecords", {"ShardIterator": self._iterator})
                if monotonic() > patient_until:
                    return {}  # a closed shard with nothing left
            except ServiceError as error:
                if error.code not in _PASSING_ERRORS or monotonic() > patient_until:
                    raise
                self._iterator = ""
            await anyio.sleep(POLL_SECONDS)

    async def _new_iterator(self) -> str:
        request = {"StreamArn": self._stream.arn, "ShardId": self._shard, "ShardIteratorType": "TRIM_HORIZON"}
        if self._after:
            request |= {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": self._after}
        reply = await self._stream.dynamo.call("GetShardIterator", request)
        return reply.get("ShardIterator") or ""

    def _record(self, change: dict[str, Any], missed_at: float) -> Record:
        return Record(
            shard=self._shard,
            sequence=change["SequenceNumber"],
            created=float(change["ApproximateCreationDateTime"]),
            item=change["Keys"]["SK"]["S"],
            old=change.get("OldImage"),
            new=change.get("NewImage"),
            missed_at=missed_at,
            seen_at=monotonic(),
        )


class Stream:
    """One stream, and the shards that it has been seen to have."""

    def __init__(self, dynamo: Dynamo, arn: str) -> None:
        self.dynamo = dynamo
        self.arn = arn
        self.shards: dict[str, Shard] = {}
        self._cursors: dict[str, Cursor] = {}

    async def wait_until_enabled(self) -> None:
        """A write that is made before this may never have a record."""
        while True:
            try:
                description = await self._describe({})
                if description["StreamStatus"] == "ENABLED":
                    return
            except ServiceError as error:
                if error.code != "ResourceNotFoundException":
                    raise
            await anyio.sleep(1)

    async def listing(self, children_of: str = "") -> list[Shard]:
        """Lists a disabled stream too, which a worker refuses to."""
        return await list_shards(self._describe, children_of)

    async def _describe(self, request: dict[str, Any]) -> dict[str, Any]:
        reply = await self.dynamo.call("DescribeStream", {"StreamArn": self.arn, **request})
        description: dict[str, Any] = reply["StreamDescription"]
        return description

    async def list_again(self) -> None:
        self.shards |= {shard.id: shard for shard in await self.listing()}

    def ancestors(self, shard: str) -> int:
        """Returns how many listed shards come before this one in its line."""
        parent = self.shards[shard].parent
        if parent is None or parent not in self.shards:
            return 0
        return 1 + self.ancestors(parent)

    async def follow(self, receive: Callable[[list[Record]], None]) -> None:
        """Reads every shard until it is cancelled. A later call goes on from where this one stopped."""
        followed = set()
        async with task_group() as group:
            while True:
                await self.list_again()
                for shard in self.shards:
                    if shard not in followed:
                        followed.add(shard)
                        cursor = self._cursors.setdefault(shard, Cursor(self, shard))
                        group.start_soon(_follow_shard, cursor, receive)
                await anyio.sleep(_LISTING_SECONDS)


async def _follow_shard(cursor: Cursor, receive: Callable[[list[Record]], None]) -> None:
    while not cursor.ended:
        records = await cursor.read()
        receive(records)
        if not records:
            await anyio.sleep(POLL_SECONDS)
