"""Telling, from the table's log, that something else may have changed a view's own row."""

from typing import NamedTuple

import msgspec
from msgspec import field

from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION, STAMP, TOO_BIG
from tailrace.plan.joins import PARENT_KEYS
from tailrace.plan.values import Item, Key
from tailrace.rows.layout import RowLayout
from tailrace.rows.stamps import revision_of


class Damage(NamedTuple):
    """A change to a row that tailrace did not make, or cannot tell from its own."""

    sequence: int
    before: Item
    after: Item | None
    expired: bool


class _Text(msgspec.Struct, gc=False):
    """A string in DynamoDB's JSON."""

    value: str = field(name="S", default="")


class _StampFields(msgspec.Struct, gc=False):
    """The fields of `Stamp` that tell who wrote a row. Those that are only compared stay undecoded."""

    epoch: _Text | None = field(name="e", default=None)
    restorings: Item | None = field(name="r", default=None)
    deleting: Item | None = field(name="d", default=None)


class _StampAttribute(msgspec.Struct, gc=False):
    """A stamp in DynamoDB's JSON."""

    fields: _StampFields | None = field(name="M", default=None)


class _Bookkeeping(msgspec.Struct, gc=False):
    """All that is decoded of tailrace's own writes, which come back on the stream."""

    wire_stamp: _StampAttribute | None = field(name=STAMP, default=None)
    wire_revision: Item | None = field(name=REVISION, default=None)

    @property
    def stamp(self) -> _StampFields:
        if self.wire_stamp is None or self.wire_stamp.fields is None:
            return _NO_STAMP
        return self.wire_stamp.fields

    @property
    def epoch(self) -> str:
        epoch = self.stamp.epoch
        return epoch.value if epoch else ""

    @property
    def revision(self) -> int:
        return revision_of({REVISION: self.wire_revision or {}})


_NO_STAMP = _StampFields()
_NO_ROW = _Bookkeeping()
_DECODER = msgspec.json.Decoder(_Bookkeeping)


def _bookkeeping_of(image: msgspec.Raw) -> _Bookkeeping:
    if not image:
        return _NO_ROW
    return _DECODER.decode(image)


def item_of(image: msgspec.Raw) -> Item:
    """Returns the whole item of a record's image, which is empty where there is no image."""
    if not image:
        return {}
    item: Item = msgspec.json.decode(image)
    return item


class DamageWatch:
    """The rows of one batch that need a look, each with the changes to undo, in order."""

    def __init__(self, layout: RowLayout) -> None:
        view = layout.view
        self.damaged: dict[Key, list[Damage]] = {}
        self._watched = layout.watched
        self._key = view.key
        self._epoch = layout.state_table.epoch
        self._has_aggregate_rows = view.storage.holds_watermarks
        self._table = view.table.declared
        self._restores_from_source = view.copy is not None and not view.copy.outlives_source
        written_by_lanes = set(view.written_attributes).difference(view.looked_up)  # a lookup checks its own
        for aggregate in view.mutation_aggregates:
            written_by_lanes.difference_update(aggregate.attributes)
        self._attributes = [STAMP, REVISION, TOO_BIG, PARENT_KEYS, *written_by_lanes]

    def see(self, record: LogRecord) -> bool:
        """Takes a record that is of none of the view's sources, and returns whether it is suspect."""
        if not self._watched or record.table != self._table or not self._key.fits(record.key):
            return False
        if not self._is_suspect(_bookkeeping_of(record.old), _bookkeeping_of(record.new)):
            return False
        before = item_of(record.old)
        after = item_of(record.new) if record.new else None
        if self._same_in_our_attributes(after, before):
            return False
        damages = self.damaged.setdefault(record.key, [])
        if damages and self._same_in_our_attributes(damages[-1].after, before):
            before = damages.pop().before  # one edit on top of another
        damages.append(Damage(record.sequence, before, after, record.expired))
        return True

    def latest(self, keys: list[Key]) -> dict[Key, Damage]:
        return {key: self.damaged[key][-1] for key in keys}

    def _same_in_our_attributes(self, one: Item | None, other: Item) -> bool:
        return one is not None and all(one.get(name) == other.get(name) for name in self._attributes)

    def _is_suspect(self, old: _Bookkeeping, new: _Bookkeeping) -> bool:
        if self._restores_from_source and new.epoch == self._epoch and new.stamp.restorings is not None:
            return True  # we restored it, but its source may have moved on meanwhile
        return old.epoch == self._epoch and not self._is_own_write(old, new)

    def _is_own_write(self, old: _Bookkeeping, new: _Bookkeeping) -> bool:
        if self._has_aggregate_rows:
            # Another deployment's load raises the revision too. The next fold finds its stamp.
            return bool(new.epoch) and new.revision > old.revision
        if new.epoch != self._epoch:
            return False
        if new.revision > old.revision or new.stamp.deleting is not None:
            return True
        restorings = new.stamp.restorings
        return restorings is not None and restorings != old.stamp.restorings and new.revision == old.revision
