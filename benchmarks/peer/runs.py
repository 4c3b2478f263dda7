"""The peer as a real process, against the replaying server."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from benchmarks import daemons
from benchmarks.workload import TABLE
from tests.support.loopback import Loopback

NOT_INSTALLED = "Bytewax is not installed, so the peer did not run. It has no build for Python 3.13 or later."
_SNAPSHOT_SECONDS = 10  # Bytewax's own default


def is_installed() -> bool:
    return find_spec("bytewax") is not None


@contextmanager
def recovering(server: Loopback, batch: int) -> Iterator[Callable[[], dict[str, float]]]:
    """Yields a function that runs the peer until it has caught up, each time from where it last ended."""
    with tempfile.TemporaryDirectory(prefix="recovery-") as folder:
        daemons.usage_of(server, sys.executable, "-m", "bytewax.recovery", folder, "1")
        flow = f"{__package__}.dataflow:author_stats({TABLE!r}, {batch})"
        recovery = ["--recovery-directory", folder, "--backup-interval", "0"]
        snapshots = ["--snapshot-interval", str(_SNAPSHOT_SECONDS)]
        yield lambda: daemons.usage_of(
            server, sys.executable, "-m", "bytewax.run", flow, *recovery, *snapshots
        )
