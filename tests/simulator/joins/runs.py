"""Running one seed."""

from functools import partial

from tests.simulator import runs
from tests.simulator.joins.stories import draw_simulation

label_of = partial(runs.label_of, draw=draw_simulation)
run_seed = partial(runs.run_seed, draw=draw_simulation)


def trial(seed):
    """Returns what a process with planted code reports: the seed, its verdict, and its failure's start."""
    outcome = run_seed(seed)
    return seed, outcome.verdict, (outcome.failure or "")[:200]
