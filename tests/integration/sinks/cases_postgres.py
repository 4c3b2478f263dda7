"""The PostgreSQL sink, on a real server."""

import functools
import json
import uuid
from dataclasses import replace
from decimal import Decimal
from urllib.parse import quote

from psycopg import sql
from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from tests.support.postgres import connect, postgres_server
from tests.support.services import shared
from tests.support.sinks import Case, as_json


def quoted(*names):
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


class PostgresCase(Case):
    """A projection in the schema public, written by a user with the least privileges."""

    name = "postgres"
    unstorable = "nul \x00"
    key_fields = ()
    schema = "public"
    prefix = ""

    async def start(self):
        self.server = shared(postgres_server)

    def settings(self):
        usual = {"url": self.server.url}
        if self.schema == "public" and not self.prefix:
            return usual
        return usual | {"schema": self.schema, "prefix": self.prefix}

    def destination(self, **settings):
        return replace(super().destination(**settings), key_fields=self.key_fields)

    @property
    def view(self):
        return quoted(self.schema, self.prefix + self.projection)

    @property
    def table(self):
        """The table behind the view, found as the manual says."""
        ((name,),) = self.server.query(
            "SELECT table_name FROM information_schema.view_table_usage "
            "WHERE view_schema = $1 AND view_name = $2",
            self.schema,
            self.prefix + self.projection,
        )
        return quoted(self.schema, name)

    @property
    def versions(self):
        return self.table.removesuffix('"') + '_versions"'

    def session(self, url=None):
        """Returns another connection, by default the superuser's, which is closed when the test ends."""
        return self.cleanup.enter_context(connect(url or self.server.admin_url))

    def new_user(self, password="secret"):
        """Returns the name and the URL of a role that may only log in."""
        name = f"u{uuid.uuid4().hex[:12]}"
        self.server.query(f"CREATE ROLE {name} LOGIN PASSWORD {sql.Literal(password).as_string()}")
        return name, self.server.url_of(name, quote(password, safe=""))

    def waiting_sessions(self):
        return self.server.query("SELECT count(DISTINCT pid) FROM pg_locks WHERE NOT granted")[0][0]

    async def read(self):
        with connect(self.server.admin_url) as reader:
            set_json_loads(functools.partial(json.loads, parse_float=Decimal), reader)
            if reader.execute("SELECT to_regclass($1)", [self.view]).fetchone() == (None,):
                return {}
            rows = reader.cursor(row_factory=dict_row).execute(f"SELECT * FROM {self.view}").fetchall()
        by_id = {row.pop("_tr_id"): row for row in rows}
        assert len(by_id) == len(rows)
        return by_id

    async def generations(self):
        comments = self.server.query(
            "SELECT description::jsonb -> 'generation' FROM pg_description JOIN pg_class c ON c.oid = objoid "
            "WHERE starts_with(relname, $1) AND relkind = 'r'",
            f"_tr_{self.projection}_",
        )
        return {f"g{generation['number']}_{generation['epoch']}" for (generation,) in comments}

    def form(self, document):
        if not self.columns:
            return {"document": as_json(document)}
        row = {name: document.get(name) for name in self.columns}
        return {
            name: cell if self.columns[name].name == "binary" else as_json(cell) for name, cell in row.items()
        }


CASES = [PostgresCase]
