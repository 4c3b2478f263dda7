"""Decoding a projection's item, which every round reads, and every lane that finishes a shard."""

from functools import lru_cache
from hashlib import sha256

import msgspec

from tailrace.plan.values import Item
from tailrace.state.projection_state import ProjectionState
from tailrace.state.table import from_item

_CACHED_PROJECTIONS = 4096
_PROGRESS = ("floor", "finished")


def projection_state(item: Item) -> ProjectionState:
    """Returns what the item holds. Only its progress changes often, so the rest is decoded once."""
    try:
        floor = int(item["floor"]["N"])
        finished = frozenset(map(int, item["finished"]["NS"] if "finished" in item else ()))
    except (KeyError, ValueError):
        return from_item(item, ProjectionState)  # it was never built, or this says what is wrong with it
    rest = {name: value for name, value in item.items() if name not in _PROGRESS}
    digest = sha256(msgspec.json.encode(rest)).digest()
    known = _latest_of(item["SK"]["S"])
    state = known.get(digest)
    if state is None:
        state = from_item(rest, ProjectionState)
        known.clear()
        known[digest] = state
    return msgspec.structs.replace(state, floor=floor, finished=finished)


@lru_cache(maxsize=_CACHED_PROJECTIONS)
def _latest_of(sort_key: str) -> dict[bytes, ProjectionState]:
    """Returns the place for what a projection's item last held but for its progress, by its digest."""
    return {}
