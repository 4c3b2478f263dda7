"""python -m tests.simulator: runs any number of seeds, and reports the faults injected."""

import multiprocessing
import time
from collections import Counter

import click

from tests.simulator import exports as export_runs
from tests.simulator import runs as main_runs
from tests.simulator.joins import runs as join_runs
from tests.support.seeds import print_counts, relax_garbage_collector


@click.command()
@click.option("--seeds", default=200, help="How many seeds to run.")
@click.option("--first", default=0, help="The first seed.")
@click.option(
    "--step",
    default=1,
    help="From one seed to the next. Several tables have 2, 7, 12 and on; metering has 0, 10, 20.",
)
@click.option("--jobs", default=1, help="Processes to run them in.")
@click.option("--replay", type=int, help="Run this one seed, with its logs.")
@click.option("--most-failures", default=10, help="Stop after this many.")
@click.option("--joins", is_flag=True, help="Take the seeds of joins, lookups and cascades.")
@click.option("--exports", is_flag=True, help="Take the seeds that rebuild or verify from exports.")
def main(seeds, first, step, jobs, replay, most_failures, joins, exports):
    run_seed = join_runs.run_seed if joins else main_runs.run_seed
    if exports:
        run_seed = export_runs.run_seed
    if replay is None:
        failed = run_many(run_seed, range(first, first + seeds * step, step), jobs, most_failures)
    else:
        failed = show(run_seed, replay)
    if failed:
        raise SystemExit(1)


def show(run_seed, seed):
    """Runs one seed with its logs. Returns whether it failed."""
    outcome = run_seed(seed, verbose=True)
    click.echo(f"{outcome.label}, trace {outcome.trace:08x}\n{outcome.failure or 'exact'}")
    return outcome.failure is not None


def run_many(run_seed, seeds, jobs, most_failures):
    """Runs the seeds and prints a summary. Returns how many failed."""
    relax_garbage_collector()
    faults = Counter()
    runs = Counter()
    calls = 0
    failed = 0
    started = time.monotonic()
    with multiprocessing.Pool(jobs) as pool:
        for outcome in pool.imap(run_seed, seeds):
            faults += outcome.faults
            scenario_and_source = outcome.label.partition(" of ")[0]
            runs[scenario_and_source] += 1
            calls += outcome.calls
            if outcome.failure:
                failed += 1
                click.echo(
                    f"seed {outcome.seed} ({outcome.label}) {outcome.verdict}: {outcome.failure[:600]}"
                )
            if runs.total() % 1000 == 0:
                click.echo(f"{runs.total()} seeds, {failed} failed", err=True)
            if failed == most_failures:
                break
    print_counts("Runs", runs)
    print_counts("Injected", faults)
    seconds = time.monotonic() - started
    click.echo(f"\n{failed} of {runs.total()} seeds failed; {calls:,} calls in {seconds:.0f} s")
    return failed


if __name__ == "__main__":
    main()
