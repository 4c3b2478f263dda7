"""Settings that the sinks which speak HTTP have in common."""

import base64
import ssl
from typing import Annotated, Self
from urllib.parse import SplitResult, urlsplit

import anyio.to_thread
import pydantic

from tailrace.errors import UsageError
from tailrace.sinks.settings import TimeoutSeconds

_URL_FORM = "must look like http://host:port or https://host"


def _http_url(url: str) -> str:
    """Returns a server's URL with no slash at its end. Raises `ValueError` for anything else."""
    parts = _split(url)
    if parts.query or parts.fragment:
        raise ValueError(_URL_FORM)
    return url.rstrip("/")


def _exact_url(url: str) -> str:
    """Returns a URL as it is, with any path and query. Raises `ValueError` unless it can be sent so."""
    _split(url)
    if "#" in url:
        raise ValueError("must hold no #, since what follows that is never sent; write it as %23")
    return url


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")  # which refuses an empty or overlong label
        names_server = parts.scheme in ("http", "https") and host and parts.port != 0
    except ValueError:
        names_server = False
    if not names_server:
        raise ValueError(_URL_FORM)
    if " " in url or not _is_printable_ascii(url):
        raise ValueError(f"{_URL_FORM}, in ASCII with no space or line break")
    if "@" in parts.netloc:
        raise ValueError("must hold no credentials, which have settings of their own")
    return parts


def _header_safe(token: pydantic.SecretStr) -> pydantic.SecretStr:
    if not _is_printable_ascii(token.get_secret_value()):
        raise ValueError("must be printable ASCII, without a line break")
    return token


def _is_printable_ascii(text: str) -> bool:
    return text.isascii() and text.isprintable()


Url = Annotated[str, pydantic.AfterValidator(_http_url)]
ExactUrl = Annotated[str, pydantic.AfterValidator(_exact_url)]
Token = Annotated[pydantic.SecretStr, pydantic.AfterValidator(_header_safe)]


class Endpoint(pydantic.BaseModel):
    """Where an HTTP server is, and how to log in to it."""

    url: Url
    username: str | None = None
    password: pydantic.SecretStr | None = None
    ca_file: pydantic.FilePath | None = None
    timeout_seconds: TimeoutSeconds = 30

    @pydantic.model_validator(mode="after")
    def _whole_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("set both USERNAME and PASSWORD, or neither")
        if self.username and ":" in self.username:
            raise ValueError("USERNAME must hold no colon, which HTTP takes for its end")
        try:
            self.headers()
        except UnicodeEncodeError:
            raise ValueError("USERNAME and PASSWORD must be UTF-8") from None
        return self

    def headers(self) -> dict[str, str]:
        """Returns the headers that carry the credentials."""
        if self.password is None:
            return {}
        login = f"{self.username}:{self.password.get_secret_value()}"
        return {"authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}

    async def tls(self) -> ssl.SSLContext | None:
        """Returns the TLS context, or None for plain HTTP."""
        if urlsplit(self.url).scheme != "https":
            return None
        try:
            return await anyio.to_thread.run_sync(lambda: ssl.create_default_context(cafile=self.ca_file))
        except OSError:
            raise UsageError("The sink's CA_FILE is not a readable file of PEM certificates.") from None


class TokenEndpoint(Endpoint):
    """An endpoint that may take a bearer token in place of a password."""

    token: Token | None = None

    @pydantic.model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.token and self.username:
            raise ValueError("set TOKEN or USERNAME, not both")
        return self

    def headers(self) -> dict[str, str]:
        if self.token:
            return {"authorization": f"Bearer {self.token.get_secret_value()}"}
        return super().headers()


def is_transient(status: int) -> bool:
    """Returns whether a request that got this HTTP status may succeed later."""
    return status in (408, 429) or (status >= 500 and status != 501)
