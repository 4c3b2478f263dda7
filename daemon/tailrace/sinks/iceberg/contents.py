"""The files of a table's current snapshot, and the live rows in them. Everything here blocks."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestEntry, ManifestFile
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot
from pyroaring import BitMap

from tailrace.errors import SetupError
from tailrace.sinks.columns import ID, VERSION
from tailrace.sinks.iceberg import reading
from tailrace.sinks.iceberg.reading import WantedIds

Positions = dict[str, BitMap]  # of rows, by the path of their data file


def all_but(file: DataFile, positions: BitMap) -> BitMap:
    """Returns the positions of a data file's other rows."""
    return BitMap(range(file.record_count)) - positions


class Stored(NamedTuple):
    """Where a live row is."""

    id: str
    version: int
    path: str
    position: int


class ParsedFiles:
    """A table's manifests and delete files as they were last read. No file ever changes."""

    def __init__(self) -> None:
        self.manifests: dict[ManifestFile, list[ManifestEntry]] = {}
        self.deletes: dict[DataFile, Positions] = {}


class Contents:
    """A table as it was loaded."""

    def __init__(self, table: Table, parsed: ParsedFiles | None = None) -> None:
        self.table = table
        self._parsed = parsed or ParsedFiles()
        self.schema: pa.Schema = schema_to_pyarrow(table.schema())

    @cached_property
    def manifests(self) -> dict[ManifestFile, list[ManifestEntry]]:
        """The entries of the live files, by manifest."""
        io = self.table.io
        head = self.table.current_snapshot()
        known = self._parsed.manifests
        listed = head.manifests(io) if head else []
        found = {one: known.get(one) or one.fetch_manifest_entry(io) for one in listed}
        self._parsed.manifests = found
        return found

    @cached_property
    def files(self) -> list[DataFile]:
        return [entry.data_file for entries in self.manifests.values() for entry in entries]

    @cached_property
    def data_files(self) -> list[DataFile]:
        return self._readable(DataFileContent.DATA)

    @cached_property
    def deletes(self) -> dict[DataFile, Positions]:
        """What each delete file holds."""
        known = self._parsed.deletes
        files = self._readable(DataFileContent.POSITION_DELETES)
        found = {file: known.get(file) or reading.deleted_positions(self.table.io, file) for file in files}
        self._parsed.deletes = found
        return found

    def paths_in(self, snapshots: Iterable[Snapshot]) -> set[str]:
        """Returns the paths of all that a reader of these snapshots may open."""
        io = self.table.io
        paths = set()
        manifests: set[ManifestFile] = set()
        for snapshot in snapshots:
            paths.add(snapshot.manifest_list)
            manifests.update(snapshot.manifests(io))
        for manifest in manifests:
            entries = self._parsed.manifests.get(manifest) or manifest.fetch_manifest_entry(io)
            paths.add(manifest.manifest_path)
            paths.update(entry.data_file.file_path for entry in entries)
        return paths

    def dead(self, file: DataFile) -> BitMap:
        """Returns the positions of a data file's deleted rows."""
        return BitMap.union(BitMap(), BitMap(), *self._dead_by_path.get(file.file_path, []))

    def locate(self, ids: Sequence[str]) -> Iterator[Stored]:
        """Yields the live rows that have these ids, and reads no other column than id and version."""
        keys = pa.schema([self.schema.field(ID), self.schema.field(VERSION)])
        for path, positions, rows in self._search(WantedIds(ids), keys):
            found = zip(rows[ID].to_pylist(), rows[VERSION].to_pylist(), positions, strict=True)
            for row_id, version, position in found:
                yield Stored(row_id, version, path, position)

    def scan(self, ids: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yields every live row, or those of some ids."""
        if ids is None:
            for file in self.data_files:
                yield from self.rows_at(file, all_but(file, self.dead(file)))
        else:
            for _, _, rows in self._search(WantedIds(ids), self.schema):
                yield rows

    def rows_at(self, file: DataFile, positions: BitMap) -> Iterator[pa.RecordBatch]:
        """Yields the rows of a data file that are at these positions."""
        for start, batch in reading.batches(self.table.io, file, self.schema, at=positions):
            if start > positions.max():
                return
            kept = BitMap(range(start, start + len(batch))) & positions
            if len(kept) == len(batch):
                yield batch
            elif kept:
                yield batch.take(pa.array(kept.shift(-start).to_array(), pa.uint32()))

    def _search(
        self, wanted: WantedIds, columns: pa.Schema
    ) -> Iterator[tuple[str, list[int], pa.RecordBatch]]:
        """Yields the live rows that are wanted, with their file's path and their positions."""
        id_field = self.table.schema().find_field(ID).field_id
        for file in self.data_files:
            low = (file.lower_bounds or {}).get(id_field)
            high = (file.upper_bounds or {}).get(id_field)
            if not wanted.any_between(low, high):
                continue
            dead = self.dead(file)
            for start, batch in reading.batches(self.table.io, file, columns, wanted):
                live = [index for index in wanted.indices_in(batch).to_pylist() if start + index not in dead]
                if live:
                    yield file.file_path, [start + index for index in live], batch.take(live)

    @cached_property
    def _dead_by_path(self) -> dict[str, list[BitMap]]:
        found: dict[str, list[BitMap]] = {}
        for positions in self.deletes.values():
            for path, dead in positions.items():
                found.setdefault(path, []).append(dead)
        return found

    def _readable(self, content: DataFileContent) -> list[DataFile]:
        for file in self.files:
            if file.content == DataFileContent.EQUALITY_DELETES or file.file_format != FileFormat.PARQUET:
                raise SetupError(
                    f"Another engine has left equality deletes, or files that are not Parquet, in Iceberg "
                    f"table {'.'.join(self.table.name())}. Run `tailrace rebuild` for this projector."
                )
        return [file for file in self.files if file.content == content]
