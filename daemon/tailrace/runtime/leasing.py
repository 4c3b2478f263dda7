"""Leases: which shards to claim, and which claims may be acted on."""

from collections import deque
from collections.abc import Collection, Mapping

from tailrace.sources.log_ids import table_in
from tailrace.state.fleet import Fleet
from tailrace.state.leases import Heartbeat, fair_share
from tailrace.state.registry import ShardEntry

_REMEMBERED_ENDS = 256
# A new child of our shard is read here before it is evened out, since a new owner would be slower to start.
_INHERITED_SECONDS = 1


class Leasing:
    """Works out one worker's share of the shards. It does no I/O: the claims travel in the heartbeat."""

    def __init__(self, worker: str, selection: str) -> None:
        self.wanted: dict[str, set[int]] = {}  # by log
        self.selection = selection  # its `--only`; workers with the same one share the shards
        self._worker = worker
        self._ended: deque[tuple[str, int]] = deque(maxlen=_REMEMBERED_ENDS)
        self._known: dict[str, set[int]] = {}  # the active shards at the last decision, by log
        self._inherited_at: dict[tuple[str, int], float] = {}  # by log and shard

    def shard_ended(self, log: str, number: int) -> None:
        """Remembers a shard, so that its children are ours even if they are listed after our claim ends."""
        self._ended.append((log, number))

    def peers(self, fleet: Fleet) -> list[Heartbeat]:
        """Returns the heartbeats of the other live workers with the same selection."""
        return [
            beat for beat in fleet.live if beat.selection == self.selection and beat.worker != self._worker
        ]

    def leads(self, fleet: Fleet) -> bool:
        """Whether this is the worker that does, for all its peers, what only one needs to do."""
        return all(self._worker < beat.worker for beat in self.peers(fleet))

    def decide(self, fleet: Fleet, active: Mapping[str, Collection[ShardEntry]]) -> None:
        """Sets `wanted` to this worker's share of the active shards, which are by log."""
        self._inherited_at = {
            shard: at for shard, at in self._inherited_at.items() if fleet.now < at + _INHERITED_SECONDS
        }
        peers = [(beat, fleet.logs_read_by(beat)) for beat in self.peers(fleet)]
        own = fleet.workers.get(self._worker)
        our_logs = fleet.logs_read_by(own) if own else set()
        wanted = {}
        for log, shards in active.items():
            # A worker whose models lack a table would never take its share of that table's shards.
            readers = [(beat, logs) for beat, logs in peers if log in logs]
            turn = _turn_of(log, [our_logs, *(logs for _, logs in readers)])
            wanted[log] = self._share_of(log, shards, fleet, [beat for beat, _ in readers], turn)
        self.wanted = wanted

    def confirmed(self, fleet: Fleet, log: str) -> set[int]:
        """Returns our claims that the fleet shows, and shows no rival for."""
        own = self._own_live_heartbeat(fleet)
        if own is None:
            return set()
        claimed = self.wanted.get(log, set()).intersection(own.shards(log))
        for beat in self.peers(fleet):
            claimed.difference_update(beat.shards(log))
        return claimed

    def _share_of(
        self, log: str, shards: Collection[ShardEntry], fleet: Fleet, peers: list[Heartbeat], turn: int | None
    ) -> set[int]:
        claims: dict[str, list[int]] = {}  # by worker
        taken: set[int] = set()  # by the peers that stay
        finishing: set[int] = set()  # by the peers that leave
        for beat in peers:
            if beat.leaving:
                finishing.update(beat.shards(log))
            else:
                claims[beat.worker] = beat.shards(log)
                taken.update(claims[beat.worker])
        ours = self.wanted.get(log, set())
        if self._own_live_heartbeat(fleet) is None:
            # Others have had the right to take our shards, and keep those that they took.
            ours = ours - taken
        claims[self._worker] = sorted(ours)

        children = self._new_children(log, shards, ours)
        active = {shard.number for shard in shards}
        self._known[log] = active
        for number in children:
            self._inherited_at[log, number] = fleet.now
        just_inherited = {number for number in ours & active if (log, number) in self._inherited_at}
        return fair_share(self._worker, claims, active - finishing, children, turn) | (just_inherited - taken)

    def _new_children(self, log: str, shards: Collection[ShardEntry], ours: set[int]) -> list[int]:
        """Returns the shards that have become active since the last decision, and whose parent was ours."""
        known = self._known.get(log, set())
        parents = ours | {number for ended_log, number in self._ended if ended_log == log}
        return [shard.number for shard in shards if shard.number not in known and shard.parent in parents]

    def _own_live_heartbeat(self, fleet: Fleet) -> Heartbeat | None:
        own = fleet.workers.get(self._worker)
        if own is None or own.expires <= fleet.now:
            return None
        return own


def _turn_of(log: str, logs_by_reader: list[set[str]]) -> int | None:
    """Returns a stream's place among those that all of its readers read, if there are several.

    Without it, the first worker would keep the only shard of every small table.
    """
    streams = sorted(filter(table_in, set.intersection(*logs_by_reader)))
    if len(streams) > 1 and log in streams:
        return streams.index(log)
    return None
