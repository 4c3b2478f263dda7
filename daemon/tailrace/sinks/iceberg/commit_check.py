"""Finding out what became of a commit that raised. Everything here blocks.

A catalog's client sends a commit again when the reply is lost, and the second try is refused because the
first has landed. So a refusal is no proof that nothing landed, and that the commit's files may be deleted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import (
    BadRequestError,
    CommitFailedException,
    CommitStateUnknownException,
    ValidationException,
)
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.snapshots import Snapshot
from pyiceberg.table.update import AddSnapshotUpdate, TableRequirement, TableUpdate


@contextmanager
def checked_commits(table: Table) -> Iterator[None]:
    """Makes the table's commits raise `CommitFailedException` only if they have not landed and never can."""
    catalog = table.catalog
    table.catalog = cast(Catalog, _CheckingCatalog(catalog))
    try:
        yield
    finally:
        table.catalog = catalog


class _CheckingCatalog:
    """A catalog that looks for a commit's snapshot before it reports that the commit failed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __getattr__(self, name: str) -> Any:
        return getattr(self._catalog, name)

    def commit_table(
        self, table: Table, requirements: tuple[TableRequirement, ...], updates: tuple[TableUpdate, ...]
    ) -> CommitTableResponse:
        try:
            return self._catalog.commit_table(table, requirements, updates)
        except Exception as error:
            ours = [update.snapshot for update in updates if isinstance(update, AddSnapshotUpdate)]
            latest = self._reload(table)
            if latest and ours:
                if any(latest.snapshot_by_id(snapshot.snapshot_id) for snapshot in ours):
                    reply = {"metadata": latest.metadata, "metadata-location": latest.metadata_location}
                    return CommitTableResponse.model_validate(reply)
                if _place_is_taken(ours[0], latest):
                    raise CommitFailedException("Another commit came first.") from error
            # Such as for a snapshot that another engine has just expired too.
            has_changed = latest and latest.metadata_location != table.metadata_location
            is_outdated = has_changed and isinstance(error, ValueError | BadRequestError)
            if is_outdated or isinstance(error, CommitFailedException | ValidationException):
                raise CommitStateUnknownException("The commit may have landed.") from error
            raise

    def _reload(self, table: Table) -> Table | None:
        """Returns the table as it is now, or None if it cannot be read or another has taken its name."""
        try:
            latest = self._catalog.load_table(table.name())
        except Exception:
            return None
        if latest.metadata.table_uuid != table.metadata.table_uuid:
            return None
        return latest


def _place_is_taken(ours: Snapshot, latest: Table) -> bool:
    """Returns whether another snapshot has the sequence number of ours.

    That ours is absent proves nothing: it may be on its way, or have expired while its files live on.
    """
    if not ours.sequence_number or latest.metadata.current_snapshot_id == ours.parent_snapshot_id:
        return False
    return any(other.sequence_number == ours.sequence_number for other in latest.snapshots())
