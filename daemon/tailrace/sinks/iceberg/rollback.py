"""Noticing that somebody has taken a table back to before the sink's last commit.

The shards' checkpoints have passed the changes that were undone, so nothing would write them again.
"""

from pyiceberg.table import Table
from pyiceberg.table.snapshots import ancestors_of

from tailrace.errors import SetupError

# Of the sink's last snapshot. A rollback leaves a table's properties as they are.
PROPERTY = "tailrace.sequence-number"
# That number again, once a rollback has been seen, since an expiry can then hide it.
_UNDONE = "tailrace.undone-sequence-number"


def require_none(table: Table) -> None:
    """Raises if the current snapshot's history passes over the sink's last one."""
    last = int(table.properties.get(PROPERTY, 0))
    history = (one.sequence_number or 0 for one in ancestors_of(table.current_snapshot(), table.metadata))
    reached = next((number for number in history if number <= last), None)
    was_seen = table.properties.get(_UNDONE) == str(last)
    has_expired = reached is None and not was_seen
    if not last or reached == last or has_expired:
        return
    if not was_seen:
        table.transaction().set_properties({_UNDONE: str(last)}).commit_transaction()
    raise SetupError(
        f"Iceberg table {'.'.join(table.name())} was rolled back, so it lacks changes. "
        "Undo that, or run `tailrace rebuild` for this projector."
    )
