"""The few S3 calls that the change log needs. They raise `Transient` or `SetupError`."""

import base64
import hashlib
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

import anyio
import pydantic
from aiobotocore.config import AioConfig
from botocore import exceptions

from tailrace.dynamo.endpoints import require_plain_endpoint
from tailrace.dynamo.region import region_of
from tailrace.errors import SetupError, TailraceError, Transient, UsageError
from tailrace.sinks.aws_login import NETWORK_ERRORS, AwsLogin, sign_with
from tailrace.sinks.endpoint import Url, is_transient
from tailrace.sinks.s3 import is_directory_bucket
from tailrace.sinks.settings import TimeoutSeconds

_TRANSIENT_CODES = {"BadDigest", "ConditionalRequestConflict", "OperationAborted", "RequestTimeout"}
_NETWORK_ERRORS = (*NETWORK_ERRORS, exceptions.FlexibleChecksumError)


class BucketSettings(pydantic.BaseModel):
    """Where a bucket is, and how to log in to it."""

    bucket: str = pydantic.Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$")
    endpoint_url: Url | None = None
    region: str | None = pydantic.Field(None, pattern=r"^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$")
    access_key_id: str | None = None
    secret_access_key: pydantic.SecretStr | None = None
    addressing_style: Literal["auto", "path", "virtual"] = "auto"
    timeout_seconds: TimeoutSeconds = 30

    @pydantic.model_validator(mode="after")
    def _whole_login(self) -> Self:
        if (self.access_key_id is None) != (self.secret_access_key is None):
            raise ValueError("set both ACCESS_KEY_ID and SECRET_ACCESS_KEY, or neither")
        return self

    @pydantic.model_validator(mode="after")
    def _addressable(self) -> Self:
        if is_directory_bucket(self.bucket) and self.addressing_style == "path" and not self.endpoint_url:
            raise ValueError("a directory bucket cannot be addressed by path; unset ADDRESSING_STYLE")
        return self


@dataclass(frozen=True)
class StoredObject:
    """An object as it was read."""

    body: bytes
    etag: str


class Bucket:
    """A client of one bucket, which connects on first use and never retries."""

    def __init__(self, settings: BucketSettings) -> None:
        self._settings = settings
        self._name = settings.bucket
        self.is_directory = is_directory_bucket(settings.bucket)
        self._login = AwsLogin()
        if settings.access_key_id and settings.secret_access_key:
            secret = settings.secret_access_key.get_secret_value()
            self._login.session.set_credentials(settings.access_key_id, secret)
        self._keys: Any = None
        self._client: Any = None
        self._connecting = anyio.Lock()
        self._cleanup = AsyncExitStack()

    async def aclose(self) -> None:
        await self._cleanup.aclose()

    async def put(self, key: str, body: bytes, replaces: str | None = None, **details: Any) -> bool:
        """Creates the object, or replaces one with that ETag. Returns False if something else is there."""
        if replaces:
            condition = {"IfMatch": replaces}
        else:
            condition = {"IfNoneMatch": "*"}
        details |= self._checksum(body)
        async with self._calling("write to", "PreconditionFailed", "NoSuchKey") as s3:
            await s3.put_object(Bucket=self._name, Key=key, Body=body, **condition, **details)
            return True
        return False

    async def get(self, key: str) -> StoredObject | None:
        async with self._calling("read from", "NoSuchKey") as s3:
            response = await s3.get_object(Bucket=self._name, Key=key)
            async with response["Body"]:
                return StoredObject(await response["Body"].read(), response["ETag"])
        return None

    async def metadata(self, key: str) -> Mapping[str, str]:
        async with self._calling("read from") as s3:
            response = await s3.head_object(Bucket=self._name, Key=key)
            return {name.lower(): value for name, value in response["Metadata"].items()}

    async def try_listing(self, folder: str) -> None:
        """Raises unless the folder can be listed."""
        async with self._calling("list") as s3:
            await s3.list_objects_v2(Bucket=self._name, Prefix=folder, MaxKeys=1)

    async def last_key(self, folder: str, after: str | None = None) -> str | None:
        """Returns the key that sorts last in a folder, if it sorts after `after`.

        A directory bucket lists in no order, and takes no `after`.
        """
        last = ""
        start = {"StartAfter": after} if after else {}
        while True:
            async with self._calling("list") as s3:
                page = await s3.list_objects_v2(Bucket=self._name, Prefix=folder, **start)
            last = max([last, *(found["Key"] for found in page.get("Contents", []))])
            if not page.get("IsTruncated"):
                return last or None
            start["ContinuationToken"] = page["NextContinuationToken"]

    def _checksum(self, body: bytes) -> dict[str, str]:
        """Returns the checksum for a PUT, which a bucket with Object Lock requires.

        MD5 is the one that every compatible store takes, and that a directory bucket does not.
        """
        if self.is_directory:
            crc = zlib.crc32(body).to_bytes(4)
            return {"ChecksumAlgorithm": "CRC32", "ChecksumCRC32": base64.b64encode(crc).decode()}
        digest = hashlib.md5(body, usedforsecurity=False).digest()
        return {"ContentMD5": base64.b64encode(digest).decode()}

    @asynccontextmanager
    async def _calling(self, action: str, *expected_codes: str) -> AsyncIterator[Any]:
        """Gives the client for one request, and translates its errors.

        One with an expected code only ends the block.
        """
        keys = await self._login.keys()
        self._keys = keys
        try:
            client = self._client or await self._connect()
            # The client's own timeouts cover neither sending a body nor a reply that trickles in.
            with anyio.fail_after(self._settings.timeout_seconds):
                yield client
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "ExpiredToken":
                if self.is_directory and error.operation_name != "CreateSession":
                    raise Transient(
                        "The session with the bucket has expired, and is being renewed."
                    ) from None
                raise await self._login.expired(keys) from None
            if code not in expected_codes:
                raise self._failure(action, error.response) from None
        except UsageError as error:
            raise SetupError(str(error)) from None
        except exceptions.SSLError:
            raise SetupError("TLS to S3 failed. Check the sink's ENDPOINT_URL, and AWS_CA_BUNDLE.") from None
        except _NETWORK_ERRORS as error:
            raise Transient(f"S3 does not answer ({type(error).__name__}).") from None
        except exceptions.BotoCoreError as error:
            raise SetupError(
                f"S3 cannot be used ({type(error).__name__}). Check the AWS credentials and region."
            ) from None

    async def _connect(self) -> Any:
        """Returns the client. It is not made on opening, because that needs the credentials."""
        settings = self._settings
        session = self._login.session
        config = AioConfig(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=settings.timeout_seconds,
            read_timeout=settings.timeout_seconds,
            s3={"addressing_style": settings.addressing_style},
            request_checksum_calculation="when_required",  # not every compatible store takes the newer ones
            warm_up_loader_caches=True,  # reads botocore's models in a thread
        )
        async with self._connecting:
            if self._client is None:
                if not settings.endpoint_url:
                    require_plain_endpoint(session, "s3")
                client = session.create_client(
                    "s3",
                    endpoint_url=settings.endpoint_url,
                    region_name=settings.region or region_of(session),
                    config=config,
                )
                self._client = await self._cleanup.enter_async_context(client)
                self._client.meta.events.register("before-sign.s3", self._sign_with_our_keys)
        return self._client

    def _sign_with_our_keys(self, request: Any, **_: Any) -> None:
        """For a directory bucket these keys sign only CreateSession. The session's own sign the rest."""
        sign_with(self._keys, request)

    def _failure(self, action: str, response: Any) -> TailraceError:
        code = response.get("Error", {}).get("Code")
        problem = f"Cannot {action} the bucket {self._name} ({code})."
        if code in _TRANSIENT_CODES or is_transient(response["ResponseMetadata"]["HTTPStatusCode"]):
            return Transient(problem)
        if code == "NoSuchBucket":
            return SetupError(f"{problem} Create it, or correct the sink's BUCKET.")
        if self.is_directory:
            return SetupError(f"{problem} The sink needs s3express:CreateSession on it, to read and write.")
        return SetupError(f"{problem} The sink needs s3:ListBucket, s3:GetObject and s3:PutObject on it.")
