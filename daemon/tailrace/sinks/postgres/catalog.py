"""The names of a projection's view and tables, and which of them the database has."""

from dataclasses import dataclass

import msgspec

from tailrace.errors import SetupError, Superseded, TailraceError, UsageError
from tailrace.sinks.naming import is_newer, short_digest
from tailrace.sinks.postgres.connections import Connection, fetch
from tailrace.sinks.postgres.quoting import NAME_RULE, OWN_PREFIX, hint, identifier, is_name, literal
from tailrace.sinks.postgres.settings import Settings
from tailrace.sinks.protocol import Destination, Generation
from tailrace.sinks.settings import variable

LAYOUT = 1

_VERSIONS = "_versions"

_TABLES = """
    SELECT relname, obj_description(c.oid, 'pg_class')
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = $1 AND relkind = 'r' AND relname >= $2::name AND relname < ($2 || '~')::name
"""
# No row if the name is free. A view also needs its name as a type's.
_TABLES_BEHIND = """
    SELECT ARRAY(
        SELECT source.relname::text
        FROM pg_rewrite rule
        JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = rule.oid
        JOIN pg_class source ON refclassid = 'pg_class'::regclass AND refobjid = source.oid
        WHERE ev_class = c.oid AND c.relkind = 'v' AND source.relnamespace = n.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2
    UNION ALL
    SELECT '{}' FROM pg_type JOIN pg_namespace n ON n.oid = typnamespace
    WHERE nspname = $1 AND typname = $2 AND typrelid = 0 AND typelem = 0
"""


class Copy(msgspec.Struct, frozen=True):
    """Something that a user added to the published table, as it was copied to its successor."""

    kind: str
    name: str  # of the copy
    digest: str  # of the original's definition


class Marker(msgspec.Struct, frozen=True, kw_only=True):
    """The comment on a generation's table of versions, by which tailrace knows its own."""

    tailrace: int = LAYOUT
    state_table: str
    projection: str
    generation: Generation
    columns: dict[str, str]  # SQL types, by field
    created: float  # in epoch seconds, on the server's clock
    published: bool = False
    replaced: dict[str, int] = {}  # the highest generation that has been removed, by epoch
    copies: list[Copy] = []  # until it is published, in the order in which they were made

    def is_replaced_by(self, other: "Marker") -> bool:
        if self.generation.epoch == other.generation.epoch:
            return self.generation.number < other.generation.number
        return self.published or self.created < other.created


class _Layout(msgspec.Struct):
    """What every layout's marker has."""

    tailrace: int


@dataclass(frozen=True)
class Tables:
    """One generation's tables: one of the live rows, and one of each id's version, deleted ids too."""

    schema: str
    name: str  # of the table of rows; it needs no quotes

    @property
    def rows(self) -> str:
        return identifier(self.schema, self.name)

    @property
    def versions(self) -> str:
        return identifier(self.schema, self.name + _VERSIONS)

    def marking(self, marker: Marker) -> str:
        return f"COMMENT ON TABLE {self.versions} IS {literal(msgspec.json.encode(marker).decode())}"


@dataclass(frozen=True)
class Stored:
    """A generation that the database has."""

    marker: Marker
    tables: Tables
    has_rows: bool  # false if someone dropped its table of rows

    @property
    def existing_tables(self) -> list[str]:
        """In the order in which a write locks them."""
        return [self.tables.versions, self.tables.rows] if self.has_rows else [self.tables.versions]


@dataclass(frozen=True)
class Listing:
    """What the database has of one projection."""

    generations: dict[Generation, Stored]
    has_view: bool

    @property
    def published(self) -> Stored | None:
        return next((stored for stored in self.generations.values() if stored.marker.published), None)

    def has_newer_than(self, generation: Generation) -> bool:
        return self.published is not None and is_newer(self.published.marker.generation, generation)

    def has_replaced(self, generation: Generation) -> bool:
        replaced = self.published.marker.replaced if self.published else {}
        return generation.number <= replaced.get(generation.epoch, -1)


class Catalog:
    """One projection's place in a schema."""

    def __init__(self, destination: Destination, settings: Settings) -> None:
        self.projection = destination.projection
        self.state_table = destination.state_table
        self.schema = settings.schema_name
        self.name = settings.prefix + destination.projection
        prefix = variable(destination.sink, "prefix")
        self._elsewhere = f"{variable(destination.sink, 'schema')} or {prefix}"
        if not is_name(self.name) or self.name.startswith(OWN_PREFIX):
            raise UsageError(
                f"Projector {self.projection}: shorten its name, or change {prefix}. "
                f"{NAME_RULE}, and {OWN_PREFIX} starts tailrace's own."
            )
        self.view = identifier(self.schema, self.name)
        self._stem = f"{OWN_PREFIX}{hint(self.name)}_{short_digest(self.name)}_g"

    def tables(self, generation: Generation) -> Tables:
        """The digest keeps a rival for the view's name out of these tables."""
        digest = short_digest(f"{self.state_table}/{self.projection}/{generation.label}")
        return Tables(self.schema, f"{self._stem}{generation.number}_{digest}")

    async def lock(self, connection: Connection) -> None:
        """Takes turns, until the transaction ends, with all who would make or drop something of this name."""
        await connection.execute("SELECT pg_advisory_xact_lock($1)", [int(short_digest(self.view), 16)])

    async def listing(self, connection: Connection) -> Listing:
        """Raises `SetupError` if the name is somebody else's. The caller holds the lock."""
        comments = dict(await fetch(connection, _TABLES, self.schema, self._stem))
        generations = {}
        for table, comment in comments.items():
            marker = self._recognise(table, comment)
            if marker and table == self.tables(marker.generation).name + _VERSIONS:  # and not a copy of it
                tables = self.tables(marker.generation)
                generations[marker.generation] = Stored(marker, tables, has_rows=tables.name in comments)
        holders = await fetch(connection, _TABLES_BEHIND, self.schema, self.name)
        listing = Listing(generations, has_view=bool(holders))
        for (sources,) in holders:
            if listing.published is None or listing.published.tables.name not in sources:
                raise SetupError(
                    f"The name {self.view} is taken by something that tailrace did not make. Rename or drop "
                    f"that, or choose another place with {self._elsewhere}."
                )
        return listing

    def why_absent(self, generation: Generation, listing: Listing) -> TailraceError:
        """Returns the error for a generation that has no tables."""
        if listing.has_newer_than(generation):
            return Superseded(f"A newer generation of {self.projection} is published.")
        if listing.has_replaced(generation):
            return SetupError(
                f"{self.view} now shows the rows of another state table called {self.state_table}. If that "
                f"is another deployment's, give each its own {self._elsewhere}. "
                f"Then run `tailrace rebuild {self.projection}`."
            )
        return SetupError(
            f"The table {self.tables(generation).rows} is gone. Run `tailrace rebuild {self.projection}`."
        )

    def _recognise(self, table: str, comment: str | None) -> Marker | None:
        """Returns a table's marker, if it has one. Raises unless that is this projection's."""
        try:
            if msgspec.json.decode(comment or "", type=_Layout).tailrace != LAYOUT:
                raise SetupError(f"The table {table} was made by a newer tailrace. Upgrade this one.")
            marker = msgspec.json.decode(comment or "", type=Marker)
        except msgspec.DecodeError:
            return None
        if (marker.state_table, marker.projection) != (self.state_table, self.projection):
            raise SetupError(
                f"The name {self.view} belongs to the projection {marker.projection} of the state table "
                f"{marker.state_table}. Choose another place with {self._elsewhere}. If that projection is "
                f"gone for good, drop the view, and the tables whose names start with {self._stem}."
            )
        return marker
