"""The Iceberg benchmark's jobs. They use only what is public, so that the release's code can run them too."""

# First, as in a worker, since it chooses Arrow's allocator.
import tailrace.cli.main  # isort: skip

import asyncio
import hashlib
import json
import multiprocessing
import random
import resource
import sys
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

import tailrace.cli.run  # noqa: F401  # so that the memory includes a worker's modules
from tailrace.sinks import Batch, Checkpoint, Destination, Generation, Kind, Record
from tailrace.sinks.registry import open_sink

UPDATES = 100
BATCH_ROWS = 5000
GENERATION = Generation("5eed01aa", 1)
COLUMNS = {"title": Kind("text"), "body": Kind("text"), "score": Kind("integer")}


class Lake:
    """One table in a SQLite catalog, with local files."""

    def __init__(self, folder: str, name: str) -> None:
        self.name = name
        self.place = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
        self._files = Path(folder, "tailrace", name)

    @asynccontextmanager
    async def sink(self) -> AsyncIterator[Any]:
        settings = {"type": "iceberg", "flush_seconds": "0", **self.place}
        async with open_sink(Destination(self.name, 1, "lake", settings, None, COLUMNS)) as sink:
            yield sink

    def table(self) -> Table:
        with SqlCatalog("default", **self.place) as catalog:
            return catalog.load_table(("tailrace", self.name))

    def sizes(self) -> dict[Path, int]:
        return {path: path.stat().st_size for path in self._files.rglob("*") if path.is_file()}

    async def write(self, sink: Any, numbers: Iterable[int], version: int) -> int:
        """Commits these rows, and returns the bytes of the table's new files."""
        before = self.sizes()
        assert not await sink.write(Batch(GENERATION, [post(number, version) for number in numbers]))
        return sum(size for path, size in self.sizes().items() if path not in before)


def post(number: int, version: int) -> Record:
    """Returns a row of about 300 bytes, which compress to half."""
    body = hashlib.shake_128(f"{number} {version}".encode()).hexdigest(120)
    document = {"title": f"Post {number}", "body": body, "score": version}
    return Record(f"THREAD%23{number % 1000}:POST%23{number}", {}, version, document)


async def scattered_updates(lake: Lake, rows: int) -> dict[str, int]:
    async with lake.sink() as sink:
        await sink.create(GENERATION)
        for start in range(0, rows, BATCH_ROWS):
            await lake.write(sink, range(start, min(start + BATCH_ROWS, rows)), 0)
        await sink.publish(GENERATION)
        table_bytes = sum(lake.sizes().values())
        written = await lake.write(sink, random.Random(1).sample(range(rows), UPDATES), 2)
    scores = lake.table().scan(selected_fields=("score",)).to_arrow()["score"].to_pylist()
    assert (len(scores), scores.count(2)) == (rows, UPDATES)
    return {"rows": rows, "table_bytes": table_bytes, "written_bytes": written}


async def metadata(lake: Lake, shards: int, commits: int) -> dict[str, int]:
    """Returns the size of the metadata file once every shard has moved so many times."""
    async with lake.sink() as sink:
        await sink.create(GENERATION)
        await sink.publish(GENERATION)
        for turn in range(commits):
            versions = {shard: (shard << 35) + 2 * turn for shard in range(shards)}
            moves = [Checkpoint(shard, at, at + 2, f"{at:021}") for shard, at in versions.items()]
            await asyncio.gather(*(sink.write(Batch(GENERATION, [], move)) for move in moves))
    table = lake.table()
    return {"shards": shards, "bytes": len(table.io.new_input(table.metadata_location))}


def compact(lake: Lake) -> int:
    """Rewrites the table as one file, as another engine would, and returns its size."""
    table = lake.table()
    tasks = list(table.scan().plan_files())
    rows = table.scan().to_arrow()
    with table.transaction() as transaction:
        transaction.set_properties({"write.target-file-size-bytes": str(1 << 30)})
        with transaction.update_snapshot().overwrite() as overwrite:
            for task in tasks:
                overwrite.delete_data_file(task.file)
        transaction.append(rows)
    (task,) = table.scan().plan_files()
    return task.file.file_size_in_bytes


async def prepare(folder: str, rows: list[int], shards: list[int], commits: int) -> dict[str, Any]:
    return {
        "updates": [await scattered_updates(Lake(folder, f"rows_{count}"), count) for count in rows],
        "metadata": [await metadata(Lake(folder, f"shards_{count}"), count, commits) for count in shards],
        "compacted_bytes": compact(Lake(folder, f"rows_{max(rows)}")),
    }


async def after_compaction(folder: str, rows: int) -> dict[str, Any]:
    """Reads the table as verify does, and then updates a third of its rows, which has it all rewritten."""
    lake = Lake(folder, f"rows_{rows}")
    numbers = range(0, rows, 3)
    commits = -(-len(numbers) // BATCH_ROWS)
    written = 0
    async with lake.sink() as sink:
        read = 0
        async for _ in sink.documents(GENERATION):
            read += 1
        assert read == rows
        for turn in range(commits):
            written += await lake.write(sink, numbers[turn::commits], 4)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"updated_rows": len(numbers), "written_bytes": written, "peak_bytes": peak}


def run_prepare(*arguments: Any) -> dict[str, Any]:
    return asyncio.run(prepare(*arguments))


def main(folder: str, rows: list[int], shards: list[int], commits: int) -> None:
    """Writes the figures to a file in the folder. A child makes the tables, so its memory does not count."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        figures = child.submit(run_prepare, folder, rows, shards, commits).result()
    figures["after_compaction"] = asyncio.run(after_compaction(folder, max(rows)))
    Path(folder, "figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
