"""Reads a bounded sample that is spread over a table, and over the item collections in it."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import msgspec

from tailrace.admin.discover.items import SampledItem
from tailrace.dynamo.actions import Expression, request
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode, decode_key
from tailrace.dynamo.errors import ServiceError
from tailrace.plan.entities import TablePlan
from tailrace.plan.keys import KEY_BYTES, fits_key
from tailrace.plan.values import Item, Key, sortable
from tailrace.tasks import for_each

_SEGMENTS = 64
_CALLS_AT_ONCE = 8
_MOST_BYTES = 64 << 20  # of replies, after which no further page is asked for
_PROBED_SHARE = 0.25  # of the sample, which the scan leaves for looking into item collections
_PROBED_COLLECTIONS = 16
_PROBES = 12  # in one item collection
_PROBE_ITEMS = 3
_FIRST_WORD = re.compile(r"[^A-Za-z0-9]*(?:[A-Za-z]+[^A-Za-z]?)?")
_LAST_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class Sample:
    """Some items of a table, in the order of their keys."""

    table: TablePlan  # with its indexes
    items: list[SampledItem]
    is_whole_table: bool
    query_denied: bool  # so only the start of each large item collection was seen


async def read_sample(dynamo: Dynamo, table: TablePlan, size: int) -> Sample:
    """Returns up to `size` items, by eventually consistent reads."""
    return await _Sampler(dynamo, table, size).read()


class _Sampler:
    """Takes a page from each segment in turn.

    A scan gives an item collection in the order of its sort key, so its first page may hold one entity alone.
    Queries then skip from each prefix of the sort key to the next.
    """

    def __init__(self, dynamo: Dynamo, table: TablePlan, size: int) -> None:
        self._dynamo = dynamo
        self._table = table
        self._size = size
        self._segments = min(_SEGMENTS, size)
        self._unfinished: dict[int, Item | None] = dict.fromkeys(range(self._segments))  # where each goes on
        self._items: dict[Key, SampledItem] = {}
        self._bytes = 0
        self._query_denied = False

    async def read(self) -> Sample:
        await self._scan(leaving=int(self._size * _PROBED_SHARE))
        if [attribute.type for attribute in self._table.key[1:]] == ["S"]:
            await self._probe_collections()
        await self._scan(leaving=0)
        items = sorted(self._items.values(), key=lambda item: sortable(*item.key))
        return Sample(self._table, items, not self._unfinished, self._query_denied)

    def _room(self) -> int:
        if self._bytes >= _MOST_BYTES:
            return 0
        return self._size - len(self._items)

    async def _scan(self, leaving: int) -> None:
        while self._unfinished and self._room() > leaving:
            await self._scan_round(self._room() - leaving)

    async def _scan_round(self, wanted: int) -> None:
        """Reads at most so many items."""
        segments = list(self._unfinished)[:wanted]
        limit = wanted // len(segments)

        async def scan(segment: int) -> None:
            if self._bytes >= _MOST_BYTES:
                return
            fields = {"Segment": segment, "TotalSegments": self._segments, "Limit": limit}
            start = self._unfinished[segment]
            resumed = {"ExclusiveStartKey": start} if start else {}
            page = await self._read("Scan", {"TableName": self._table.name, **fields, **resumed})
            self._unfinished[segment] = page.get("LastEvaluatedKey")
            if not self._unfinished[segment]:
                del self._unfinished[segment]

        await for_each(segments, scan, _CALLS_AT_ONCE)

    async def _probe_collections(self) -> None:
        """Looks into the item collections in which the scan has stopped, the largest first."""
        sizes = Counter(key[0] for key in self._items)
        stops = [stop for stop in self._unfinished.values() if stop]
        stops.sort(key=lambda stop: -sizes[decode_key(self._table, stop)[0]])
        try:
            for stop in stops[:_PROBED_COLLECTIONS]:
                await self._probe(stop)
        except ServiceError as error:
            if error.code != "AccessDeniedException":
                raise
            self._query_denied = True

    async def _probe(self, stop: Item) -> None:
        partition, sort = (attribute.name for attribute in self._table.key)
        after = stop[sort]["S"]
        if not await self._query(stop[partition], after, forward=False):
            return
        for _ in range(_PROBES):
            page = await self._query(stop[partition], _past_prefix(after), forward=True)
            if len(page) < _PROBE_ITEMS:
                return
            after = page[-1][sort]["S"]

    async def _query(self, partition: Item, after: str, *, forward: bool) -> list[Item]:
        if not self._room():
            return []
        names = {"pk": self._table.key[0].name, "sk": self._table.key[1].name}
        keys = Expression("#pk = :pk AND #sk > :after", names, pk=decode(partition), after=after)
        fields = {"ScanIndexForward": forward, "Limit": min(_PROBE_ITEMS, self._room())}
        page = await self._read("Query", request(self._table.name, fields, KeyConditionExpression=keys))
        items: list[Item] = page["Items"]
        return items

    async def _read(self, operation: str, fields: dict[str, Any]) -> dict[str, Any]:
        reply = await self._dynamo.call_raw(operation, fields)
        self._bytes += len(reply)
        page: dict[str, Any] = msgspec.json.decode(reply)
        for item in page["Items"]:
            sampled = SampledItem.of(self._table, item)
            self._items[sampled.key] = sampled
        return page


def _past_prefix(sort_key: str) -> str:
    """Returns a text above every sort key that starts with the same word, or likewise with a digit."""
    match = _FIRST_WORD.match(sort_key)
    prefix = match[0] if match else ""
    if not any(map(str.isalpha, prefix)):
        prefix += "9"
    past = prefix + _LAST_CHARACTER
    if past > sort_key and fits_key(past, KEY_BYTES[1]):
        return past
    return sort_key
