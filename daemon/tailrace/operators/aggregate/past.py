"""What the log says of a row that holds its live and retained parts as one value, for a load to split it."""

from collections.abc import Iterator

from tailrace.dynamo.images import images_of
from tailrace.operators.aggregate.rows import AggregateRows
from tailrace.operators.aggregate.splitting import PastChange
from tailrace.operators.aggregate.whole_values import PastWrite, stored_whole
from tailrace.operators.comparison import Row
from tailrace.operators.protocols import LogPlaces, PastNeeded
from tailrace.plan.changes import LogRecord
from tailrace.plan.members import attributes_of
from tailrace.plan.values import Key
from tailrace.rows.damage import item_of
from tailrace.rows.source_items import event_of, is_own_write


class AggregatePast:
    """Gives each row that was found the changes to its source items, and the writes to the row itself."""

    only_found_rows = True

    def __init__(self, rows: AggregateRows) -> None:
        self._rows = rows
        self._view = rows.view
        self._retaining = attributes_of(rows.view.retaining)

    def needs(self, row: Row) -> PastNeeded:
        layout = self._rows.layout
        if not stored_whole(self._rows, row):
            return PastNeeded.NOTHING
        if self._rows.goes_on_from(layout.decode_row(layout.fold_item(row))):
            return PastNeeded.SINCE_OLD_LANES
        return PastNeeded.WHOLE_LOG

    def entries(
        self, shard: int, record: LogRecord, places: LogPlaces
    ) -> Iterator[tuple[Key, PastChange | PastWrite]]:
        yield from self._changes(shard, record, places)
        is_row = record.table == self._view.table.declared and self._view.key.fits(record.key)
        if is_row and places.cut.has_passed(shard, record.sequence) and self._changes_retaining(record):
            yield record.key, PastWrite(shard, record.sequence, record.created)

    def _changes(self, shard: int, record: LogRecord, places: LogPlaces) -> Iterator[tuple[Key, PastChange]]:
        sequence = record.sequence
        for entity in self._view.sources:
            old, new = images_of(entity, record)
            if is_own_write(record, old, new):
                continue
            before = self._rows.deriver.derive(old).shares
            after = self._rows.deriver.derive(new).shares
            for key in before | after:
                change = PastChange(
                    shard=shard,
                    sequence=sequence,
                    created=record.created,
                    event=event_of(old, new),
                    expired=record.expired,
                    old=before.get(key),
                    new=after.get(key),
                    in_cut=places.cut.has_passed(shard, sequence),
                    replayed=not places.new_lanes.has_passed(shard, sequence),
                    drained=places.old_lanes is not None and places.old_lanes.has_passed(shard, sequence),
                )
                yield key, change

    def _changes_retaining(self, record: LogRecord) -> bool:
        old = item_of(record.old)
        new = item_of(record.new)
        return any(old.get(name) != new.get(name) for name in self._retaining)
