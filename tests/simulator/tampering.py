"""Planting drift for verify to find."""

from decimal import Decimal

from tests.simulator.oracle import PREFIXES
from tests.simulator.traffic import wire

_SUMS = {
    "group_stats": "entries",
    "author_stats": "large",
    "tag_count": "entries",
    "lifetime": "now",
    "tally": "amount",
}
_LISTS = {"group_stats": "newest", "author_stats": "largest", "podium": "largest", "leaders": "leaders"}
_STRAYS = {
    "group_stats": {"PK": "STATS#stray", "SK": "STATS", "group": "stray", "entries": 3},
    "active": {"PK": "ACTIVE#stray", "SK": "a#1#b", "amount": 1},
    "tagged": {"PK": "TAG#stray", "SK": "E#a#1#b"},
    "closer": {"PK": "CLOSER#STRAY", "SK": "ONE", "serial": 1},
}


def plant(world):
    """Changes, deletes or adds one derived row, and returns its projection and key."""
    rng, store = world.rng, world.store
    name = rng.choice(world.names)
    if name == "mirror":
        return _plant_in_sink(world)
    table = "side" if name == "tag_count" else "sim"
    if name in _STRAYS and rng.random() < 0.25:
        store.put(table, wire(_STRAYS[name]))
        world.count(["planted stray row"])
        return name, _STRAYS[name]["PK"], _STRAYS[name]["SK"]
    rows = [
        i for i in store.items(table) if table == "side" or i["PK"]["S"].startswith(PREFIXES.get(name, "-"))
    ]
    # A deleted row takes its lifetime totals or an old version with it, and the table cannot tell.
    if not rows or name == "doc_history":
        return None
    item = rng.choice(rows)
    key = {attribute: item[attribute] for attribute in (["id"] if table == "side" else ["PK", "SK"])}
    if name != "lifetime" and rng.random() < 0.3:
        store.delete(table, key)
        world.count(["planted deletion"])
        if name == "tally":
            world.application.expect_damage()
    else:
        if "_trRev" in item:  # or the worker's next write, from its cache, would heal the row unseen
            item["_trRev"] = {"N": str(int(item["_trRev"]["N"]) + 1)}
        world.count([_change(rng, name, item)])
        store.put(table, item)
    return name, *(part["S"] for part in key.values())


def _change(rng, name, item):
    members = item.get(_LISTS.get(name), {}).get("L", [])
    if name in _SUMS and not (members and rng.random() < 0.4):
        item[_SUMS[name]] = {"N": str(Decimal(item[_SUMS[name]]["N"]) + rng.choice([-1, 1]))}
        return "planted wrong count"
    if members:
        rng.choice(members)["M"]["planted"] = {"S": "yes"}
    elif name not in _LISTS:
        item["planted"] = {"S": "yes"}
    return "planted change"


def _plant_in_sink(world):
    if not (live := world.documents.live()):
        return None
    record = world.rng.choice(live)
    record.document["amount"] += 1000
    world.count(["planted change"])
    return "mirror", *record.key.values()
