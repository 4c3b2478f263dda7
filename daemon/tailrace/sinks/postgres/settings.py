"""The PostgreSQL sink's settings. No message here quotes the URL, or any part of it."""

import re
from typing import Annotated, Literal, Self

import psycopg
import pydantic
from psycopg.conninfo import conninfo_to_dict

from tailrace.sinks.postgres.quoting import NAME_RULE, is_name
from tailrace.sinks.settings import FlushSeconds, TimeoutSeconds

_URL_FORM = (
    "must look like postgresql://user:password@host:5432/database, with any of @ / ? % or a space in the "
    "password percent-encoded, or like host=... user=... password='...'"
)
_WRONG_START = "must start with postgresql:// or postgres://, with no quotes around it and no driver's name"
_UNKNOWN_PARAMETER = (
    "has a parameter that libpq does not know. Leave out those of other drivers, such as pgbouncer and "
    "schema; the sink has a setting SCHEMA"
)
_SECRETS = ("password", "sslpassword")
_RDS_HOST = re.compile(r".+\.(?P<region>[a-z]{2}(?:-[a-z]+)+-\d+)\.rds\.amazonaws\.com(?:\.cn)?")
# The URL overrides these. PgBouncer takes all of them: only the first is sent to the server.
_DEFAULTS = {
    "fallback_application_name": "tailrace",
    "target_session_attrs": "read-write",  # of several hosts, the primary
    "connect_timeout": "10",  # for each host, so that a dead one leaves time for the next
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",  # keepalives wait while something that was sent is unacknowledged
}


def _parse(url: str) -> dict[str, str]:
    """Returns libpq's parameters. Raises `ValueError` if the URL is malformed."""
    if re.match(r"(?!postgres(ql)?://)[^=]*?://", url):
        raise ValueError(_WRONG_START)
    try:
        parameters = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError) as error:
        is_unknown = str(error).startswith("invalid URI query parameter")
        raise ValueError(_UNKNOWN_PARAMETER if is_unknown else _URL_FORM) from None
    if "\0" in url or not url.strip() or _misplaces_password(url, parameters):
        raise ValueError(_URL_FORM)
    return parameters


def _misplaces_password(url: str, parameters: dict[str, str]) -> bool:
    """Returns whether libpq has taken some of a password for a host, port, user or database.

    It accepts such a URL. psycopg would then log those parts, and look the host up in DNS.
    """
    has_at_sign_in_path = re.match(r"postgres(ql)?://[^/]*/[^?]*@", url)
    hosts = parameters.get("host", "").split(",")
    public = [value for key, value in parameters.items() if key not in _SECRETS]
    return bool(
        has_at_sign_in_path
        or any("@" in host[1:] and not host.startswith("/") for host in hosts)
        or not re.fullmatch(r"([0-9]{0,5},)*[0-9]{0,5}", parameters.get("port", ""))
        or any(re.search(r"(?i)password\s*=|://", value) for value in public)
    )


def _connection_string(url: pydantic.SecretStr) -> pydantic.SecretStr:
    _parse(url.get_secret_value())
    return url


def _password(password: pydantic.SecretStr) -> pydantic.SecretStr:
    if re.search("[\0\ud800-\udfff]", password.get_secret_value()):
        raise ValueError("must be UTF-8, without NUL")
    return password


def _name(name: str) -> str:
    if not is_name(name):
        raise ValueError(NAME_RULE)
    return name


class Settings(pydantic.BaseModel, frozen=True):
    """The PostgreSQL sink's settings."""

    url: Annotated[pydantic.SecretStr, pydantic.AfterValidator(_connection_string)]
    password: Annotated[pydantic.SecretStr, pydantic.AfterValidator(_password)] | None = None
    auth: Literal["password", "iam"] = "password"
    region: str | None = None
    schema_name: Annotated[str, pydantic.AfterValidator(_name)] = pydantic.Field("public", alias="schema")
    prefix: str = ""
    connections: int = pydantic.Field(4, ge=1, le=100)
    flush_seconds: FlushSeconds = 0
    timeout_seconds: TimeoutSeconds = 30
    lock_seconds: TimeoutSeconds = 0.5

    @pydantic.model_validator(mode="after")
    def _can_sign(self) -> Self:
        if self.auth == "iam":
            parameters = self.parameters()
            if "password" in parameters:
                raise ValueError("AUTH=iam takes no password")
            if not parameters.get("user") or not parameters.get("host") or "," in parameters["host"]:
                raise ValueError("AUTH=iam needs a user and one host in URL")
        return self

    def parameters(self) -> dict[str, str]:
        """Returns what libpq connects with, but for an IAM token."""
        parameters = _DEFAULTS | _parse(self.url.get_secret_value()) | {"client_encoding": "UTF8"}
        if self.password is not None:
            parameters["password"] = self.password.get_secret_value()
        if self.auth == "iam":
            parameters.setdefault("sslmode", "require")  # the server asks for a token as plain text
        return parameters

    def aws_region(self) -> str | None:
        """Returns the database's region, if the settings tell it."""
        host = _RDS_HOST.fullmatch(self.parameters().get("host", ""))
        return self.region or (host["region"] if host else None)
