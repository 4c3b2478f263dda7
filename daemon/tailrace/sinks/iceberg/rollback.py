"""Noticing that somebody has taken a table back to before the sink's last commit.

The shards' checkpoints have passed the changes that were undone, so nothing would write them again.
"""

from pyiceberg.table import Table
from pyiceberg.table.snapshots import ancestors_of

from tailrace.errors import SetupError

# Of the sink's last snapshot. A rollback leaves a table's properties as they are.
PROPERTY = "tailrace.sequence-number"


def require_none(table: Table) -> None:
    """Raises if the current snapshot's history passes over the sink's last one."""
    last = int(table.properties.get(PROPERTY, 0))
    history = (one.sequence_number or 0 for one in ancestors_of(table.current_snapshot(), table.metadata))
    # A history that ends sooner has been expired.
    if last and next((number for number in history if number <= last), last) < last:
        raise SetupError(
            f"Iceberg table {'.'.join(table.name())} was rolled back, so it lacks changes. "
            "Undo that, or run `tailrace rebuild` for this projector."
        )
