"""Expiring old snapshots, and removing the files that only they named. Everything here blocks.

Only a file that an expired snapshot named is ever removed. So the files of a commit in flight are safe.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.table.snapshots import Snapshot

from tailrace.sinks.iceberg import layouts, removal, trash
from tailrace.sinks.iceberg.contents import Contents
from tailrace.sinks.iceberg.trash import Bag
from tailrace.sinks.iceberg.writing import NewFiles

DELETE_OLD_METADATA = "write.metadata.delete-after-commit.enabled"
# In one commit:
_MOST_EXPIRED = 100
_MOST_LISTS = 8


@dataclass(frozen=True)
class Retention:
    """How long a table keeps its past."""

    snapshots: int  # how many are kept; 0 keeps all
    reader_seconds: float  # how long a snapshot's files outlast it


class Expiry:
    """What one commit expires: all but the last snapshots and the named ones, once a tenth too many."""

    def __init__(self, contents: Contents, retention: Retention, committed: Snapshot) -> None:
        self._contents = contents
        self._table = contents.table
        self._retention = retention
        snapshots = [*self._table.snapshots(), committed]
        self._oldest_first = sorted(snapshots, key=lambda one: one.sequence_number or 0)
        self._once_landed: set[str] = set()  # the files to delete then
        self.expired: list[Snapshot] = []
        keep = retention.snapshots
        named = self._named()
        old = [one for one in self._oldest_first[:-keep] if one.snapshot_id not in named]
        if len(old) > keep // 10:
            self.expired = old[:_MOST_EXPIRED]

    def prepare(self, new: NewFiles) -> dict[str, str]:
        """Empties some trash that is due, and returns the properties that the commit must set."""
        if not removal.is_ours_to_clean(self._table):
            return {DELETE_OLD_METADATA: "false"}
        before = trash.bags_of(self._table)
        bags = before
        if bags and bags[0].due <= time.time():
            bags = [*self._empty(bags[0]), *bags[1:]]
        if files := self._only_in_expired():
            # From now: however old a snapshot is, a query may just have begun on it, by a tag or by its id.
            if seconds := self._retention.reader_seconds:
                bags = trash.with_files(bags, files, math.ceil(time.time() + seconds), new)
            else:
                self._once_landed |= files
        return {} if bags == before else trash.as_properties(bags)

    def finish(self) -> None:
        """Removes what no reader can need, once the commit has landed."""
        if self._once_landed:
            self._delete_unless_needed(self._once_landed)

    def _empty(self, bag: Bag) -> list[Bag]:
        """Deletes the files of the bag's first lists, and returns what is left of it."""
        listings = dict(islice(trash.listings(self._table, bag), _MOST_LISTS))
        if not listings:
            return []
        if not self._delete_unless_needed({file for one in listings.values() for file in one.files}):
            return [bag]
        self._once_landed |= listings.keys()  # until then, they lead to the rest
        *_, last = listings.values()
        return [Bag(last.earlier, bag.due)] if last.earlier else []

    def _only_in_expired(self) -> set[str]:
        if not self.expired:
            return set()
        gone = {one.snapshot_id for one in self.expired}
        kept = [one for one in self._oldest_first if one.snapshot_id not in gone]
        try:
            return self._contents.paths_in(self.expired) - self._still_needed(kept)
        except FileNotFoundError:  # somebody else is removing them
            return set()

    def _delete_unless_needed(self, files: set[str]) -> bool:
        """Looks at the table again first, since a branch may have been made of a snapshot as it expired."""
        try:
            needed = self._still_needed(self._table.snapshots())
        except Exception as error:
            removal.warn(self._table, error)
            return False
        return removal.delete(self._table, files - needed)

    def _still_needed(self, kept: Sequence[Snapshot]) -> set[str]:
        """Returns at least those files of the kept snapshots that an expired one can have named.

        One of ours has only its parent's files and new ones, so it need not be read if its parent is kept.
        A named one is read all the same: it outlives its children, which have had its new files.
        """
        kept_ids = {one.snapshot_id for one in kept}
        named = self._named()
        return self._contents.paths_in(
            one
            for one in kept
            if one.snapshot_id in named or one.parent_snapshot_id not in kept_ids or not _is_ours(one)
        )

    def _named(self) -> set[int]:
        """Returns the ids of the snapshots that a tag or another branch names."""
        return {ref.snapshot_id for name, ref in self._table.metadata.refs.items() if name != MAIN_BRANCH}


def _is_ours(snapshot: Snapshot) -> bool:
    return snapshot.summary is not None and snapshot.summary[layouts.PROPERTY] is not None
