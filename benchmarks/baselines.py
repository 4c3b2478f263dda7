"""`author_stats` as users would write it on boto3. None pays for checkpoints or leases."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace
from typing import Any, NamedTuple

import boto3
from boto3.dynamodb.types import TypeDeserializer
from botocore.awsrequest import AWSResponse

from benchmarks.workload import TABLE
from tailrace.testing.memory import MemoryDynamo

MARKERS = "markers"
Record = dict[str, Any]
Handler = Callable[[Any, list[Record]], None]
_deserialize = TypeDeserializer().deserialize


class _Difference(NamedTuple):
    """What one stream record adds to its author's row."""

    event_id: str
    author: str
    posts: int
    points: Decimal


def _differences(records: list[Record]) -> Iterator[_Difference]:
    for record in records:
        change = record["dynamodb"]
        if change["Keys"]["SK"]["S"].startswith("POST#"):
            old = _deserialize({"M": change.get("OldImage", {})})
            new = _deserialize({"M": change.get("NewImage", {})})
            posts = 0
            if not old:
                posts = 1
            elif not new:
                posts = -1
            points = new.get("score", 0) - old.get("score", 0)
            yield _Difference(record["eventID"], (new or old)["authorId"], posts, points)


def _addition(author: str, posts: int, points: Decimal) -> dict[str, Any]:
    return {
        "TableName": TABLE,
        "Key": {"PK": {"S": f"AUTHOR#{author}"}, "SK": {"S": "STATS"}},
        "UpdateExpression": "ADD postCount :posts, scoreSum :points",
        "ExpressionAttributeValues": {":posts": {"N": str(posts)}, ":points": {"N": str(points)}},
    }


def plain(dynamo: Any, records: list[Record]) -> None:
    """Updates the row for each event. It counts twice on a replay."""
    for _, author, posts, points in _differences(records):
        dynamo.update_item(**_addition(author, posts, points))


def batched(dynamo: Any, records: list[Record]) -> None:
    """Updates each author's row once for a page. It counts twice on a replay."""
    posts: defaultdict[str, int] = defaultdict(int)
    points: defaultdict[str, Decimal] = defaultdict(Decimal)
    for difference in _differences(records):
        posts[difference.author] += difference.posts
        points[difference.author] += difference.points
    for author in posts:
        if posts[author] or points[author]:
            dynamo.update_item(**_addition(author, posts[author], points[author]))


def marker(dynamo: Any, records: list[Record]) -> None:
    """Updates the row and puts a marker of the event, in one transaction. It is exact on a replay."""
    for event_id, author, posts, points in _differences(records):
        put_marker = {
            "TableName": MARKERS,
            "Item": {"id": {"S": event_id}},
            "ConditionExpression": "attribute_not_exists(id)",
        }
        writes = [{"Put": put_marker}, {"Update": _addition(author, posts, points)}]
        # With one consumer, only a marker that exists can cancel it.
        with suppress(dynamo.exceptions.TransactionCanceledException):
            dynamo.transact_write_items(TransactItems=writes)


HANDLERS: dict[str, Handler] = {"plain": plain, "batched": batched, "marker": marker}


@dataclass
class Consumer:
    """Reads a stream of one shard from its start, and gives each page to a handler."""

    dynamo: Any
    streams: Any
    handler: Handler
    _iterator: str | None = None

    def rewind(self) -> None:
        arn = self.dynamo.describe_table(TableName=TABLE)["Table"]["LatestStreamArn"]
        (shard,) = self.streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
        start = {"StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"}
        self._iterator = self.streams.get_shard_iterator(**start)["ShardIterator"]

    def drain(self) -> None:
        while True:
            page = self.streams.get_records(ShardIterator=self._iterator)
            self._iterator = page["NextShardIterator"]
            if not page["Records"]:
                return
            self.handler(self.dynamo, page["Records"])


@contextmanager
def consumer(handler: str, service: str | MemoryDynamo) -> Iterator[Consumer]:
    """Yields a Consumer with the named handler.

    `service` is a loopback URL, or a store that is handed each signed request in place of a socket.
    """
    session = boto3.Session("test", "test", region_name="us-east-1")
    if isinstance(service, MemoryDynamo):
        session.events.register("before-send", lambda request, **_: answer(service, request))
        url = "http://127.0.0.1"
    else:
        url = service
    with (
        closing(session.client("dynamodb", endpoint_url=url)) as dynamo,
        closing(session.client("dynamodbstreams", endpoint_url=url)) as streams,
    ):
        dynamo.create_table(
            TableName=MARKERS,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        )
        reader = Consumer(dynamo, streams, HANDLERS[handler])
        reader.rewind()
        yield reader


def answer(store: MemoryDynamo, request: Any) -> AWSResponse:
    """Returns the store's reply to a request of boto3's."""
    reply = store.handle(request.headers["X-Amz-Target"].decode().rpartition(".")[2], request.body)
    return AWSResponse(request.url, reply.status, {}, SimpleNamespace(stream=lambda: [reply.body]))
