"""Blocks: the Arrow tables in which staged values travel between tasks.

Each row of a block holds a bundle of one multimap's values, all for one slice.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeAlias
from zlib import crc32

import pyarrow as pa

from tailrace.backfill.multimap import StoredEntry

Block: TypeAlias = Any

SLICE = "slice"
EVERY_SLICE = -1

_SCHEMA = pa.schema(
    [
        (SLICE, pa.int32()),
        ("projection", pa.string()),
        ("multimap", pa.string()),
        ("block", pa.int64()),  # with the next, the order in which the values were staged
        ("place", pa.int64()),
        ("bundle", pa.large_binary()),
    ]
)
_UNCOMPRESSED_BYTES = 16 << 20
_ENTRY_BYTES = 200
_SIZE_BYTES = 8
_CODEC = pa.Codec("zstd", compression_level=1)


def compressed(value: object) -> bytes:
    pickled = pickle.dumps(value)
    packed: bytes = _CODEC.compress(pickled, asbytes=True)
    return len(pickled).to_bytes(_SIZE_BYTES) + packed


def decompressed(data: bytes) -> Any:
    return pickle.loads(_CODEC.decompress(data[_SIZE_BYTES:], int.from_bytes(data[:_SIZE_BYTES])))


def slice_of(packed_key: bytes, slices: int) -> int:
    """It is the same in every process, unlike Python's own hash."""
    return crc32(packed_key) % slices


class BlockWriter:
    """Gathers one block. `number` orders it among those of its shuffle."""

    def __init__(self, number: int) -> None:
        self.names: set[tuple[str, str]] = set()  # the projection and the multimap of each that has values
        self.size = 0  # in bytes, compressed
        self._number = number
        self._rows: list[tuple[Any, ...]] = []

    def add(
        self,
        projection: str,
        multimap: str,
        entries: Iterable[StoredEntry],
        slices_for: Callable[[StoredEntry], Iterable[int]],
    ) -> None:
        bundles: defaultdict[int, list[StoredEntry]] = defaultdict(list)
        held = 0
        for entry in entries:
            for number in slices_for(entry):
                bundles[number].append(entry)
            held += len(entry[2]) + _ENTRY_BYTES
            if held > _UNCOMPRESSED_BYTES:
                self._compress(projection, multimap, bundles)
                held = 0
        self._compress(projection, multimap, bundles)

    def block(self) -> Block:
        return pa.Table.from_pylist(
            [dict(zip(_SCHEMA.names, row, strict=True)) for row in self._rows], _SCHEMA
        )

    def _compress(self, projection: str, multimap: str, bundles: dict[int, list[StoredEntry]]) -> None:
        for number, entries in bundles.items():
            bundle = compressed(entries)
            self._rows.append((number, projection, multimap, self._number, len(self._rows), bundle))
            self.names.add((projection, multimap))
            self.size += len(bundle)
        bundles.clear()


def slices_in(block: Block) -> set[int]:
    return set(block[SLICE].to_pylist()) if block.num_rows else set()


def bundles_in(
    blocks: Sequence[Block], number: int, projection: str, multimaps: Collection[str]
) -> Iterator[tuple[str, list[StoredEntry]]]:
    """Yields one slice's values of some multimaps, in the order in which they were staged."""
    wanted = []
    for block in blocks:
        for row, labels in enumerate(block.drop_columns("bundle").to_pylist()):
            is_ours = labels[SLICE] in (number, EVERY_SLICE) and labels["projection"] == projection
            if is_ours and labels["multimap"] in multimaps:
                wanted.append((labels["block"], labels["place"], labels["multimap"], block["bundle"][row]))
    wanted.sort(key=lambda one: one[:2])
    for _, _, multimap, bundle in wanted:
        yield multimap, decompressed(bundle.as_py())
