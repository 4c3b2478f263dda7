"""Runs a command and prints what it used. A child inherits its parent's peak memory, so this is small."""

import json
import resource
import signal
import subprocess
import sys
import time

if __name__ == "__main__":
    started = time.monotonic()
    with subprocess.Popen(sys.argv[1:], stdout=sys.stderr) as command:
        signal.signal(signal.SIGTERM, lambda *_: command.terminate())
        status = command.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    used = {
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "wall_seconds": time.monotonic() - started,
        "peak_megabytes": usage.ru_maxrss * bytes_per_unit / 1e6,
    }
    print(json.dumps(used))
    sys.exit(status)
