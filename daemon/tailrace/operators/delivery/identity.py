"""Ids for documents, and idempotency keys for changes."""

import hmac
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import quote

import msgspec

from tailrace.dynamo.codec import decode_item, encode_item
from tailrace.operators.delivery.raw_items import every_attribute
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Scalar, digest, pack, plain
from tailrace.sinks.protocol import Record
from tailrace.state.lane_context import LaneContext
from tailrace.state.projection_state import ProjectionState

_LONGEST_ID = 256
_KEPT_OF_LONG_ID = 200  # characters, before a digest of the whole
_PUBLIC_DIGITS = 32


def document_id(parts: Iterable[Scalar]) -> str:
    """Returns the id for a key. Distinct keys give distinct ids, since no escaped part holds `:` or `!`."""
    text = ":".join(map(_escaped, parts))
    if 0 < len(text) <= _LONGEST_ID:
        return text
    return f"{text[:_KEPT_OF_LONG_ID]}!{digest(text)}"


def _escaped(part: Scalar) -> str:
    if isinstance(part, str):
        return quote(part, safe="")
    if isinstance(part, bytes):
        return part.hex()
    return plain(part)


def change_key(projection: str, log_id: str, shard_id: str, record: LogRecord) -> str:
    """Returns the idempotency key of a record in the log, which is the same at every replay."""
    return digest(projection, log_id, shard_id, str(record.sequence))


def change_key_in(lane: LaneContext, record: LogRecord) -> str:
    return change_key(lane.item.state.name, lane.log_id, lane.shard_id, record)


def backfill_key(projection: str, record: LogRecord) -> str:
    """Returns the idempotency key of a scanned item. A backfill that starts over gives it the same one."""
    # Decoding and encoding puts sets, and numbers, in their one form.
    item = encode_item(decode_item(msgspec.json.decode(record.new)))
    return digest(projection, msgspec.json.encode(item, order="sorted"))


def backfill_event_id(state: ProjectionState, epoch: str, record: LogRecord) -> str:
    """Returns a scanned item's id for a queue, whose receiver drops an id that it has seen.

    An interrupted load repeats it. A rebuild does not: it may have another document to tell, or the same one
    after others.
    """
    item = msgspec.json.encode(encode_item(every_attribute(record.new)), order="sorted")
    return digest(state.name, epoch, str(state.last_build.scans_since), item)


def element_key(item_key: str, which: str) -> str:
    """Returns the idempotency key of one element's part in a change, given that of the item's change."""
    return digest(item_key, which)


def for_the_public(record: Record, projection: str, secret: bytes) -> Record:
    """Returns the record for a public sink, with nothing that tells the item's key.

    A plain hash of the key or of the item would not do, since a guess could be tried against it.
    """

    def keyed_hash(purpose: str, text: str) -> str:
        return hmac.digest(secret, pack((projection, purpose, text)), "sha256").hex()[:_PUBLIC_DIGITS]

    return replace(
        record,
        id=keyed_hash("id", record.id),
        key={},
        old=None,
        changed_at=None,
        idempotency_key=keyed_hash("change", record.idempotency_key),
    )
