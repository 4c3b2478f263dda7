"""Tries the two requests that a role with every right on its indexes may still be denied.

OpenSearch's security plugin also checks `_bulk` and `_mget` against the role's rights on the cluster.
"""

from http import HTTPStatus

from tailrace.sinks.search.connection import Connection, Reply


async def require_bulk_and_mget(connection: Connection, unused_name: str) -> None:
    """Raises if either is denied. The write requires an alias that does not exist, so it changes nothing."""
    write = b'{"index":{"_id":"check"}}\n{}\n'
    reply = await connection.request("POST", f"/{unused_name}/_bulk?require_alias=true", write)
    _require_allowed(reply, "take a bulk write")
    reply = await connection.request("POST", f"/{unused_name}/_mget", b'{"ids":["check"]}')
    _require_allowed(reply, "read documents")


def _require_allowed(reply: Reply, action: str) -> None:
    if not reply.ok and reply.status != HTTPStatus.NOT_FOUND:
        raise reply.failure(action)
