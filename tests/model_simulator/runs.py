"""Running one scenario."""

import tempfile
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.model_simulator.additions import drawn_on
from tests.model_simulator.driver.runner import ScenarioRunner
from tests.model_simulator.failures import Failure, Kind
from tests.model_simulator.scenarios import invent
from tests.model_simulator.system.commands import System, run_in_virtual_time
from tests.support.seeds import logs_sent_to


@dataclass
class Outcome:
    """How one scenario's run went."""

    failure: Failure | None
    step: int  # the place of the last that began
    counts: Counter  # of steps and stops
    trace: int  # a checksum of every request
    drawn_on: set  # the parts of the language


def run_seed(seed):
    return run_scenario(invent(seed))


def run_scenario(scenario, verbose=False):
    system = None  # it can be made only once the virtual clock runs
    runner = None
    failures = []

    def say(text):
        if verbose:
            print(text)

    def on_log(event):
        if str(event.get("reason", "")).startswith("unexpected"):
            failures.append(Failure(Kind.CRASHED, None, event["reason"]))
        say(f"    {event}")

    async def main():
        nonlocal system, runner
        system = System(scenario, Path(folder))
        runner = ScenarioRunner(scenario, system, say)
        await runner.run()

    try:
        with logs_sent_to(on_log, verbose), tempfile.TemporaryDirectory() as folder:
            run_in_virtual_time(main)
    except Failure as error:
        # A copy has no traceback, which would keep the whole run alive.
        failures.append(Failure(error.kind, error.projection, error.detail))
    except Exception as error:
        say(traceback.format_exc())
        failures.append(Failure(Kind.CRASHED, None, _describe_crash(error)))
    return Outcome(next(iter(failures), None), runner.step, runner.counts, system.trace, drawn_on(scenario))


def _describe_crash(error):
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}, {frame.name}: {error}"
