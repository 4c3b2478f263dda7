"""The outbox's stored format, as docs/outbox.md gives it to writers in other languages."""

from base64 import b64decode
from collections.abc import Collection, Mapping
from decimal import Decimal
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from tailrace.dynamo.codec import decode, encode
from tailrace.dynamo.images import NO_IMAGE
from tailrace.errors import BadRecord
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import TablePlan
from tailrace.plan.keys import KEY_BYTES
from tailrace.plan.values import Item, Key, Scalar, plain

FORMAT = 1
OTHER_TABLE_FORMAT = 2  # of a row that the first release, which knew one table, must not take for its own
OUTBOX = "OUTBOX"  # how each of its partitions begins
META_KEY: Item = {"PK": {"S": OUTBOX}, "SK": {"S": "META"}}
HEAD = "HEAD"  # sorts after every row's number, so one Query gives the rows and then the head

_PLAIN_TYPES = {"S": str, "BOOL": bool, "NULL": bool}
_UNREAD = ((), NO_IMAGE, NO_IMAGE)  # a change in a table that only other models have


class Bucket(NamedTuple):
    """One bucket among those of its outbox."""

    number: int
    total: int
    tables: frozenset[str]  # those that its rows may name, by its head


class RowTables(NamedTuple):
    """The tables that one process knows. The outbox goes by real names, which all writers agree on."""

    known: Mapping[str, TablePlan]
    first: str  # that of the rows which name none; empty if all must


def partition(bucket: int) -> str:
    return f"{OUTBOX}#{bucket}"


def sort_key(number: int) -> str:
    return f"{number:020}"


def head_key(bucket: int) -> Item:
    return {"PK": {"S": partition(bucket)}, "SK": {"S": HEAD}}


def row_key(bucket: int, number: int) -> Item:
    return {"PK": {"S": partition(bucket)}, "SK": {"S": sort_key(number)}}


def bucket_of(key: Key, buckets: int) -> int:
    """Returns the number of the bucket that takes all changes to the item with this key."""
    hashed = sha256(b"\0".join(map(_bytes, key))).digest()
    return int.from_bytes(hashed[:4]) % buckets


def _bytes(part: Scalar) -> bytes:
    if isinstance(part, bytes):
        return part
    if isinstance(part, str):
        return part.encode()
    return plain(part).encode()


def row_content(
    table: str,
    first_table: str,
    old: Item | None,
    new: Item | None,
    carried: Collection[str] | None,
    at: float,
) -> Item:
    """Returns a row for one change, without its key. The images keep the carried attributes, or else all."""
    version = FORMAT if table == first_table else OTHER_TABLE_FORMAT
    row = {"v": encode(version), "table": encode(table), "at": {"N": f"{at:.3f}"}}
    if carried is None:
        row["whole"] = encode(True)
    for side, image in (("old", old), ("new", new)):
        if image:
            row[side] = {
                "M": {name: wire for name, wire in image.items() if carried is None or name in carried}
            }
    return row


def written_at(row: Item, now: float) -> float:
    """Returns the row's time, or `now` if that is unusable.

    The writer's clock decides nothing but the lag that is shown, so a wrong one is no fault.
    """
    try:
        at = float(row["at"]["N"])
    except (KeyError, TypeError, ValueError):
        return now
    return at if 0 <= at <= now else now


def read_record(raw: msgspec.Raw, number: int, tables: RowTables, bucket: Bucket, now: float) -> LogRecord:
    """Returns a row as a record, whatever it holds. That of a malformed row has a `fault`."""
    row: Item = {}
    try:
        row = msgspec.json.decode(raw)
        source = tables.known.get(_table_of(row, tables, bucket))
        key, old, new = _parse_change(row, source, bucket) if source else _UNREAD
    except BadRecord as error:
        reason = str(error)
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError):
        reason = "it is not in DynamoDB's JSON form"
    else:
        table = source.declared if source else ""
        partial = row.get("whole") != encode(True)
        return LogRecord(str(number), number, written_at(row, now), table, key, old, new, partial=partial)
    fault = BadRecord(f"row {number} of outbox bucket {bucket.number} is malformed: {reason}")
    return LogRecord(
        str(number), number, written_at(row, now), table="", key=(), old=NO_IMAGE, new=raw, fault=fault
    )


def _table_of(row: Item, tables: RowTables, bucket: Bucket) -> str:
    """Returns the real name of the table that a row is about."""
    version = decode(row["v"]) if "v" in row else None
    if version not in (FORMAT, OTHER_TABLE_FORMAT):
        raise BadRecord(f"`v` is not {FORMAT} or {OTHER_TABLE_FORMAT}, the formats that this tailrace reads")
    if version == FORMAT and "table" not in row:
        if tables.first not in tables.known:
            raise BadRecord("it must name its table in `table`, since the outbox began with none of these")
        return tables.first
    name: str = row.get("table", {}).get("S", "")
    if name not in bucket.tables:
        raise BadRecord("`table` is none of the head's `tables`")
    return name


def _parse_change(row: Item, table: TablePlan, bucket: Bucket) -> tuple[Key, msgspec.Raw, msgspec.Raw]:
    """Returns a row's key, old image and new image."""
    images = {side: row[side] for side in ("old", "new") if side in row and "NULL" not in row[side]}
    if not images:
        raise BadRecord("it has neither `old` nor `new`")
    for side, image in images.items():
        if "M" not in image:
            raise BadRecord(f"`{side}` is not a map")
        _check_wire_form(image)
    keys = {_key_in(table, side, image["M"]) for side, image in images.items()}
    if len(keys) > 1:
        raise BadRecord("`old` and `new` have different keys")
    (key,) = keys
    home = bucket_of(key, bucket.total)
    if home != bucket.number:
        raise BadRecord(f"its key belongs in bucket {home}")
    return key, _as_json(images.get("old")), _as_json(images.get("new"))


def _as_json(image: Item | None) -> msgspec.Raw:
    if image is None:
        return NO_IMAGE
    return msgspec.Raw(msgspec.json.encode(image["M"]))


def _key_in(table: TablePlan, side: str, image: Item) -> Key:
    parts = []
    for attribute, limit in zip(table.key, KEY_BYTES, strict=False):
        wire = image.get(attribute.name, {})
        if attribute.type not in wire or not 0 < len(_bytes(decode(wire))) <= limit:
            raise BadRecord(f"`{side}` lacks a valid key attribute {attribute.name} ({attribute.type})")
        parts.append(decode(wire))
    return tuple(parts)


def _check_wire_form(wire: Any) -> None:
    """Raises unless a value is in DynamoDB's JSON form.

    DynamoDB would store nothing else, but an emulator may, and the codec trusts its input.
    """
    ((tag, value),) = wire.items()
    if tag == "M":
        for element in value.values():
            _check_wire_form(element)
    elif tag == "L" and isinstance(value, list):
        for element in value:
            _check_wire_form(element)
    elif tag in ("SS", "NS", "BS") and isinstance(value, list) and value:
        for element in value:
            _check_wire_form({tag[0]: element})
    elif tag == "N" and isinstance(value, str):
        encode(Decimal(value))
    elif tag == "B":
        b64decode(value, validate=True)
    elif type(value) is not _PLAIN_TYPES.get(tag):
        raise ValueError(tag)
