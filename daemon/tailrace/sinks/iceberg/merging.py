"""Applying changed rows to a table, with the compaction that they pay for. Everything here blocks.

A change writes its new rows, and the positions of the old ones in a delete file. Two rules keep the files few
and mostly live, and under each a row is copied only a few times in its life:

- Small files are merged once `FAN_IN` are of about one size.
- A file is rewritten once a quarter of its rows are deleted. Another engine's large file is rewritten over
  many commits, since one that took long would always lose the race to other workers' commits.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.manifest import DataFile
from pyroaring import BitMap

from tailrace.sinks.arrow import to_arrow
from tailrace.sinks.columns import ID, Row, chunks
from tailrace.sinks.iceberg import writing
from tailrace.sinks.iceberg.commit import Commit
from tailrace.sinks.iceberg.contents import Contents, Positions, all_but
from tailrace.sinks.iceberg.layouts import layout_of

FAN_IN = 4
DEAD_SHARE = 1 / 4
OWN_FILE_POSITIONS = 1024  # this many deletes of one data file get a delete file to themselves
_MOST_MERGED = 16  # files that are open at once


def in_tables(rows: Iterable[Row], fields: pa.Schema, columns: pa.Schema) -> Iterator[pa.Table]:
    """Yields live rows in small tables. `fields` names their cells, and `columns` is the table's schema."""
    for chunk in chunks(rows, writing.GROUP_BYTES):
        cells = to_arrow(chunk, fields)
        by_name = {name.lower(): cells[name] for name in fields.names}
        yield pa.table([by_name[name.lower()] for name in columns.names], schema=columns)


def append(commit: Commit, rows: Iterable[Row], fields: pa.Schema) -> None:
    """Adds the live rows without looking for their ids, so the table may hold an id many times."""
    contents = commit.contents
    if new := _live_by_id(rows):
        live = {file: file.record_count for file in contents.data_files}
        _write_with_small_files(commit, new, fields, live, contents.dead)


def merge(commit: Commit, rows: Mapping[str, Row], fields: pa.Schema) -> None:
    """Applies each row that outranks the stored one."""
    contents = commit.contents
    winners = dict(rows)
    outranked: Positions = {}
    for stored in contents.locate(list(rows)):
        if rows[stored.id].rank > (stored.version, False):
            outranked.setdefault(stored.path, BitMap()).add(stored.position)
        else:
            winners.pop(stored.id, None)
    new = _live_by_id(winners.values())
    if not new and not outranked:
        return

    def dead(file: DataFile) -> BitMap:
        return contents.dead(file) | outranked.get(file.file_path, BitMap())

    live = {file: file.record_count - len(dead(file)) for file in contents.data_files}
    commit.remove(file for file in live if not live[file])
    live = {file: count for file, count in live.items() if count}

    merged = _write_with_small_files(commit, new, fields, live, dead)

    others = {file: count for file, count in live.items() if file not in merged}
    for file, count in _to_rewrite(contents, others, outranked).items():
        moved = all_but(file, dead(file))[:count]
        commit.new.write_rows(map(pa.table, contents.rows_at(file, moved)))
        if count == others[file]:
            commit.remove([file])
            del others[file]
        else:
            outranked.setdefault(file.file_path, BitMap()).update(moved)

    _write_deletes(commit, outranked, {file.file_path for file in others})


def _live_by_id(rows: Iterable[Row]) -> list[Row]:
    return sorted((row for row in rows if row.cells is not None), key=lambda row: row.id)


def _write_with_small_files(
    commit: Commit,
    new: Sequence[Row],
    fields: pa.Schema,
    live: Mapping[DataFile, int],
    dead: Callable[[DataFile], BitMap],
) -> list[DataFile]:
    """Writes the new rows with those of any small files that are due to be merged, and returns those."""
    contents = commit.contents
    merged = _to_merge(len(new), {file: count for file, count in live.items() if _is_small(file)})
    old = [map(pa.table, contents.rows_at(file, all_but(file, dead(file)))) for file in merged]
    commit.new.write_rows(_by_id([in_tables(new, fields, contents.schema), *old]))
    commit.remove(merged)
    return merged


def _is_small(file: DataFile) -> bool:
    return (
        file.file_size_in_bytes * FAN_IN < writing.FILE_BYTES
        and file.record_count * FAN_IN < writing.FILE_ROWS
    )


def _to_merge(new_rows: int, rows_by_file: Mapping[DataFile, int]) -> list[DataFile]:
    """Returns the files that new rows are merged with, as a counter in base `FAN_IN` carries."""
    waiting = sorted(rows_by_file, key=rows_by_file.__getitem__)
    merged: list[DataFile] = []
    limit = FAN_IN**2
    while True:
        while limit <= new_rows:
            limit *= FAN_IN
        peers = [file for file in waiting if rows_by_file[file] < limit][: _MOST_MERGED - len(merged)]
        if len(peers) + 1 < FAN_IN:
            return merged
        merged += peers
        waiting = waiting[len(peers) :]
        new_rows += sum(rows_by_file[file] for file in peers)


def _to_rewrite(
    contents: Contents, live: Mapping[DataFile, int], outranked: Positions
) -> dict[DataFile, int]:
    """Returns the files to write again without their deleted rows, and how many live rows of each."""
    table = contents.table
    if not layout_of(table).writes_delete_files:
        return {file: live[file] for file in live if file.file_path in outranked}
    # A delete file applies only within its own partition spec.
    spec_id = table.metadata.default_spec_id
    chosen = {file: live[file] for file in live if file.spec_id != spec_id and live[file] < file.record_count}
    # Scattered updates wear all files out at the same time. Each commit takes its share of them.
    allowance = int(sum(map(len, outranked.values())) / DEAD_SHARE)
    for file in sorted(live, key=lambda file: live[file] / file.record_count):
        if allowance <= 0 or live[file] > file.record_count * (1 - DEAD_SHARE):
            break
        one_file = min(writing.FILE_ROWS, file.record_count * writing.FILE_BYTES // file.file_size_in_bytes)
        allowance -= chosen.setdefault(file, min(live[file], max(allowance, one_file)))
    return chosen


def _write_deletes(commit: Commit, outranked: Positions, kept_paths: set[str]) -> None:
    """Writes the new deletes, and leaves none that names a data file which is gone.

    Some engines count rows by subtracting the number of deletes.
    """
    held = dict(commit.contents.deletes)
    by_owner: dict[str | None, dict[DataFile, int]] = {}  # None: files that hold a few deletes of any file
    for file, positions in held.items():
        is_own = len(positions) == 1 and file.record_count >= OWN_FILE_POSITIONS
        by_owner.setdefault(min(positions) if is_own else None, {})[file] = file.record_count

    def kept(positions: Positions) -> Positions:
        return {path: dead for path, dead in positions.items() if path in kept_paths}

    def with_peers(positions: Positions, owner: str | None) -> Positions:
        joined = dict(positions)
        for file in _to_merge(sum(map(len, positions.values())), by_owner.get(owner, {})):
            commit.remove([file])
            for path, dead in kept(held.pop(file)).items():
                joined[path] = joined.get(path, BitMap()) | dead
        return joined

    shared = with_peers(kept(outranked), None)
    for path in [path for path, dead in shared.items() if len(dead) >= OWN_FILE_POSITIONS]:
        commit.new.write_deletes(with_peers({path: shared.pop(path)}, path))
    commit.new.write_deletes(shared)
    # Each by itself. Joined to the new deletes, which name short-lived files, it would be rewritten for ever.
    for file, positions in held.items():
        if not positions.keys() <= kept_paths:
            commit.remove([file])
            commit.new.write_deletes(kept(positions))


def _by_id(sources: list[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Yields all rows of the sources, in the order of ids if each source has that order."""
    heads: dict[int, pa.Table] = {}
    while True:
        for index, source in enumerate(sources):
            if not heads.get(index):
                heads[index] = next(source, None)
        heads = {index: head for index, head in heads.items() if head}
        if not heads:
            return
        # No source has a lower id still to come.
        reached = min(pc.max(head[ID]).as_py() for head in heads.values())
        ready = []
        for index, head in heads.items():
            is_ready = pc.less_equal(head[ID], reached)
            ready.append(head.filter(is_ready))
            heads[index] = head.filter(pc.invert(is_ready))
        yield pa.concat_tables(ready).sort_by(ID)
