"""The `tailrace` command under test: as real processes, or in this one where a process adds nothing."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from signal import SIGKILL, SIGTERM
from unittest.mock import patch

import structlog
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from tailrace.cli.main import main

ROOT = Path(__file__).parents[2]
FORUM = str(ROOT / "model_defs" / "forum.py")
PATIENCE = 90


def eventually(check, seconds=PATIENCE):
    """Polls until `check()` is true, and returns its value. A failed assertion counts as not yet."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        try:
            value = check()
            assert value, f"still {value!r} after {seconds} s"
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1 + min(2, time.monotonic() - began))  # a costly check leaves the CPU to others
        else:
            return value


class Process:
    """A real `tailrace` process. Its output goes to files, so it never blocks on a pipe."""

    def __init__(self, arguments, environment, folder):
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        with (self._folder / "out").open("w") as out, (self._folder / "err").open("w") as err:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "tailrace", *arguments],
                env={name: value for name, value in environment.items() if value is not None},
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        self.pid = self._process.pid

    @property
    def stdout(self):
        return (self._folder / "out").read_text()

    @property
    def stderr(self):
        return (self._folder / "err").read_text()

    @property
    def running(self):
        return self._process.poll() is None

    def logged(self, event):
        """Returns the log's entries for this event."""
        lines = [json.loads(line) for line in self.stderr.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == event]

    @property
    def port(self):
        return self._while_running(lambda: self.logged("serving HTTP"))[0]["port"]

    def get(self, path):
        """Fetches a page of the process, and returns its status and text."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def samples(self):
        """Returns every sample of the metrics page."""
        samples = []
        for family in text_string_to_metric_families(self.get("/metrics")[1]):
            samples += family.samples
        return samples

    def metric(self, name, **labels):
        """Returns the sum of the series of `tailrace_<name>` that have these labels."""
        named = [sample for sample in self.samples() if sample.name == f"tailrace_{name}"]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    def ready(self):
        """Waits until /readyz answers 200, and returns the process."""
        self._while_running(lambda: self.get("/readyz")[0] == 200)
        return self

    def signal(self, number):
        self._process.send_signal(number)

    def wait(self, seconds=PATIENCE):
        return self._process.wait(seconds)

    def stop(self, number=SIGTERM):
        """Sends the signal, and returns the exit code."""
        self.signal(number)
        return self.wait()

    def kill(self):
        self.stop(SIGKILL)

    def require_running(self):
        """Raises if the process has exited. It is not an assertion, which `eventually` would wait out."""
        if not self.running:
            raise RuntimeError(f"tailrace exited with {self.wait()}:\n{self.stderr}")

    def _while_running(self, check):
        def checked():
            self.require_running()
            return check()

        return eventually(checked)


class Tailrace:
    """One deployment's commands. Settings are keywords: `Tailrace(url, table, sinks__search__url=...)`.

    Use it in a `with`, which kills what it started. A command's own keywords are environment variables,
    and None removes one.
    """

    def __init__(self, endpoint, table, models=FORUM, **settings):
        quick = {"http_port": 0, "settle_seconds": 0.5, "lease_seconds": 3, "idle_poll_seconds": 0.2}
        settings = {"models": models, "table": table, **quick, **settings}
        self.table = table
        self.environment = {f"TAILRACE_{name.upper()}": str(value) for name, value in settings.items()}
        self.environment["AWS_ENDPOINT_URL"] = endpoint
        self.processes = []
        self._folder = tempfile.TemporaryDirectory()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            print(f"--- log of process {process.pid}\n{process.stderr[-4000:]}")  # shown if the test fails
        self._folder.cleanup()

    def start(self, *arguments, **environment):
        """Starts a command as a real process."""
        process = Process(arguments, {**os.environ, **self.environment, **environment}, self._folder.name)
        self.processes.append(process)
        return process

    def call(self, *arguments, expect=0, **environment):
        """Runs a command in this process, outside any event loop, and returns click's result."""
        logging = structlog.get_config()
        try:
            with patch("gc.freeze"):  # this process outlives the command, whose objects must then be freed
                result = CliRunner().invoke(
                    main, arguments, env={**self.environment, **environment}, catch_exceptions=False
                )
        finally:
            structlog.configure(**logging)
        assert expect in (None, result.exit_code), f"exit {result.exit_code}:\n{result.output}"
        return result

    def json(self, *arguments, expect=0):
        """Runs a command with --json, and returns what it printed, parsed."""
        return json.loads(self.call(*arguments, "--json", expect=expect).stdout)

    def catch_up(self, *arguments):
        return self.call("run", "--until-caught-up", *arguments)

    def projections(self):
        """Returns the status of each projection, by name."""
        return {projection["name"]: projection for projection in self.json("status")["projections"]}

    def built(self):
        """Waits until a running worker has built every projection that is on."""
        steady = ("running", "off", "disabled", "client only")
        eventually(lambda: all(p["state"] in steady for p in self.projections().values()))
