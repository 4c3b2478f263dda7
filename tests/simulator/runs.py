"""Running one seed."""

import asyncio
import traceback
from collections import Counter
from dataclasses import dataclass

from tests.simulator.scenarios import draw_simulation
from tests.simulator.verdicts import Verdict, verdict_of
from tests.support import virtual_time
from tests.support.seeds import logs_sent_to

_TIME_LIMIT = 4 * 24 * 3600  # virtual seconds


@dataclass
class Outcome:
    """How one seed's run went."""

    seed: int
    label: str
    verdict: Verdict
    failure: str | None
    faults: Counter  # how many of each were injected
    calls: int
    trace: int  # a checksum of every request and its time


def label_of(seed, draw=draw_simulation):
    """Returns a seed's scenario, source and projections in words, without running it."""

    async def main():
        return draw(seed).label

    return virtual_time.run(main)


def run_seed(seed, verbose=False, draw=draw_simulation):
    """`draw` gives the simulation that a seed stands for."""
    simulation = None  # it can be made only once the virtual clock runs
    main_task = None
    problems = []

    def on_log(event):
        if "unexpected " in str(event.get("reason", "")):
            problems.append(event["reason"])
            main_task.cancel()  # the verdict is certain, and crashing on to a stall takes long
        if verbose:
            now = simulation.world.store.clock()
            print(f"{now % 1e6:10.3f}", virtual_time.current_process(), event)

    async def main():
        nonlocal simulation, main_task
        main_task = asyncio.current_task()
        simulation = draw(seed)
        try:
            await simulation.run()
        except AssertionError as error:
            if verdict_of(error) is not Verdict.BROKEN:
                raise
            # The rows of a projection that says it has stopped are only stale.
            if reasons := simulation.world.pause_reasons():
                raise virtual_time.Stalled(f"{reasons[0]}; and so {error}") from error
            raise

    verdict = Verdict.EXACT
    error_text = None
    try:
        with logs_sent_to(on_log, verbose):
            virtual_time.run(main, time_limit=_TIME_LIMIT)
    except asyncio.CancelledError:
        if not problems:
            raise
    except Exception as error:
        verdict = verdict_of(error)
        error_text = f"{type(error).__name__}: {error}"
        if verbose:
            error_text = traceback.format_exc()
    if problems:
        verdict = Verdict.CRASHED  # whatever a check found afterwards may only follow from that
    if error_text:
        problems = [*problems[:1], error_text]
    simulation.world.stream_faults.count_throttles()
    faults = simulation.world.faults
    faults.account.count_throttles()
    return Outcome(
        seed=seed,
        label=simulation.label,
        verdict=verdict,
        failure="\n".join(problems) or None,
        faults=faults.counts,
        calls=faults.calls,
        trace=faults.trace,
    )
