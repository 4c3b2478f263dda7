"""Stage 1 on Ray: tasks read the items of a scan or an export into the object store."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import anyio
import msgspec
import numpy as np

from tailrace import backoff
from tailrace.backfill.cluster.blocks import compressed, decompressed
from tailrace.backfill.cluster.cluster import Cluster, Ref
from tailrace.backfill.context import WorkContext
from tailrace.backfill.export.files import count_items, read_file
from tailrace.backfill.export.manifest import Export, ExportFile
from tailrace.backfill.export.s3 import open_s3
from tailrace.backfill.snapshot import TableSnapshot
from tailrace.dynamo import reads
from tailrace.dynamo.images import NO_IMAGE, as_created
from tailrace.dynamo.reads import ScanPage
from tailrace.engine.routing import Router
from tailrace.errors import Superseded
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Item, Key, pack
from tailrace.state.keys import view_of_bookkeeping
from tailrace.tasks import for_each

TASK_BYTES = 64 << 20
"""How much of a table's JSON one task reads, which is also the most that a retry reads again."""

_DIGEST_BYTES = 16


@dataclass
class Items:
    """Some items of one table, in compressed pages."""

    # A scan that Ray runs again, after losing its data, sees later writes than the cut allows for.
    reading: str = ""
    pages: list[bytes] = field(default_factory=list)
    size: int = 0  # of their JSON

    def add(self, items: Sequence[tuple[Key, bytes]]) -> None:
        if items:
            self.pages.append(compressed(items))
            self.size += sum(len(item) for _, item in items)

    def read(self, reading: str) -> Iterator[ScanPage]:
        if reading != self.reading:
            raise Superseded("Ray lost a node that held a part of the scan, so the scan must start again")
        for page in self.pages:
            yield [(key, msgspec.Raw(item)) for key, item in decompressed(page)]


class StoredItems(NamedTuple):
    """Where some `Items` are, and which reading of them counts."""

    data: Ref
    reading: str
    size: int


class Wanted(NamedTuple):
    """Which items of a table to keep."""

    projections: tuple[str, ...]
    table: TablePlan
    rows_only: bool = False  # what may be their rows or their bookkeeping, and not their sources

    def test(self, context: WorkContext) -> Callable[[Key, msgspec.Raw], object]:
        declared = self.table.declared
        if self.table.name == context.table.name:
            return lambda key, item: view_of_bookkeeping(str(key[0])) in self.projections
        projections = [context.app.plan.projections[name] for name in self.projections]
        router = Router(projections, rows_only=self.rows_only)
        if self.rows_only:
            return lambda key, item: router.concerned(as_created(declared, key, NO_IMAGE))
        return lambda key, item: router.concerned(as_created(declared, key, item))


async def scan(cluster: Cluster, wanted: Wanted) -> list[StoredItems]:
    """Has a chain of tasks read each segment."""
    stored = []

    async def read(segment: int) -> None:
        start = None
        while True:
            outcome = await cluster.run(wanted.projections, _scan_some, wanted, segment, cluster.width, start)
            reading, size, start = outcome.result
            if size:
                stored.append(StoredItems(outcome.data, reading, size))
            if not start:
                return

    await for_each(range(cluster.width), read, cluster.width)
    return stored


async def read_export(cluster: Cluster, wanted: Wanted, export: Export) -> list[StoredItems]:
    """Has a task read each file. One that runs again reads the same."""
    stored = []
    without_files = replace(export, files=())

    async def read(file: ExportFile) -> None:
        outcome = await cluster.run(wanted.projections, _read_file, wanted, without_files, file)
        if outcome.result:
            stored.append(StoredItems(outcome.data, "", outcome.result))

    await for_each(export.files, read, cluster.width)
    return stored


async def check_export(cluster: Cluster, only: Sequence[str], table: TablePlan, export: Export) -> None:
    """Has a task read each file, and keep nothing."""
    check = partial(cluster.run, only, _check_file, table, replace(export, files=()))
    await for_each(export.files, check, cluster.width)


async def _scan_some(
    context: WorkContext, wanted: Wanted, segment: int, segments: int, start: Item | None
) -> tuple[tuple[str, int, Item | None], Items]:
    items = Items(reading=backoff.token())
    keep = _Keeper(context, wanted, items)
    while True:
        start = await reads.scan_page(context.table.dynamo, wanted.table, segment, segments, start, keep)
        if not start or keep.seen >= TASK_BYTES:
            return (items.reading, items.size, start), items


async def _read_file(
    context: WorkContext, wanted: Wanted, export: Export, file: ExportFile
) -> tuple[int, Items]:
    items = Items()
    async with open_s3() as s3:
        await read_file(s3, export, file, wanted.table, _Keeper(context, wanted, items))
    return items.size, items


async def _check_file(
    context: WorkContext, table: TablePlan, export: Export, file: ExportFile
) -> tuple[None, None]:
    async with open_s3() as s3:
        await read_file(s3, export, file, table, partial(count_items, context.progress))
    return None, None


class _Keeper:
    """Receives pages, and adds what is wanted of them to some `Items`."""

    def __init__(self, context: WorkContext, wanted: Wanted, items: Items) -> None:
        self.seen = 0  # bytes
        self._is_wanted = wanted.test(context)
        self._items = items
        self._progress = None if wanted.rows_only else context.progress

    async def __call__(self, page: ScanPage) -> None:
        self._items.add([(key, bytes(item)) for key, item in page if self._is_wanted(key, item)])
        self.seen += sum(len(item) for _, item in page)
        if self._progress:
            self._progress.advance(len(page))


class ChangedKeys:
    """The keys of the items that changed around a scan, as sorted hashes that a node's tasks share."""

    def __init__(self, digests: bytes | bytearray = b"") -> None:
        self._digests = np.sort(np.frombuffer(digests, f"S{_DIGEST_BYTES}"))

    def without(self, page: ScanPage) -> ScanPage:
        if not len(self._digests):
            return page
        asked = np.frombuffer(b"".join(_digest(key) for key, _ in page), self._digests.dtype)
        nearest = self._digests.take(self._digests.searchsorted(asked), mode="clip")
        return [item for item, has_changed in zip(page, nearest == asked, strict=True) if not has_changed]


async def hand_over_changes(cluster: Cluster, snapshot: TableSnapshot) -> tuple[Ref, list[StoredItems]]:
    """Stores what the driver has read from the log: the `ChangedKeys`, and those items' last images."""
    stored = []
    digests = bytearray()
    items = Items()
    for page in snapshot.changed_pages(cluster.context.spill.memory.page):
        digests += b"".join(_digest(key) for key, _ in page)
        items.add([(key, item) for key, item in page if item])
        if items.size >= TASK_BYTES:
            stored.append(await _stored(cluster, items))
            items = Items()
        await anyio.lowlevel.checkpoint()
    if items.size:
        stored.append(await _stored(cluster, items))
    return await cluster.put(partial(ChangedKeys, digests)), stored


async def _stored(cluster: Cluster, items: Items) -> StoredItems:
    return StoredItems(await cluster.put(lambda: items), items.reading, items.size)


def _digest(key: Key) -> bytes:
    return hashlib.blake2b(pack(key), digest_size=_DIGEST_BYTES).digest()
