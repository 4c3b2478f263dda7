"""Current state in an Iceberg table, whose snapshots name the checkpoints that they match.

- `sink.py` takes the calls, `group_commit.py` gathers the writes, and `tables.py` says which table gets them.
- `merging.py` chooses the files that a commit writes, from what `contents.py` finds in the table.
- `reading.py` and `writing.py` handle Parquet, and `snapshots.py` manifests.
- `commit.py` commits them, and `commit_check.py` finds out what became of a commit that raised.
  `rollback.py` notices one that somebody has undone.
- `expiry.py` finds the files that are no longer needed, `trash.py` keeps them for readers, and `removal.py`
  deletes them.
- `catalogs.py` has what differs between catalogs, `layouts.py` what differs between versions,
  and `permissions.py` the IAM grants.
"""

from tailrace.sinks.descriptor import SinkDescriptor
from tailrace.sinks.iceberg.permissions import grant_daemon

DESCRIPTOR = SinkDescriptor(
    type_name="iceberg",
    factory="tailrace.sinks.iceberg.sink:open_sink",
    extra="iceberg",
    required_settings=("uri", "warehouse"),
    grant_daemon=grant_daemon,
)
