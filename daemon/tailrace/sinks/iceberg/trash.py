"""Files that no snapshot names any more, and that a reader may still be scanning. Everything here blocks.

They wait in a list, which a property of the table names, so that any worker can delete them later.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.table import Table

from tailrace.sinks.iceberg.writing import NewFiles

PROPERTY = "tailrace.trash"
MOST_BAGS = 8


class Bag(msgspec.Struct, frozen=True):
    """A chain of lists. Each is a Parquet file, since some stores of tables take only Iceberg's formats."""

    path: str  # of the first list
    due: int  # when they may be deleted, in epoch seconds


class Listing(NamedTuple):
    """What a list holds."""

    files: list[str]
    earlier: str | None  # the path of another list in the same bag


def bags_of(table: Table) -> list[Bag]:
    return msgspec.json.decode(table.properties.get(PROPERTY, "[]"), type=list[Bag])


def as_properties(bags: Sequence[Bag]) -> dict[str, str]:
    return {PROPERTY: msgspec.json.encode(bags).decode()}


def with_files(bags: Sequence[Bag], files: Collection[str], due: int, new: NewFiles) -> list[Bag]:
    """Returns the bags with one more, which takes in the last one if there would be too many."""
    kept = list(bags)
    earlier = None
    if len(kept) >= MOST_BAGS:
        last = kept.pop()
        earlier = last.path
        due = max(due, last.due)
    listing = pa.Table.from_pylist([Listing(sorted(files), earlier)._asdict()])
    output = new.data_file(f"{uuid.uuid4()}-trash.parquet")
    with output.create(overwrite=True) as stream:
        pq.write_table(listing, stream, compression="zstd")
    return [*kept, Bag(output.location, due)]


def listings(table: Table, bag: Bag) -> Iterator[tuple[str, Listing]]:
    """Yields the bag's lists, each with its own path."""
    path: str | None = bag.path
    with suppress(FileNotFoundError):  # another worker has emptied it
        while path:
            with table.io.new_input(path).open() as stream:
                (row,) = pq.ParquetFile(stream).read(use_threads=False).to_pylist()
            listing = Listing(**row)
            yield path, listing
            path = listing.earlier
