"""A Ray cluster on loopback, in a process of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

OBJECT_STORE_BYTES = 200 << 20

_HEAD = f"""
import sys, ray
memory = {OBJECT_STORE_BYTES}
head = ray.init(num_cpus=2, include_dashboard=False, object_store_memory=memory, log_to_driver=False)
print(head.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


@contextmanager
def ray_environment():
    """Gives the variables under which Ray listens on loopback alone, and asks no cloud which it is in."""
    # The folder's path must be short, since Ray puts its sockets there.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or under `uv run` each worker installs the project anew
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(OBJECT_STORE_BYTES),
        }


@contextmanager
def ray_cluster():
    """Gives the variables with which a command uses it."""
    with ray_environment() as environment:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-c", _HEAD]
        with subprocess.Popen(command, env=os.environ | environment, text=True, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:"), "Ray did not start on loopback"
            yield environment | {"TAILRACE_RAY_ADDRESS": address}
