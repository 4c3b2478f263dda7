"""Deleting a table's files. Everything here blocks."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from pyiceberg.table import Table
from pyiceberg.utils.concurrent import ExecutorFactory

logger = logging.getLogger(__name__)


def is_ours_to_clean(table: Table) -> bool:
    """Returns whether the sink may delete the table's files.

    Nessie turns `gc.enabled` off, since its branches share files. S3 Tables removes files by itself.
    """
    in_table_bucket = urlsplit(table.location()).netloc.endswith("--table-s3")
    return table.properties.get("gc.enabled", "true").lower() == "true" and not in_table_bucket


def delete(table: Table, paths: Iterable[str]) -> bool:
    """Deletes those files that lie in the table's own folders, and returns whether that went well.

    A file that somebody imported from elsewhere stays.
    """
    if not is_ours_to_clean(table):
        return True
    places = table.location_provider()
    folders = tuple(
        f"{one.rstrip('/')}/" for one in [table.location(), places.data_path, places.metadata_path]
    )
    inside = [path for path in paths if any(_is_within(folder, path) for folder in folders)]

    def delete_one(path: str) -> None:
        with suppress(FileNotFoundError):
            table.io.delete(path)

    try:
        # The first failure cancels the rest.
        list(ExecutorFactory.get_or_create().map(delete_one, inside))
    except Exception as error:
        warn(table, error)
        return False
    return True


def _is_within(folder: str, path: str) -> bool:
    return path.startswith(folder) and ".." not in path.removeprefix(folder).split("/")


def warn(table: Table, error: Exception) -> None:
    logger.warning(
        "Old files of Iceberg table %s were not removed (%s). Its rows are right. Check the right to delete.",
        ".".join(table.name()),
        type(error).__name__,
    )
