import os
import subprocess
import sys
from collections import Counter
from itertools import count, islice

import pytest

from tests.simulator.joins.definitions import CASCADES
from tests.simulator.joins.models import LAYOUTS
from tests.simulator.joins.runs import label_of, run_seed
from tests.simulator.joins.stories import STORIES
from tests.simulator.joins.world import CASTS

PARTS = [
    *(f"run: {part}" for part in (*CASTS, *LAYOUTS, *STORIES, "streams", "outbox")),
    *(f"child taken by {name}" for name in CASCADES),
    # What the application does.
    "copy wiped",
    "stale copy written",
    "malformed field",
    "malformed reference",
    "parent with another's id",
    "retagged parent",
    "parent that came back",
    "expiry that a cascade ignores",
    "late child",
    "row of a join damaged",
    "reference that depends on a long value",
    "write just after a look",
    # What the service and the processes do.
    "transaction met by another write",
    "item of a step committed late",
    "late duplicate",
    "lost reply",
    "crash",
    "split",
    "rollover",
    "trimming",
    "old worker frozen over a rebuild",
    "late writes or frozen workers woken",
    # What tailrace is brought to do.
    "fan-out of several transactions",
    "copy written",
    "dead letter",
    "blocked row",
    "floor raised",
    "repair",
    "tombstone swept",
]


def first_seeds(words, how_many):
    return islice((seed for seed in count() if words in label_of(seed)), how_many)


@pytest.mark.timeout(600)
def test_the_invariants_hold_over_every_part():
    seeds = set(range(50))
    for story in STORIES:
        seeds.update(first_seeds(f"{story} from", 4))
    for cast in CASTS:
        seeds.update(first_seeds(f"of {cast},", 2))
    seeds.update(first_seeds("races from streams of self-join, one table", 6))  # where rows get damaged
    outcomes = list(map(run_seed, sorted(seeds)))
    assert [(outcome.seed, outcome.failure) for outcome in outcomes if outcome.failure] == []
    counts = sum((outcome.faults for outcome in outcomes), Counter())
    assert [part for part in PARTS if not counts[part]] == []


def test_a_seed_replays_exactly_in_another_process():
    seed = next(first_seeds("brawl", 1))
    command = [sys.executable, "-m", "tests.simulator", "--joins", "--replay", str(seed)]
    replay = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True, text=True)
    assert f"trace {run_seed(seed).trace:08x}" in replay.stdout
