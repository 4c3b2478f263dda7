"""The items of one of an export's files, checked against the manifest as they are read."""

import base64
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias

import anyio
import msgspec

from tailrace.backfill.export.lines import Gunzip, Malformed, WholeLines
from tailrace.backfill.export.manifest import Export, ExportFile, damaged
from tailrace.backfill.export.s3 import S3, NoSuchObject
from tailrace.dynamo.codec import decode_key
from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.weights import json_weight, portions
from tailrace.plan.entities import TablePlan
from tailrace.plan.values import Key
from tailrace.state.leases import BuildProgress

ReceivePage: TypeAlias = Callable[[ScanPage], Awaitable[None]]

_PAGE_WEIGHT = 4 << 20
_NOTHING = msgspec.Raw()
_NO_ITEM = "has a line that is not an item in DynamoDB's JSON"


class _Line(msgspec.Struct, gc=False):
    """One line of a file."""

    Item: msgspec.Raw


class _Value(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """An attribute in DynamoDB's JSON. What a map or a list holds is left undecoded."""

    S: str | None = None
    N: str | None = None
    B: str | None = None
    BOOL: bool | None = None
    NULL: bool | None = None
    M: msgspec.Raw = _NOTHING
    L: msgspec.Raw = _NOTHING
    SS: msgspec.Raw = _NOTHING
    NS: msgspec.Raw = _NOTHING
    BS: msgspec.Raw = _NOTHING


_decode_lines = msgspec.json.Decoder(_Line).decode_lines
_decode_attributes = msgspec.json.Decoder(dict[str, _Value]).decode


async def read_file(s3: S3, export: Export, file: ExportFile, table: TablePlan, receive: ReceivePage) -> None:
    """Hands over a file's items, in pages that are small enough to decode.

    Raises `ExportRefused` if the file is missing or damaged. That may show only at its end, so nothing that
    was received may be written before this returns.
    """
    try:
        await _read(s3, export.bucket, file, table, receive)
    except NoSuchObject:
        raise damaged(export.bucket, file.key, "is missing") from None
    except Malformed as fault:
        raise damaged(export.bucket, file.key, str(fault)) from None


async def count_items(progress: BuildProgress, page: ScanPage) -> None:
    """Receives the items of a file that is read only to check it."""
    progress.advance(len(page))


async def _read(s3: S3, bucket: str, file: ExportFile, table: TablePlan, receive: ReceivePage) -> None:
    md5 = hashlib.md5(usedforsecurity=False)
    gunzip = Gunzip()
    lines = WholeLines()

    async def hand_over(text: bytes) -> int:
        items = _items_in(text)
        for page in portions(items, json_weight, _PAGE_WEIGHT):
            await receive([(_key_of(table, item), item) for item in page])
        await anyio.lowlevel.checkpoint()
        return len(items)

    count = 0
    async with aclosing(s3.ranges(bucket, file.key)) as ranges:
        async for data in ranges:
            md5.update(data)
            for piece in gunzip.pieces(data):
                count += await hand_over(lines.take(piece))
    gunzip.finish()
    if base64.b64encode(md5.digest()).decode() != file.md5:
        raise Malformed("does not match its MD5 checksum in the manifest")
    count += await hand_over(lines.rest)
    if count != file.count:
        raise Malformed(f"has an item count of {count:,}, and the manifest says {file.count:,}")


def _items_in(text: bytes) -> list[msgspec.Raw]:
    try:
        if not text.isascii():
            text.decode()  # the decoder does not check the text that it skips
        return [line.Item for line in _decode_lines(text)]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Malformed(_NO_ITEM) from None


def _key_of(table: TablePlan, item: msgspec.Raw) -> Key:
    try:
        attributes = _decode_attributes(item)
        key = {part.name: {part.type: getattr(attributes[part.name], part.type)} for part in table.key}
        if all(key[part.name][part.type] for part in table.key):
            return decode_key(table, key)
    except msgspec.DecodeError:
        raise Malformed(_NO_ITEM) from None
    except (KeyError, ValueError, ArithmeticError):
        pass
    raise Malformed(f"has an item without the key of table {table.name}")
