"""`tailrace run` as a real process, against the replaying server."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from benchmarks.workload import MODELS, require_exact
from tailrace.cli.emulator import DUMMY_ENVIRONMENT
from tests.support.loopback import Loopback, loopback
from tests.upgrade import release

Environment = Mapping[str, str]

RUN = [
    sys.executable,
    "-m",
    "tailrace",
    "run",
    "--models",
    MODELS,
    "--log-level",
    "error",
    "--http-port",
    "0",
]
AUTHOR_STATS = ["--only", "author_stats"]
NO_SETTLING = ["--settle-seconds", "0"]  # this server publishes each record at once
_LAUNCHER = [sys.executable, "-m", "benchmarks.usage"]
_PATIENCE_SECONDS = 300


@contextmanager
def replaying(rows: int, shards: int = 1, *, posted: bool = True) -> Iterator[Loopback]:
    """Runs the replaying server. With `posted`, the table starts with one post by each author."""
    with loopback(shards, "benchmarks.server") as server:
        server.control("authors", rows=rows, posted=posted)
        yield server


@contextmanager
def released() -> Iterator[Environment]:
    """Yields the `environment` in which a process is the release's, and not today's."""
    with tempfile.TemporaryDirectory() as folder:
        yield release.unpack(folder)


def _environment(server: Loopback, more: Environment | None) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "TMPDIR") if name in os.environ}
    return {**inherited, **(more or {}), "AWS_ENDPOINT_URL": server.url, **DUMMY_ENVIRONMENT}


def catch_up(server: Loopback, *flags: str, environment: Environment | None = None) -> dict[str, float]:
    """Runs a worker until it has caught up. Returns its times and peak memory, start-up included."""
    return usage_of(server, *RUN, "--until-caught-up", *NO_SETTLING, *flags, environment=environment)


def usage_of(server: Loopback, *command: str, environment: Environment | None = None) -> dict[str, float]:
    """Runs a command against the server, and returns its times and peak memory."""
    return json.loads(subprocess.check_output([*_LAUNCHER, *command], env=_environment(server, environment)))


@contextmanager
def running(
    server: Loopback, *flags: str, environment: Environment | None = None
) -> Iterator[dict[str, float]]:
    """Keeps a worker running for the length of the block. Afterwards, what it yields holds what was used."""
    used: dict[str, float] = {}
    command = [*_LAUNCHER, *RUN, *flags]
    with subprocess.Popen(command, env=_environment(server, environment), stdout=subprocess.PIPE) as process:
        try:
            yield used
        finally:
            process.terminate()
            report, _ = process.communicate()
    used |= json.loads(report)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {_PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.5)


def is_exact(server: Loopback) -> bool:
    return not server.control("wrong_rows", view="author_stats")


def check(server: Loopback, subject: str, view: str = "author_stats") -> None:
    """Raises Inexact if `subject` has left a row of the view wrong."""
    require_exact(server.control("wrong_rows", view=view), subject)
