"""One worker as the child of `processes`. It reports over a pipe, and ends when its parent does.

The parent sends one `Assignment` to its standard input, and reads `Message`s from its standard output.
Each is one line of JSON.
"""

import os
import sys
import threading
from functools import partial
from typing import BinaryIO

import anyio
import msgspec

from tailrace.app import deployed_plan, open_app
from tailrace.dynamo.aws import connect
from tailrace.errors import SetupError, TailraceError, UsageError
from tailrace.plan.projections import Plan
from tailrace.runtime.daemon import RunOptions, SingleWorker
from tailrace.runtime.hosting.ending import prompt_exit
from tailrace.runtime.hosting.loops import StopSignal, run_hosted
from tailrace.runtime.shutdown import Shutdown
from tailrace.settings import Settings
from tailrace.tasks import task_group
from tailrace.telemetry.logs import configure_logs
from tailrace.telemetry.report import Report

_REPORT_SECONDS = 0.5
_STDIN = 0
_STDOUT = 1
_STDERR = 2


class Assignment(msgspec.Struct):
    """What a child is to run."""

    settings: str  # as JSON; sent down the pipe, since a command line would show a sink's secrets
    only: tuple[str, ...]
    options: RunOptions


class Failure(msgspec.Struct):
    """The error that ended a child, in a form that crosses the pipe."""

    message: str
    is_usage_error: bool

    def as_error(self) -> TailraceError:
        if self.is_usage_error:
            return UsageError(self.message)
        return SetupError(self.message)


class Ending(msgspec.Struct):
    """How a child's worker ended."""

    paused: list[str] = []  # why it could not catch up
    failure: Failure | None = None

    @classmethod
    def after(cls, error: TailraceError) -> "Ending":
        return cls(failure=Failure(str(error), is_usage_error=isinstance(error, UsageError)))


class Message(msgspec.Struct):
    """A report, or the ending, which is the last message."""

    report: Report | None = None
    ending: Ending | None = None


def _main() -> None:
    # The models may print, so the pipe moves to a descriptor of its own.
    with open(os.dup(_STDOUT), "wb") as pipe:
        os.dup2(_STDERR, _STDOUT)
        line = sys.stdin.buffer.readline()
        if not line:
            return
        threading.Thread(target=_end_with_parent, daemon=True).start()
        assignment = msgspec.json.decode(line, type=Assignment)
        settings = Settings.model_validate_json(assignment.settings)
        configure_logs(settings.log_level)
        try:
            plan = deployed_plan(settings.models, settings)
        except TailraceError as error:
            _send(pipe, Message(ending=Ending.after(error)))
            return
        work = partial(_run_and_report, plan, settings, assignment, pipe)
        run_hosted(work, exit_seconds=Shutdown(settings.shutdown_seconds).exit)


def _end_with_parent() -> None:
    os.read(_STDIN, 1)  # nothing more is sent, so this returns when the parent is gone, however it went
    os._exit(1)


def _send(pipe: BinaryIO, message: Message) -> None:
    try:
        pipe.write(msgspec.json.encode(message) + b"\n")
        pipe.flush()
    except BrokenPipeError:
        os._exit(1)


async def _run_and_report(
    plan: Plan, settings: Settings, assignment: Assignment, pipe: BinaryIO, signal: StopSignal
) -> None:
    """Sends the ending from here, since a user's code may still block the main thread."""
    try:
        ending = Ending(paused=await _run_worker(plan, settings, assignment, pipe, signal))
    except TailraceError as error:
        ending = Ending.after(error)
    _send(pipe, Message(ending=ending))


async def _run_worker(
    plan: Plan, settings: Settings, assignment: Assignment, pipe: BinaryIO, signal: StopSignal
) -> list[str]:
    """Returns the reasons why it could not catch up, if it was to."""
    async with (
        connect(lease_seconds=settings.lease_seconds) as transport,
        open_app(plan, settings, transport, assignment.only) as app,
        task_group() as group,
    ):
        worker = SingleWorker(app, assignment.options)
        group.start_soon(signal.then, worker.stop)
        group.start_soon(_keep_reporting, worker, pipe)
        paused = await worker.run()
        group.cancel_scope.cancel()
    return paused


async def _keep_reporting(worker: SingleWorker, pipe: BinaryIO) -> None:
    while True:
        [report] = worker.reports()
        await anyio.to_thread.run_sync(_send, pipe, Message(report=report))
        await anyio.sleep(_REPORT_SECONDS)


if __name__ == "__main__":
    with prompt_exit():
        _main()
