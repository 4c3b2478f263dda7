"""Planting drift that no worker sees, for verify to find."""

from tests.simulator.joins.definitions import CASCADES, DERIVED_LOOKUPS, JOINS, key_in, table_of
from tests.simulator.world import STATE_TABLE


def plant_drift(world):
    """Spoils a row, a copy or an entry, unless there is none. Returns whether it did."""
    name = world.rng.choice([name for name in world.names if name not in ("user", "output", "inbox")])
    if name in CASCADES or world.rng.random() < 0.3:
        return _lose_entry(world, name)
    kind = name if name in JOINS or name == "card" else name.title()
    rows = world.tables.of_kind(kind)
    if not rows:
        return False
    key = key_in(world.rng.choice(rows))
    item = world.item(kind, key)
    if name in JOINS:
        item = world.rng.choice([None, item | {"planted": {"S": "yes"}}])
    elif name == "mention":
        item["authorPosts"] = {"N": "99"}
    else:
        assert name == "card" or name in DERIVED_LOOKUPS
        item["authorName"] = {"S": "planted"}
    _change_unseen(world, kind, key, item)
    world.count("planted change" if item else "planted deletion")
    return True


def _lose_entry(world, name):
    keys = [key for key in world.tables.state if key[0].startswith(f"ENTRY#{name}#")]
    if not keys:
        return False
    partition, sort = world.rng.choice(keys)
    world.store.delete(STATE_TABLE, {"PK": {"S": partition}, "SK": {"S": sort}})
    world.count("planted loss of an entry")
    return True


def _change_unseen(world, kind, key, item):
    """Keeps the change off the stream, from which a worker would put it right at once."""
    streams = world.store.latest_streams
    world.store.latest_streams = {
        table: streams[table] for table in streams if table != table_of(kind, world.layout)
    }
    world.change(kind, key, item)
    world.store.latest_streams = streams
