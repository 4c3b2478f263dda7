"""python -m tests.simulator.trials SEED...: a line of JSON for each seed, as soon as it has run."""

import gc
import json
import sys

from tests.simulator.runs import run_seed

if __name__ == "__main__":
    gc.freeze()
    gc.set_threshold(50_000)
    for seed in map(int, sys.argv[1:]):
        outcome = run_seed(seed)
        print(json.dumps([seed, outcome.verdict, outcome.failure[:200]]), flush=True)
