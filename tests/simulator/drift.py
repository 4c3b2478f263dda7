"""Planting drift for verify to find."""

from decimal import Decimal

from tests.simulator.application import wire
from tests.simulator.metering import EXPIRING
from tests.simulator.oracle import PREFIXES

_SUMS = {  # a count or a total of each view that has one
    "group_stats": "entries",
    "author_stats": "large",
    "tag_count": "entries",
    "lifetime": "now",
    "tally": "amount",
    "extra_count": "extras",
    "both": "entries",
    "overall": "votes",
    "variety": "ranks",
}
_LISTS = {"group_stats": "newest", "author_stats": "largest", "podium": "largest", "leaders": "leaders"}
_STRAYS = {
    "group_stats": {"PK": "STATS#stray", "SK": "STATS", "group": "stray", "entries": 3},
    "active": {"PK": "ACTIVE#stray", "SK": "a#1#b", "amount": 1},
    "tagged": {"PK": "TAG#stray", "SK": "E#a#1#b"},
    "closer": {"PK": "CLOSER#STRAY", "SK": "ONE", "serial": 1},
}


def plant_drift(world):
    """Changes, deletes or adds one derived row. Returns its projection and key, or None if none fits."""
    rng = world.rng
    name = rng.choice(world.names)
    if name == "mirror":
        return _plant_in_sink(world)
    if name in _STRAYS and rng.random() < 0.25:
        stray = _STRAYS[name]
        world.store.put("sim", wire(stray))
        world.count("planted stray row")
        return name, stray["PK"], stray["SK"]
    if name == "tag_count":
        return _plant_in_row(world, name, "side", ["id"], list(world.store.items("side")))
    # The table cannot tell what an old version in a history should hold.
    if name == "doc_history" or name not in PREFIXES:
        return None
    if name == "seen" or name in EXPIRING:
        return None  # what is retained, or has expired, is not compared
    rows = [item for item in world.store.items("sim") if item["PK"]["S"].startswith(PREFIXES[name])]
    return _plant_in_row(world, name, "sim", ["PK", "SK"], rows)


def _plant_in_row(world, name, table, key_attributes, rows):
    if not rows:
        return None
    item = world.rng.choice(rows)
    key = {attribute: item[attribute] for attribute in key_attributes}
    # A deleted row would take its lifetime totals with it, and the table cannot give them back.
    if name not in ("lifetime", "both") and world.rng.random() < 0.3:
        world.store.delete(table, key)
        world.count("planted deletion")
        if name == "tally":
            world.application.expect_damage()
    else:
        if "_trRev" in item:  # or the worker's next write, from its cache, would repair the row unseen
            item["_trRev"] = {"N": str(int(item["_trRev"]["N"]) + 1)}
        _spoil(world, name, item)
        world.store.put(table, item)
    return name, *(part["S"] for part in key.values())


def _spoil(world, name, item):
    """Changes a sum or a list's entry, or else adds an attribute."""
    rng = world.rng
    entries = item.get(_LISTS.get(name), {}).get("L", [])
    if name in _SUMS and (not entries or rng.random() >= 0.4):
        attribute = _SUMS[name]
        item[attribute] = {"N": str(Decimal(item[attribute]["N"]) + rng.choice([-1, 1]))}
        world.count("planted wrong count")
        return
    if entries:
        rng.choice(entries)["M"]["planted"] = {"S": "yes"}
    elif name not in _LISTS:
        item["planted"] = {"S": "yes"}
    world.count("planted change")


def _plant_in_sink(world):
    records = world.documents.live()
    if not records:
        return None
    record = world.rng.choice(records)
    record.document["amount"] += 1000
    world.count("planted change")
    return "mirror", *record.key.values()
