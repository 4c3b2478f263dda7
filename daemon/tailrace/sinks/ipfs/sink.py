"""The IPFS sink: the change log's segments as pinned files. An export counts once its receipt is stored."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from typing import Literal

import aiohttp

from tailrace.errors import SetupError, Superseded
from tailrace.sinks import canonical_json
from tailrace.sinks.changelog import ChangeLog, Segment, shard_prefix
from tailrace.sinks.endpoint import TokenEndpoint
from tailrace.sinks.ipfs.kubo import Kubo
from tailrace.sinks.ipfs.pins import Pins, is_void
from tailrace.sinks.protocol import Batch, Destination, Generation, Sink
from tailrace.sinks.settings import FlushSeconds, read_settings

FORMAT = 2  # in 1, lines held the item's key, and ids were that key in plain


class Settings(TokenEndpoint):
    """The IPFS sink's settings."""

    flush_seconds: FlushSeconds = 30


class _PinnedSegments:
    """A `SegmentStore` that keeps each segment as a pinned file, and its name and CID in a receipt."""

    def __init__(self, kubo: Kubo, pins: Pins, destination: Destination) -> None:
        self._kubo = kubo
        self._pins = pins
        self._destination = destination
        self._receipts = destination.receipts

    async def add(self, generation: Generation, segment: Segment) -> bool:
        header = {
            "format": FORMAT,
            "projection": self._destination.projection,
            "schema_version": self._destination.schema_version,
            "generation": generation.label,
            "name": segment.name,
            "records": len(segment.lines),
        }
        if segment.checkpoint:
            header |= vars(segment.checkpoint)
        content = b"".join([canonical_json.dumps(header), b"\n", *segment.lines])
        return await self._pins.export(generation, segment.name, header, content)

    async def end(self, generation: Generation, shard: int, near: int) -> int:
        receipt = await self._receipts.last(generation, shard_prefix(shard))
        if not receipt:
            return 0
        if is_void(receipt):
            raise Superseded("A newer generation has begun.")
        return int(receipt["last"])

    async def lines(self, generation: Generation, name: str) -> Sequence[bytes] | None:
        receipt = await self._receipts.last(generation, name)
        if receipt is None:
            return None
        content = await self._kubo.cat(receipt["cid"])
        if content is None or len(content) != receipt["bytes"]:
            raise SetupError(
                f"The node lacks the export {receipt['cid']}. Pin it there again, or run `tailrace rebuild`."
            )
        return content.splitlines(keepends=True)[1:]  # the first is the header


class IpfsSink:
    """A `Sink` that keeps every change, where anyone may read it."""

    keeps: Literal["changes"] = "changes"
    public = True

    def __init__(self, kubo: Kubo, pins: Pins, log: ChangeLog, flush_seconds: float) -> None:
        self._kubo = kubo
        self._pins = pins
        self._log = log
        self.flush_seconds = flush_seconds

    async def check(self) -> None:
        await self._kubo.check()

    async def create(self, generation: Generation) -> None:
        """Does nothing, since a generation is only its receipts."""

    async def write(self, batch: Batch) -> Mapping[int, str]:
        rejected = await self._log.write(batch)
        await self._pins.sweep_if_due(batch.generation)
        return rejected

    async def publish(self, generation: Generation) -> None:
        """Only cleans up, since readers learn from the state table which generation is current."""
        await self._pins.sweep(generation, backfill_is_over=True)


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(Settings, destination)
    tls = await settings.tls()
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls or True),  # True is aiohttp's default
        headers=settings.headers(),
        timeout=aiohttp.ClientTimeout(total=settings.timeout_seconds),
    ) as session:
        kubo = Kubo(session, settings.url)
        pins = Pins(kubo, destination.receipts, destination.projection)
        with closing(ChangeLog(_PinnedSegments(kubo, pins, destination))) as log:
            yield IpfsSink(kubo, pins, log, settings.flush_seconds)
