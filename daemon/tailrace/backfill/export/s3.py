"""Reading from S3. An object is read in ranges, so a failed call repeats little and no connection idles."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Protocol, TypeVar

import anyio
import structlog
from aiobotocore.config import AioConfig
from botocore import exceptions
from botocore.parsers import ResponseParserError

from tailrace import backoff
from tailrace.dynamo.endpoints import require_plain_endpoint
from tailrace.dynamo.region import region_of
from tailrace.errors import SetupError, TailraceError, Transient, UsageError
from tailrace.sinks.aws_login import NETWORK_ERRORS, AwsLogin, sign_with
from tailrace.sinks.endpoint import is_transient
from tailrace.tasks import monotonic

log = structlog.get_logger()

T = TypeVar("T")

RANGE_BYTES = 1 << 20

_PATIENCE_SECONDS = 60
_CALL_SECONDS = 25  # so that a call that hangs is tried again within the patience
_MOST_CONNECTIONS = 64
_QUIET_RETRIES = 5  # how many pass between two warnings
_PASSING = re.compile(r"Throttl|RequestTimeout|KMSInternal")
_ABOUT_KMS = re.compile(r"\bKMS\b|\bkms:")
_ABOUT_REGION = ("PermanentRedirect", "AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_PLAIN_CODE = re.compile(r"[A-Za-z0-9._]{1,80}")


class NoSuchObject(SetupError):
    """The bucket has no object with this key."""


class Denied(SetupError):
    """A call that is not allowed. To a caller that may not list, S3 says so of a missing object too."""


class FolderPage(NamedTuple):
    """One page of a listing."""

    folders: list[str]  # whole prefixes, each with its last slash
    token: str | None  # where the next page starts


class ObjectStore(Protocol):
    """What makes one attempt at a call to S3, or to a stand-in. It raises `Transient` or `SetupError`."""

    async def read(self, bucket: str, key: str, start: int, size: int) -> bytes:
        """Returns so many bytes of an object, or fewer at its end. Raises `NoSuchObject`."""
        ...

    async def folders(self, bucket: str, prefix: str, token: str | None) -> FolderPage:
        """Lists the folders directly under a prefix."""
        ...


@dataclass(frozen=True)
class S3:
    """Calls to a store, retried while they fail transiently."""

    store: ObjectStore
    patience: float = _PATIENCE_SECONDS  # seconds of failure after which a call gives up
    is_emulated: bool = False  # it is reached without TLS, so it is not AWS's

    async def read(self, bucket: str, key: str, start: int = 0, size: int = RANGE_BYTES) -> bytes:
        return await self._retried(partial(self.store.read, bucket, key, start, size))

    async def ranges(self, bucket: str, key: str) -> AsyncGenerator[bytes, None]:
        """Yields a whole object, a range at a time."""
        for start in count(0, RANGE_BYTES):
            data = await self.read(bucket, key, start, RANGE_BYTES)
            yield data
            if len(data) < RANGE_BYTES:
                return

    async def folders(self, bucket: str, prefix: str, token: str | None = None) -> FolderPage:
        return await self._retried(partial(self.store.folders, bucket, prefix, token))

    async def _retried(self, attempt: Callable[[], Awaitable[T]]) -> T:
        started = monotonic()
        retries = 0
        while True:
            try:
                return await attempt()
            except Transient as error:
                if monotonic() - started > self.patience:
                    raise
                if retries and retries % _QUIET_RETRIES == 0:
                    log.warning("retrying", operation="S3", attempts=retries, reason=str(error))
            await anyio.sleep(backoff.delay(retries))
            retries += 1


class _AwsStore:
    """The `ObjectStore` on botocore's client, which follows a bucket to its region."""

    def __init__(self, client: Any, login: AwsLogin) -> None:
        self._client = client
        self._login = login
        self._keys: Any = None
        client.meta.events.register("before-sign.s3", self._sign_with_our_keys)

    async def read(self, bucket: str, key: str, start: int, size: int) -> bytes:
        async with self._calling("read", bucket, key):
            try:
                wanted = f"bytes={start}-{start + size - 1}"
                response = await self._client.get_object(Bucket=bucket, Key=key, Range=wanted)
            except exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 416:  # it ends before `start`
                    return b""
                raise
            async with response["Body"]:
                is_whole = response["ResponseMetadata"]["HTTPStatusCode"] == 200  # it has ignored the range
                return await _part_of(response["Body"], start if is_whole else 0, size)

    async def folders(self, bucket: str, prefix: str, token: str | None) -> FolderPage:
        start = {"ContinuationToken": token} if token else {}
        async with self._calling("list", bucket, prefix):
            page = await self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, Delimiter="/", **start)
        folders = [folder["Prefix"] for folder in page.get("CommonPrefixes", [])]
        return FolderPage(folders, page.get("NextContinuationToken"))

    @asynccontextmanager
    async def _calling(self, action: str, bucket: str, key: str) -> AsyncIterator[None]:
        """Translates the errors of one request."""
        keys = self._keys = await self._login.keys()
        problem = f"cannot {action} s3://{bucket}/{key}"
        try:
            with anyio.fail_after(_CALL_SECONDS):  # botocore's own limits are for each read
                yield
        except exceptions.ClientError as error:
            if error.response.get("Error", {}).get("Code") == "ExpiredToken":
                raise await self._login.expired(keys) from None
            raise _failure(problem, error.response) from None
        except exceptions.SSLError:
            raise SetupError(f"{problem}: TLS failed; check AWS_ENDPOINT_URL_S3 and AWS_CA_BUNDLE") from None
        except (*NETWORK_ERRORS, ResponseParserError) as error:
            raise Transient(
                f"{problem}: no whole answer ({type(error).__name__}); "
                "check the network, and AWS_ENDPOINT_URL or AWS_ENDPOINT_URL_S3"
            ) from None
        except exceptions.BotoCoreError as error:
            raise SetupError(
                f"{problem} ({type(error).__name__}); check the URI, the AWS credentials and the region"
            ) from None

    def _sign_with_our_keys(self, request: Any, **_: Any) -> None:
        sign_with(self._keys, request)


async def _part_of(body: Any, start: int, size: int) -> bytes:
    """Returns so many bytes of a reply, or fewer at its end. It holds no more than that."""
    part = bytearray()
    while len(part) < size and (data := await body.read(RANGE_BYTES)):
        part += data[start : start + size - len(part)]
        start = max(0, start - len(data))
    return bytes(part)


def _failure(problem: str, response: Any) -> TailraceError:
    """S3's own message can quote a session token, so only its code is passed on."""
    details = response.get("Error", {})
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    code = details.get("Code") or ""
    problem += f" ({code if _PLAIN_CODE.fullmatch(code) else status})"
    if is_transient(status) or _PASSING.search(code):
        return Transient(f"{problem}; try again later")
    if status == 404 and code != "NoSuchBucket":
        return NoSuchObject(f"{problem}; check the URI")
    if code == "NoSuchBucket":
        return SetupError(f"{problem}; check the bucket's name")
    if _ABOUT_KMS.search(f"{code} {details.get('Message')}"):
        return SetupError(
            f"{problem}, for its KMS key; check that the key is enabled, and grant the policy that "
            "`tailrace iam --from-export S3_URI --kms-key ARN` prints"
        )
    if code == "InvalidObjectState":
        return SetupError(f"{problem}, since it is archived; restore it, or export the table again")
    if code in _ABOUT_REGION:
        return SetupError(f"{problem}; the bucket is in another region, so check AWS_ENDPOINT_URL_S3")
    if code == "AccessDenied":
        return Denied(
            f"{problem}; check that it exists, and grant the policy that `tailrace iam --from-export S3_URI` "
            "prints. A bucket of another account must allow it too"
        )
    return SetupError(f"{problem}; check the AWS credentials, and AWS_ENDPOINT_URL or AWS_ENDPOINT_URL_S3")


@asynccontextmanager
async def open_s3(patience: float = _PATIENCE_SECONDS) -> AsyncIterator[S3]:
    """Opens a client, with the region, endpoint and credentials of the SDK's usual chain."""
    login = AwsLogin()
    session = login.session
    require_plain_endpoint(session, "s3")
    await login.keys()  # or the client would look for them, and raise what their source does
    config = AioConfig(
        retries={"mode": "standard", "total_max_attempts": 1},
        max_pool_connections=_MOST_CONNECTIONS,
        response_checksum_validation="when_required",  # a range has none, and the manifest has the file's
        warm_up_loader_caches=True,  # reads botocore's models in a thread
    )
    async with AsyncExitStack() as stack:
        try:
            opening = session.create_client("s3", region_name=region_of(session), config=config)
            client = await stack.enter_async_context(opening)
        except (ValueError, exceptions.BotoCoreError) as error:
            raise UsageError(
                f"the AWS configuration for S3 cannot be used ({type(error).__name__}); "
                "check AWS_ENDPOINT_URL_S3, and the profile's s3 settings"
            ) from None
        yield S3(_AwsStore(client, login), patience, client.meta.endpoint_url.startswith("http://"))
