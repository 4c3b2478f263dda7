"""PostgreSQL and PgBouncer on free loopback ports. Start the first with `shared(postgres_server)`."""

import os
import pwd
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from tests.support.services import free_port, installed

USER = "writer"  # no superuser: it may only create tables in the schema public
PASSWORD = "writers-password"

_START_SECONDS = 120
# As RDS does for IAM, it asks the user `signer` for the password in plain text, and only over TLS.
_ACCESS = """
host all postgres 127.0.0.1/32 trust
hostssl all signer 127.0.0.1/32 password
host all signer 127.0.0.1/32 reject
host all all 127.0.0.1/32 scram-sha-256
"""
# Each transaction may get another session, which other clients use too.
_POOLER = """
[databases]
postgres = host=127.0.0.1 port={server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
server_login_retry = 0.1
"""


class Postgres:
    """A server with its data folder. `url` is the sink's login, and `admin_url` a superuser's."""

    def __init__(self, folder, durable):
        self.port = free_port()
        self.url = self.url_of(USER, PASSWORD)
        self.admin_url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self.data = Path(folder, "data")
        self._log = Path(folder, "log")
        self._programs = installed("postgresql/bin")
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on" if durable else "off",
        }
        self._popen = _unprivileged(folder)
        self._process = None
        self._admin = None
        initdb = [self._programs / "initdb", "--no-sync", "--no-locale", "-EUTF8", "-Upostgres", self.data]
        subprocess.run(initdb, check=True, capture_output=True, **self._popen)
        (self.data / "pg_hba.conf").write_text(_ACCESS)

    def url_of(self, user, password, database="postgres"):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def query(self, statement, *parameters):
        """Runs SQL as the superuser, and returns any rows. Parameters are $1, $2 and so on."""
        cursor = self._admin.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None

    def start(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        with self._log.open("a") as log:
            command = [self._programs / "postgres", "-D", self.data, *settings]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._popen)
        self._admin = _connect_once_started(self.admin_url, self._process, self._log)

    def stop(self):
        if self._admin:
            self._admin.close()
        self._process.send_signal(signal.SIGINT)  # a fast shutdown, which ends the sessions
        self._process.wait()

    @contextmanager
    def stopped(self):
        """Stops the server for a while, so that connections are refused."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def serving_tls(self):
        """Offers TLS for a while, and yields the path of its self-signed certificate, for 127.0.0.1."""
        request = [self._programs / "openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
        subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", self.data / "server.key", "-out", self.data / "server.crt"]
        subprocess.run([*request, *subject, *files], check=True, capture_output=True, **self._popen)
        with self.stopped():
            self._settings["ssl"] = "on"
        try:
            yield self.data / "server.crt"
        finally:
            with self.stopped():
                del self._settings["ssl"]

    @contextmanager
    def as_standby(self):
        """Restarts the server as a read-only standby for a while, as a failover leaves the old primary."""
        with self.stopped():
            (self.data / "standby.signal").touch()
        try:
            yield
        finally:
            self.query("SELECT pg_promote()")

    @contextmanager
    def suspended(self):
        """Freezes the server and its sessions, so that connections are accepted and never answered."""
        self._process.send_signal(signal.SIGSTOP)
        sessions = self.query("SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'")
        _signal(sessions, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal(sessions, signal.SIGCONT)
            self._process.send_signal(signal.SIGCONT)


def _unprivileged(folder):
    """Returns the options for a process that works in the folder. Neither server runs as root."""
    popen = {"cwd": folder, "env": {"PATH": "/usr/bin:/bin"}, "stdin": subprocess.DEVNULL}
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        popen |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
    return popen


def _connect_once_started(url, process, log):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(psycopg.OperationalError):
            return connect(url)
        time.sleep(0.05)
    process.kill()
    process.wait()
    raise RuntimeError(f"The server did not start:\n{log.read_text()[-4000:]}")


def _signal(sessions, number):
    for (pid,) in sessions:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def connect(url):
    """Returns a connection that commits each statement, and takes a percent sign as it is."""
    return psycopg.connect(url, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor)


@contextmanager
def postgres_server(durable=False):
    """Unless it is `durable`, it does not wait for the disk."""
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        server = Postgres(folder, durable)
        server.start()
        try:
            server.query(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
            server.query(f"GRANT CREATE ON SCHEMA public TO {USER}")
            yield server
        finally:
            server.stop()


@contextmanager
def pgbouncer(server):
    """Yields the URL of a pooler in transaction mode, in front of the server."""
    prefix = installed("pgbouncer")
    with tempfile.TemporaryDirectory(prefix="pgbouncer-") as folder:
        port = free_port()
        Path(folder, "pgbouncer.ini").write_text(_POOLER.format(server=server.port, port=port))
        Path(folder, "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        popen = _unprivileged(folder)
        popen["env"]["LD_LIBRARY_PATH"] = ":".join(map(str, prefix.glob("usr/lib/*-linux-gnu")))
        log = Path(folder, "log")
        with log.open("w") as output:
            command = [prefix / "usr/sbin/pgbouncer", "pgbouncer.ini"]
            process = subprocess.Popen(command, stdout=output, stderr=output, **popen)
        url = f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/postgres"
        try:
            _connect_once_started(url, process, log).close()
            yield url
        finally:
            process.kill()
            process.wait()
