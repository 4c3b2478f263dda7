"""One commit to one table. Everything here blocks."""

from collections.abc import Iterable, Mapping
from typing import Self

from pyiceberg.exceptions import CommitFailedException
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table, Transaction
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    RemoveSnapshotsUpdate,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
)

from tailrace.errors import SetupError
from tailrace.sinks.iceberg import layouts, removal, rollback
from tailrace.sinks.iceberg.commit_check import checked_commits
from tailrace.sinks.iceberg.contents import Contents
from tailrace.sinks.iceberg.expiry import Expiry, Retention
from tailrace.sinks.iceberg.snapshots import write_snapshot
from tailrace.sinks.iceberg.writing import NewFiles


def require_writable(table: Table) -> None:
    if table.metadata.format_version != 2 or not table.spec().is_unpartitioned():
        raise SetupError(
            f"Iceberg table {'.'.join(table.name())} must have format version 2 and no partitions. "
            "Undo that change, or drop the table and run `tailrace rebuild` for this projector."
        )


class Commit:
    """One snapshot, which is refused if the table has changed since it was loaded.

    It is never retried, since that would land decisions that were made about an older snapshot. On leaving
    its context, its files are deleted unless it may have landed.
    """

    def __init__(self, contents: Contents, transaction: Transaction | None = None) -> None:
        """`transaction` holds changes to the schema, which land with the snapshot."""
        table = contents.table
        require_writable(table)
        self.contents = contents
        self.new = NewFiles(table.io, transaction.table_metadata if transaction else table.metadata)
        self._transaction = transaction or table.transaction()
        self._removed: set[DataFile] = set()
        self._may_have_landed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._may_have_landed:
            removal.delete(self.contents.table, self.new.paths)

    @property
    def changes_rows(self) -> bool:
        return bool(self.new.added or self._removed)

    def remove(self, files: Iterable[DataFile]) -> None:
        self._removed.update(files)

    def finish(self, retention: Retention, properties: Mapping[str, str], summary: Mapping[str, str]) -> None:
        """Commits, with properties for the table and a summary for the snapshot."""
        table = self.contents.table
        marked = {layouts.PROPERTY: layouts.layout_of(table).version, **summary}
        snapshot = write_snapshot(self.contents, self.new, self._removed, marked)
        expiry = Expiry(self.contents, retention, snapshot)
        changed = {**properties, **expiry.prepare(self.new), rollback.PROPERTY: str(snapshot.sequence_number)}
        expired = [old.snapshot_id for old in expiry.expired]
        head = {"ref-name": MAIN_BRANCH, "type": SnapshotRefType.BRANCH, "snapshot-id": snapshot.snapshot_id}
        unchanged = {"ref": MAIN_BRANCH, "snapshot-id": snapshot.parent_snapshot_id}
        updates: tuple[TableUpdate, ...] = (
            AddSnapshotUpdate(snapshot=snapshot),
            SetSnapshotRefUpdate.model_validate(head),
            SetPropertiesUpdate(updates=changed),
            # One in each update: catalogs built on older versions of Iceberg's library refuse a longer list.
            *(RemoveSnapshotsUpdate.model_validate({"snapshot-ids": [old]}) for old in expired),
        )
        self._transaction._apply(updates, (AssertRefSnapshotId.model_validate(unchanged),))
        self._may_have_landed = True
        try:
            with checked_commits(table):
                self._transaction.commit_transaction()
        except CommitFailedException:
            self._may_have_landed = False
            raise
        expiry.finish()
