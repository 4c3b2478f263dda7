"""The client, through which an application reads, writes and searches. `connection` has its methods.

A write is one DynamoDB transaction. The client reads the items, works out what else must change with them,
and sends it all on condition that what it read is unchanged. After a conflict it starts again.

- `writes`, `items`, `existing_items`: what the caller's writes make of each item.
- `state_snapshot`, `readiness`, `inspection`, `seen_rows`: whether the mutation members are fit to write.
- `row_changes`, `derived_writes`, `aggregate_rows`: the writes of those members.
- `outbox_writes`: the outbox rows. `waiting` waits until a projection has passed them.
- `bucket_queues`: the turns that a process's writes take at each bucket of the outbox.
- `transactions`, `limits`, `sending`: putting the transaction together, and sending it exactly once.
- `reader`, `listing`, `ranges`, `indexes`, `searching`: reads and search.
- `synchronous`, `loop_thread`: the same calls with no `await`, made on a thread that runs the async client.
"""

from tailrace.client.connection import Client, connect
from tailrace.client.errors import (
    AlreadyExists,
    InvalidWrite,
    NeedsRebuild,
    NotFound,
    NotWritten,
    OutcomeUnknown,
    StillBehind,
    TooLarge,
)
from tailrace.client.listing import Page
from tailrace.client.searching import Found, Hit
from tailrace.client.synchronous import SyncClient, connect_sync
from tailrace.client.transactions import Transaction
from tailrace.client.waiting import Position
from tailrace.client.writes import Create, Delete, Put, Update

__all__ = [
    "AlreadyExists",
    "Client",
    "Create",
    "Delete",
    "Found",
    "Hit",
    "InvalidWrite",
    "NeedsRebuild",
    "NotFound",
    "NotWritten",
    "OutcomeUnknown",
    "Page",
    "Position",
    "Put",
    "StillBehind",
    "SyncClient",
    "TooLarge",
    "Transaction",
    "Update",
    "connect",
    "connect_sync",
]
