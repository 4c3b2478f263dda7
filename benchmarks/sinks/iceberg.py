"""The Iceberg sink beside the release's: bytes written, the size of metadata, and peak memory."""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.report import markdown
from benchmarks.report.markdown import Figures
from benchmarks.sizes import Sizes
from tests.upgrade import release


def measure(sizes: Sizes) -> Figures:
    """Runs both at once, since no figure is a time."""
    with tempfile.TemporaryDirectory() as unpacked, ThreadPoolExecutor() as pool:
        now = pool.submit(_measure, sizes, {})
        released = pool.submit(_measure, sizes, release.unpack(unpacked))
        return {"now": now.result(), "released": released.result()}


def table(figures: Figures) -> str:
    now = _rows(figures["now"])
    released = _rows(figures["released"])
    rows = [[what, size, before] for (what, size), (_, before) in zip(now, released, strict=True)]
    return markdown.table(["", "Now, layout 2", "0.1.0, layout 1"], rows)


def _measure(sizes: Sizes, environment: dict[str, str]) -> Figures:
    with tempfile.TemporaryDirectory(prefix="lake-") as folder:
        job = json.dumps([folder, sizes.lake_rows, sizes.lake_shards, sizes.lake_commits])
        writer = [sys.executable, "-m", "benchmarks.sinks.iceberg_writer", job]
        release.python(environment, "-m", "benchmarks.usage", *writer)  # or it would inherit our peak memory
        return json.loads(Path(folder, "figures.json").read_text())


def _rows(figures: Figures) -> list[tuple[str, str]]:
    after = figures["after_compaction"]
    rows = []
    for one in figures["updates"]:
        what = f"Written by 100 scattered updates to {one['rows']:,} rows ({_size(one['table_bytes'])})"
        rows.append((what, _size(one["written_bytes"])))
    for one in figures["metadata"]:
        rows.append((f"The metadata file, with {one['shards']:,} busy shards", _size(one["bytes"])))
    compacted = f"After another engine's compaction into one file of {_size(figures['compacted_bytes'])}"
    updates = f"{after['updated_rows']:,} updates"
    return [
        *rows,
        (f"{compacted}: peak memory for a full read and {updates}", _size(after["peak_bytes"])),
        ("Written by those updates, the sink's own compaction included", _size(after["written_bytes"])),
    ]


def _size(count: float) -> str:
    if count < 1e6:
        return f"{count / 1e3:,.0f} kB"
    if count < 1e8:
        return f"{count / 1e6:.1f} MB"
    return f"{count / 1e6:,.0f} MB"
