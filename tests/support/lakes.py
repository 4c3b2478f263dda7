"""An Iceberg REST catalog over an object store, and DuckDB as a reader that shares no code with pyiceberg."""

import json
import tempfile
import urllib.request
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import duckdb

from tests.support.services import Server, free_port, installed, shared
from tests.support.warehouses import by_id

_BUCKET = "warehouse"  # the one that SeaweedFS's catalog uses by default
_KEY = "only-for-tests"


class _Killed(Server):
    """SeaweedFS takes half a minute to stop when it is asked to."""

    def stop(self):
        if self._process:
            self._process.kill()
        super().stop()


@contextmanager
def seaweedfs_server():
    """Its `url` is the catalog's, and `s3_url` the object store's."""
    weed = installed("seaweedfs/bin/weed")
    with tempfile.TemporaryDirectory(prefix="seaweedfs-") as folder:
        parts = ["master", "volume", "filer", "s3"]
        names = [f"{part}.{port}" for part in parts for port in ["port", "port.grpc"]] + ["s3.port.iceberg"]
        ports = {name: free_port() for name in names}
        identities = Path(folder, "identities.json")
        # The catalog is called without credentials. The store garbles a chunked upload that is not signed.
        signed = {"name": "test", "credentials": [{"accessKey": _KEY, "secretKey": _KEY}]}
        users = [user | {"actions": ["Admin"]} for user in [{"name": "anonymous"}, signed]]
        identities.write_text(json.dumps({"identities": users}))
        options = ports | {
            "s3.config": identities,
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            # Or the one master takes a quarter of a minute to be elected.
            "master.raftHashicorp": "true",
            "master.electionTimeout": "500ms",
            "master.heartbeatInterval": "100ms",
            "filer.localSocket": Path(folder, "filer.sock"),
            "s3.localSocket": Path(folder, "s3.sock"),
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
        }
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
        environment = {"HOME": folder, "AWS_EC2_METADATA_DISABLED": "true"}
        with _Killed(
            command, ports["s3.port.iceberg"], "GET /v1/config", env=environment, cwd=folder
        ) as server:
            server.s3_url = f"http://127.0.0.1:{ports['s3.port']}"
            headers = {
                "Content-Type": "application/x-amz-json-1.1",
                "X-Amz-Target": "S3Tables.CreateTableBucket",
            }
            request = urllib.request.Request(server.s3_url, json.dumps({"name": _BUCKET}).encode(), headers)
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30).close()
            yield server


def store_properties(url):
    """Returns what pyiceberg needs to reach SeaweedFS's object store at this address."""
    return {
        "s3.endpoint": url,
        "s3.region": "us-east-1",
        "s3.access-key-id": _KEY,
        "s3.secret-access-key": _KEY,
    }


@contextmanager
def _duckdb():
    with tempfile.TemporaryDirectory(prefix="duckdb-") as folder:
        config = {"extension_directory": folder, "autoinstall_known_extensions": False, "threads": 1}
        with duckdb.connect(config=config) as database:
            for name in ["avro", "httpfs", "iceberg"]:
                built = files(f"duckdb_extension_{name}") / "extensions" / f"v{duckdb.__version__}"
                database.execute(f"LOAD '{built / name}.duckdb_extension'")
            yield database


def compact(table):
    """Rewrites the table as one file in no order, as another engine might. Its delete files stay."""
    rows = table.scan().to_arrow().sort_by("text")
    with table.transaction() as transaction:
        with transaction.update_snapshot().overwrite() as overwrite:
            for task in table.scan().plan_files():
                overwrite.delete_data_file(task.file)
        transaction.append(rows)


def named_files(table):
    """Returns the location of each file that the table's metadata leads to."""
    named = {table.metadata_location, *(old.metadata_file for old in table.metadata.metadata_log)}
    manifests = set()
    for snapshot in table.snapshots():
        named.add(snapshot.manifest_list)
        manifests.update(snapshot.manifests(table.io))
    for manifest in manifests:
        named.add(manifest.manifest_path)
        named.update(entry.data_file.file_path for entry in manifest.fetch_manifest_entry(table.io))
    return named


def iceberg_scan(table, snapshot_id=None):
    """Returns a pyiceberg table's rows by id, as DuckDB reads them from its metadata file."""
    database = shared(_duckdb)
    if endpoint := table.io.properties.get("s3.endpoint"):
        address = endpoint.removeprefix("http://")
        options = f"ENDPOINT '{address}', URL_STYLE 'path', USE_SSL false, REGION 'us-east-1'"
        keys = f"KEY_ID '{_KEY}', SECRET '{_KEY}'"
        database.execute(f"CREATE OR REPLACE SECRET store (TYPE s3, {keys}, {options})")
    at = f", snapshot_from_id = {snapshot_id}" if snapshot_id else ""
    result = database.execute(f"SELECT * FROM iceberg_scan(?{at})", [table.metadata_location])
    names = [column[0] for column in result.description]
    return by_id([dict(zip(names, row, strict=True)) for row in result.fetchall()])
