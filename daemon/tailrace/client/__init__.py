"""The application's reads, writes and search."""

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
    "TooLarge",
    "Transaction",
    "Update",
    "connect",
]
