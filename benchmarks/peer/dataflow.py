"""The dataflow: read the stream, keep each author's totals as Bytewax state, and put them in the table.

Recovery stores the totals together with each shard's position, so a replay counts nothing twice. The rows
are put whole, so writing one again does no harm, though it goes back for a while.
"""

from collections.abc import Iterable, Iterator
from decimal import Decimal

import bytewax.operators as op
import msgspec
from bytewax.dataflow import Dataflow
from bytewax.inputs import FixedPartitionedSource, StatefulSourcePartition
from bytewax.outputs import DynamicSink, StatelessSinkPartition

from benchmarks.peer.client import STREAMS, TABLES, Client

Totals = tuple[int, Decimal]  # of posts and of points
ByAuthor = tuple[str, Totals]

_NOTHING = (0, Decimal(0))
_ROWS_IN_A_CALL = 25


class _Text(msgspec.Struct, gc=False):
    """A text attribute."""

    S: str


class _Number(msgspec.Struct, gc=False):
    """A number attribute."""

    N: Decimal


class _Image(msgspec.Struct, gc=False):
    """The two attributes that the totals need. Only a post has both."""

    authorId: _Text | None = None
    score: _Number | None = None


class _Keys(msgspec.Struct, gc=False):
    """The part of a key that tells a post."""

    SK: _Text


class _Change(msgspec.Struct, gc=False):
    """The change in a stream record."""

    Keys: _Keys
    SequenceNumber: str
    OldImage: _Image | None = None
    NewImage: _Image | None = None


class _Record(msgspec.Struct, gc=False):
    """A stream record."""

    dynamodb: _Change


class _Page(msgspec.Struct):
    """The reply to GetRecords."""

    Records: list[_Record]
    NextShardIterator: str | None = None


_decode_page = msgspec.json.Decoder(_Page).decode


def _differences(records: list[_Record]) -> Iterator[ByAuthor]:
    for record in records:
        change = record.dynamodb
        if change.Keys.SK.S.startswith("POST#"):
            if old := change.OldImage:
                yield old.authorId.S, (-1, -old.score.N)
            if new := change.NewImage:
                yield new.authorId.S, (1, new.score.N)


class _Shard(StatefulSourcePartition[ByAuthor, str | None]):
    """Reads one shard in batches of whole pages. It ends at an empty page, as a run on a backlog should."""

    def __init__(self, stream: str, shard: str, after: str | None, batch: int) -> None:
        self._client = Client(STREAMS)
        self._after = after
        self._batch = batch
        start = {"ShardIteratorType": "TRIM_HORIZON"}
        if after:
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": after}
        reply = self._client.call("GetShardIterator", StreamArn=stream, ShardId=shard, **start)
        self._iterator = reply["ShardIterator"]

    def next_batch(self) -> Iterable[ByAuthor]:
        differences: list[ByAuthor] = []
        records = 0
        while self._iterator and records < self._batch:
            page = _decode_page(self._client.call_raw("GetRecords", ShardIterator=self._iterator))
            self._iterator = page.NextShardIterator
            if not page.Records:
                break
            differences += _differences(page.Records)
            records += len(page.Records)
            self._after = page.Records[-1].dynamodb.SequenceNumber
        if not records:
            raise StopIteration
        return differences

    def snapshot(self) -> str | None:
        return self._after


class _Stream(FixedPartitionedSource[ByAuthor, str | None]):
    """The shards that a table's stream has at the start."""

    def __init__(self, table: str, batch: int) -> None:
        self._arn = Client(TABLES).call("DescribeTable", TableName=table)["Table"]["LatestStreamArn"]
        self._batch = batch

    def list_parts(self) -> list[str]:
        described = Client(STREAMS).call("DescribeStream", StreamArn=self._arn)
        return [shard["ShardId"] for shard in described["StreamDescription"]["Shards"]]

    def build_part(self, step_id: str, for_part: str, resume_state: str | None) -> _Shard:
        return _Shard(self._arn, for_part, resume_state, self._batch)


class _AuthorTotals(op.StatefulBatchLogic[Totals, Totals, Totals]):
    """One author's totals, which it passes on once for each batch that has changed them."""

    def __init__(self, resumed: Totals | None) -> None:
        self._totals = resumed or _NOTHING

    def on_batch(self, values: list[Totals]) -> tuple[Iterable[Totals], bool]:
        before = posts, points = self._totals
        for more_posts, more_points in values:
            posts += more_posts
            points += more_points
        self._totals = (posts, points)
        return [self._totals] if self._totals != before else [], self.RETAIN

    def snapshot(self) -> Totals:
        return self._totals


class _RowWriter(StatelessSinkPartition[ByAuthor]):
    """Puts rows with BatchWriteItem."""

    def __init__(self, table: str) -> None:
        self._client = Client(TABLES)
        self._table = table

    def write_batch(self, items: list[ByAuthor]) -> None:
        latest = dict(items)  # a call may name a row only once
        puts = [{"PutRequest": {"Item": _row(author, totals)}} for author, totals in latest.items()]
        for start in range(0, len(puts), _ROWS_IN_A_CALL):
            unsent = {self._table: puts[start : start + _ROWS_IN_A_CALL]}
            while unsent:
                unsent = self._client.call("BatchWriteItem", RequestItems=unsent).get("UnprocessedItems")


def _row(author: str, totals: Totals) -> dict[str, dict[str, str]]:
    posts, points = totals
    return {
        "PK": {"S": f"AUTHOR#{author}"},
        "SK": {"S": "STATS"},
        "authorId": {"S": author},
        "postCount": {"N": str(posts)},
        "scoreSum": {"N": str(points)},
    }


class _Rows(DynamicSink[ByAuthor]):
    """The authors' rows in a table."""

    def __init__(self, table: str) -> None:
        self._table = table

    def build(self, step_id: str, worker_index: int, worker_count: int) -> _RowWriter:
        return _RowWriter(self._table)


def author_stats(table: str, batch: int) -> Dataflow:
    """Returns the dataflow, which reads at least `batch` records of a backlog before it writes."""
    flow = Dataflow("author_stats")
    differences = op.input("stream", flow, _Stream(table, batch))
    totals = op.stateful_batch("totals", differences, _AuthorTotals)
    op.output("rows", totals, _Rows(table))
    return flow
