"""Writing data files and position delete files, a row group at a time. Everything here blocks."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io import FileIO, OutputFile
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
)
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.table.locations import load_location_provider
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import Record
from pyroaring import BitMap

from tailrace.sinks.columns import ID
from tailrace.sinks.iceberg.reading import DELETES_SCHEMA, PATH_FIELD_ID

# A file is closed at either limit.
FILE_BYTES = 16 << 20  # compressed
FILE_ROWS = 1 << 18
GROUP_BYTES = 1 << 20  # in memory. Finding one row costs the ids of its row group
_DELETES_GROUP_ROWS = 16_384


class NewFiles:
    """The files that one commit writes."""

    def __init__(self, io: FileIO, metadata: TableMetadata) -> None:
        self.io = io
        self.metadata = metadata
        self.paths: list[str] = []  # of every file that was begun
        self.added: list[DataFile] = []
        self._locations = load_location_provider(metadata.location, metadata.properties)

    def metadata_file(self, name: str) -> OutputFile:
        return self._output(self._locations.new_metadata_location(name))

    def data_file(self, name: str) -> OutputFile:
        return self._output(self._locations.new_data_location(name))

    def write_rows(self, rows: Iterable[pa.Table]) -> None:
        """Writes rows that have the table's columns. If they come by id, a search can pass over most."""
        groups = _row_groups(rows)
        for first in groups:
            output = self.data_file(f"{uuid.uuid4()}.parquet")
            with output.create(overwrite=True) as stream:
                with _parquet_writer(stream, first.schema, unique=ID) as writer:
                    count = 0
                    for group in chain([first], groups):
                        writer.write_table(group)
                        count += len(group)
                        if count >= FILE_ROWS or stream.tell() >= FILE_BYTES:
                            break
                footer = writer.writer.metadata
            self._add(output, DataFileContent.DATA, self._statistics(footer))

    def write_deletes(self, positions: Mapping[str, BitMap]) -> None:
        """Writes one file that deletes these positions, by the path of each data file."""
        if not positions:
            return
        output = self.data_file(f"{uuid.uuid4()}-deletes.parquet")
        with (
            output.create(overwrite=True) as stream,
            _parquet_writer(stream, DELETES_SCHEMA, "pos") as writer,
        ):
            for group in _row_groups(_delete_rows(positions)):
                writer.write_table(group)
        statistics = {
            "record_count": sum(map(len, positions.values())),
            "lower_bounds": {PATH_FIELD_ID: min(positions).encode()},
            "upper_bounds": {PATH_FIELD_ID: max(positions).encode()},
        }
        self._add(output, DataFileContent.POSITION_DELETES, statistics)

    def _output(self, path: str) -> OutputFile:
        self.paths.append(path)
        return self.io.new_output(path)

    def _add(self, output: OutputFile, content: DataFileContent, statistics: Mapping[str, Any]) -> None:
        file = DataFile.from_args(
            content=content,
            file_path=output.location,
            file_format=FileFormat.PARQUET,
            partition=Record(),
            file_size_in_bytes=len(output),
            **statistics,
        )
        file.spec_id = self.metadata.default_spec_id
        self.added.append(file)

    def _statistics(self, footer: pq.FileMetaData) -> dict[str, Any]:
        schema = self.metadata.schema()
        field_ids = parquet_path_to_id_mapping(schema)
        plan = compute_statistics_plan(schema, self.metadata.properties)
        statistics = data_file_statistics_from_parquet_metadata(footer, plan, field_ids)
        # A row group of long values has no bounds. pyiceberg would give those of the others for the file's,
        # and a query with a filter would then miss rows.
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(footer.num_columns)):
                bounds = chunk.statistics
                if not bounds or (bounds.num_values and not bounds.has_min_max):
                    statistics.column_aggregates.pop(field_ids[chunk.path_in_schema], None)
        return statistics.to_serialized_dict()


def _parquet_writer(stream: object, schema: pa.Schema, unique: str) -> pq.ParquetWriter:
    repeating = [name for name in schema.names if name != unique]
    return pq.ParquetWriter(stream, schema, compression="zstd", use_dictionary=repeating, store_schema=False)


def _row_groups(parts: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins and cuts tables into ones of about `GROUP_BYTES`."""
    held: list[pa.Table] = []
    held_bytes = 0
    for part in parts:
        step = max(1, len(part) * GROUP_BYTES // max(4 * part.nbytes, 1))
        for start in range(0, len(part), step):
            held.append(part.slice(start, step))
            held_bytes += held[-1].nbytes
            if held_bytes >= GROUP_BYTES:
                yield pa.concat_tables(held)
                held = []
                held_bytes = 0
    if held:
        yield pa.concat_tables(held)


def _delete_rows(positions: Mapping[str, BitMap]) -> Iterator[pa.Table]:
    """Yields the rows of a delete file, by path and then by position, as Iceberg requires."""
    for path in sorted(positions):
        ordered = positions[path].to_array()
        for start in range(0, len(ordered), _DELETES_GROUP_ROWS):
            part = pa.array(ordered[start : start + _DELETES_GROUP_ROWS], pa.int64())
            yield pa.table([pa.repeat(path, len(part)), part], schema=DELETES_SCHEMA)
