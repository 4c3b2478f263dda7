"""python -m tests.model_simulator: runs any number of seeds, or shrinks one that fails."""

import multiprocessing
import time
from collections import Counter

import click

from tests.model_simulator import additions
from tests.model_simulator.describing import describe
from tests.model_simulator.runs import run_scenario, run_seed
from tests.model_simulator.scenarios import invent
from tests.model_simulator.shrinking import shrink
from tests.support.seeds import print_counts, relax_garbage_collector


@click.command()
@click.option("--seeds", default=200, help="How many seeds to run.")
@click.option("--first", default=0, help="The first seed.")
@click.option("--jobs", default=1, help="Processes to run them in.")
@click.option("--replay", type=int, help="Run this one seed, shrink it if it fails, and print it.")
@click.option("--logs", is_flag=True, help="With --replay: also print each command and its logs.")
@click.option("--most-failures", default=10, help="Stop after this many.")
def main(seeds, first, jobs, replay, logs, most_failures):
    relax_garbage_collector()
    if replay is None:
        failed = run_many(range(first, first + seeds), jobs, most_failures)
    else:
        failed = show(replay, logs)
    if failed:
        raise SystemExit(1)


def show(seed, logs):
    """Runs one seed and prints its scenario, shrunk if it fails. Returns the failure, or None."""
    scenario = invent(seed)
    outcome = run_scenario(scenario)
    failure = outcome.failure
    if failure:
        scenario, failure = shrink(scenario)
    click.echo(describe(scenario))
    if logs:
        run_scenario(scenario, verbose=True)
    click.echo(f"\nseed {seed}, trace {outcome.trace:08x}: {failure or 'right'}")
    return failure


def run_many(seeds, jobs, most_failures):
    """Runs the seeds and prints a summary. Returns how many failed."""
    counts = Counter()
    kinds = Counter()  # of the failures
    drawn_on = Counter(dict.fromkeys(sorted(additions.ALL), 0))
    ran = 0
    started = time.monotonic()
    with multiprocessing.Pool(jobs) as pool:
        for seed, outcome in zip(seeds, pool.imap(run_seed, seeds, chunksize=5), strict=True):
            ran += 1
            counts += outcome.counts
            drawn_on.update(outcome.drawn_on)
            if outcome.failure:
                kinds[outcome.failure.kind.name] += 1
                click.echo(f"seed {seed}: {outcome.failure}"[:400])
            if ran % 1000 == 0:
                click.echo(f"{ran} seeds, {kinds.total()} failed", err=True)
            if kinds.total() == most_failures:
                break
    print_counts("Steps and stops", counts)
    print_counts("Seeds that drew on", drawn_on)
    if kinds:
        print_counts("Failures", kinds)
    click.echo(f"\n{kinds.total()} of {ran} seeds failed, in {time.monotonic() - started:.0f} s")
    return kinds.total()


if __name__ == "__main__":
    main()
