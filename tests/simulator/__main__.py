"""python -m tests.simulator: runs any number of seeds, and reports the faults injected."""

import gc
import multiprocessing
import time
from collections import Counter

import click

from tests.simulator.runs import run_seed


@click.command()
@click.option("--seeds", default=200, help="How many seeds to run.")
@click.option("--first", default=0, help="The first seed.")
@click.option("--jobs", default=1, help="Processes to run them in.")
@click.option("--replay", type=int, help="Run this one seed, with its logs.")
@click.option("--most-failures", default=10, help="Stop after this many.")
def main(seeds, first, jobs, replay, most_failures):
    if replay is not None:
        outcome = run_seed(replay, verbose=True)
        click.echo(f"{outcome.story}, trace {outcome.trace:08x}\n{outcome.failure or 'exact'}")
        raise SystemExit(bool(outcome.failure))
    gc.freeze()
    gc.set_threshold(50_000)
    faults, stories, calls, ran, failed, started = Counter(), Counter(), 0, 0, 0, time.monotonic()
    with multiprocessing.Pool(jobs) as pool:
        for outcome in pool.imap(run_seed, range(first, first + seeds)):
            faults += outcome.faults
            stories[outcome.story.partition(" of ")[0]] += 1
            calls, ran, failed = calls + outcome.calls, ran + 1, failed + bool(outcome.failure)
            if outcome.failure:
                click.echo(
                    f"seed {outcome.seed} ({outcome.story}) {outcome.verdict}: {outcome.failure[:600]}"
                )
            if ran % 1000 == 0:
                click.echo(f"{ran} seeds, {failed} failed", err=True)
            if failed == most_failures:
                break
    for title, counts in (("Runs", stories), ("Injected", faults)):
        click.echo(
            f"\n{title}\n" + "\n".join(f"{count:>10,}  {name}" for name, count in counts.most_common())
        )
    click.echo(f"\n{failed} of {ran} seeds failed; {calls:,} calls in {time.monotonic() - started:.0f} s")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
