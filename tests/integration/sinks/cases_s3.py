"""The S3 sink, on a real MinIO and on a stand-in for a directory bucket."""

import functools
import gzip
import json
from decimal import Decimal

import boto3

from tests.support.directory_bucket import DirectoryBucket
from tests.support.services import MINIO_KEYS, minio_server, shared
from tests.support.sinks import Case


@functools.cache
def client(url):
    user, password = MINIO_KEYS
    return boto3.client("s3", endpoint_url=url, aws_access_key_id=user, aws_secret_access_key=password)


class S3(Case):
    """A bucket of its own."""

    name = "s3"
    keeps = "changes"

    async def start(self):
        self.server = shared(minio_server)
        self.url = self.server.url
        self.bucket = self.projection
        self.root = f"lake/{self.projection}/v1/"
        self.s3 = client(self.url)
        self.cleanup.callback(self.s3.close)
        self.create_bucket()

    def create_bucket(self):
        self.s3.create_bucket(Bucket=self.bucket)

    def settings(self):
        keys = dict(zip(["access_key_id", "secret_access_key"], MINIO_KEYS, strict=True))
        return {"bucket": self.bucket, "prefix": "lake/", "endpoint_url": self.url, **keys}

    def listed(self, prefix=""):
        """Returns the keys that start with the prefix."""
        listed = self.s3.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return [found["Key"] for found in listed.get("Contents", [])]

    def body(self, key):
        return self.s3.get_object(Bucket=self.bucket, Key=key)["Body"].read()

    async def read(self):
        if not self.listed(self.root + "current.json"):
            return []
        keys = self.listed(json.loads(self.body(self.root + "current.json"))["prefix"])
        text = b"".join(gzip.decompress(self.body(key)) for key in keys if key.endswith(".jsonl.gz"))
        changes = [json.loads(line, parse_float=Decimal) for line in text.splitlines()]
        return [(change["id"], change["version"], change["document"]) for change in changes]


class LockedS3(S3):
    """A bucket that keeps every version of an object for a day."""

    def create_bucket(self):
        self.s3.create_bucket(Bucket=self.bucket, ObjectLockEnabledForBucket=True)
        rule = {"DefaultRetention": {"Mode": "COMPLIANCE", "Days": 1}}
        lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
        self.s3.put_object_lock_configuration(Bucket=self.bucket, ObjectLockConfiguration=lock)


class Directory(S3):
    """A directory bucket, reached with the worker's own credentials."""

    name = "s3-directory"

    async def start(self):
        self.bucket = f"{self.projection}--use1-az4--x-s3"
        self.root = f"lake/{self.projection}/v1/"
        self.server = await DirectoryBucket(self.bucket).start(self.cleanup)

    def settings(self):
        return {"type": "s3", "bucket": self.bucket, "prefix": "lake/", "endpoint_url": self.server.url}

    def listed(self, prefix=""):
        return sorted(key for key in self.server.objects if key.startswith(prefix))

    def body(self, key):
        return self.server.objects[key].body


CASES = [S3, Directory]
