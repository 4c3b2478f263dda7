"""Servers for the integration tests, each on a free loopback port. `.ci/install-services` installs them."""

import atexit
import functools
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

MINIO_KEYS = ("minio-user", "minio-password")

_START_SECONDS = 240
_STOP_SECONDS = 20
_IS_ROOT = os.geteuid() == 0
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_running = ExitStack()
atexit.register(_running.close)


def services_dir():
    # OpenSearch refuses to run as root, and other users cannot enter root's home.
    default = Path("/var/cache") if _IS_ROOT else Path.home() / ".cache"
    return Path(os.environ.get("TEST_SERVICES_DIR") or default / "tailrace-services")


def missing(what):
    """Skips the test, or fails it in CI."""
    message = f"{what} is not installed: run .ci/install-services"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


def installed(path):
    """Returns a file or folder under the services' folder, which the test cannot do without."""
    if not (services_dir() / path).exists():
        missing(path)
    return services_dir() / path


@functools.cache
def shared(start):
    """Enters the context manager `start()` on first use, and leaves it when the test run ends."""
    return _running.enter_context(start())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch(url, body=None, method=None):
    """Returns the response's bytes. A body is sent as JSON."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with _direct.open(request, timeout=30) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        with error:
            raise OSError(f"{error.code}: {error.read().decode()}") from None


class Server:
    """A process that serves HTTP. A restart keeps its port and data. `ready` is a method and a path."""

    def __init__(self, command, port, ready="GET /", **popen):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._launch = functools.partial(subprocess.Popen, [str(part) for part in command], **popen)
        self._ready_method, self._ready_path = ready.split()
        self._process = None

    def start(self):
        if self._process:
            return
        with tempfile.TemporaryFile() as log:
            self._process = self._launch(stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            deadline = time.monotonic() + _START_SECONDS
            while self._process.poll() is None and time.monotonic() < deadline:
                try:
                    fetch(self.url + self._ready_path, method=self._ready_method)
                    return
                except OSError:
                    time.sleep(0.2)
            self.stop()
            log.seek(0)
            raise RuntimeError(f"The server did not start:\n{log.read().decode()[-4000:]}")

    def stop(self):
        process = self._process
        self._process = None
        if process:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    @contextmanager
    def stopped(self):
        """Stops the server for a while, so that connections are refused."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def suspended(self):
        """Freezes the server, so that connections are accepted and never answered. Quicker than a restart."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def opensearch_server():
    prefix = installed("opensearch")
    home = installed("opensearch/libexec/opensearch")
    with tempfile.TemporaryDirectory(prefix="opensearch-") as folder:
        data = Path(folder)
        port = free_port()
        as_user = {}
        shutil.copytree(home / "config", data / "config")
        (data / "logs").mkdir()
        options = data / "config/jvm.options"
        options.write_text(options.read_text().replace("logs/", f"{data}/logs/"))
        if _IS_ROOT:
            nobody = pwd.getpwnam("nobody")
            as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in [data, *data.rglob("*")]:
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": data / "data",
            "path.logs": data / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        environment = {
            "PATH": "/usr/bin:/bin",
            "OPENSEARCH_JAVA_HOME": str(prefix / "lib/jvm"),
            "OPENSEARCH_PATH_CONF": str(data / "config"),
            "OPENSEARCH_TMPDIR": folder,
            "OPENSEARCH_JAVA_OPTS": "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1",
        }
        command = [home / "bin/opensearch", *(f"-E{name}={value}" for name, value in settings.items())]
        ready = "GET /_cluster/health?wait_for_status=yellow&timeout=5s"
        with Server(command, port, ready, env=environment, cwd=data, **as_user) as server:
            yield server


@contextmanager
def kubo_server():
    ipfs = installed("kubo/bin/ipfs")
    with tempfile.TemporaryDirectory(prefix="kubo-") as folder:
        port = free_port()
        environment = {"HOME": folder, "IPFS_PATH": folder, "IPFS_TELEMETRY": "off"}
        init = [ipfs, "init", "--profile=test,autoconf-off"]
        subprocess.run(init, env=environment, check=True, capture_output=True)
        path = Path(folder, "config")
        config = json.loads(path.read_text())
        config["Addresses"] |= {"API": f"/ip4/127.0.0.1/tcp/{port}", "Gateway": [], "Swarm": []}
        config["Version"] = {"SwarmCheckEnabled": False}
        # Unusual defaults, so that a CID which depends on the node's settings fails a test.
        config["Import"] = {
            "CidVersion": 1,
            "HashFunction": "sha2-512",
            "UnixFSChunker": "size-1000",
            "UnixFSRawLeaves": False,
            "UnixFSFileMaxLinks": 2,
            "UnixFSDAGLayout": "trickle",
        }
        path.write_text(json.dumps(config))
        with Server([ipfs, "daemon", "--offline"], port, "POST /api/v0/version", env=environment) as server:
            yield server


@contextmanager
def minio_server():
    """Its keys are `MINIO_KEYS`."""
    minio = installed("minio-server/bin/minio")
    with tempfile.TemporaryDirectory(prefix="minio-") as folder:
        port = free_port()
        user, password = MINIO_KEYS
        environment = {"HOME": folder, "MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
        environment |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        command = [minio, "server", "--address", f"127.0.0.1:{port}", Path(folder, "data")]
        with Server(command, port, "GET /minio/health/cluster", env=environment) as server:
            yield server


def moto_server():
    port = free_port()
    return Server(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, "GET /moto-api/"
    )


# Import these into any test module or conftest: all of them get the same server.


@pytest.fixture(scope="session")
def opensearch():
    return shared(opensearch_server)


@pytest.fixture(scope="session")
def kubo():
    return shared(kubo_server)


@pytest.fixture(scope="session")
def moto():
    return shared(moto_server)
