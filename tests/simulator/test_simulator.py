import os
import subprocess
import sys

import pytest

from tests.simulator.runs import run_seed

SEEDS = 250
SEEDS_PER_TEST = 10


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_TEST))
def test_the_invariants_hold_under_faults(first):
    outcomes = [run_seed(seed) for seed in range(first, first + SEEDS_PER_TEST)]
    assert [(outcome.seed, outcome.failure) for outcome in outcomes if outcome.failure] == []


def test_the_faults_of_the_account_are_injected_and_counted():
    wanted = {
        "item or page beyond provisioned capacity",
        "reply with a wrong CRC32",
        "reply cut short",
        "expired credentials",
    }
    for seed in range(20):
        wanted -= run_seed(seed).faults.keys()
        if not wanted:
            break
    assert wanted == set()


def test_lanes_hold_effects_back_and_write_each_others():
    wanted = {
        "batch that left effects held",
        "joint fold of aggregate rows",
        "joint fold of embedded rows",
        "joint fold of sparse rows",
        "joint fold with value counts",
    }
    for seed in range(2, SEEDS, 4):
        wanted -= run_seed(seed).faults.keys()
        if not wanted:
            break
    assert wanted == set()


@pytest.mark.parametrize("seed", [1215, 6023, 7311])
def test_seeds_with_rare_races(seed):
    assert run_seed(seed).failure is None


@pytest.mark.parametrize("seed", [0, 4, 13])
def test_a_seed_replays_exactly_in_another_process(seed):
    command = [sys.executable, "-m", "tests.simulator", "--replay", str(seed)]
    replay = subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "1"}, capture_output=True, text=True)
    assert f"trace {run_seed(seed).trace:08x}" in replay.stdout
