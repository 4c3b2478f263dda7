"""Puts a query's matches in order, in one search or two.

Ties go by the source row's key. The first search gets a page of documents, which is enough for most callers.
It falls short for those who want more, and where the server cannot sort by the key, since all that tie must
then be known before the first of them is. The second search gets only the keys of all matches, and the
documents that are then wanted are read by id.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from tailrace.errors import Transient
from tailrace.plan.values import sortable
from tailrace.sinks import canonical_json
from tailrace.sinks.search import MAX_CANDIDATES, Candidate, mappings, reads
from tailrace.sinks.search.connection import Connection
from tailrace.sinks.search.mappings import ID, KEY
from tailrace.sinks.search.page_sizes import MOST_DOCUMENTS, fitting

_FIRST_PAGE = MOST_DOCUMENTS + 1  # the last may tie with one beyond the page
_MOST_BY_ID = 1000


async def ranked(
    connection: Connection,
    alias: str,
    query: Mapping[str, Any],
    key_names: Sequence[str],
    sortable_paths: Sequence[str],
) -> AsyncIterator[Candidate]:
    """Yields the matches by score, then by these attributes of their keys, then by id.

    The server can sort by `sortable_paths` within a key.
    """
    by_key = [{f"{KEY}.{path}": "asc"} for path in sortable_paths]
    request = {"query": query, "sort": [{"_score": "desc"}, *by_key, {ID: "asc"}], "version": True}
    page = await reads.search(connection, alias, request | {"size": _FIRST_PAGE})
    is_all = len(page) < _FIRST_PAGE
    settled = [hit for hit in page if is_all or not _tie(hit, page[-1])]
    for hit in _in_order(settled, key_names):
        yield _candidate(hit, hit)
    if is_all:
        return

    given = {hit["_id"] for hit in settled}
    everything = await _keys_of_matches(connection, alias, request)
    rest = _in_order([hit for hit in everything if hit["_id"] not in given], key_names)
    at_hand = {hit["_id"]: hit for hit in page}
    for place, hit in enumerate(rest):
        if hit["_id"] not in at_hand:
            size = min(fitting(list(at_hand.values())), _MOST_BY_ID)
            at_hand = await _read(connection, rest[place : place + size])
        stored = at_hand[hit["_id"]]
        # Another version may not match the query. A redrive can leave a tombstone at the same one.
        if stored.get("_version") == hit["_version"] and KEY in stored["_source"]:
            yield _candidate(hit, stored)


async def _keys_of_matches(connection: Connection, alias: str, request: dict[str, Any]) -> list[Any]:
    request = request | {"_source": [KEY]}
    try:
        return await reads.search(connection, alias, request | {"size": MAX_CANDIDATES})
    except reads.WindowTooLarge as window:
        return await reads.search(connection, alias, request | {"size": window.most})


async def _read(connection: Connection, hits: list[Any]) -> dict[str, Any]:
    """Returns by id what the index that gave these hits now holds for each."""
    entries = await reads.get(connection, hits[0]["_index"], [hit["_id"] for hit in hits])
    if any("error" in entry for entry in entries):
        raise Transient("The search index could not be read. A rebuild may have just replaced it.")
    return {entry["_id"]: entry for entry in entries}


def _tie(one: Any, other: Any) -> bool:
    """Returns whether the server has told two hits apart by their ids alone."""
    return bool(one["sort"][:-1] == other["sort"][:-1])


def _score(hit: Any) -> float:
    return float(hit["sort"][0])


def _in_order(hits: list[Any], key_names: Sequence[str]) -> list[Any]:
    """Leaves out the documents that someone else wrote, which have no key."""

    def rank(hit: Any) -> tuple[float, str, str]:
        key = canonical_json.key_from_typed(hit["_source"][KEY])
        return -_score(hit), sortable(*(key[name] for name in key_names if name in key)), hit["_id"]

    return sorted((hit for hit in hits if KEY in hit.get("_source", {})), key=rank)


def _candidate(hit: Any, stored: Any) -> Candidate:
    source = stored["_source"]
    key = canonical_json.key_from_typed(source[KEY])
    return Candidate(hit["_id"], key, _score(hit), mappings.document_in(source))
