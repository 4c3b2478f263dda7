"""Reading Parquet files a batch at a time. Everything here blocks.

pyiceberg's reader holds a whole file in memory, and another engine's compaction makes files of any size.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile
from pyroaring import BitMap

from tailrace.sinks.columns import ID

FIELD_ID = b"PARQUET:field_id"
PATH_FIELD_ID = 2147483546
DELETES_SCHEMA = pa.schema(
    [
        pa.field("file_path", pa.string(), nullable=False, metadata={FIELD_ID: str(PATH_FIELD_ID)}),
        pa.field("pos", pa.int64(), nullable=False, metadata={FIELD_ID: "2147483545"}),
    ]
)

_BATCH_BYTES = 256 << 10
_BATCH_ROWS = 16_384
_BUFFER_BYTES = 128 << 10  # for each column
_PREFETCH_BYTES = 1 << 20
_LONG_VALUE_BYTES = 16 << 10


class WantedIds:
    """Some ids, in the forms that a search needs."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._sorted = sorted(one.encode() for one in ids)
        self._array = pa.array(self._sorted, pa.large_string())

    def any_between(self, low: bytes | None, high: bytes | None) -> bool:
        """Returns whether one lies within the bounds. pyiceberg's pruning gives up above 200 values."""
        first = bisect_left(self._sorted, low or b"")
        return first < len(self._sorted) and (not high or self._sorted[first] <= high)

    def indices_in(self, batch: pa.RecordBatch) -> pa.Array:
        # Arrow hashes the wanted ids anew for each batch, so it gets only those that can match.
        bounds = pc.min_max(batch[ID]).as_py()
        first = bisect_left(self._sorted, (bounds["min"] or "").encode())
        end = bisect_right(self._sorted, (bounds["max"] or "").encode())
        return pc.indices_nonzero(pc.is_in(batch[ID], self._array[first:end]))


def field_id(field: pa.Field) -> int | None:
    found = (field.metadata or {}).get(FIELD_ID)
    return None if found is None else int(found)


def batches(
    io: FileIO, file: DataFile, schema: pa.Schema, wanted: WantedIds | None = None, at: BitMap | None = None
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yields these columns of a file, each batch with the position of its first row.

    It passes over the row groups that cannot hold a wanted id, or that have no position of `at`.
    """
    with io.new_input(file.file_path).open() as stream:
        footer = pq.read_metadata(stream)
        names = _names_in_file(footer, schema)
        leaves = {footer.schema.column(index).path: index for index in range(footer.num_columns)}
        spans = {}  # the positions of each row group that is read
        fetched_bytes = 0
        row_bytes = 1
        start = 0
        for index in range(footer.num_row_groups):
            group = footer.row_group(index)
            span = range(start, start + group.num_rows)
            has_rows = len(span) if at is None else at.range_cardinality(span.start, span.stop)
            if has_rows and (not wanted or _may_hold(group.column(leaves[names[ID]]), wanted)):
                spans[index] = span
                chunks = [group.column(leaves[name]) for name in names.values()]
                fetched_bytes += sum(chunk.total_compressed_size for chunk in chunks)
                row_bytes = max(row_bytes, sum(map(_value_bytes, chunks)))
            start += group.num_rows
        if not spans:
            return
        # Prefetching sends its requests together, and holds all that they return.
        reader = pq.ParquetFile(
            stream, metadata=footer, buffer_size=_BUFFER_BYTES, pre_buffer=fetched_bytes <= _PREFETCH_BYTES
        )
        batch_rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // row_bytes))
        stored = reader.iter_batches(batch_rows, list(spans), list(names.values()), use_threads=False)
        yield from _with_positions((_as_schema(batch, schema, names) for batch in stored), [*spans.values()])


def deleted_positions(io: FileIO, file: DataFile) -> dict[str, BitMap]:
    """Returns what a position delete file holds, by the path of each data file."""
    found: dict[str, BitMap] = defaultdict(BitMap)
    for _, batch in batches(io, file, DELETES_SCHEMA):
        runs = pc.run_end_encode(batch["file_path"])
        start = 0
        for path, end in zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True):
            found[path].update(batch["pos"][start:end].to_pylist())
            start = end
    return dict(found)


def _names_in_file(footer: pq.FileMetaData, schema: pa.Schema) -> dict[str, str]:
    """Returns the file's name for each column that it has. Iceberg knows a column by its id."""
    stored = footer.schema.to_arrow_schema()
    by_id = {field_id(field): field.name for field in stored}
    if None in by_id:  # a file that was imported
        return {name: name for name in schema.names if name in stored.names}
    return {field.name: by_id[field_id(field)] for field in schema if field_id(field) in by_id}


def _may_hold(ids: pq.ColumnChunkMetaData, wanted: WantedIds) -> bool:
    bounds = ids.statistics
    return not (bounds and bounds.has_min_max) or wanted.any_between(bounds.min_raw, bounds.max_raw)


def _value_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Estimates the size of one value in memory, which a dictionary hides if the value is repeated."""
    mean = int(chunk.total_uncompressed_size // max(chunk.num_values, 1))
    if chunk.physical_type != "BYTE_ARRAY":
        return 8
    bounds = chunk.statistics
    if bounds and bounds.has_min_max:
        return 8 + max(mean, len(bounds.min_raw), len(bounds.max_raw))
    # Writers leave out the bounds of long values.
    return 8 + max(mean, min(int(chunk.total_uncompressed_size), _LONG_VALUE_BYTES))


def _as_schema(batch: pa.RecordBatch, schema: pa.Schema, names: dict[str, str]) -> pa.RecordBatch:
    columns = [
        batch[names[field.name]].cast(field.type) if field.name in names else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _with_positions(
    stored: Iterator[pa.RecordBatch], spans: Sequence[range]
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cuts the batches at the ends of row groups, since those that were read need not be neighbours."""
    rest: pa.RecordBatch = None
    for span in spans:
        position = span.start
        while position < span.stop:
            batch = rest or next(stored)
            count = min(len(batch), span.stop - position)
            yield position, batch.slice(0, count)
            rest = batch.slice(count)
            position += count
