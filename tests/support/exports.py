"""Exports laid out as DynamoDB writes them to S3, and a bucket in memory. No emulator writes any."""

import asyncio
import base64
import gzip
import hashlib
import json
from datetime import UTC, datetime

from tailrace.admin.commands import Command
from tailrace.admin.exports import choose_exports
from tailrace.backfill.export.s3 import S3, FolderPage, NoSuchObject
from tailrace.backfill.export.uri import parse_uri

BUCKET = "exports"
_FOLDERS_A_PAGE = 3


def md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def packed(items):
    """Returns a data file of items in wire form, with binary as base64."""
    lines = "".join(json.dumps({"Item": item}, separators=(",", ":")) + "\n" for item in items)
    return gzip.compress(lines.encode(), compresslevel=1, mtime=0)


class WrittenExport:
    """The objects of one export, which a test may spoil before it uploads them.

    `table` is what DescribeTable gives, and `files` has each file's items in wire form. `summary` adds to
    the fields of manifest-summary.json, or with None removes one.
    """

    def __init__(self, table, files, time, prefix="", bucket=BUCKET, **summary):
        name = hashlib.md5(f"{table['TableArn']} {summary}".encode()).hexdigest()[:8]
        export_id = f"{int(time * 1000):014}-{name}"
        self.bucket = bucket
        self.folder = f"{prefix}AWSDynamoDB/{export_id}/"
        self.uri = f"s3://{bucket}/{self.folder}"
        self.files = {}  # by key: its bytes, and how many items the manifest gives it
        for number, items in enumerate(files):
            self.files[f"{self.folder}data/{number:026}.json.gz"] = (packed(items), len(items))
        date = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        self.summary = {
            "version": "2020-06-30",
            "exportArn": f"{table['TableArn']}/export/{export_id}",
            "startTime": date,
            "endTime": date,
            "tableArn": table["TableArn"],
            "tableId": table["TableId"],
            "exportTime": date,
            "s3Bucket": bucket,
            "s3Prefix": prefix.removesuffix("/"),
            "s3SseAlgorithm": "AES256",
            "manifestFilesS3Key": f"{self.folder}manifest-files.json",
            "billedSizeBytes": 0,
            "itemCount": sum(count for _, count in self.files.values()),
            "outputFormat": "DYNAMODB_JSON",
            **summary,
        }

    def objects(self):
        """Returns every object's bytes by key."""
        listed = [
            {"itemCount": count, "md5Checksum": md5(data), "etag": "0-1", "dataFileS3Key": key}
            for key, (data, count) in self.files.items()
        ]
        manifests = {
            "manifest-files": "".join(json.dumps(line) + "\n" for line in listed),
            "manifest-summary": json.dumps(
                {name: one for name, one in self.summary.items() if one is not None}
            ),
        }
        objects = {f"{self.folder}_started": b""} | {key: data for key, (data, _) in self.files.items()}
        for name, text in manifests.items():
            objects[f"{self.folder}{name}.json"] = text.encode()
            objects[f"{self.folder}{name}.md5"] = md5(text.encode()).encode()
        return objects

    def upload(self, s3):
        """Puts it in its bucket, which must exist, through a boto3 client. Returns its URI."""
        for key, data in self.objects().items():
            s3.put_object(Bucket=self.bucket, Key=key, Body=data)
        return self.uri


def dealt(items, files=3):
    """Returns the items in so many files, and one more that is empty, as an empty partition's is."""
    return [*(items[number::files] for number in range(files)), []]


def export_of(store, table, time=None, files=None, **options):
    """Returns an export of a table of the in-memory store: by default of its present items, as of now."""
    description = store.call("DescribeTable", TableName=table)["Table"]
    files = dealt(store.items(table)) if files is None else files
    return WrittenExport(description, files, store.clock() if time is None else time, **options)


class MemoryBucket:
    """An `ObjectStore`. A test may set `intercept` to an async function of a key, which may wait or raise."""

    def __init__(self):
        self.objects = {}
        self.intercept = None

    def add(self, export):
        """Stores a `WrittenExport`, and returns its URI."""
        self.objects |= export.objects()
        return export.uri

    async def read(self, bucket, key, start, size):
        await self._call(key)
        if bucket != BUCKET or key not in self.objects:
            raise NoSuchObject(f"no {key}")
        return self.objects[key][start : start + size]

    async def folders(self, bucket, prefix, token):
        await self._call(prefix)
        below = [key.removeprefix(prefix) for key in self.objects if key.startswith(prefix)]
        names = {prefix + rest.partition("/")[0] + "/" for rest in below if "/" in rest}
        left = sorted(name for name in names if name > (token or ""))
        page = left[:_FOLDERS_A_PAGE]
        return FolderPage(page, page[-1] if len(left) > len(page) else None)

    async def chosen(self, app, uris, purpose):
        """Returns the `Exports` that `--from-export` gives a command."""
        return await choose_exports(app, S3(self), [parse_uri(uri) for uri in uris], purpose)

    async def command(self, app, uris, purpose, **options):
        """Returns a `Command` that has been given these exports."""
        return Command(app, exports=await self.chosen(app, uris, purpose), **options)

    async def _call(self, key):
        await asyncio.sleep(0.01)
        if self.intercept:
            await self.intercept(key)
