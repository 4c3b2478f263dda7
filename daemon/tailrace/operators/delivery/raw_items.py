"""A change's item with every attribute, for a consumer that asks for more than its entity declares."""

from functools import cached_property

import msgspec

from tailrace.dynamo.codec import decode_item
from tailrace.errors import UsageError
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import BOOKKEEPING_PREFIX, TablePlan
from tailrace.plan.values import Scalar, Value


class RecordedItem:
    """The `RawItem` of a record. Most consumers never look, so nothing is decoded until one does."""

    def __init__(self, table: TablePlan, record: LogRecord) -> None:
        self.key: dict[str, Scalar] = dict(zip((part.name for part in table.key), record.key, strict=True))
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
        item = msgspec.json.decode(image)
        return decode_item(
            {name: wire for name, wire in item.items() if not name.startswith(BOOKKEEPING_PREFIX)}
        )
