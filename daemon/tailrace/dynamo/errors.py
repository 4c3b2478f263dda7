"""The failures that DynamoDB reports, as exceptions."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from tailrace.dynamo.actions import table_of
from tailrace.dynamo.transport import Reply
from tailrace.errors import SetupError, Transient
from tailrace.plan.values import Item

EXPIRED_TOKEN = "ExpiredTokenException"
UNKNOWN_KEY = "UnrecognizedClientException"

_THROTTLES = (
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
    "RequestLimitExceeded",
    "LimitExceededException",
)
_CONFLICTS = ("TransactionConflictException", "ReplicatedWriteConflictException")
_UNFINISHED = ("TransactionInProgressException", "RequestTimeoutException")
_THROTTLED_ACTIONS = ("ProvisionedThroughputExceeded", "ThrottlingError", "RequestLimitExceeded")
_LASTING_CANCELLATIONS = ("ValidationError", "ItemCollectionSizeLimitExceeded")
_FIXES = {
    "AccessDeniedException": "grant the policy that `tailrace iam` prints",
    UNKNOWN_KEY: "check the AWS credentials",
    "InvalidSignatureException": "check the AWS credentials and this host's clock",
    EXPIRED_TOKEN: "these AWS credentials do not refresh, so renew them, or use a role",
    "ResourceNotFoundException": "check the table's name, the region and the endpoint",
}
_ABOUT_KMS = re.compile(r"\bKMS\b|\bkms:")
_ABOUT_A_VALUE = re.compile(
    r"index ?(key|name)|item ?(collection)? ?size|size of|nesting|empty (string|binary) value", re.IGNORECASE
)


class Declined(Transient):
    """An attempt that is known to have had no effect. After any other `Transient`, it may have had one."""


class Throttled(Declined):
    """A request for which there was no capacity."""


class Garbled(Transient):
    """A reply that was damaged on its way, and so says nothing of the request."""

    def __init__(self, operation: str, fault: str) -> None:
        super().__init__(f"the reply to {operation} {fault}; if that lasts, check the endpoint and any proxy")


class ConditionFailed(Exception):
    """A condition failed, so nothing was written. `items` has what was there, by the action's index."""

    def __init__(self, items: dict[int, Item | None]) -> None:
        self.items = items


class ServiceError(SetupError):
    """An error from DynamoDB that no retry will cure."""

    def __init__(self, operation: str, subject: str, code: str, detail: str) -> None:
        self.code = code
        self.detail = detail
        fix = f"; {_FIXES[code]}" if code in _FIXES else ""
        if code == "AccessDeniedException" and _ABOUT_KMS.search(detail):
            fix += ", with the table's key in --kms-key"
        call = f"{operation} on {subject}" if subject else operation
        super().__init__(f"{call} failed with {code}: {detail}{fix}")

    @property
    def item_too_big(self) -> bool:
        return "exceeded the maximum allowed size" in self.detail

    @property
    def refuses_item(self) -> bool:
        """Whether DynamoDB refuses what one item holds: its size, or a value as the key of an index."""
        if self.code.startswith("ItemCollectionSizeLimitExceeded"):
            return True
        return self.code.startswith("Validation") and bool(_ABOUT_A_VALUE.search(self.detail))


class _ThrottlingReason(msgspec.Struct):
    """Which limit a request met, and the ARN of the table or index that has it."""

    reason: str = ""
    resource: str = ""

    def __str__(self) -> str:
        return f"{self.reason} on {self.resource.rpartition(':')[2]}"


class _CancellationReason(msgspec.Struct):
    """What became of one action of a cancelled transaction."""

    Code: str | None = None
    Message: str | None = None
    item: Item | None = msgspec.field(default=None, name="Item")


class _Named(msgspec.Struct):
    """A failed reply, of which only the error's name is decoded."""

    type: str = msgspec.field(default="", name="__type")

    @property
    def code(self) -> str:
        return self.type.rpartition("#")[2]


class _Failure(_Named):
    """The body of a failed reply. Which spelling of a field it has depends on the error."""

    message: str | None = None
    Message: str | None = None
    item: Item | None = msgspec.field(default=None, name="Item")
    CancellationReasons: list[_CancellationReason] = []
    ThrottlingReasons: list[_ThrottlingReason] = []
    throttlingReasons: list[_ThrottlingReason] = []


_decode_code = msgspec.json.Decoder(_Named).decode
_decode_failure = msgspec.json.Decoder(_Failure).decode


def code_in(reply: Reply) -> str:
    """Returns the name of a failed reply's error, or nothing if it has none."""
    try:
        return _decode_code(reply.body).code
    except (msgspec.DecodeError, UnicodeDecodeError):
        return ""


def error_in(reply: Reply, operation: str, request: Mapping[str, Any]) -> Exception:
    """Returns the exception that a failed reply stands for."""
    if reply.status >= 500 or reply.status == 408:
        return Transient(f"{operation} got HTTP {reply.status}")
    if reply.status == 429:
        return Throttled(f"{operation} got HTTP {reply.status}")
    try:
        failure = _decode_failure(reply.body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        if reply.status == 400 and reply.body[:1] in (b"", b"{"):
            return Garbled(operation, "is not whole JSON")
        return SetupError(
            f"{operation} got HTTP {reply.status} from something other than DynamoDB; check the endpoint"
        )
    code = failure.code
    if code == "ConditionalCheckFailedException":
        return ConditionFailed({0: failure.item or None})
    if code == "TransactionCanceledException":
        return _cancellation(failure.CancellationReasons, operation, request)
    if code == "LimitExceededException" and operation == "CreateTable":
        # Too many tables are being created, which passes, or the account has its quota, which no wait ends.
        return Declined(f"{operation} got {code}")
    if code in _THROTTLES:
        reasons = ", ".join(map(str, failure.ThrottlingReasons + failure.throttlingReasons))
        return Throttled(f"{operation} got {code}: {reasons}".removesuffix(": "))
    if code in _CONFLICTS:
        return Declined(f"{operation} got {code}")
    if code in _UNFINISHED:
        return Transient(f"{operation} got {code}")
    message = failure.message or failure.Message or ""
    # A signature error goes on to quote the request, session token and all.
    first_line = message.partition("\n")[0]
    return ServiceError(operation, request.get("TableName", ""), code, first_line)


def _cancellation(
    reasons: list[_CancellationReason], operation: str, request: Mapping[str, Any]
) -> Exception:
    """Returns the exception for a cancelled transaction, which gives a reason for each of its actions."""
    # Throttles come first, since the condition of a throttled action, such as a guard, was not evaluated.
    for reason, action in zip(reasons, request.get("TransactItems", ()), strict=False):
        if reason.Code in _THROTTLED_ACTIONS:
            as_sent = msgspec.json.decode(msgspec.json.encode(action))  # it may be JSON already
            throttled = f"table/{table_of(as_sent)}"
            if "global secondary index" in (reason.Message or ""):
                throttled = f"an index of {throttled}"
            return Throttled(f"{operation} was cancelled by a throttle: {reason.Code} on {throttled}")
    failed = {
        index: reason.item or None
        for index, reason in enumerate(reasons)
        if reason.Code == "ConditionalCheckFailed"
    }
    if failed:
        return ConditionFailed(failed)
    for reason in reasons:
        if reason.Code in _LASTING_CANCELLATIONS:
            return ServiceError(operation, "", reason.Code, reason.Message or "")
    return Declined(f"{operation} was cancelled by a conflict")
