"""A change as one CloudEvents 1.0 event in JSON. The same record always gives the same bytes."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from tailrace.plan.values import Value, digest
from tailrace.sinks import canonical_json
from tailrace.sinks.protocol import Destination, Record

_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_LAST_BACKFILL_VERSION = 1  # a backfill gives 0, and a redrive adds one


@dataclass(frozen=True)
class Event:
    """An event, with what a destination needs to know of it."""

    id: str
    source: str
    type: str
    time: datetime | None
    item: str  # a hash of the item's key
    body: str  # ASCII, so its length is its size in bytes

    @property
    def group_id(self) -> str:
        """The source counts, so that a stuck message holds up no other projection that shares the queue."""
        return digest(self.source, self.item)

    @property
    def deduplication_id(self) -> str:
        """Two deployments that share a queue can give a backfilled item the same id, so the source counts."""
        return digest(self.source, self.id)


def _item_of(record: Record) -> str:
    """Returns a hash of the item's key. The elements of one item share it, though their ids differ."""
    return digest(*(record.key[name] for name in sorted(record.key)))


class Envelope:
    """Makes the events of one projection. `dumps` gives the JSON of a key or a document."""

    def __init__(
        self, destination: Destination, dumps: Callable[[Value], bytes] = canonical_json.dumps
    ) -> None:
        self.source = f"tailrace/{destination.state_table}/{destination.projection}"
        self._projection = destination.projection
        self._dumps = dumps

    def event(self, record: Record) -> Event:
        """Raises `BadRecord` if a document has no JSON form."""
        event_type = f"{self._projection}.{record.event}"
        fields: dict[str, object] = {
            "specversion": "1.0",
            "id": record.idempotency_key,
            "source": self.source,
            "type": event_type,
            "subject": record.id,
        }
        time = None
        if record.changed_at is not None:
            time = datetime.fromtimestamp(record.changed_at, UTC)
            fields["time"] = time
        if record.version <= _LAST_BACKFILL_VERSION:
            fields["backfill"] = True
        if record.expired:
            fields["expired"] = True
        parts = {"key": record.key, "old": record.old, "new": record.document}
        fields["datacontenttype"] = "application/json"
        fields["data"] = {name: msgspec.Raw(self._dumps(part)) for name, part in parts.items()}
        body = _as_ascii(msgspec.json.encode(fields).decode())
        return Event(record.idempotency_key, self.source, event_type, time, _item_of(record), body)


def _as_ascii(text: str) -> str:
    """Escapes the rest of Unicode in JSON. SQS refuses some of it, and a topic or a bus may feed a queue."""
    if text.isascii():
        return text
    return _NOT_ASCII.sub(lambda run: json.dumps(run[0])[1:-1], text)
