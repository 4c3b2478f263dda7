"""The position in each shard that a snapshot matches."""

from collections.abc import Iterable, Mapping

import msgspec

from tailrace.sinks.protocol import Checkpoint

PROPERTY = "tailrace.checkpoints"
ALWAYS_KEPT = 128  # this many of the shards that moved last
KEPT_SECONDS = 24 * 3600


class ShardPosition(msgspec.Struct, frozen=True):
    """How far one shard's changes are in a snapshot."""

    version: int
    log_position: str
    at: int  # when it was committed, in epoch seconds


Positions = dict[int, ShardPosition]  # by shard


def read(properties: Mapping[str, str]) -> Positions:
    return msgspec.json.decode(properties.get(PROPERTY, "{}"), type=Positions)


def as_properties(positions: Positions, most: int | None) -> dict[str, str]:
    """Returns the property that lists the positions, or at most so many of those that moved last."""
    listed = {shard: positions[shard] for shard in sorted(_latest_first(positions)[:most])}
    return {PROPERTY: msgspec.json.encode(listed).decode()}


def advanced(positions: Positions, checkpoints: Iterable[Checkpoint], now: float) -> Positions:
    """Returns the positions, moved on to the checkpoints. None moves back.

    Shards roll over for ever, so those that have long been still drop out.
    """
    moved = dict(positions)
    for checkpoint in checkpoints:
        if checkpoint.shard not in moved or moved[checkpoint.shard].version < checkpoint.last:
            moved[checkpoint.shard] = ShardPosition(checkpoint.last, checkpoint.log_position, int(now))
    if moved == positions:
        return positions
    latest = _latest_first(moved)
    recent = [shard for shard in latest if moved[shard].at > now - KEPT_SECONDS]
    return {shard: moved[shard] for shard in [*latest[:ALWAYS_KEPT], *recent]}


def _latest_first(positions: Positions) -> list[int]:
    return sorted(positions, key=lambda shard: (positions[shard].at, shard), reverse=True)
