"""A change's item with every attribute, for a reader that asks for more than its entity declares."""

import re
from functools import cached_property

import msgspec

from tailrace.dynamo.codec import decode_item
from tailrace.errors import UsageError
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import BOOKKEEPING_PREFIX, TablePlan
from tailrace.plan.values import Scalar, Value

# As in `_tr` and `_trRev`. An application's `_traceId` can be no field, but is an attribute of its own.
_BOOKKEEPING = re.compile(rf"{BOOKKEEPING_PREFIX}($|[A-Z])")


class RecordedItem:
    """The `RawItem` of a record. Most consumers never look, so nothing is decoded until one does."""

    def __init__(self, table: TablePlan, record: LogRecord) -> None:
        self.key: dict[str, Scalar] = primary_key(table, record)
        self._old = record.old
        self._new = record.new
        self._partial = record.partial

    @cached_property
    def old(self) -> dict[str, Value] | None:
        return self._decoded(self._old)

    @cached_property
    def new(self) -> dict[str, Value] | None:
        return self._decoded(self._new)

    def _decoded(self, image: msgspec.Raw) -> dict[str, Value] | None:
        if not image:
            return None
        if self._partial:
            raise UsageError(
                "the outbox row or the dead letter of this change kept only the declared attributes; so that "
                "later ones keep all, give the consumer raw=True, and upgrade any older writers of the outbox"
            )
        return every_attribute(image)


def primary_key(table: TablePlan, record: LogRecord) -> dict[str, Scalar]:
    return {attribute.name: part for attribute, part in zip(table.key, record.key, strict=True)}


def every_attribute(image: msgspec.Raw) -> dict[str, Value]:
    """Returns the item without tailrace's bookkeeping."""
    item = msgspec.json.decode(image)
    return decode_item({name: wire for name, wire in item.items() if not _BOOKKEEPING.match(name)})
