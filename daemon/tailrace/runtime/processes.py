"""Several workers, each in a child process that is started again if it dies or falls silent."""

import math
import sys
from contextlib import suppress
from dataclasses import dataclass

import anyio
import msgspec
import structlog
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from tailrace.app import App
from tailrace.errors import SetupError, TailraceError
from tailrace.runtime import child_process
from tailrace.runtime.child_process import Assignment, Ending, Message
from tailrace.runtime.daemon import STOPPED_EARLY, RunOptions
from tailrace.runtime.reporting import blank_report
from tailrace.runtime.shutdown import Shutdown
from tailrace.tasks import Signal, task_group
from tailrace.telemetry.report import ProjectionReport, Report

log = structlog.get_logger()

_START_SECONDS = 120  # for a child's first report
_EXIT_SECONDS = 5  # for a child to exit once its worker has stopped
_SILENT_LEASES_UNTIL_STALE = 2
_SILENT_LEASES_UNTIL_KILLED = 6
_MAX_FAILED_STARTS = 5
_STEADY_SECONDS = 30  # a child that lived this long did not fail to start
_MAX_MESSAGE_BYTES = 1 << 28


@dataclass
class _Child:
    """One worker's place, which a series of processes may fill."""

    totals: dict[str, ProjectionReport]  # of the processes that have ended, so that no counter ever falls
    process: Process | None = None
    report: Report | None = None
    heard_at: float = -math.inf

    def process_ended(self) -> None:
        """Adds the last report's counters to the totals, and forgets the process."""
        if self.report:
            for last in self.report.projections:
                total = self.totals[last.name]
                total.records += last.records
                total.read_units += last.read_units
                total.write_units += last.write_units
                total.errors = {kind: total.errors.get(kind, 0) + n for kind, n in last.errors.items()}
        self.process = None
        self.report = None


class Processes:
    """Supervises `count` child processes. An error that ends one of them stops all, and `run` raises it."""

    def __init__(self, app: App, options: RunOptions, count: int) -> None:
        self._settings = app.settings
        self._options = options
        self._assignment = Assignment(app.settings.model_dump_json(exclude_unset=True), app.only, options)
        streamed = [projection for projection in app.projections if projection.streamed]
        self._children = [_Child({one.name: blank_report(one) for one in streamed}) for _ in range(count)]
        self._stopping = False
        self._wake = Signal()
        self._scope = anyio.CancelScope()
        self._pause_reasons: list[str] = []
        self._failure: TailraceError | None = None

    async def run(self) -> list[str]:
        with self._scope:
            async with task_group() as group:
                for child in self._children:
                    group.start_soon(self._supervise, child)
        if self._failure:
            raise self._failure
        if self._stopping and self._options.until_caught_up:
            return [STOPPED_EARLY]
        return list(dict.fromkeys(self._pause_reasons))

    def stop(self) -> None:
        self._stopping = True
        grace = Shutdown(self._settings.shutdown_seconds).children
        self._scope.deadline = min(self._scope.deadline, anyio.current_time() + grace)
        self._wake.send()
        for child in self._children:
            if child.process:
                with suppress(ProcessLookupError):
                    child.process.terminate()

    def reports(self) -> list[Report]:
        reports = []
        for child in self._children:
            reports.append(Report(list(child.totals.values())))
            reports.append(self._current_report(child))
        return reports

    def _current_report(self, child: _Child) -> Report:
        if child.report is None:
            return Report([], unready=["a worker process is starting or has ended"])
        silence = anyio.current_time() - child.heard_at
        if silence < _SILENT_LEASES_UNTIL_STALE * self._settings.lease_seconds:
            return child.report
        # Its shards are no longer its own, and their last lag would hide the true one.
        counters = [msgspec.structs.replace(one, lanes=[], unserved=[]) for one in child.report.projections]
        return Report(counters, unready=["a worker process has stopped reporting"])

    async def _supervise(self, child: _Child) -> None:
        """Starts one process after another, until all are to stop or this one's job is done."""
        failed_starts = 0
        while not self._stopping:
            started = anyio.current_time()
            ending = await self._run_process(child)
            if ending and ending.failure:
                self._fail(ending.failure.as_error())
            elif ending and self._options.until_caught_up:
                self._pause_reasons += ending.paused
                return
            if self._stopping:
                return
            if anyio.current_time() - started < _STEADY_SECONDS:
                failed_starts += 1
            else:
                failed_starts = 0
            if failed_starts == _MAX_FAILED_STARTS:
                self._fail(SetupError("a worker process keeps dying; see its log, and the memory limit"))
                return
            log.warning("a worker process ended; starting another")
            await self._wake.wait(seconds=failed_starts)

    def _fail(self, failure: TailraceError) -> None:
        if self._failure is None:
            self._failure = failure
        self.stop()

    async def _run_process(self, child: _Child) -> Ending | None:
        """Runs one process to its end. Returns None if it died, or fell silent and was killed."""
        command = [sys.executable, "-P", "-m", child_process.__name__]
        # In a session of its own, Ctrl-C reaches it only through us.
        async with await anyio.open_process(command, stderr=None, start_new_session=True) as process:
            child.process = process
            try:
                if self._stopping:
                    return None
                return await self._listen(child, process)
            except (anyio.IncompleteRead, anyio.BrokenResourceError, ConnectionError, TimeoutError):
                return None
            finally:
                child.process_ended()
                with suppress(ProcessLookupError):
                    process.kill()

    async def _listen(self, child: _Child, process: Process) -> Ending:
        """Sends the assignment, and takes reports until the ending. Raises `TimeoutError` on silence."""
        assert process.stdin
        assert process.stdout
        await process.stdin.send(msgspec.json.encode(self._assignment) + b"\n")
        lines = BufferedByteReceiveStream(process.stdout)
        timeout: float = _START_SECONDS
        while True:
            with anyio.fail_after(timeout):
                line = await lines.receive_until(b"\n", _MAX_MESSAGE_BYTES)
            message = msgspec.json.decode(line, type=Message)
            if message.ending:
                with anyio.move_on_after(_EXIT_SECONDS):
                    await process.wait()
                return message.ending
            child.report = message.report
            child.heard_at = anyio.current_time()
            timeout = _SILENT_LEASES_UNTIL_KILLED * self._settings.lease_seconds
