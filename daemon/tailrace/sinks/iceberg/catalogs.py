"""Opening a catalog, and making and dropping tables in the ways that each takes. Everything here blocks."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import botocore.session
import pyarrow as pa
import sqlalchemy
from botocore.config import Config as BotocoreConfig
from pyiceberg.catalog import Catalog, CatalogType, infer_catalog_type, load_catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import BadRequestError, NoSuchTableError, TableAlreadyExistsError
from pyiceberg.utils.config import Config, merge_config
from requests import Session

from tailrace.errors import SetupError
from tailrace.sinks.columns import ID
from tailrace.sinks.iceberg import layouts, removal, trash
from tailrace.sinks.iceberg.contents import Contents
from tailrace.sinks.iceberg.expiry import DELETE_OLD_METADATA

TABLE_PROPERTIES = {
    f"write.metadata.metrics.column.{ID}": "full",
    DELETE_OLD_METADATA: "true",
    "write.metadata.previous-versions-max": "20",
}

_LIBPQ_SCHEMES = ("postgresql://", "postgresql+psycopg://", "postgresql+psycopg2://")


class _RestCatalog(RestCatalog):
    """pyiceberg's REST catalog, whose requests would otherwise wait for ever."""

    def __init__(self, name: str, seconds: float, properties: Mapping[str, str]) -> None:
        self._seconds = seconds
        super().__init__(name, **properties)

    def _config_headers(self, session: Session) -> None:
        # The one step that sees each session before its first request, which may be for a token.
        session.request = partial(session.request, timeout=self._seconds)  # type: ignore[method-assign]
        super()._config_headers(session)


def open_catalog(name: str, given: Mapping[str, str], timeout_seconds: float) -> Catalog:
    """Returns the catalog, with a timeout on its calls and on those to S3."""
    configured: dict[str, Any] = merge_config(Config().get_catalog_config(name) or {}, dict(given))
    # The sink's caller retries, so the clients need few tries of their own.
    properties: dict[str, Any] = {
        "s3.connect-timeout": str(timeout_seconds),
        "s3.request-timeout": str(max(timeout_seconds, 1)),  # counted in whole seconds
        "rest.sigv4.max-retries": "1",
        **configured,
    }
    if "py-catalog-impl" in properties:
        return load_catalog(name, **properties)
    named = properties.get("type")
    kind = CatalogType(named.lower()) if named else infer_catalog_type(name, properties)
    if kind == CatalogType.REST and "uri" in properties:
        return _RestCatalog(name, timeout_seconds, properties)
    if kind == CatalogType.SQL and properties.get("uri", "").startswith(_LIBPQ_SCHEMES):
        return _postgres_catalog(name, timeout_seconds, properties)
    if kind == CatalogType.GLUE:
        session = botocore.session.Session()
        timeouts = BotocoreConfig(connect_timeout=timeout_seconds, read_timeout=timeout_seconds)
        session.set_default_client_config(timeouts)
        properties = {"botocore_session": session, "glue.max-retries": 2, **properties}
    return load_catalog(name, **properties)


def _postgres_catalog(name: str, seconds: float, properties: Mapping[str, str]) -> SqlCatalog:
    """Returns a SQL catalog that waits for ever on neither a lost server nor a frozen worker's lock."""
    whole = str(math.ceil(seconds))
    milliseconds = str(math.ceil(seconds * 1000))
    timeouts = dict.fromkeys(["connect_timeout", "keepalives_idle", "keepalives_interval"], whole)
    url = sqlalchemy.make_url(properties["uri"])
    url = url.set(query={**timeouts, "tcp_user_timeout": milliseconds, **url.query})
    catalog = SqlCatalog(name, **{**properties, "uri": url.render_as_string(hide_password=False)})

    # For each transaction, since a pooler may give each another session.
    @sqlalchemy.event.listens_for(catalog.engine, "begin")
    def limit(connection: sqlalchemy.Connection) -> None:
        for setting in ("statement_timeout", "idle_in_transaction_session_timeout"):
            connection.exec_driver_sql(f"SET LOCAL {setting} = {milliseconds}")

    return catalog


def create_table(catalog: Catalog, identifier: tuple[str, ...], columns: pa.Schema) -> None:
    """Makes an empty table unless it exists. It is not staged, which S3 Tables and Glue would refuse."""
    properties = TABLE_PROPERTIES | {"format-version": "2", layouts.PROPERTY: layouts.LATEST.version}
    with suppress(TableAlreadyExistsError):
        try:
            catalog.create_table(identifier, columns, properties=dict(properties))
        except BadRequestError as error:
            # Glue's REST endpoint chooses no location, while S3 Tables takes none.
            if "location" not in str(error).lower():
                raise
            *namespace, name = identifier
            folder = catalog.load_namespace_properties(tuple(namespace)).get("location")
            if not folder:
                raise SetupError(
                    f"The Iceberg catalog chooses no location for a new table. Give the namespace "
                    f"{'.'.join(namespace)} one: in Glue, that is the database's location."
                ) from None
            catalog.create_table(identifier, columns, f"{folder.rstrip('/')}/{name}", properties=properties)


def drop_table(catalog: Catalog, identifier: tuple[str, ...]) -> None:
    """Drops a table if it exists, and deletes its files. Glue and Polaris refuse to purge."""
    with suppress(NoSuchTableError, FileNotFoundError):  # another worker is dropping it
        table = catalog.load_table(identifier)
        files = {table.metadata_location, *(old.metadata_file for old in table.metadata.metadata_log)}
        for bag in trash.bags_of(table):
            for path, listing in trash.listings(table, bag):
                files.update(listing.files, [path])
        with suppress(FileNotFoundError):  # a table that has lost files must still go
            files |= Contents(table).paths_in(table.snapshots())
        try:
            catalog.drop_table(identifier)
        except BadRequestError:
            catalog.purge_table(identifier)  # S3 Tables drops a table in no other way
        else:
            removal.delete(table, files)
