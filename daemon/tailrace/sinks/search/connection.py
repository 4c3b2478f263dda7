"""What the search sink needs of a client, and what a failed request means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

import msgspec
import pydantic

from tailrace.errors import SetupError, TailraceError, Transient
from tailrace.sinks import canonical_json
from tailrace.sinks.endpoint import Endpoint, Token, is_transient
from tailrace.sinks.settings import FlushSeconds

_MAX_REASON_CHARACTERS = 1000
# Amazon's gateway gives these in words alone, with a status that otherwise means "denied" or "invalid".
_THROTTLED = re.compile("request throttled|permissible concurrent requests", re.IGNORECASE)
_DENIED_ACTION = re.compile(r"(?:no permissions for|action) \[((?:indices|cluster):[a-z_/]{1,80})")


class SearchSettings(Endpoint):
    """The settings that OpenSearch and Elasticsearch have in common."""

    api_key: Token | None = None
    alias: str = "{projection}"
    flush_seconds: FlushSeconds = 0
    max_request_bytes: int = pydantic.Field(5_000_000, ge=1_000, le=100_000_000)
    tombstone_days: int = pydantic.Field(7, ge=2, le=3650)

    @pydantic.model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.api_key and self.username:
            raise ValueError("set API_KEY or USERNAME, not both")
        return self

    def headers(self) -> dict[str, str]:
        if self.api_key:
            return {"authorization": f"ApiKey {self.api_key.get_secret_value()}"}
        return super().headers()


@dataclass(frozen=True)
class Reply:
    """The server's answer to a request, or to one action of a bulk request."""

    status: int
    body: Any

    @property
    def ok(self) -> bool:
        return self.status < 300

    @property
    def error(self) -> Mapping[str, Any]:
        if isinstance(self.body, dict) and isinstance(self.body.get("error"), dict):
            error: Mapping[str, Any] = self.body["error"]
            return error
        return {}

    @property
    def error_type(self) -> str:
        """The server's name for the error, or nothing. It is safe to show."""
        name = str(self.error.get("type"))
        if re.fullmatch(r"[a-z_]{1,80}", name):
            return name
        return ""

    @property
    def reason(self) -> str:
        """The server's words for the error, which can quote a document."""
        reason = str(self.error.get("reason"))
        cause = self.error.get("caused_by", {}).get("reason")
        if cause:
            reason += f" ({cause})"
        return reason[:_MAX_REASON_CHARACTERS]

    @property
    def is_throttled(self) -> bool:
        """Whether Amazon's gateway asks for fewer requests. The server's own errors can quote a document."""
        return not self.ok and not self.error_type and bool(_THROTTLED.search(str(self.body)))

    def failure(self, action: str) -> TailraceError:
        """Returns the error for a refusal to do `action`."""
        status = f"HTTP {self.status} {self.error_type}".rstrip()
        problem = f"The search server would not {action} ({status})."
        if is_transient(self.status):
            return Transient(problem)
        if self.is_throttled:
            return Transient(f"{problem} It is throttling requests.")
        if self.error_type == "cluster_block_exception":
            return SetupError(f"{problem} Lift the block on the index; a full disk is a common cause.")
        if self.status == 403 and (denied := _DENIED_ACTION.search(self.reason)):
            return SetupError(
                f"{problem} The sink's role lacks the permission {denied[1]}; see docs/sinks/search.md."
            )
        if self.status in (401, 403):
            return SetupError(f"{problem} Check the sink's credentials and their permissions.")
        return SetupError(f"{problem} Check the sink's URL and the server's log.")

    def require(self, action: str) -> Any:
        """Returns the body of a successful reply, and raises for any other."""
        if not self.ok:
            raise self.failure(action)
        if not isinstance(self.body, dict):
            raise not_a_search_server()
        return self.body


class Connection(Protocol):
    """A client of either server."""

    flat_type: str  # what the client's own server calls a flat field

    async def request(self, method: str, target: str, body: bytes | None = None) -> Reply:
        """Makes one attempt, with exact numbers in the reply. Raises only if there is no usable reply."""
        ...


def media_headers(target: str) -> dict[str, str]:
    """Returns the headers that say what a request to `target` sends and accepts."""
    path, _, _query = target.partition("?")
    sent = "application/x-ndjson" if path.endswith("/_bulk") else "application/json"
    return {"accept": "application/json", "content-type": sent}


def parse_body(body: bytes | str) -> Any:
    """Returns a reply's JSON with exact numbers, or its text if a gateway has sent something else."""
    try:
        return canonical_json.loads(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return body if isinstance(body, str) else body.decode(errors="replace")


def unreachable(error: Exception) -> Transient:
    return Transient(
        f"The search server does not answer ({type(error).__name__}). Is it up, at the sink's URL?"
    )


def untrusted() -> SetupError:
    return SetupError("TLS to the search server failed. Check the URL's scheme and the sink's CA_FILE.")


def not_a_search_server() -> SetupError:
    return SetupError(
        "The reply is not from the expected kind of search server. Check the sink's URL and TYPE."
    )
