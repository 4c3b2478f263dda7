"""What a process with planted code reports of each seed."""

from tests.simulator.runs import run_seed


def trial(seed):
    outcome = run_seed(seed)
    return seed, outcome.verdict, outcome.failure[:200]
