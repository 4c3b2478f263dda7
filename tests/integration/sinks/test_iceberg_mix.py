"""A seeded mix of all that can happen to an Iceberg table, against a plain dict.

Steps run on one thread. A race is another step that runs inside a call to the catalog or the warehouse.
"""

import random
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io.pyarrow import PyArrowFileIO

from tailrace.errors import Superseded
from tailrace.sinks import Generation
from tailrace.sinks.arrow import schema_of
from tailrace.sinks.columns import Row
from tailrace.sinks.iceberg import expiry, merging, sink, snapshots, trash, writing
from tailrace.sinks.iceberg.contents import Contents
from tailrace.sinks.iceberg.tables import PendingWrite, Tables, TableSpec
from tests.support.lakes import compact, iceberg_scan
from tests.support.warehouses import by_id

READER_SECONDS = 5  # a step takes one


class Killed(BaseException):
    pass


class Mix:
    def __init__(self, folder, seed, monkeypatch):
        self.chance = random.Random(seed)
        self.catalog = SqlCatalog("default", uri=f"sqlite:///{folder}/db", warehouse=f"file://{folder}")
        retention = expiry.Retention(self.chance.choice([1, 3]), READER_SECONDS)
        self.spec = TableSpec(("lake",), "rows", schema_of({"text": "text"}), {}, retention)
        self.workers = [Tables(self.catalog, self.spec) for _ in range(2)]
        self.generation = Generation("e", 1)
        self.versions = count(2, 2)
        self.latest = {}  # the highest row of each id
        self.sent = []
        self.named = {}  # the rows of each tag and branch
        self.readers = []  # when each began, and the files that it needs
        self.now = 0
        self.is_exposed = False
        self.is_dead = False
        monkeypatch.setattr(expiry, "time", SimpleNamespace(time=lambda: self.now))
        for name in ["new_input", "new_output", "delete"]:
            monkeypatch.setattr(PyArrowFileIO, name, self.disturbed(getattr(PyArrowFileIO, name), 0.004))
        monkeypatch.setattr(SqlCatalog, "drop_table", self.disturbed(SqlCatalog.drop_table, 0.1))
        monkeypatch.setattr(SqlCatalog, "commit_table", self.disturbed(SqlCatalog.commit_table, 0.08))

    def disturbed(self, call, odds):
        def run(*arguments, **options):
            self.disturb(odds)
            result = call(*arguments, **options)
            self.disturb(odds)
            if call.__name__ == "commit_table" and self.is_exposed and self.chance.random() < odds:
                raise CommitFailedException("The reply was lost, and the second try refused.")
            return result

        return run

    def disturb(self, odds):
        if self.is_dead:  # so it cleans nothing up either
            raise Killed
        is_ours = self.is_exposed and threading.current_thread() is threading.main_thread()
        if not is_ours or self.chance.random() >= odds:
            return
        if self.chance.random() < 0.3:
            self.is_dead = True
            raise Killed
        self.is_exposed = False
        self.chance.choice([self.write, self.write, self.replay, self.compact])()
        self.is_exposed = True

    def until_done(self, call):
        for _ in range(50):
            try:
                return call(self.chance.choice(self.workers))
            except Killed:
                self.is_dead = False
            except sink._RACES:
                pass
        pytest.fail("no progress")

    def send(self, generation, rows):
        with suppress(Superseded):
            self.until_done(lambda tables: tables.write(generation, [PendingWrite(generation, rows, None)]))

    def write(self):
        rows = []
        for number in self.chance.sample(range(90), self.chance.choice([1, 4, 12, 50])):
            version = next(self.versions)
            cells = None if self.chance.random() < 0.2 else {"text": f"{number} at {version}"}
            rows.append(Row(f"{number:03}", version, cells))
        self.latest |= {row.id: row for row in rows}
        self.sent.append((self.generation, rows))
        self.send(self.generation, rows)

    def replay(self):
        self.send(*self.chance.choice(self.sent))

    def rebuild(self):
        generation = Generation("e", self.generation.number + 1)
        self.until_done(lambda tables: tables.create(generation))
        self.generation = generation
        backfill = [Row(row.id, 0, row.cells) for row in self.latest.values() if row.cells]
        self.sent.append((generation, backfill))
        self.write()
        self.send(generation, backfill)
        self.until_done(lambda tables: tables.publish(generation))

    def compact(self):
        compact(self.table())

    def name(self):
        """Makes or removes a tag, or a branch on which another engine then commits."""
        table = self.table()
        name = self.chance.choice(["tag", "other tag", "branch"])
        with table.manage_snapshots() as manage:
            if self.named.pop(name, None) is not None:
                (manage.remove_branch if name == "branch" else manage.remove_tag)(name)
                return
            create = manage.create_branch if name == "branch" else manage.create_tag
            create(table.current_snapshot().snapshot_id, name)
        self.named[name] = self.live()
        if name == "branch":
            table.append(table.scan(limit=0).to_arrow(), branch=name)

    def table(self):
        return self.catalog.load_table(("lake", "rows"))

    def live(self):
        return {row.id: row.cells for row in self.latest.values() if row.cells}

    def start(self):
        self.workers[0].create(self.generation)
        self.workers[0].publish(self.generation)

    def run(self, steps):
        self.start()
        self.write()
        for self.now in range(steps):
            step = self.chance.choice(
                [self.write] * 8 + [self.replay, self.name] * 2 + [self.compact, self.rebuild]
            )
            self.is_exposed = step not in (self.name, self.compact)
            step()
            self.is_exposed = False
            self.check()

    def check(self):
        table = self.table()
        assert by_id(table.scan().to_arrow().to_pylist()) == self.live()
        assert iceberg_scan(table) == self.live()
        for name, rows in self.named.items():
            assert iceberg_scan(table, table.refs()[name].snapshot_id) == rows
        self.readers.append((self.now, Contents(table).paths_in(table.snapshots())))
        for began, files in self.readers:
            if self.now <= began + READER_SECONDS:
                assert all(Path(file.removeprefix("file://")).exists() for file in files)


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(writing, "FILE_ROWS", 16)
    monkeypatch.setattr(writing, "GROUP_BYTES", 200)
    monkeypatch.setattr(merging, "OWN_FILE_POSITIONS", 3)
    monkeypatch.setattr(snapshots, "MANIFEST_FILES", 4)
    monkeypatch.setattr(trash, "MOST_BAGS", 3)


def test_scans_tags_and_recent_readers_stay_right(tmp_path, monkeypatch, small_limits):
    mix = Mix(tmp_path, 0, monkeypatch)
    with mix.catalog:
        mix.run(25)
