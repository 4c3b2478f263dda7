"""python -m tests.simulator.joins.plants: breaks one rule of joins, lookups or cascades at a time."""

import re
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from tests.simulator import plants
from tests.simulator.joins.runs import label_of, run_seed
from tests.support.planting import SeedFile, search_command

RECORDED_SEEDS = SeedFile(Path(__file__).with_name("plant_seeds.json"))
SEARCHED_SEEDS = 300
SEEDS_TO_RECORD = 2

_STEPS = "operators/entries/steps.py"
_LINKS = "operators/entries/links.py"
_JOIN = "operators/join/apply.py"
_FAN_OUTS = "operators/join/fan_outs.py"
_LOOKUP = "operators/lookup/apply.py"
_CASCADE = "operators/cascade/apply.py"
_PURGE = "operators/cascade/purge.py"

_JOINS = "of (join|self-join)"
_JOIN_RACES = f"races .*{_JOINS}"
_CASCADES = "of (cascade|chain|tree)"
_LOOKUPS = "of lookup"


class Plant(NamedTuple):
    suited: str  # a pattern in the labels of the runs that can show it
    edits: list  # each a file, a piece of it, and what to put there


def _plant(suited, *edit):
    return Plant(suited, [edit])


_LEAVE = "[WriteEntries(put=half.leaving), sweep, WriteEntries(drop=half.entry.key)]"
_IS_CHECKED = "if new and new != old and"
_TESTS = "[*self.tests, *further]"

PLANTS = {
    # Of all three.
    "a child shard before its parent": Plant(
        f"brawl from streams {_JOINS}", plants.PLANTS["child before parent"]
    ),
    "an item's records merged": _plant(
        _JOIN_RACES,
        "operators/entries/batch.py",
        "        self._lasting.changed.send()\n",
        "        queue = self._queues[cursor_of(record.key)]\n"
        "        if len(queue) > 2 and self.__dict__.get('last') == record.key:\n"
        "            del queue[-2]\n"
        "        self.last = record.key\n"
        "        self._lasting.changed.send()\n",
    ),
    "an entry written apart from the cursor": _plant(
        "brawl",
        _STEPS,
        "            await hand.commit.send(store.table.name, 1, writes)\n",
        "            await store.table.dynamo.transact(writes)\n"
        "            await hand.commit.send(store.table.name, 1, [])\n",
    ),
    "a look before the entry": _plant(
        _JOIN_RACES, _JOIN, "[WriteEntries(put=half.entry), spread]", "[spread, WriteEntries(put=half.entry)]"
    ),
    "a look before the entry shows": _plant(
        "arrival together", _STEPS, "        if self.put:\n", "        if False:\n"
    ),
    "a replay that skips a begun record": _plant(
        "brawl",
        "operators/entries/batch.py",
        "        for number, step in enumerate(job.steps):\n",
        "        if cursor.place.sequence == job.sequence:\n"
        "            return\n"
        "        for number, step in enumerate(job.steps):\n",
    ),
    "an inconsistent query": _plant(
        _JOIN_RACES, "operators/entries/store.py", "Limit=limit", "Limit=limit, ConsistentRead=False"
    ),
    "no place in a fan-out": Plant(
        f"brawl .*{_JOINS}",
        [
            (_STEPS, "if not _is_partway(hand):", "if True:"),
            (
                _STEPS,
                "after if _is_partway(hand) else",
                "after if _is_partway(hand) and room == _PAGE_WEIGHT else",
            ),
        ],
    ),
    "old cursors left over a rebuild": _plant(
        "^rebuild", "backfill/load.py", "        await retire_lanes(table, start.state)\n", ""
    ),
    "a listing before old writes show": _plant(
        "last gasp", "backfill/waiting.py", "_COMMIT_SECONDS = 1", "_COMMIT_SECONDS = 0"
    ),
    "a load with no guard": _plant(
        f"rebuild .*{_JOINS}",
        "backfill/row_loading.py",
        "guard = generations.while_loading(table, staged.state)\n",
        "from tailrace.dynamo.actions import check\n"
        "    from tailrace.state.keys import state_key\n"
        "    from tailrace.state.table import ABSENT\n"
        "    guard = check(table.name, state_key('NO', 'GUARD'), ABSENT)\n",
    ),
    # Joins.
    "pairs written apart from the cursor": _plant(
        f"brawl .*{_JOINS}",
        _FAN_OUTS,
        "        while refusals := await commit.send("
        "self.table.name, len(pairs), list(map(rows.deletion, pairs))):\n",
        "        from tailrace.dynamo.errors import ConditionFailed\n"
        "        for pair in pairs:\n"
        "            try:\n"
        "                await hand.store.table.dynamo.write(rows.deletion(pair))\n"
        "            except ConditionFailed:\n"
        "                pass\n"
        "        while refusals := await commit.send(self.table.name, 1, []):\n",
    ),
    "no check of the other entry": _plant(
        _JOIN_RACES,
        "operators/join/pairs.py",
        '"#digest = :digest"',
        '"#digest = :digest OR NOT #digest = :digest"',
    ),
    "an update that skips the pairs without a row": _plant(
        _JOIN_RACES, _FAN_OUTS, "(pair.row or self.is_update)", "pair.row"
    ),
    "a spread over leaving entries": _plant(_JOIN_RACES, _FAN_OUTS, " if not half.is_leaving]", "]"),
    "no mark before the sweep": _plant(
        _JOIN_RACES, _JOIN, _LEAVE, "[sweep, WriteEntries(drop=half.entry.key)]"
    ),
    "the entry dropped before the sweep": _plant(
        _JOIN_RACES, _JOIN, _LEAVE, "[WriteEntries(drop=half.entry.key), sweep]"
    ),
    "a sweep that skips leaving entries": _plant(
        _JOIN_RACES,
        _FAN_OUTS,
        "others = list(map(rows.opposite(self.own).of_entry, entries))",
        "others = [one for one in map(rows.opposite(self.own).of_entry, entries) if not one.is_leaving]",
    ),
    "a sweep that ignores the stamp": _plant(
        "move under a sweep .*rows apart",
        "operators/join/pairs.py",
        "AND #stamp.#j = :pair)",
        "OR #stamp.#j = :pair)",
    ),
    "entering before leaving": _plant(
        _JOIN_RACES,
        _JOIN,
        "return leave + enter",
        "return enter + leave if old and new and old.join_value == new.join_value else leave + enter",
    ),
    "a changed key taken for an update": _plant(
        "races .*changing key", "operators/join/halves.py", " and self.key_fields == other.key_fields", ""
    ),
    # Lookups.
    "a copy whoever the parent": _plant(f"races .*{_LOOKUPS}", _LINKS, _TESTS, "[*further]"),
    "a copy over any value": _plant(f"(races|brawl) .*{_LOOKUPS}", _LINKS, _TESTS, "self.tests"),
    "no check of an overwritten copy": _plant(
        f"races .*{_LOOKUPS}", _LOOKUP, _IS_CHECKED, "if new and (not old or new.link != old.link) and"
    ),
    "no check of our own copy": Plant(
        "races .*of lookup,",
        [
            (
                _LOOKUP,
                "        steps: list[Step] = []\n",
                "        steps: list[Step] = []\n"
                "        if before and after:\n"
                "            old, new = map(msgspec.json.decode, (record.old, record.new))\n"
                "            if old.get('serial') == new.get('serial'):\n"
                "                return\n",
            )
        ],
    ),
    "a load that checks no child": _plant(
        _LOOKUPS, "operators/lookup/output.py", "            if differing:\n", "            if False:\n"
    ),
    # Cascades.
    "no check that the parent is absent": _plant(
        f"races .*{_CASCADES}", _PURGE, '"attribute_not_exists(#key)"', '"attribute_not_exists(#key.never)"'
    ),
    "a delete whoever the parent": _plant("races .*of (cascade,|tree)", _LINKS, _TESTS, "[*further]"),
    "one refusal that spares the rest": _plant(
        "child gone under a purge",
        _PURGE,
        "[write for index, write in enumerate(writes, 1) if index not in refusals]",
        "[]",
    ),
    "no look for a tombstone": _plant(_CASCADES, _CASCADE, "if new and steps:", "if False:"),
    "a purge with no tombstone": _plant(
        _CASCADES, _CASCADE, " and await family.tombstones.among([child.parent])", ""
    ),
    "a tombstone swept too soon": _plant(
        "next day",
        "operators/cascade/tombstones.py",
        "TOMBSTONE_SECONDS = 24 * 3600",
        "TOMBSTONE_SECONDS = 0",
    ),
    "a sweep that overlooks an unopened shard": _plant(
        "next day .*of (cascade|tree).*(two tables|rows apart)",
        "operators/cascade/tombstones.py",
        "for parent in parents]",
        "for parent in ()]",
    ),
    "a tombstone that outlives its parent's return": _plant(
        f"races .*{_CASCADES}", _CASCADE, "if await family.tombstones.among([parent]):", "if False:"
    ),
    "tombstones lost in a rebuild": _plant(
        "removals before a rebuild",
        "operators/cascade/tombstones.py",
        "(state.log, ",
        "(state.generation, state.log, ",
    ),
    "a cascade that resumes from the cut": _plant(
        "removals before a rebuild",
        "backfill/generation_start.py",
        "    if not projection.remembers:\n",
        "    if True:\n",
    ),
}


def catches_of(name, searched=SEARCHED_SEEDS, most=1):
    """Tries the seeds that caught this plant before, and then searches."""
    plant = PLANTS[name]
    suited = (seed for seed in count() if re.search(plant.suited, label_of(seed)))
    search = partial(plants.catches, plant.edits, trial="tests.simulator.joins.runs:trial", run_seed=run_seed)
    return RECORDED_SEEDS.replay_then_search(name, search, islice(suited, searched), most)


main = search_command(PLANTS, catches_of, RECORDED_SEEDS, SEARCHED_SEEDS, SEEDS_TO_RECORD)

if __name__ == "__main__":
    main()
