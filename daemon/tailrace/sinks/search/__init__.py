"""The sink that the types `opensearch` and `elasticsearch` share. It needs neither's client."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from tailrace.plan.values import Scalar
from tailrace.sinks.protocol import Document

MAX_CANDIDATES = 10_000


@dataclass(frozen=True)
class Candidate:
    """A document that matches a query in the index, which may lag behind the table."""

    id: str
    key: Mapping[str, Scalar]
    score: float
    document: Document  # in its stored form


@runtime_checkable
class Searchable(Protocol):
    """A sink that `tailrace search` and the client can query."""

    def candidates(self, query: str) -> AsyncIterator[Candidate]:
        """Yields up to `MAX_CANDIDATES` published documents that match any word of the plain text.

        They come by score, then by the source row's key, then by id.
        """
        ...
