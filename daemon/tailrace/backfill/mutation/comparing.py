"""Comparing a view's rows with what a build's scan says that they should hold."""

from collections.abc import Collection

from tailrace.backfill.multimap import keys_of
from tailrace.backfill.mutation.build_record import BuildRecord
from tailrace.backfill.mutation.corrections import Correction, Corrector, StoredRow
from tailrace.backfill.mutation.view_scan import ALL_COPY_ROWS, Expected, ViewScan
from tailrace.backfill.refusals.ownership import RowChanges
from tailrace.backfill.spill import Spill
from tailrace.operators.mutation.rows import MutationRows
from tailrace.plan.values import Key
from tailrace.rows.examples import Examples


class RowComparer:
    """Holds one view's latest scan, and gives the correction of any of its rows."""

    def __init__(
        self, state_table: str, rows: MutationRows, record: BuildRecord, spill: Spill, *, reset: bool
    ) -> None:
        self.rows = rows
        self.scan = ViewScan(rows, record.planned.former, spill)
        self.corrector = Corrector(rows, self.scan.former_attributes)
        self._state_table = state_table
        self._record = record
        self._spill = spill
        self._reset = reset
        self._once_right = spill.multimap()

    def discard_scan(self) -> None:
        """Replaces the scan with an empty one, to be filled again."""
        self.scan = ViewScan(self.rows, self._record.planned.former, self._spill)

    def note_right(self, key: Key) -> None:
        """Remembers that the row has been found right, or made right."""
        self._once_right.add([(key, None)])

    def was_once_right(self, key: Key) -> bool:
        return key in self._once_right

    def correction(self, key: Key, stored: StoredRow, expected: Expected) -> Correction:
        return self.corrector.correction(key, stored, expected, self._members_to_restart(key))

    def _members_to_restart(self, key: Key) -> Collection[str]:
        if self.was_once_right(key):
            return ()  # whatever has left the table since then is to be retained
        if self._reset:
            return [ALL_COPY_ROWS, *(member.attribute for member in self.rows.members)]
        return self._record.planned.afresh

    async def correction_as_scanned(self, key: Key) -> Correction:
        """Returns the correction by the scan alone. A row that changed during it may only look wrong."""
        stored = StoredRow(self.scan.scanned_item(key), self.scan.scanned_anchor(self._state_table, key))
        return self.correction(key, stored, await self.scan.expected(key))

    async def row_changes(self) -> RowChanges:
        """Returns the rows that a build would create, change and delete by the scan, if it may adopt."""
        table = self.rows.view.table
        changes = RowChanges()
        async for key in self.scan.keys():
            correction = await self.correction_as_scanned(key)
            if not correction.changes_values:
                continue
            if key not in self.scan.found:
                if not self.rows.is_embedded:
                    changes.create.add(table, key)
            elif correction.deletes:
                changes.delete.add(table, key)
            else:
                changes.change.add(table, key)
        return changes

    async def rows_losing_retained(self) -> Examples:
        """Returns the rows that would lose history or lifetime values, by the scan."""
        scan = self.scan
        planned = self._record.planned
        footprints = (planned.footprint, *planned.former)
        keeps_history = any(footprint.keeps_history for footprint in footprints)
        retained: set[str] = set()
        for footprint in footprints:
            retained.update(footprint.retained)

        losing = Examples()
        async for key in scan.keys():
            correction = await self.correction_as_scanned(key)
            if not correction.changes_values:
                continue
            parked = scan.scanned_anchor(self._state_table, key).parked or ()
            loses_values = not retained.isdisjoint(correction.replaced.union(parked))
            if loses_values or (keeps_history and key in scan.found):
                losing.add(self.rows.view.table, key)
        async for address in keys_of(scan.leftovers):
            footprint, item = scan.leftovers.get(address)[0]
            dropped = set(footprint.retained).intersection(item).difference(self.rows.attributes)
            moved = not footprint.same_place(planned.footprint)
            if dropped or (moved and (footprint.keeps_history or footprint.retained)):
                losing.add(None, address[1:])
        return losing
