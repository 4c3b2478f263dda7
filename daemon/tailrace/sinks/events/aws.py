"""Calls to SQS, SNS and EventBridge, and what their errors mean.

A service's own message can quote an event or a session token, so only its code is passed on.
"""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import anyio
import pydantic
from aiobotocore.config import AioConfig
from aiobotocore.httpsession import AIOHTTPSession
from botocore import exceptions
from botocore.parsers import ResponseParserError

from tailrace.dynamo.endpoints import require_plain_endpoint
from tailrace.dynamo.region import region_of
from tailrace.errors import BadRecord, SetupError, Transient, UsageError
from tailrace.sinks.aws_login import NETWORK_ERRORS, AwsLogin, sign_with
from tailrace.sinks.endpoint import Url, is_transient
from tailrace.sinks.events.addresses import Address
from tailrace.sinks.events.channel import Channel, Failure
from tailrace.sinks.events.envelope import Event
from tailrace.sinks.events.sink import EventSettings
from tailrace.sinks.settings import TimeoutSeconds

# What botocore raises for a reply that is not the service's.
_PARSING_ERRORS = (ResponseParserError, LookupError, ValueError, TypeError, AttributeError)

# Each service spells its codes in its own way, and SQS in two.
_PASSING = re.compile(r"Throttl|^Internal|ServiceUnavailable|RequestTimeout|KMS\.?Internal", re.IGNORECASE)
_ABOUT_KEY = re.compile(r"^KMS", re.IGNORECASE)
_MISSING = re.compile(r"NonExistent|DoesNotExist|NotFound")
_DENIED = re.compile(r"AccessDenied|Authoriz")
_ABOUT_CONTENT = re.compile(r"BatchRequestTooLong|InvalidMessageContents|MalformedDetail|^413$")
_INVALID = re.compile(r"InvalidParameter|ParameterValueInvalid|InvalidArgument|Validation")
_SAYS_TOO_LARGE = re.compile(r"too (long|large)|shorter than|size", re.IGNORECASE)
_PLAIN_CODE = re.compile(r"[A-Za-z0-9._]{1,80}")


class AwsSettings(EventSettings):
    """The settings that the three sinks on AWS share."""

    endpoint_url: Url | None = None
    region: str | None = pydantic.Field(None, pattern=r"^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$")
    timeout_seconds: TimeoutSeconds = 30

    @property
    @abstractmethod
    def address(self) -> Address: ...

    @pydantic.model_validator(mode="after")
    def _one_region(self) -> Self:
        if self.region and self.address.region not in (None, self.region):
            raise ValueError("REGION is not the region that the URL or ARN names; leave REGION out")
        return self


class _NoRedirects(AIOHTTPSession):  # type: ignore[misc]
    """aiobotocore would follow one, and so give the events and the session token to another server."""

    async def send(self, request: Any) -> Any:
        response = await super().send(request)
        if 300 <= response.status_code < 400:
            raise SetupError(
                f"The AWS endpoint answered HTTP {response.status_code}. Redirects are not followed: "
                "set the sink's ENDPOINT_URL to the final address."
            )
        return response

    async def _get_session(self, proxy_url: str | None) -> Any:
        session = await super()._get_session(proxy_url)
        return SimpleNamespace(request=partial(session.request, allow_redirects=False))


class AwsChannel(Channel):
    """A channel through one AWS service. It connects on first use."""

    service: str  # as botocore calls it
    kind: str  # of the destination
    setting: str  # the one that names the destination
    events_per_request = 10

    def __init__(self, settings: AwsSettings) -> None:
        self.name = f"the {self.kind} {settings.address.name}"
        self._settings = settings
        self._login = AwsLogin()
        self._keys: Any = None
        self._client: Any = None
        self._connecting = anyio.Lock()
        self._cleanup = AsyncExitStack()

    async def aclose(self) -> None:
        await self._cleanup.aclose()

    async def call(self, operation: str, **parameters: Any) -> Any:
        """Returns the reply. Raises `BadRecord` if the request is refused for its size or its content."""
        keys = self._keys = await self._login.keys()
        try:
            client = self._client or await self._connect()
            return await self._request(client, operation, parameters)
        except exceptions.ClientError as error:
            details = error.response.get("Error", {})
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = details.get("Code") or str(status)
            if code.startswith("ExpiredToken"):
                raise await self._login.expired(keys) from None
            too_large = _INVALID.search(code) and _SAYS_TOO_LARGE.search(details.get("Message") or "")
            at_fault = status == 413 or bool(too_large)
            raise self._failure(code, may_pass=is_transient(status), is_events_fault=at_fault) from None
        except UsageError as error:
            raise SetupError(str(error)) from None
        except exceptions.SSLError:
            raise SetupError(f"TLS to {self.name} failed. Check the endpoint, and AWS_CA_BUNDLE.") from None
        except NETWORK_ERRORS as error:
            raise Transient(f"No answer from {self.name} ({type(error).__name__}).") from None
        except exceptions.NoRegionError:
            raise SetupError(f"No region is set for {self.name}. Set the sink's REGION.") from None
        except exceptions.BotoCoreError as error:
            raise SetupError(
                f"Cannot use {self.name} ({type(error).__name__}). Check the AWS credentials and region."
            ) from None

    async def ask(self, operation: str, **parameters: Any) -> Any:
        """Makes a call that carries no event, so that none can be at fault."""
        try:
            return await self.call(operation, **parameters)
        except BadRecord:
            raise self.garbled() from None

    def entry_failure(self, code: str, is_senders_fault: bool = True) -> Failure:
        """Returns what it means that one entry of a request failed."""
        return self._failure(code, may_pass=not is_senders_fault, is_events_fault=bool(_INVALID.search(code)))

    def garbled(self) -> Transient:
        return Transient(
            f"The reply for {self.name} is not whole, or not from AWS. If that lasts, check the endpoint."
        )

    async def _request(self, client: Any, operation: str, parameters: Mapping[str, Any]) -> Any:
        try:
            with anyio.fail_after(self._settings.timeout_seconds):  # botocore's own limits are for each read
                return await getattr(client, operation)(**parameters)
        except _PARSING_ERRORS:
            raise self.garbled() from None

    def _failure(self, code: str, *, may_pass: bool, is_events_fault: bool) -> Failure:
        """An error that is not known to be an event's own pauses, and so makes no dead letters."""
        shown = code if _PLAIN_CODE.fullmatch(code) else "an unknown error"
        problem = f"Cannot send to {self.name} ({shown})."
        if _PASSING.search(code):
            return Transient(problem)
        if _ABOUT_KEY.search(code):
            return SetupError(
                f"{problem} Check that its KMS key is enabled, and in `tailrace iam --kms-key`."
            )
        if _MISSING.search(code):
            return SetupError(f"{problem} Create it, or correct the sink's {self.setting}.")
        if _DENIED.search(code):
            return SetupError(f"{problem} Grant the policy that `tailrace iam` prints.")
        if may_pass:
            return Transient(problem)
        if is_events_fault or _ABOUT_CONTENT.search(code):
            return BadRecord(f"The event is too large or not valid for {self.name} ({shown}).")
        return SetupError(f"{problem} Check the AWS credentials, the endpoint and the sink's {self.setting}.")

    async def _connect(self) -> Any:
        """Returns the client. It is not made on opening, because that needs the credentials."""
        settings = self._settings
        session = self._login.session
        config = AioConfig(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=settings.timeout_seconds,
            read_timeout=settings.timeout_seconds,
            max_pool_connections=settings.concurrency + 1,  # one is for descriptions
            warm_up_loader_caches=True,  # reads botocore's models in a thread
            http_session_cls=_NoRedirects,
        )
        async with self._connecting:
            if self._client is None:
                if not settings.endpoint_url:
                    require_plain_endpoint(session, self.service)
                client = session.create_client(
                    self.service,
                    endpoint_url=settings.endpoint_url,
                    region_name=settings.address.region or settings.region or region_of(session),
                    config=config,
                )
                try:
                    self._client = await self._cleanup.enter_async_context(client)
                except ValueError:
                    raise SetupError(
                        f"The endpoint or the region for {self.name} is not valid. A host's name may have "
                        "only letters, digits, hyphens and dots."
                    ) from None
                self._client.meta.events.register("before-sign", self._sign_with_our_keys)
        return self._client

    def _sign_with_our_keys(self, request: Any, **_: Any) -> None:
        sign_with(self._keys, request)


class MessageChannel(AwsChannel):
    """What SQS and SNS have in common: a batch of messages, of which each succeeds or fails by its id."""

    def __init__(self, settings: AwsSettings) -> None:
        super().__init__(settings)
        self.ordered = settings.address.is_fifo

    def entries(self, events: Sequence[Event], body_field: str) -> list[dict[str, str]]:
        entries = []
        for number, event in enumerate(events):
            entry = {"Id": str(number), body_field: event.body}
            if self.ordered:
                entry |= {"MessageGroupId": event.group_id, "MessageDeduplicationId": event.deduplication_id}
            entries.append(entry)
        return entries

    def outcomes(self, events: Sequence[Event], reply: Any) -> list[Failure | None]:
        """An event counts as taken only if the reply says so."""
        by_id: dict[str, Failure | None] = {entry.get("Id"): None for entry in reply.get("Successful", [])}
        for entry in reply.get("Failed", []):
            by_id[entry.get("Id")] = self.entry_failure(
                entry.get("Code", ""), entry.get("SenderFault", False)
            )
        return [by_id.get(str(number), self.garbled()) for number in range(len(events))]
