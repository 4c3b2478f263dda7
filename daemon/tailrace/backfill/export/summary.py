"""Reading an export's two manifests: its summary, and its list of files."""

import base64
import hashlib
import re
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import msgspec

from tailrace.backfill.export.lines import Malformed, WholeLines
from tailrace.backfill.export.manifest import ExportFile, damaged
from tailrace.backfill.export.s3 import S3, Denied, NoSuchObject
from tailrace.backfill.export.uri import SUMMARY, Folder

_BASE64_MD5 = re.compile(rb"[A-Za-z0-9+/]{22}==")
_NARROWING = re.compile("filter|projection|keycondition", re.IGNORECASE)
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_Time = Annotated[datetime, msgspec.Meta(tz=True)]
_Count = Annotated[int, msgspec.Meta(ge=0)]


class SummaryFields(msgspec.Struct, frozen=True, rename="camel"):
    """What is read of manifest-summary.json. Any one of the two ARNs and the id tells the table."""

    manifest_files_s3_key: str
    export_arn: str | None = None
    table_arn: str | None = None
    table_id: str | None = None
    output_format: str = "DYNAMODB_JSON"  # a file in any other fails as it is read
    item_count: _Count | None = None
    export_type: str = "FULL_EXPORT"  # a full export need not say so
    start_time: _Time | None = None
    export_time: _Time | None = None
    export_to_time: _Time | None = None  # an incremental one has this in its place


class _Listed(msgspec.Struct, rename="camel"):
    """One line of manifest-files.json."""

    item_count: _Count
    md5_checksum: str
    data_file_s3_key: Annotated[str, msgspec.Meta(min_length=1)]


_decode_listed = msgspec.json.Decoder(_Listed).decode_lines


@dataclass(frozen=True)
class Summary:
    """The summary of the export in a folder."""

    folder: Folder
    fields: SummaryFields
    time: float
    names_a_filter: bool
    md5: bytes  # of the file itself

    @property
    def table_arn(self) -> str:
        """That of the table that was exported, or nothing if the summary gives only its id."""
        return self.fields.table_arn or (self.fields.export_arn or "").partition("/export/")[0]

    @property
    def started(self) -> float:
        """When the export was asked for, which may be long after its time."""
        return self.fields.start_time.timestamp() if self.fields.start_time else self.time


async def read_summary(s3: S3, folder: Folder) -> Summary:
    """Raises `NoSuchObject` if the folder has none. DynamoDB writes it last."""
    key = folder.prefix + SUMMARY
    text = await s3.read(folder.bucket, key)
    try:
        everything = msgspec.json.decode(text, type=dict[str, Any])
        fields = msgspec.convert(everything, SummaryFields)
    except _NOT_JSON as error:
        raise damaged(folder.bucket, key, f"is not an export's summary ({error})") from None
    time = fields.export_time or fields.export_to_time
    if time is None:
        raise damaged(folder.bucket, key, "has no exportTime")
    if not (fields.table_arn or fields.export_arn or fields.table_id):
        raise damaged(folder.bucket, key, "names no table")
    names_a_filter = any(value and _NARROWING.search(name) for name, value in everything.items())
    return Summary(folder, fields, time.timestamp(), names_a_filter, _md5(text).digest())


async def read_file_list(s3: S3, summary: Summary) -> tuple[ExportFile, ...]:
    """Returns the export's files, once both manifests are seen to be whole.

    Their keys follow the export, if its folder has been copied or moved.
    """
    bucket, prefix = summary.folder
    stated_key = summary.fields.manifest_files_s3_key
    name = stated_key.rpartition("/")[2]
    stated_prefix = stated_key.removesuffix(name)

    def moved(key: str) -> str:
        return prefix + key.removeprefix(stated_prefix) if key.startswith(stated_prefix) else key

    key = prefix + name
    try:
        listed, md5 = await _read_list(s3, bucket, key)
    except NoSuchObject:
        raise damaged(bucket, key, "is missing") from None
    except Malformed as fault:
        raise damaged(bucket, key, str(fault)) from None
    files = tuple(ExportFile(moved(one.data_file_s3_key), one.item_count, one.md5_checksum) for one in listed)
    count = sum(file.count for file in files)
    if summary.fields.item_count is None and not files:
        raise damaged(bucket, key, "lists no file")
    if summary.fields.item_count not in (None, count):
        raise damaged(bucket, key, f"counts {count:,} items, and the summary {summary.fields.item_count:,}")
    if len({file.key for file in files}) < len(files):
        raise damaged(bucket, key, "lists a file twice")
    await _require_checksum(s3, bucket, key, md5)
    await _require_checksum(s3, bucket, prefix + SUMMARY, summary.md5)
    return files


async def _read_list(s3: S3, bucket: str, key: str) -> tuple[list[_Listed], bytes]:
    """Returns the lines of manifest-files.json, and its MD5."""
    listed = []
    md5 = _md5(b"")
    lines = WholeLines()
    async with aclosing(s3.ranges(bucket, key)) as ranges:
        async for data in ranges:
            md5.update(data)
            listed += _listed_in(lines.take(data))
    return listed + _listed_in(lines.rest), md5.digest()


def _listed_in(text: bytes) -> list[_Listed]:
    try:
        return _decode_listed(text)
    except _NOT_JSON as error:
        raise Malformed(f"is not a list of an export's files ({error})") from None


async def _require_checksum(s3: S3, bucket: str, key: str, md5: bytes) -> None:
    """Compares a manifest with the .md5 file beside it. AWS promises neither that name nor its form."""
    try:
        stated = await s3.read(bucket, key.removesuffix(".json") + ".md5")
    except (NoSuchObject, Denied):
        return
    stated = stated.strip()
    if _BASE64_MD5.fullmatch(stated) and base64.b64decode(stated) != md5:
        raise damaged(bucket, key, "does not match its MD5 checksum")


def _md5(data: bytes) -> "hashlib._Hash":
    return hashlib.md5(data, usedforsecurity=False)
