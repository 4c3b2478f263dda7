"""One projector's tables. Everything here blocks, and may be repeated after a refused commit.

The main table, NAME, holds the live rows of the published generation. A staging table, NAME__LABEL, gathers a
generation's rows until then. NAME__LABEL__deleted remembers its deletions. That is written before NAME and
loaded after it, and a deletion always commits to NAME, so a writer that has missed a deletion has also missed
a snapshot and is refused.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa
from pyiceberg.catalog import Catalog
from pyiceberg.exceptions import CommitFailedException, NoSuchTableError
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Table, Transaction

from tailrace.errors import SetupError, Superseded
from tailrace.sinks.arrow import from_arrow, schema_of
from tailrace.sinks.columns import Row
from tailrace.sinks.iceberg import catalogs, checkpoints, layouts, rollback
from tailrace.sinks.iceberg.commit import Commit, require_writable
from tailrace.sinks.iceberg.contents import Contents, ParsedFiles
from tailrace.sinks.iceberg.expiry import Retention
from tailrace.sinks.iceberg.external_sort import live_rows
from tailrace.sinks.iceberg.layouts import Layout, layout_of
from tailrace.sinks.iceberg.merging import append, in_tables, merge
from tailrace.sinks.naming import is_newer, parse_label
from tailrace.sinks.protocol import Checkpoint, Generation

# Properties of tables.
GENERATION = "tailrace.generation"
SEALED = "tailrace.sealed"  # on a staging table whose rows are being copied to the main one

_DELETED_SUFFIX = "__deleted"
_BOOKKEEPING = schema_of({})  # the id and the version
_PRIVATE_SNAPSHOTS = 10  # kept of a table that only the sink reads
_PAGE_ROWS = 2000


@dataclass(frozen=True)
class PendingWrite:
    """A batch, as rows that wait for a commit."""

    generation: Generation
    rows: Sequence[Row]
    checkpoint: Checkpoint | None


@dataclass(frozen=True)
class TableSpec:
    """What a projector's main table is called and holds."""

    namespace: tuple[str, ...]
    name: str
    fields: pa.Schema  # under the mapper's names
    snapshot_properties: dict[str, str]
    retention: Retention


@dataclass(frozen=True)
class _GenerationTables:
    """The two tables that hold a generation, as they were loaded."""

    rows: Contents  # the main table if it is published, and else its staging table
    deletions: Contents
    published: bool


class Tables:
    """One projector's main table, and the staging and deletions tables of its generations."""

    def __init__(self, catalog: Catalog, spec: TableSpec) -> None:
        self._catalog = catalog
        self._spec = spec
        kept = min(spec.retention.snapshots, _PRIVATE_SNAPSHOTS)
        self._private_retention = replace(spec.retention, snapshots=kept)
        self._parsed_rows = ParsedFiles()
        self._parsed_deletions = ParsedFiles()

    def check(self) -> None:
        """Lists the tables, loads the main one and reads from the warehouse.

        A rebuild begins with this, so it must pass over whatever a rebuild mends.
        """
        if self._catalog.namespace_exists(self._spec.namespace):
            self._catalog.list_tables(self._spec.namespace)
        if main := self._load():
            require_writable(main)
            if head := main.current_snapshot():
                head.manifests(main.io)

    def create(self, generation: Generation) -> None:
        shown = _generation_of(self._load())
        if shown == generation or is_newer(shown, generation):
            return
        if not self._catalog.namespace_exists(self._spec.namespace):
            self._catalog.create_namespace_if_not_exists(self._spec.namespace)
        columns = layouts.LATEST.columns(self._spec.fields)
        catalogs.create_table(self._catalog, self._identifier(_deletions_suffix(generation)), _BOOKKEEPING)
        catalogs.create_table(self._catalog, self._identifier(_staging_suffix(generation)), columns)

    def write(self, generation: Generation, writes: Sequence[PendingWrite]) -> None:
        """Commits the writes in one snapshot, unless they change nothing."""
        tables = self._load_generation(generation)
        if SEALED in tables.rows.table.properties:
            self.publish(generation)
            tables = self._load_generation(generation)
        table = tables.rows.table
        rollback.require_none(table)
        self._require_columns(table)
        rows = _highest_by_id(writes)
        deletions = {row.id: Row(row.id, row.version, cells={}) for row in rows.values() if row.cells is None}
        if tables.published:
            for deletion in tables.deletions.locate(list(rows.keys() - deletions.keys())):
                if deletion.id in rows and rows[deletion.id].version <= deletion.version:
                    del rows[deletion.id]
        self._record_deletions(tables.deletions, deletions)

        before = checkpoints.read(table.properties)
        reached = [write.checkpoint for write in writes if write.checkpoint]
        after = checkpoints.advanced(before, reached, time.time())
        with Commit(tables.rows) as commit:
            if tables.published:
                merge(commit, rows, self._spec.fields)
            else:
                append(commit, rows.values(), self._spec.fields)
            if commit.changes_rows or deletions or after != before:
                retention = self._spec.retention if tables.published else self._private_retention
                commit.finish(retention, *self._properties(generation, layout_of(table), after))

    def publish(self, generation: Generation) -> None:
        main = self._load()
        shown = _generation_of(main)
        if is_newer(shown, generation):
            return
        if shown != generation:
            self._copy_to_main(main, generation)
        # A repeated call spares other epochs: it may come from a frozen worker, and they are then newer.
        self._drop_replaced(generation, other_epochs=shown != generation)

    def rows(self, generation: Generation, ids: Sequence[str] | None) -> Iterator[Row]:
        """Yields the generation's live rows, all or only those of some ids."""
        tables = self._load_generation(generation)
        if tables.published:
            yield from self._scan(tables.rows, ids)
        else:
            yield from self._live_staged_rows(tables, ids)

    def _scan(self, contents: Contents, ids: Sequence[str] | None) -> Iterator[Row]:
        """Yields a table's rows, with their cells under the mapper's names."""
        fields = self._spec.fields
        field_names = dict(zip(layout_of(contents.table).columns(fields).names, fields.names, strict=True))
        names = [field_names.get(column, column) for column in contents.schema.names]
        for batch in contents.scan(ids):
            for start in range(0, len(batch), _PAGE_ROWS):
                yield from from_arrow(batch.slice(start, _PAGE_ROWS).rename_columns(names))

    def _live_staged_rows(self, staged: _GenerationTables, ids: Sequence[str] | None = None) -> Iterator[Row]:
        """Yields the live rows of an unpublished generation, whose table may hold an id many times."""
        deletions = (Row(row.id, row.version, cells=None) for row in self._scan(staged.deletions, ids))
        return live_rows(chain(self._scan(staged.rows, ids), deletions))

    def _copy_to_main(self, main: Table | None, generation: Generation) -> None:
        """Replaces the main table's layout, columns and rows with the generation's, in one commit."""
        staged = self._load_generation(generation)
        if staged.published:
            raise CommitFailedException("Another worker has just published this generation.")
        source = staged.rows.table
        self._require_columns(source)
        if SEALED not in source.properties:  # from here on, a write waits for the copy and goes to it
            with Commit(staged.rows) as seal:
                seal.finish(self._private_retention, {SEALED: "true"}, {})
        layout = layout_of(source)
        columns = layout.columns(self._spec.fields)
        if main is None:
            # Without the mapper's columns, so that until the commit a query fails rather than finds nothing.
            catalogs.create_table(self._catalog, self._identifier(), _BOOKKEEPING)
            main = self._load()
            if main is None or _generation_of(main):
                raise CommitFailedException("Another worker has just published a generation.")
        with Commit(Contents(main), _with_columns(main, columns)) as commit:
            commit.remove(commit.contents.files)
            schema = schema_to_pyarrow(commit.new.metadata.schema())
            commit.new.write_rows(in_tables(self._live_staged_rows(staged), self._spec.fields, schema))
            properties, summary = self._properties(generation, layout, checkpoints.read(source.properties))
            missing = {
                name: v for name, v in catalogs.TABLE_PROPERTIES.items() if name not in main.properties
            }
            commit.finish(self._spec.retention, missing | properties, summary)

    def _require_columns(self, table: Table) -> None:
        if _columns(table.schema().as_arrow()) != _columns(layout_of(table).columns(self._spec.fields)):
            raise SetupError(
                f"The columns of Iceberg table {'.'.join(table.name())} are not the mapper's. "
                "Run `tailrace rebuild` for this projector."
            )

    def _record_deletions(self, contents: Contents, deletions: dict[str, Row]) -> None:
        if not deletions:
            return
        with Commit(contents) as commit:
            merge(commit, deletions, _BOOKKEEPING)
            if commit.changes_rows:
                commit.finish(self._private_retention, {}, {})

    def _properties(
        self, generation: Generation, layout: Layout, positions: checkpoints.Positions
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Returns those of the table and of its next snapshot. Other engines' snapshots have none."""
        both = {
            **self._spec.snapshot_properties,
            layouts.PROPERTY: layout.version,
            GENERATION: generation.label,
        }
        return (
            both | checkpoints.as_properties(positions, layout.shards_in_table),
            both | checkpoints.as_properties(positions, layout.shards_in_snapshot),
        )

    def _drop_replaced(self, generation: Generation, other_epochs: bool) -> None:
        """Drops the generation's staging table, and both tables of the generations that it replaces."""
        for *_, name in self._catalog.list_tables(self._spec.namespace):
            stem, _separator, rest = name.partition("__")
            owner = parse_label(rest.removesuffix(_DELETED_SUFFIX))
            if stem != self._spec.name or owner is None or is_newer(owner, generation):
                continue
            if name == stem + _deletions_suffix(generation):
                continue
            if other_epochs or owner.epoch == generation.epoch:
                catalogs.drop_table(self._catalog, (*self._spec.namespace, name))

    def _load_generation(self, generation: Generation) -> _GenerationTables:
        main = self._load()
        shown = _generation_of(main)
        if is_newer(shown, generation):
            raise Superseded("A newer generation has been published.")
        published = shown == generation
        rows = main if published else self._load(_staging_suffix(generation))
        deletions = self._load(_deletions_suffix(generation))
        if rows and deletions:
            return _GenerationTables(
                Contents(rows, self._parsed_rows), Contents(deletions, self._parsed_deletions), published
            )
        if _generation_of(self._load()) != shown:
            raise CommitFailedException("A generation was published meanwhile.")
        raise SetupError(
            f"Iceberg has no tables for generation {generation.label} of {self._spec.name}. "
            "Run `tailrace rebuild` for this projector."
        )

    def _load(self, suffix: str = "") -> Table | None:
        """Returns the main table, or the one whose name has this suffix, if it exists."""
        try:
            table = self._catalog.load_table(self._identifier(suffix))
        except NoSuchTableError:
            return None
        layout_of(table)  # refuses a table that is not ours
        return table

    def _identifier(self, suffix: str = "") -> tuple[str, ...]:
        return (*self._spec.namespace, self._spec.name + suffix)


def _staging_suffix(generation: Generation) -> str:
    return f"__{generation.label}"


def _deletions_suffix(generation: Generation) -> str:
    return _staging_suffix(generation) + _DELETED_SUFFIX


def _generation_of(main: Table | None) -> Generation | None:
    if main is None:
        return None
    return parse_label(main.properties.get(GENERATION, ""))


def _columns(schema: pa.Schema) -> set[tuple[str, str]]:
    """Returns the name and type of each column, with Arrow's large types the same as the plain ones."""
    return {(field.name, str(field.type).removeprefix("large_")) for field in schema}


def _highest_by_id(writes: Sequence[PendingWrite]) -> dict[str, Row]:
    rows = chain.from_iterable(write.rows for write in writes)
    return {row.id: row for row in sorted(rows, key=lambda row: row.rank)}


def _with_columns(table: Table, columns: pa.Schema) -> Transaction:
    """Returns a transaction that gives the table these columns and no others."""
    transaction = table.transaction()
    with transaction.update_schema() as update:
        for name, _ in _columns(table.schema().as_arrow()) - _columns(columns):
            update.delete_column((name,))
    with transaction.update_schema() as update:
        update.union_by_name(columns)
    return transaction
