"""The Iceberg sink, with pyiceberg and DuckDB as its readers."""

import json

from pyarrow.fs import FileSelector
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

from tests.support.lakes import iceberg_scan, seaweedfs_server, store_properties
from tests.support.services import shared
from tests.support.warehouses import TabularCase, by_id


class IcebergCase(TabularCase):
    """A SQLite catalog and a warehouse, in a temporary folder."""

    name = "iceberg"
    namespace = "tailrace"

    async def start(self):
        self.place = {"uri": f"sqlite:///{self.tmp_path}/catalog.db", "warehouse": f"file://{self.tmp_path}"}
        self.catalog = self.cleanup.enter_context(SqlCatalog("default", **self.place))

    def settings(self):
        return {**self.place, "flush_seconds": "0"}

    def table(self):
        return self.catalog.load_table((self.namespace, self.projection))

    def files(self, suffix=""):
        """Returns the size of each file in a table's folder, by its location."""
        table = self.table()
        system, folder = table.io.new_input(table.location())._filesystem, table.location().split("://")[1]
        found = system.get_file_info(FileSelector(folder + suffix, allow_not_found=True, recursive=True))
        scheme = table.location().removesuffix(folder)
        return {scheme + one.path: one.size for one in found if one.is_file}

    async def read(self, snapshot_id=None):
        if not self.catalog.table_exists((self.namespace, self.projection)):
            return {}
        table = self.table()
        rows = by_id(table.scan(snapshot_id=snapshot_id).to_arrow().to_pylist())
        assert iceberg_scan(table, snapshot_id) == rows
        return rows

    async def generations(self):
        if not self.catalog.namespace_exists(self.namespace):
            return set()
        return {name.split("__")[1] for _, name in self.catalog.list_tables(self.namespace) if "__" in name}


class RestCase(IcebergCase):
    """SeaweedFS's REST catalog, over its own S3."""

    name = "iceberg-rest"

    async def start(self):
        self.server = shared(seaweedfs_server)
        self.namespace = self.projection
        self.uri = self.server.url
        self.properties = store_properties(self.server.s3_url)
        self.catalog = self.cleanup.enter_context(RestCatalog("default", uri=self.uri, **self.properties))

    def settings(self):
        return {
            "type": "iceberg",
            "uri": self.uri,
            "namespace": self.namespace,
            "properties": json.dumps(self.properties),
            "flush_seconds": "0",
        }


CASES = [IcebergCase, RestCase]
