"""Versioned bulk writes, and what became of each record."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from tailrace.errors import BadRecord
from tailrace.sinks import canonical_json
from tailrace.sinks.protocol import Record
from tailrace.sinks.search import mappings
from tailrace.sinks.search.connection import Connection, Reply
from tailrace.sinks.search.layout import Layout

MAX_ACTIONS = 1000
_ERRORS_OF_THE_INDEX = ("index_closed_exception", "invalid_index_name_exception", "validation_exception")


class IndexGone(Exception):
    """The index that a write was meant for does not exist."""


@dataclass(frozen=True)
class Action:
    """One record, as its two lines of a bulk request."""

    index: int  # of the record in its batch
    lines: bytes


def encode(records: Sequence[Record], layout: Layout) -> tuple[list[Action], dict[int, str]]:
    """Returns the actions, and by index a reason for each record that has none."""
    actions = []
    rejected = {}
    now = time.time()
    for index, record in enumerate(records):
        # A redrive may be tried again at its version, over the tombstone that a rejection left.
        is_redrive = record.version % 2 == 1
        rule = "external_gte" if is_redrive else "external"
        head = {"index": {"_id": record.id, "version": record.version, "version_type": rule}}
        try:
            head_line = canonical_json.dumps(head)
            lines = b"%b\n%b\n" % (head_line, mappings.source_of(record, now, layout.fields_of))
            actions.append(Action(index, lines))
        except BadRecord as error:
            rejected[index] = str(error)
    return actions, rejected


def requests(actions: Sequence[Action], max_bytes: int) -> Iterator[list[Action]]:
    """Yields the actions of each request. One that is bigger than `max_bytes` goes alone."""
    group: list[Action] = []
    size = 0
    for action in actions:
        if group and (size + len(action.lines) > max_bytes or len(group) == MAX_ACTIONS):
            yield group
            group = []
            size = 0
        group.append(action)
        size += len(action.lines)
    if group:
        yield group


async def send(connection: Connection, alias: str, actions: Sequence[Action]) -> dict[int, str]:
    """Sends the actions, in halves if the server finds them too large. Returns the rejections by index."""
    body = b"".join(action.lines for action in actions)
    reply = await connection.request("POST", f"/{alias}/_bulk?require_alias=true", body)
    if reply.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
        if len(actions) == 1:
            return {actions[0].index: f"The search server takes no request of {len(body):,} bytes."}
        half = len(actions) // 2
        first = await send(connection, alias, actions[:half])
        second = await send(connection, alias, actions[half:])
        return first | second
    items = reply.require("take a bulk write")["items"]
    rejected = {}
    for action, item in zip(actions, items, strict=True):
        result = Reply(item["index"]["status"], item["index"])
        if result.ok or result.error_type == "version_conflict_engine_exception":
            continue  # it holds this version or a later one
        if result.error_type == "index_not_found_exception":
            raise IndexGone
        if not _blames_the_document(result):
            raise result.failure("take a document")
        rejected[action.index] = _explain(result)
    return rejected


async def delete_unchanged(connection: Connection, alias: str, hits: Sequence[Any]) -> int:
    """Deletes the hits that have not changed since the search, and returns how many are deleted or changed.

    It names no version, since a versioned delete creates its index.
    """
    deletes = [
        {"_id": hit["_id"], "if_seq_no": hit["_seq_no"], "if_primary_term": hit["_primary_term"]}
        for hit in hits
    ]
    body = b"".join(canonical_json.dumps({"delete": delete}) + b"\n" for delete in deletes)
    reply = await connection.request("POST", f"/{alias}/_bulk", body)
    statuses = [item["delete"]["status"] for item in reply.require("purge tombstones")["items"]]
    return statuses.count(HTTPStatus.OK) + statuses.count(HTTPStatus.CONFLICT)


def _explain(result: Reply) -> str:
    if "Limit of total fields" in result.reason:
        return (
            "The index has as many fields as the server allows. `tailrace rebuild` makes one whose mapping "
            "stays small, unless the mappings option leaves new fields to the server."
        )
    return f"{result.error_type}: {result.reason}"


def _blames_the_document(result: Reply) -> bool:
    return result.status == HTTPStatus.BAD_REQUEST and result.error_type not in _ERRORS_OF_THE_INDEX
