"""One numbering for the shards of several streams, for the projections that read them all.

A projection has one floor, and a row one watermark for each shard number. So each set of streams has a
registry of its own, which takes in the numbers of theirs as they appear. It asks Streams nothing, and what
can change about a shard is kept only in the registry of its stream.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tailrace.sources.log_ids import joint_id
from tailrace.state.numbering import Numbering, Origin, RegistryHead
from tailrace.state.registry import ShardRegistry
from tailrace.state.shard_tree import ShardEntry
from tailrace.state.table import StateTable


class _NewShard(NamedTuple):
    """A stream's number that has no joint one yet. They sort in the order in which they get theirs."""

    may_be_open: bool  # these come last, so that they hold no floor down
    stream: int  # its place among the streams
    number: int


class JointRegistry(Numbering):
    """The shards of several streams. An entry's id holds its stream's place, and its number and id there."""

    def __init__(self, table: StateTable, streams: Sequence[ShardRegistry]) -> None:
        super().__init__(table, joint_id(stream.head.log for stream in streams))
        self._streams = sorted(streams, key=lambda stream: stream.head.log)
        self._places = {stream.head.log: place for place, stream in enumerate(self._streams)}
        self._seen_prunings: list[int] = []  # the streams', as of the last look for entries to forget

    def origin(self, entry: ShardEntry) -> Origin:
        place, number, shard_id = entry.id.split("/", 2)
        return Origin(self._streams[int(place)].head.log, int(number), shard_id)

    def number_of(self, log_id: str, number: int) -> int | None:
        place = self._places.get(log_id)
        if place is None:
            return None
        shard = self._streams[place].shards.get(number)
        return self.tree.numbers.get(_joint_shard_id(place, shard)) if shard else None

    def childless(self) -> list[int]:
        return [number for number in super().childless() if not self._is_dead_end(number)]

    async def mark_ended(self, number: int, complete_to: float) -> None:
        if number in self.shards:
            stream, its_number = self._in_stream(number)
            await stream.mark_ended(its_number, complete_to)

    async def ended_at(self, number: int | None) -> float:
        if number is None or number not in self.shards:
            return 0
        stream, its_number = self._in_stream(number)
        return await stream.ended_at(its_number)

    async def catch_up(self, head: RegistryHead | None = None) -> None:
        """Also catches the streams' registries up, as far as its entries need."""
        await super().catch_up(head)
        for stream, taken in zip(self._streams, self._taken, strict=True):
            if stream.head.count < taken:
                await stream.catch_up()

    async def follow_streams(self) -> None:
        """Numbers the shards that the streams' registries have gained, and forgets those they have lost."""
        while new := self._new_shards():
            await self._take_in(new[: self.table.dynamo.room(self.table.name)])
            await self.catch_up()
        prunings = [stream.head.prunings for stream in self._streams]
        if prunings != self._seen_prunings:
            if lost := [number for number in self.shards if self._was_pruned(number)]:
                await self._forget(lost)
                await self.catch_up()
            self._seen_prunings = prunings

    @property
    def _taken(self) -> tuple[int, ...]:
        return self.head.taken or (0,) * len(self._streams)

    def _new_shards(self) -> list[_NewShard]:
        """Returns each stream's in their own order, which has parents first.

        Of a run of pruned numbers it has the last. That leaves a number with no entry, which is a gap to
        a projection that had not passed it.
        """
        new = []
        for place, stream in enumerate(self._streams):
            count = stream.head.count
            may_be_open = False
            for number in range(self._taken[place], count):
                may_be_open = may_be_open or number in stream.tree.childless
                if number in stream.shards or number + 1 in stream.shards or number + 1 == count:
                    new.append(_NewShard(may_be_open, place, number))
        return sorted(new)

    async def _take_in(self, new: list[_NewShard]) -> None:
        count = self.head.count
        numbers = {(one.stream, one.number): number for number, one in enumerate(new, count)}
        taken = list(self._taken)
        entries = []
        for one in new:
            taken[one.stream] = one.number + 1
            if shard := self._streams[one.stream].shards.get(one.number):
                entries.append(self._entry_for(one.stream, shard, numbers))
        after = RegistryHead(self.head.log, count + len(new), taken=tuple(taken))
        await self._register(after, count, entries)

    def _entry_for(self, place: int, shard: ShardEntry, new: dict[tuple[int, int], int]) -> ShardEntry:
        """Returns a shard's entry with joint numbers. `new` has those that are being given out."""
        log_id = self._streams[place].head.log

        def joint(number: int) -> int | None:
            return new.get((place, number), self.number_of(log_id, number))

        predecessors = [number for number in map(joint, shard.predecessors) if number is not None]
        parent = None if shard.parent is None else joint(shard.parent)
        return ShardEntry(
            new[place, shard.number],
            _joint_shard_id(place, shard),
            parent=max(predecessors, default=None) if parent is None else parent,
            possible_parents=tuple(predecessors) if shard.possible_parents else (),
            after_child=shard.after_child,
        )

    def _in_stream(self, number: int) -> tuple[ShardRegistry, int]:
        origin = self.origin(self.shards[number])
        return self._streams[self._places[origin.log]], origin.number

    def _was_pruned(self, number: int) -> bool:
        stream, its_number = self._in_stream(number)
        return its_number < stream.head.count and its_number not in stream.shards

    def _is_dead_end(self, number: int) -> bool:
        stream, its_number = self._in_stream(number)
        shard = stream.shards.get(its_number)
        return shard.dead_end if shard else self._was_pruned(number)


def _joint_shard_id(place: int, shard: ShardEntry) -> str:
    return f"{place}/{shard.number}/{shard.id}"
