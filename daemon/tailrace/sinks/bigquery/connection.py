"""The settings, and Google's two clients."""

from typing import Self

import google.auth
import grpc  # type: ignore[import-untyped]
import pydantic
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import BigQueryWriteClient
from google.cloud.bigquery_storage_v1.services.big_query_write.transports import BigQueryWriteGrpcTransport

from tailrace.sinks.bigquery.writer import Writer
from tailrace.sinks.settings import FlushSeconds

_SCOPES = ["https://www.googleapis.com/auth/bigquery"]
_CHANNEL_OPTIONS = [
    ("grpc.keepalive_time_ms", 60_000),  # or a NAT may drop an idle stream, and tell neither end
    ("grpc.max_receive_message_length", -1),  # a reply can have an error for every row
]


class Settings(pydantic.BaseModel, frozen=True):
    """The BigQuery sink's settings."""

    # The patterns make these safe between backticks.
    project: str = pydantic.Field(pattern=r"^[a-z][a-z0-9.:-]*$")
    dataset: str = pydantic.Field(pattern=r"^[A-Za-z0-9_]+$")
    prefix: str = pydantic.Field("", pattern=r"^[a-z0-9_]*$")
    flush_seconds: FlushSeconds = 5
    compact_hours: int = pydantic.Field(24, ge=0)
    endpoint: str | None = pydantic.Field(None, pattern=r"^https?://[^\s@]+$")
    grpc_endpoint: str | None = pydantic.Field(None, pattern=r"^[^\s/@]+:\d+$")

    @pydantic.model_validator(mode="after")
    def _endpoints_go_together(self) -> Self:
        if (self.endpoint is None) != (self.grpc_endpoint is None):
            raise ValueError("set both endpoint and grpc_endpoint for an emulator, or neither for BigQuery")
        return self


class Connection:
    """A client for tables and one for writing rows.

    Making one blocks, and may use the network to find credentials.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.endpoint:
            anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
            options = {"api_endpoint": settings.endpoint}
            self.tables = bigquery.Client(settings.project, anonymous, client_options=options)
            channel = grpc.insecure_channel(settings.grpc_endpoint)
        else:
            credentials, _ = google.auth.default(scopes=_SCOPES)
            self.tables = bigquery.Client(settings.project, credentials)
            channel = BigQueryWriteGrpcTransport.create_channel(
                credentials=credentials, options=_CHANNEL_OPTIONS
            )
        transport = BigQueryWriteGrpcTransport(channel=channel)
        self.rows = Writer(BigQueryWriteClient(transport=transport))  # type: ignore[no-untyped-call]

    def close(self) -> None:
        self.tables.close()  # type: ignore[no-untyped-call]
        self.rows.close()
