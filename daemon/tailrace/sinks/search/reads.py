"""The two requests that read documents."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tailrace.errors import UsageError
from tailrace.sinks import canonical_json
from tailrace.sinks.search.connection import Connection


class WindowTooLarge(UsageError):
    """The index gives at most `most` hits for one request."""

    def __init__(self, most: int) -> None:
        super().__init__(f"The index gives only {most:,} hits at once. Raise its index.max_result_window.")
        self.most = most


async def search(connection: Connection, index: str, request: Mapping[str, Any]) -> list[Any]:
    """Returns the hits of one request."""
    # Replicas score differently, and a fixed preference keeps all pages on the same ones.
    target = f"/{index}/_search?allow_partial_search_results=false&track_total_hits=false&preference=tailrace"
    reply = await connection.request("POST", target, canonical_json.dumps(request))
    if re.search("too_many_(nested_)?clauses|maxClauseCount", str(reply.error)):
        raise UsageError("The query has more words than the search server allows. Shorten it.")
    if window := re.search(r"Result window is too large.*?\[(\d+)\]", str(reply.error)):
        raise WindowTooLarge(int(window[1]))
    hits: list[Any] = reply.require("search")["hits"]["hits"]
    return hits


async def get(connection: Connection, index: str, ids: Sequence[str]) -> list[Any]:
    """Returns an entry for each id, with an `error`, or else with whether it was `found`."""
    reply = await connection.request("POST", f"/{index}/_mget", canonical_json.dumps({"ids": list(ids)}))
    entries: list[Any] = reply.require("read documents")["docs"]
    return entries
