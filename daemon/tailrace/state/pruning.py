"""Following a stream's old shards out: which will never get a child, and which can be forgotten."""

from collections.abc import Collection

from tailrace.sources.absence import gone_shards
from tailrace.sources.log import Log
from tailrace.sources.shard_ages import began, may_be_expiring
from tailrace.state.fleet import read_fleet
from tailrace.state.followed_logs import followers_of
from tailrace.state.generations import store_halt
from tailrace.state.projection_state import Halt
from tailrace.state.registry import Listing, ShardRegistry
from tailrace.state.shard_tree import ShardEntry

_REMEMBERED_SECONDS = 48 * 3600  # an expired shard may be listed again, and must not be taken for a new one


async def prune(registry: ShardRegistry, log: Log, listing: Listing, ended: Collection[int] = ()) -> None:
    """Forgets the shards that left the log long ago, and stops the wait for children that have expired.

    `ended` are shards that the caller has read to their end. A projection that had not finished a shard
    which has left the log has a gap, whether or not the shard is forgotten.
    """
    if not registry.is_stored:
        return  # it has only what was listed a moment ago
    await _take_back_dead_ends(registry, listing)
    now = registry.table.now()
    tree = registry.tree
    listed = {shard.id: shard for shard in listing.shards}
    named = listed.keys() | {shard.parent for shard in listing.shards}
    unnamed = [entry for entry in tree.shards.values() if entry.id not in named]
    overdue = {entry.number for entry in unnamed if began(entry.id) < now - _REMEMBERED_SECONDS}
    doubted = overdue | tree.childless
    gone_ids = await gone_shards(log, [entry.id for entry in unnamed if entry.number in doubted])
    gone = {tree.numbers[name] for name in gone_ids}
    forgotten = gone & overdue

    dead_ends = []
    closed_long_ago = []
    for entry in list(tree.shards.values()):
        children = tree.children.get(entry.number, ())
        if entry.dead_end or entry.number in forgotten or not forgotten.issuperset(children):
            continue
        if entry.number in gone or children:
            dead_ends.append(entry.number)
        elif may_be_expiring(entry.id, now):
            shown_closed = entry.id in listed and listed[entry.id].closed
            if shown_closed or entry.number in ended or await _was_read_to_end(registry, entry, listed):
                closed_long_ago.append(entry.number)
    dead_ends += await _not_read_lately(registry, log, closed_long_ago)
    await registry.revise(dead_ends, forgotten)


async def _take_back_dead_ends(registry: ShardRegistry, listing: Listing) -> None:
    """Unmarks the shards that were taken for gone, and are listed as open or young after all.

    A build passes a dead end unread, so a projection that has finished one with no lane has a gap.
    """
    table = registry.table
    for shard in listing.shards:
        entry = registry.shards.get(registry.tree.numbers.get(shard.id, -1))
        if entry is None or not entry.dead_end or entry.after_child:
            continue
        if shard.closed and may_be_expiring(shard.id, table.now()):
            continue
        if await registry.ended_at(entry.number):
            continue  # a lane has read it to its end, so nothing of it was passed
        async for follower in followers_of(registry, await read_fleet(table)):
            if follower.has_finished(entry.number):
                state = follower.state
                reason = f"gap: a shard that seemed gone was not read. Run `tailrace rebuild {state.name}`"
                await store_halt(table, state, Halt("gap", reason, table.now()))
        await registry.take_back(entry.number)


async def _was_read_to_end(registry: ShardRegistry, entry: ShardEntry, listed: Collection[str]) -> bool:
    """Whether a lane has found the end of a shard about which the listing says nothing."""
    return entry.id not in listed and await registry.ended_at(entry.number) > 0


async def _not_read_lately(registry: ShardRegistry, log: Log, numbers: list[int]) -> list[int]:
    """Leaves out the shards that were open within the log's lifetime, and so have a child that is only late.

    A shard's id says when it began, and nothing promises that it closed soon after.
    """
    if not numbers:
        return []
    table = registry.table
    oldest = table.now() - log.lifetime
    recent: set[int] = set()
    async for follower in followers_of(registry, await read_fleet(table)):
        positions = await follower.checkpoints()
        recent.update(shard for shard, position in positions.items() if position.complete_to > oldest)
    # Read after the lanes, since finishing a shard stores this and then deletes its lane item.
    return [
        number for number in numbers if number not in recent and await registry.ended_at(number) <= oldest
    ]
