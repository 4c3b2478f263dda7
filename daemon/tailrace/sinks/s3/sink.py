"""The S3 sink: the change log's segments as gzipped objects, and a pointer to the published generation."""

import gzip
import zlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from typing import Literal

import anyio.to_thread
import msgspec
import pydantic

from tailrace.errors import SetupError, Transient
from tailrace.sinks import canonical_json
from tailrace.sinks.changelog import ChangeLog, Segment, damaged, segment_name, shard_prefix
from tailrace.sinks.protocol import Batch, Destination, Generation, Sink
from tailrace.sinks.s3 import projection_folder
from tailrace.sinks.s3.bucket import Bucket, BucketSettings
from tailrace.sinks.settings import FlushSeconds, read_settings

FORMAT = 1

_SUFFIX = ".jsonl.gz"
_FIRST_LOOKBACK = 1 << 14  # in versions: a few batches
_LOOKBACK_GROWTH = 256
_REMEMBERED_GENERATIONS = 100
_PUBLISH_ATTEMPTS = 5


class Settings(BucketSettings):
    """The S3 sink's settings."""

    prefix: str = pydantic.Field("", max_length=128)
    flush_seconds: FlushSeconds = 10


class _Pointer(msgspec.Struct):
    """The contents of current.json, which tells readers where to look."""

    format: int
    epoch: str
    generation: int
    schema_version: int
    prefix: str
    replaced: list[str]  # labels, so that a late call from an earlier epoch cannot point back

    def has_reached(self, generation: Generation) -> bool:
        """Returns whether it names this generation, or one that has replaced it."""
        if self.epoch == generation.epoch and self.generation >= generation.number:
            return True
        return generation.label in self.replaced


class _ObjectSegments:
    """A `SegmentStore` that keeps each segment as an object."""

    def __init__(self, bucket: Bucket, root: str) -> None:
        self._bucket = bucket
        self._root = root

    def folder(self, generation: Generation) -> str:
        return f"{self._root}{generation.label}/"

    async def add(self, generation: Generation, segment: Segment) -> bool:
        body = await anyio.to_thread.run_sync(_compress, segment.lines)
        metadata = {"records": str(len(segment.lines))}
        if segment.checkpoint:
            metadata["last"] = str(segment.checkpoint.last)
            metadata["position"] = segment.checkpoint.log_position
        key = self._key(generation, segment.name)
        return await self._bucket.put(key, body, Metadata=metadata, ContentType="application/gzip")

    async def end(self, generation: Generation, shard: int, near: int) -> int:
        key = await self._last_key(self.folder(generation), shard, near)
        return await self._end_of(key) if key else 0

    async def _last_key(self, folder: str, shard: int, near: int) -> str | None:
        """Returns the key of the shard's last segment."""
        shard_folder = folder + shard_prefix(shard)
        if self._bucket.is_directory:
            return await self._bucket.last_key(shard_folder)
        # S3 lists only forwards, and an outbox's shard never ends, so look back in widening steps.
        lookback = _FIRST_LOOKBACK
        while True:
            start = max(0, near - lookback)
            key = await self._bucket.last_key(shard_folder, after=folder + segment_name(shard, start))
            if key or start == 0:
                return key
            lookback *= _LOOKBACK_GROWTH

    async def lines(self, generation: Generation, name: str) -> Sequence[bytes] | None:
        stored = await self._bucket.get(self._key(generation, name))
        if stored is None:
            return None
        try:
            return await anyio.to_thread.run_sync(_decompress, stored.body)
        except (OSError, EOFError, zlib.error):
            raise damaged() from None

    async def _end_of(self, key: str) -> int:
        metadata = await self._bucket.metadata(key)
        last = metadata.get("last", "")
        if not last.isdecimal():
            raise damaged()
        return int(last)

    def _key(self, generation: Generation, name: str) -> str:
        return self.folder(generation) + name + _SUFFIX


def _compress(lines: Sequence[bytes]) -> bytes:
    return gzip.compress(b"".join(lines), compresslevel=6, mtime=0)


def _decompress(body: bytes) -> list[bytes]:
    return gzip.decompress(body).splitlines(keepends=True)


class S3Sink:
    """A `Sink` that keeps every change, in a folder for each generation."""

    keeps: Literal["changes"] = "changes"

    def __init__(self, bucket: Bucket, destination: Destination, settings: Settings) -> None:
        self.flush_seconds = settings.flush_seconds
        self._bucket = bucket
        self._destination = destination
        self._root = f"{projection_folder(settings.prefix, destination.projection)}/v{FORMAT}/"
        self._pointer_key = f"{self._root}current.json"
        self._segments = _ObjectSegments(bucket, self._root)
        self._log = ChangeLog(self._segments)

    def close(self) -> None:
        self._log.close()

    async def check(self) -> None:
        await self._bucket.try_listing(self._root)
        await self._bucket.get(self._pointer_key)

    async def create(self, generation: Generation) -> None:
        key = f"{self._segments.folder(generation)}generation.json"
        about = {
            "format": FORMAT,
            "projection": self._destination.projection,
            "schema_version": self._destination.schema_version,
        }
        body = canonical_json.dumps(about)
        await self._bucket.put(key, body)
        if await self._bucket.put(key, body):  # the name is taken by now, so this must be refused
            raise SetupError(
                "This store ignores If-None-Match, so workers could overwrite each other's changes. "
                "Use one that supports conditional writes."
            )

    async def write(self, batch: Batch) -> Mapping[int, str]:
        return await self._log.write(batch)

    async def publish(self, generation: Generation) -> None:
        for _ in range(_PUBLISH_ATTEMPTS):
            if await self._try_to_publish(generation):
                return
        raise Transient(f"{self._pointer_key} kept changing while it was being replaced.")

    async def _try_to_publish(self, generation: Generation) -> bool:
        """Returns False if another worker changed the pointer between the read and the write."""
        replaced = []
        etag = None
        if stored := await self._bucket.get(self._pointer_key):
            old = self._decode_pointer(stored.body)
            if old.has_reached(generation):
                return True
            replaced = [*old.replaced, Generation(old.epoch, old.generation).label]
            etag = stored.etag
        pointer = _Pointer(
            format=FORMAT,
            epoch=generation.epoch,
            generation=generation.number,
            schema_version=self._destination.schema_version,
            prefix=self._segments.folder(generation),
            replaced=replaced[-_REMEMBERED_GENERATIONS:],
        )
        body = msgspec.json.encode(pointer)
        return await self._bucket.put(self._pointer_key, body, replaces=etag, ContentType="application/json")

    def _decode_pointer(self, body: bytes) -> _Pointer:
        try:
            return msgspec.json.decode(body, type=_Pointer)
        except msgspec.DecodeError:
            raise SetupError(f"{self._pointer_key} was not written by tailrace. Remove it.") from None


@asynccontextmanager
async def open_sink(destination: Destination) -> AsyncIterator[Sink]:
    settings = read_settings(Settings, destination)
    async with aclosing(Bucket(settings)) as bucket:
        with closing(S3Sink(bucket, destination, settings)) as sink:
            yield sink
