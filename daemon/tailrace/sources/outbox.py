"""The outbox as a log: each bucket is a shard that never ends, with an exact head."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import anyio
import msgspec

from tailrace import backoff
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode_item
from tailrace.dynamo.committed import get_committed
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import Gap, SetupError
from tailrace.plan.changes import LogRecord, Shard, SourceName
from tailrace.plan.entities import KeyAttribute, TablePlan
from tailrace.plan.projections import Plan
from tailrace.plan.values import Item
from tailrace.sources import outbox_rows as rows
from tailrace.sources.log import Page, Position
from tailrace.turns import stand_aside

ID_PREFIX = "outbox:"
_SHARD_PREFIX = "bucket-"
_PAGE_ROWS = 1000
# A Query is no snapshot, and may see a transaction's head before its row. These looks span 3 to 6 seconds.
_LOOKS_FOR_A_ROW = 9


class Head(NamedTuple):
    """A bucket's head item."""

    number: int  # the last row's
    outbox: str  # the outbox's id
    carry: frozenset[str]  # the attributes that writers must put in a row's images
    tables: frozenset[str]  # those that a row may name


class _SortKey(msgspec.Struct):
    """An item, of which only the sort key is decoded."""

    SK: dict[str, str]


_decode_sort_key = msgspec.json.Decoder(_SortKey).decode


@dataclass(frozen=True)
class Outbox:
    """The `Log` of an outbox."""

    dynamo: Dynamo
    state_table: str
    tables: rows.RowTables
    id: str
    buckets: int
    carry: frozenset[str]  # every head asks for at least these
    named_tables: frozenset[str]  # and takes rows of these
    first_table_is_stored: bool  # or else `tables.first` is a guess, by this process's models
    source: SourceName = "outbox"
    lifetime: float = math.inf

    def for_listing(self, patience: float, take_turn: object = None) -> "Outbox":
        return self  # its shards are known without a call

    async def require_ready(self) -> None:
        """Does nothing: an outbox is ready once it has been opened."""

    async def shards(self, parent: str | None = None) -> list[Shard]:
        """Returns the buckets in order, so that the registry gives each its own number."""
        return [Shard(f"{_SHARD_PREFIX}{bucket}") for bucket in range(self.buckets)]

    async def exists(self, shard: str) -> bool:
        return _bucket(shard) < self.buckets

    async def head(self, shard: str) -> str:
        bucket = _bucket(shard)
        # A scan may have seen the items of a transaction that has yet to move the head.
        items = await get_committed(self.dynamo, self.state_table, [rows.head_key(bucket)])
        item = items[0] if items else None
        return str(self.parse_head(bucket, item).number)

    def iterate(self, shard: str, after: Position) -> "BucketIterator":
        return BucketIterator(self, _bucket(shard), after.sequence)

    async def heads(self, buckets: Iterable[int]) -> dict[int, Head]:
        wanted = sorted(set(buckets))
        items = await self._get([rows.head_key(bucket) for bucket in wanted])
        return {bucket: self.parse_head(bucket, item) for bucket, item in zip(wanted, items, strict=True)}

    async def times(self, numbers: dict[int, int]) -> dict[int, float]:
        """Returns when each bucket's row of that number was written, if it is still there."""
        items = await self._get([rows.row_key(bucket, number) for bucket, number in numbers.items()])
        now = self.dynamo.clock.now()
        return {bucket: rows.written_at(row, now) for bucket, row in zip(numbers, items, strict=True) if row}

    def parse_head(self, bucket: int, item: Item | None) -> Head:
        """Returns the head that an item holds. Raises `SetupError` if it is missing or damaged."""
        if item:
            with suppress(KeyError, ValueError):
                number = int(item["head"]["N"])
                if number >= 0:
                    tables = frozenset(item["tables"]["SS"] if "tables" in item else ())
                    return Head(number, item["outbox"]["S"], frozenset(item["carry"]["SS"]), tables)
        raise SetupError(
            f"the head of outbox bucket {bucket} in {self.state_table} is missing or damaged; delete it and "
            "the item OUTBOX / META, which starts a new outbox, then run `tailrace rebuild`"
        )

    async def _get(self, keys: list[Item]) -> list[Item | None]:
        """Returns the items in the order of their keys, with None for those that do not exist."""
        schema = TablePlan(self.state_table, (KeyAttribute("PK"), KeyAttribute("SK")))
        found = await reads.get_many(self.dynamo, schema, keys)
        return [found.get((key["PK"]["S"], key["SK"]["S"])) for key in keys]


def _bucket(shard: str) -> int:
    return int(shard.removeprefix(_SHARD_PREFIX))


@dataclass
class BucketIterator:
    """The `ShardIterator` of one bucket."""

    outbox: Outbox
    bucket: int
    after: int  # the number of the last row that was read

    async def read(self) -> Page:
        clock = self.outbox.dynamo.clock
        looks = 0
        await anyio.sleep(0)
        while True:
            asked_at = clock.now()
            found, stored_head = await self._fetch()
            head = stored_head.number
            if head == self.after or (found and head > self.after):
                records = self._records(found[: head - self.after], stored_head, clock.now())
                self.after += len(records)
                if self.after < head:
                    return Page(records, complete_to=0, behind=True, head=head)
                return Page(records, complete_to=asked_at, head=head)
            looks += 1
            if looks >= _LOOKS_FOR_A_ROW and not await self._has_next_row(head):
                raise Gap(f"outbox bucket {self.bucket} has its head at {head}, but no row {self.after + 1}")
            await stand_aside(backoff.delay(looks - 1))

    def _records(self, found: list[msgspec.Raw], head: Head, now: float) -> list[LogRecord]:
        bucket = rows.Bucket(self.bucket, self.outbox.buckets, head.tables)
        return [
            rows.read_record(raw, number, self.outbox.tables, bucket, now)
            for number, raw in enumerate(found, self.after + 1)
        ]

    async def _has_next_row(self, head: int) -> bool:
        """Whether the next row exists. This is the last word, however slowly its transaction commits."""
        if head < self.after:
            return False
        key = rows.row_key(self.bucket, self.after + 1)
        return bool(await get_committed(self.outbox.dynamo, self.outbox.state_table, [key]))

    async def _fetch(self) -> tuple[list[msgspec.Raw], Head]:
        """Returns the consecutive rows that come next, and the head. Other items mean nothing."""
        outbox = self.outbox
        keys = Expression(
            "#PK = :bucket AND #SK > :after",
            bucket=rows.partition(self.bucket),
            after=rows.sort_key(self.after),
        )
        request = actions.request(
            outbox.state_table, {"ConsistentRead": True, "Limit": _PAGE_ROWS}, KeyConditionExpression=keys
        )
        found: list[msgspec.Raw] = []
        head = None
        while True:
            page = msgspec.json.decode(await outbox.dynamo.call_raw("Query", request), type=reads.RawPage)
            sort_key = ""
            for raw in page.Items:
                sort_key = _decode_sort_key(raw).SK["S"]
                if sort_key == rows.sort_key(self.after + len(found) + 1):
                    found.append(raw)
                elif sort_key == rows.HEAD:
                    head = msgspec.json.decode(raw)
            passed_next_row = sort_key > rows.sort_key(self.after + 1)
            if found or passed_next_row or not page.LastEvaluatedKey:
                break
            request["ExclusiveStartKey"] = page.LastEvaluatedKey
        if not head:
            head = await reads.get(outbox.dynamo, outbox.state_table, rows.head_key(self.bucket))
        return found, outbox.parse_head(self.bucket, head)


async def find_outbox(dynamo: Dynamo, state_table: str, plan: Plan) -> Outbox | None:
    """Returns the outbox, or None if none has been created."""
    try:
        item = await reads.get(dynamo, state_table, rows.META_KEY)
    except ServiceError as error:
        if error.code == "ResourceNotFoundException":
            raise SetupError(
                f"state table {state_table}, which holds the outbox, does not exist; "
                "create it with `tailrace init`"
            ) from None
        raise
    if item is None:
        return None
    meta = decode_item(item)
    if meta["v"] > rows.FORMAT:
        raise SetupError(f"the outbox has format {meta['v']}, newer than {rows.FORMAT}; upgrade tailrace")
    known = {table.name: table for table in plan.source_tables}
    only_table = next(iter(known)) if len(known) == 1 else ""
    return Outbox(
        dynamo,
        state_table,
        rows.RowTables(known, first=meta.get("first_table", only_table)),
        id=meta["id"],
        buckets=int(meta["buckets"]),
        carry=frozenset(meta.get("carry", ())),
        named_tables=frozenset(meta.get("tables", ())),
        first_table_is_stored="first_table" in meta,
    )
