"""What a driver's error means.

Neptune gives every error the same code, so there the message decides. A message can go on to quote an item,
so only its first words count, and none of it is passed on. Neptune documents the few errors that may pass.
The rest are open-ended, such as its parser's, so one that is not listed here needs a person.
"""

import re
import ssl
from dataclasses import dataclass

from neo4j import exceptions

from tailrace.errors import SetupError, TailraceError, Transient


@dataclass(frozen=True)
class Cause:
    """One kind of failure: how to tell it, and what to do about it."""

    says: str
    codes: tuple[str, ...] = ()  # parts of other servers' codes
    messages: tuple[str, ...] = ()  # patterns for the start of Neptune's message
    raises: type[TailraceError] = Transient
    attempts: int = 1  # before it is raised
    reconnects: bool = False


CONFLICT = Cause(
    "a transaction lost a race with another.",
    codes=("Deadlock", "Transaction.Outdated"),
    messages=(
        "ConcurrentModification",
        "Operation failed due to conflicting concurrent operations",
        "The request processing did not succeed due to a modification conflict",
        # Neptune has no constraints but its own, and only a concurrent change breaks those.
        "ConstraintViolation",
        "The query engine discovered, during the execution of",
    ),
    attempts=8,
)
_READ_ONLY = Cause(
    "the server is read-only. Unless it is failing over, set URL to the writer's endpoint.",
    codes=("NotALeader", "ReadOnly"),
    messages=(
        "ReadOnlyViolation",
        "openCypher update attempted on a read-only replica",
        "The request is rejected because it violates some read-only restriction",
    ),
    attempts=2,
    reconnects=True,  # after a failover, an open connection still leads to the former writer
)
_EXPIRED = Cause(
    "the login has expired. If that lasts, check this machine's clock and its credentials.",
    codes=("TokenExpired", "AuthorizationExpired"),
    messages=(
        "Signature (expired|not yet current)",
        "The security token included in the request (is|has) expired",
        "ExpiredToken",
        "Invalid authentication parameters",
    ),
    attempts=2,
    reconnects=True,  # which signs again
)
_THROTTLED = Cause(
    "the server is throttling requests.",
    messages=(
        "Throttling",
        "TooManyRequests",
        "QueryLimitExceeded",
        "Rate (of requests exceeds|exceeded)",
        "Max number of requests? ha(ve|s) breached",
        "Max connection limit",
    ),
)
_OUT_OF_MEMORY = Cause(
    "the server ran out of memory. If that lasts, lower PUBLISH_ROWS or use a larger instance.",
    codes=("OutOfMemory", "MemoryLimit"),
    messages=("MemoryLimitExceeded", r"Operation terminated \(out of memory"),
)
_TIMED_OUT = Cause(
    "a statement timed out. If that lasts, lower PUBLISH_ROWS or raise the server's query timeout.",
    codes=("TimedOut",),
    messages=(
        "TimeLimitExceeded",
        r"Operation terminated \(deadline exceeded",
        "The request processing timed out",
        "A timeout occurred",
    ),
)
_DENIED = Cause(
    "access was denied. Check its credentials and their rights.",
    codes=(".Security.", "AccessDenied", "Auth"),
    messages=(
        "AccessDenied",
        "Access denied",
        "Authentication or authorization failure",
        r"User:? \S+ is not authorized",
        "(The )?user does not have access",
        "(There is )?no token",
        "Missing Authentication Token",
        "The security token included in the request is invalid",
        "The request signature we calculated does not match",
        "Credential should be scoped to",
    ),
    raises=SetupError,
)
_REFUSED = Cause(
    "the server refused a statement. Check its version, the database setting and any constraints.",
    codes=("DatabaseNotFound", "Syntax", "Malformed", "Unsupported", "Constraint"),
    messages=(
        "MalformedQuery",
        "UnsupportedOperation",
        "(Invalid|Missing)Parameter",
        "Invalid (input|operation)",
        r"Variable `\w+` not defined",
        r"[\w ()]{0,60}operation/feature unsupported",
        "Can ?not delete node",
        "Expected (a|map)",
        "Property value must be a simple literal",
        "Request size exceeds",
    ),
    raises=SetupError,
)
_FAILED = Cause(
    "the server failed. See its log.",
    messages=(
        "InternalFailure|FailureByQuery|CancelledByUser|ClientTimeout",
        "Operation terminated",
        "The request processing (has failed|was cancelled|did not succeed)",
        "Database reset is in progress",
        "Connection is closed",
    ),
    attempts=CONFLICT.attempts,  # it may be a conflict
)
_KEEPS_REFUSING = Cause(
    "the server refused a statement every time. See its log, and check its version and any constraints.",
    raises=SetupError,
    attempts=CONFLICT.attempts,
)
_UNTRUSTED = Cause(
    "the server's certificate is not trusted. Check URL's host, or name its authority in SSL_CERT_FILE.",
    raises=SetupError,
)
_INCOMPATIBLE = Cause(
    "the server's version of Bolt does not fit. Check URL's port and the database setting.", raises=SetupError
)
_UNREACHABLE = Cause("the server is busy or out of reach. If that lasts, check URL and its scheme.")

# The first that fits is taken: an expired login, say, also has the code of a denial.
_CAUSES = (CONFLICT, _READ_ONLY, _EXPIRED, _THROTTLED, _OUT_OF_MEMORY, _TIMED_OUT, _DENIED, _REFUSED, _FAILED)
_REFUSAL_CODES = ("BoltProtocol.", "Neo.ClientError.")  # Neptune's, and those that blame the client
_WRAPPER = re.compile(r"""["']?(Unexpected server exception:? ["']?)?""")
_EXCEPTION_NAME = re.compile(r"(\w+Exception:? )?")
_READ_CHARACTERS = 2500  # an ARN can have 2,048


def cause_of(error: Exception) -> Cause:
    """Returns the kind of failure that an error of the driver's stands for."""
    if isinstance(error, exceptions.WriteServiceUnavailable):  # the driver's own name for NotALeader
        return _READ_ONLY
    if isinstance(error, exceptions.ConfigurationError):
        return _INCOMPATIBLE
    if not isinstance(error, exceptions.Neo4jError):
        return _UNTRUSTED if _is_bad_certificate(error) else _UNREACHABLE
    code = error.code or ""
    for cause in _CAUSES:
        if any(part in code for part in cause.codes):
            return cause
    message = _without(_WRAPPER, (error.message or "")[:_READ_CHARACTERS])
    # The words after an exception's name say more: an expired signature is an AccessDeniedException too.
    if known := _by_start(_without(_EXCEPTION_NAME, message)) or _by_start(message):
        return known
    return _KEEPS_REFUSING if code.startswith(_REFUSAL_CODES) else _FAILED


def failure(sink: str, error: Exception) -> TailraceError:
    """Returns the error to raise in place of the driver's."""
    code = type(error).__name__
    if isinstance(error, exceptions.Neo4jError) and error.code:
        code = error.code
    cause = cause_of(error)
    return cause.raises(f"Graph sink {sink} ({code}): {cause.says}")


def _is_bad_certificate(error: BaseException) -> bool:
    while error.__cause__:
        error = error.__cause__
    return isinstance(error, ssl.SSLCertVerificationError)


def _by_start(message: str) -> Cause | None:
    for cause in _CAUSES:
        if any(re.match(pattern, message, re.IGNORECASE) for pattern in cause.messages):
            return cause
    return None


def _without(prefix: re.Pattern[str], message: str) -> str:
    return prefix.sub("", message, count=1)
