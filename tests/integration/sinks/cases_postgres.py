"""The PostgreSQL sink, on a real server."""

import functools
import json
from decimal import Decimal

from psycopg.rows import dict_row
from psycopg.types.json import set_json_loads

from tests.support.postgres import connect, postgres_server
from tests.support.services import shared
from tests.support.sinks import Case, as_json


class PostgresCase(Case):
    """A projection in the schema public, written by a user with the least privileges."""

    name = "postgres"
    unstorable = "nul \x00"

    async def start(self):
        self.server = shared(postgres_server)

    def settings(self):
        return {"url": self.server.url}

    async def read(self):
        with connect(self.server.admin_url) as reader:
            set_json_loads(functools.partial(json.loads, parse_float=Decimal), reader)
            if reader.execute("SELECT to_regclass($1)", [self.projection]).fetchone() == (None,):
                return {}
            rows = reader.cursor(row_factory=dict_row).execute(f"SELECT * FROM {self.projection}").fetchall()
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
