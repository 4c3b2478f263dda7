"""How many documents to ask for at once. The server limits a reply by their number, never by its bytes."""

from collections.abc import Sequence
from typing import Any

from tailrace.budget import MEGABYTE
from tailrace.dynamo.weights import value_weight

MOST_DOCUMENTS = 100
_ROOM = MEGABYTE  # decoded. The client holds the reply twice more


def size_after(page: Sequence[Any]) -> int:
    """Returns the size of the next page, judged by the heaviest document in a full one.

    It at most doubles, so that a few small documents or tombstones do not stand for the rest.
    """
    return min(fitting(page), 2 * len(page), MOST_DOCUMENTS)


def fitting(page: Sequence[Any]) -> int:
    """Returns how many documents like the page's heaviest fit in one reply, and at least one."""
    return max(1, _ROOM // max(map(value_weight, page)))
