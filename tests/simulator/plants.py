"""python -m tests.simulator.plants: breaks one rule at a time in a copy of the real code.

The simulator is worth trusting only if it catches every one. A catch is a broken invariant, on a seed that is
exact with nothing planted. A crash or a stall shows only that the planted code does not run.
"""

import re
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from tests.simulator.runs import label_of, run_seed
from tests.simulator.verdicts import Verdict
from tests.support.planting import SeedFile, run_planted, search_command

RECORDED_SEEDS = SeedFile(Path(__file__).with_name("plant_seeds.json"))
SEARCHED_SEEDS = 300
SEEDS_TO_RECORD = 3  # any change to the requests shifts a run's faults, and then a spare saves the search
_TRIAL = "tests.simulator.trials:trial"

# Each fault is a list of edits: a file, a piece of it, and what to put there.
PLANTS = {
    "no watermark check": [("operators/aggregate/folding.py", "if effect.sequence > watermark]", "]")],
    "pruning without the floor": [
        ("operators/aggregate/lane_folds.py", " or writer.shard < row.floor:", ":"),
    ],
    "checkpoint before effects": [
        (
            "engine/processor.py",
            "        await batch.apply(",
            "        await self._lane.item.advance(last)\n        await batch.apply(",
        )
    ],
    "child before parent": [
        ("state/shard_tree.py", "all(state.has_finished(number) for number in self.predecessors)", "True"),
        ("state/shard_tree.py", "set(self._frontier(state))", "set(self.shards)"),
    ],
    "no revision bump on an invisible effect": [
        (
            "operators/aggregate/folding.py",
            "    return Folded(folded, to_refill)\n",
            "    from tailrace.operators.aggregate.row_state import content\n"
            "    invisible = content(aggregates, row) == content(aggregates, folded)\n"
            "    if row.revision and invisible and not to_refill:\n"
            "        folded = replace(folded, revision=row.revision)\n"
            "    return Folded(folded, to_refill)\n",
        ),
    ],
    "changes that cancel out dropped": [
        (
            "operators/aggregate/lane_folds.py",
            "        return folded_row\n",
            "        if (folded_row.sums, folded_row.tops) == (row.sums, row.tops):\n"
            "            return None\n"
            "        return folded_row\n",
        )
    ],
    "no row cursor": [
        ("rows/writes.py", "guard, lane.item.cursor_move(lane.cursor, cursor)", "lane.item.guard"),
    ],
    "no refill": [("operators/aggregate/folding.py", "to_refill.append(aggregate)", "pass")],
    "no publishing after a replay": [
        (
            "operators/aggregate/store.py",
            "        return settled\n",
            "        return {k: r for k, r in settled.items() if r.revision != rows[k].revision}\n",
        )
    ],
    "checkpoint past held effects": [("engine/processor.py", "position = self.held.after", "pass")],
    "held effects let go unwritten": [
        ("operators/aggregate/lane_holds.py", "written.watermarks.get(shard, 0)", "math.inf"),
    ],
    "later effects before held ones": [
        (
            "operators/aggregate/held_effects.py",
            "in self.parcels for effect",
            "in self.parcels[::-1] for effect",
        ),
    ],
    "no settling after the scan": [("backfill/cut.py", "for one in wanted if", "for one in () if")],
    "no gap detection": [("engine/gaps.py", "if unread_seconds > lifetime:", "if False:")],
}

# Few runs can show these faults, so the search takes only seeds whose label fits.
SUITED_RUNS = {
    "pruning without the floor": "brawl from streams",
    "child before parent": "(brawl|follow) from streams of .*(active|tagged|podium|closer)",
    "no revision bump on an invisible effect": "races from streams of podium",
    "changes that cancel out dropped": "(brawl|races) from streams",
    "no row cursor": "brawl from .*(active|tagged|doc_history)",
    "no refill": "races",
    "no publishing after a replay": "brawl from streams of .*closer",
    "checkpoint past held effects": "brawl .* with hot rows",
    "held effects let go unwritten": "(brawl|races) .* with hot rows",
    "later effects before held ones": "(brawl|races) .* with hot rows",
    "no settling after the scan": "(rebuild|verify)",
    "no gap detection": "outage from streams",
}


class Trial(NamedTuple):
    seed: int
    verdict: Verdict
    failure: str


def trials(edits, seeds, trial=_TRIAL):
    """Runs seeds on the planted code, for as long as the caller reads on."""
    with closing(run_planted(edits, trial, seeds)) as results:
        for seed, verdict, failure in results:
            yield Trial(seed, Verdict(verdict), failure)


def catches(edits, seeds, most=1, trial=_TRIAL, run_seed=run_seed):
    """The first trials that catch the fault. `trial` names what runs a seed there, and `run_seed` here."""
    with closing(trials(edits, seeds, trial)) as tried:
        broken = (trial for trial in tried if trial.verdict is Verdict.BROKEN)
        caught = (trial for trial in broken if run_seed(trial.seed).verdict is Verdict.EXACT)
        return list(islice(caught, most))


def catches_of(name, searched=SEARCHED_SEEDS, most=1):
    """Tries the seeds that caught this plant before, and then searches."""
    suited = (seed for seed in count() if re.match(SUITED_RUNS.get(name, ""), label_of(seed)))
    search = partial(catches, PLANTS[name])
    return RECORDED_SEEDS.replay_then_search(name, search, islice(suited, searched), most)


main = search_command(PLANTS, catches_of, RECORDED_SEEDS, SEARCHED_SEEDS, SEEDS_TO_RECORD)

if __name__ == "__main__":
    main()
