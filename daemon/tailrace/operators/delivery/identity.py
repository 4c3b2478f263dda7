"""Ids for documents, and idempotency keys for changes."""

import hmac
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import quote

import msgspec

from tailrace.dynamo.codec import decode_item, encode_item
from tailrace.plan.changes import LogRecord
from tailrace.plan.values import Scalar, digest, pack, plain
from tailrace.sinks.protocol import Record
from tailrace.state.lane_context import LaneContext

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


def change_key(lane: LaneContext, record: LogRecord) -> str:
    """Returns the idempotency key of a record in the log, which is the same at every replay."""
    projection = lane.item.state.name
    return digest(projection, lane.log_id, lane.shard_id, str(record.sequence))


def backfill_key(projection: str, record: LogRecord) -> str:
    """Returns the idempotency key of a scanned item. A backfill that starts over gives it the same one."""
    # Decoding and encoding puts sets, and numbers, in their one form.
    item = encode_item(decode_item(msgspec.json.decode(record.new)))
    return digest(projection, msgspec.json.encode(item, order="sorted"))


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
