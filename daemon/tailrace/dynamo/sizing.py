"""How many rows go into one transaction.

A transaction needs capacity for all of its rows at once, and one that is throttled still uses some up. So a
table of little capacity may never take a large one, however often it is sent.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tailrace.dynamo.actions import TRANSACTION_ACTIONS

_MOST_ROWS = TRANSACTION_ACTIONS - 1  # beside a guard


class SendFewer(Exception):
    """A transaction of several rows was throttled. Send them again, as many at a time as now have room.

    As with any resend, an earlier attempt whose reply was lost may have taken effect.
    """


class TransactionSize:
    """The rows that a table is expected to take at once. A throttle halves it; a success adds a quarter."""

    def __init__(self) -> None:
        self.rows = _MOST_ROWS

    @property
    def is_cut_down(self) -> bool:
        """Whether the table has throttled a transaction lately."""
        return self.rows < _MOST_ROWS

    @contextmanager
    def trying(self, rows: int) -> Iterator[None]:
        """Learns from one transaction of this many rows."""
        try:
            yield
        except SendFewer:
            self.rows = min(self.rows, rows // 2)
            raise
        self.rows = min(_MOST_ROWS, self.rows + 1 + self.rows // 4)
