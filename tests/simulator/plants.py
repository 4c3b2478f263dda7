"""python -m tests.simulator.plants: breaks one rule at a time in a copy of the real code.

The simulator is worth trusting only if it catches every one. A catch is a broken invariant, on a seed that is
exact with nothing planted. A crash or a stall shows only that the planted code does not run.
"""

import json
import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import click

import tailrace
from tests.simulator.runs import label_of, run_seed
from tests.simulator.verdicts import Verdict

SOURCE = Path(tailrace.__file__).parent
ROOT = Path(__file__).parents[2]
RECORDED_SEEDS = Path(__file__).with_name("plant_seeds.json")
SEARCHED_SEEDS = 300
SEEDS_TO_RECORD = 3  # any change to the requests shifts a run's faults, and then a spare saves the search

# Each fault is a list of edits: a file, a piece of it, and what to put there.
PLANTS = {
    "no watermark check": [("effects/folding.py", "if effect.sequence > mark]", "]")],
    "pruning without the floor": [
        ("views/lane_folds.py", " or self.lane.item.shard < row.floor:", ":"),
    ],
    "checkpoint before effects": [
        (
            "lanes/lane.py",
            "        await gathered.batch.apply(",
            "        await self._item.advance(last)\n        await gathered.batch.apply(",
        )
    ],
    "child before parent": [
        ("state/registry.py", "if entry and state.has_finished(entry.parent)", "if entry"),
        ("worker/holdings.py", "and track.state.has_finished(reader.shard.parent)", ""),
    ],
    "no revision bump on an invisible effect": [
        (
            "effects/folding.py",
            "revision=row.revision + 1,",
            "revision=row.revision + (not row.revision or bool(short)"
            " or content(aggregates, row) != content(aggregates, replace(row, sums=sums, tops=tops))),",
        ),
        ("effects/folding.py", "best, best_images\n", "best, best_images, content\n"),
    ],
    "changes that cancel out dropped": [
        (
            "views/lane_folds.py",
            "        row, short = folded\n",
            "        if not folded[1] and (folded[0].sums, folded[0].tops) == (row.sums, row.tops):\n"
            "            return None\n        row, short = folded\n",
        )
    ],
    "no row cursor": [
        ("views/owned.py", "guard, lane.item.cursor_move(lane.cursor, cursor)", "lane.item.guard"),
    ],
    "no refill": [("effects/folding.py", "short.append(aggregate)", "pass")],
    "no publishing after a replay": [
        (
            "views/shared.py",
            "        return settled\n",
            "        return {k: r for k, r in settled.items() if r.revision != rows[k].revision}\n",
        )
    ],
    "no settling after the scan": [("rebuild/cut.py", "if matters(r.key)])", "if False])")],
    "no gap detection": [
        ("lanes/admission.py", "if now - read.complete_to > lifetime:", "if False:"),
    ],
}


# Few runs can show these faults, so the search takes only seeds whose label fits.
SUITED_RUNS = {
    "pruning without the floor": "brawl from streams",
    "child before parent": "(brawl|follow) from streams of .*(active|tagged|podium|closer)",
    "no revision bump on an invisible effect": "races from streams of podium",
    "changes that cancel out dropped": "(brawl|races) from streams",
    "no row cursor": "brawl from .*(active|tagged|doc_history)",
    "no refill": "races",
    "no publishing after a replay": r"brawl from .*(closer|group\b)",
    "no settling after the scan": "(rebuild|verify)",
    "no gap detection": "outage from streams",
}


class Trial(NamedTuple):
    seed: int
    verdict: Verdict
    failure: str


class PlantDoesNotRun(Exception):
    """The planted code ended the simulator's process, as when it cannot be imported."""


def plant(edits, folder):
    shutil.copytree(SOURCE, folder / "tailrace")
    for file, piece, fault in edits:
        path = folder / "tailrace" / file
        text = path.read_text()
        assert text.count(piece) == 1, f"the plant no longer fits {file}, which should hold {piece!r} once"
        path.write_text(text.replace(piece, fault))


def trials(edits, seeds):
    """Runs seeds on the planted code, in a process of its own, for as long as the caller reads on."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        plant(edits, Path(folder))
        command = [sys.executable, "-m", "tests.simulator.trials", *map(str, seeds)]
        environment = os.environ | {"PYTHONPATH": folder}
        with subprocess.Popen(
            command, env=environment, cwd=ROOT, stdout=subprocess.PIPE, stderr=errors
        ) as child:
            try:
                for line in child.stdout:
                    seed, verdict, failure = json.loads(line)
                    yield Trial(seed, Verdict(verdict), failure)
                if child.wait():
                    errors.seek(0)
                    raise PlantDoesNotRun(errors.read())
            finally:
                child.kill()


def catches(edits, seeds, most=1):
    """The first trials that catch the fault."""
    with closing(trials(edits, seeds)) as tried:
        broken = (trial for trial in tried if trial.verdict is Verdict.BROKEN)
        caught = (trial for trial in broken if run_seed(trial.seed).verdict is Verdict.EXACT)
        return list(islice(caught, most))


def catches_of(name, searched=SEARCHED_SEEDS, most=1):
    """Tries the seeds that caught this plant before, and then searches."""
    recorded = json.loads(RECORDED_SEEDS.read_text()).get(name, [])
    caught = catches(PLANTS[name], recorded, most) if recorded else []
    if len(caught) < most:
        suited = (seed for seed in count() if re.match(SUITED_RUNS.get(name, ""), label_of(seed)))
        untried = [seed for seed in islice(suited, searched) if seed not in recorded]
        caught += catches(PLANTS[name], untried, most - len(caught))
    return caught


def record(name, seeds):
    recorded = json.loads(RECORDED_SEEDS.read_text()) | {name: seeds}
    lines = [f"  {json.dumps(known)}: {recorded[known]}" for known in PLANTS if known in recorded]
    RECORDED_SEEDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


@click.command()
@click.option("--seeds", default=SEARCHED_SEEDS, help="How many seeds to search for each fault.")
@click.option("--jobs", default=1, help="How many faults to try at once.")
@click.option("--refresh", is_flag=True, help="Record the seeds that catch each fault, to be tried first.")
@click.argument("names", nargs=-1, type=click.Choice(list(PLANTS)))
def main(seeds, jobs, refresh, names):
    names, missed = names or list(PLANTS), 0
    search = partial(catches_of, searched=seeds, most=SEEDS_TO_RECORD if refresh else 1)
    with multiprocessing.Pool(jobs) as pool:
        for name, caught in zip(names, pool.imap(search, names), strict=True):
            if not caught:
                missed += 1
                click.echo(f"{name}: NOT CAUGHT")
                continue
            click.echo(f"{name}: seed {caught[0].seed}: {caught[0].failure}")
            if refresh:
                record(name, [trial.seed for trial in caught])
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
