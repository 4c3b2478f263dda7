"""One generation of a cascade, and how it reads an item as a child or as a parent."""

from functools import partial

from tailrace.dynamo.images import Image, Side, images_of
from tailrace.errors import BadRecord
from tailrace.operators.cascade.purge import Purge
from tailrace.operators.cascade.tombstones import Tombstones
from tailrace.operators.entries.links import Link, link_of
from tailrace.operators.entries.store import EntryStore
from tailrace.operators.protocols import OperatorContext
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import CascadePlan
from tailrace.rows.references import fault_in, parent_in_cascade, require_whole_parent


class Family:
    """What the parts of the operator share."""

    def __init__(self, cascade: CascadePlan, context: OperatorContext) -> None:
        self.cascade = cascade
        self.context = context
        self.store = EntryStore(context)
        self.tombstones = Tombstones(cascade, context.state, self.store)
        self.purge = Purge(cascade, self.store)
        self._parent_of = partial(parent_in_cascade, cascade)

    def link(self, child: Image | None) -> Link | None:
        """Returns None unless the item is a child that `where` picks, and that points to another item."""
        if child is None or child.fault:
            return None
        link = link_of(child, self._parent_of)
        return link if link.parent else None

    def fault(self, record: LogRecord, side: Side) -> BadRecord | None:
        """Returns why an image is of no use as a parent, or as a child."""
        parent = images_of(self.cascade.parent, record)[side]
        child = images_of(self.cascade.child, record)[side]
        return fault_in(require_whole_parent, parent) or fault_in(self._parent_of, child)

    def removed_parent(self, record: LogRecord) -> Image | None:
        """Returns the parent that the record deletes, sound or not, unless by a TTL that is ignored."""
        if record.event != "removed" or (record.expired and self.cascade.ignore_ttl):
            return None
        return images_of(self.cascade.parent, record)[Side.OLD]

    def is_return(self, record: LogRecord) -> bool:
        """Whether the record may bring a parent back, so that no earlier removal counts any more."""
        return record.event == "created" and self.is_at_parents_key(record)

    def is_at_parents_key(self, record: LogRecord) -> bool:
        """Whatever the item there is: a malformed one or another entity's stops a purge too."""
        parent = self.cascade.parent
        return record.table == parent.table.declared and parent.key.fits(record.key)
