"""The loopback server, able to serve a million posts that it does not hold."""

import time
from collections.abc import Sequence
from typing import Any

import anyio
import click
import msgspec
from aiohttp import web

from benchmarks.rig import apply, create_tables
from benchmarks.stopwatch import Stopwatch
from benchmarks.workload import ITEM_BYTES, NAME_DIGITS, TABLE, Change, Workload, key_of, name, post
from tailrace.dynamo.transport import Reply
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.memory.meter import read_units
from tailrace.testing.memory.shard import Record, Shard
from tests.support.exports import BUCKET, dealt, export_of
from tests.support.loopback import Controls, application, serve

_SCAN_PAGE = 2**20 // ITEM_BYTES
_KEY_BYTES = 80
_encode = msgspec.json.encode


class _Backlog(Sequence[Record]):
    """A shard's records: those it had, then the changes, spelled out when read, then later ones."""

    def __init__(self, shard: Shard, changes: list[Change], now: float) -> None:
        self._earlier = shard.records
        self._changes = changes
        self._later: list[Record] = []
        self._first_sequence = shard.last_sequence + 1
        self._now = now

    def append(self, record: Record) -> None:
        self._later.append(record)

    def __len__(self) -> int:
        return len(self._earlier) + len(self._changes) + len(self._later)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self[index] for index in range(len(self))[at]]
        index = range(len(self))[at] - len(self._earlier)
        if index < 0:
            return self._earlier[index]
        if index >= len(self._changes):
            return self._later[index - len(self._changes)]
        return self._record(index)

    def _record(self, index: int) -> Record:
        row, serial, old_version, new_version = self._changes[index]
        old = None
        new = None
        if old_version is not None:
            old = post(row, serial, old_version)
        if new_version is not None:
            new = post(row, serial, new_version)
        size = _KEY_BYTES + ITEM_BYTES
        if old is None:
            event = "INSERT"
        elif new is None:
            event = "REMOVE"
        else:
            event = "MODIFY"
            size += ITEM_BYTES
        return Record(
            event=event,
            keys=_encode(key_of(old or new)),
            old=old and _encode(old),
            new=new and _encode(new),
            size=size,
            written=self._now,
            published=self._now,
            by_ttl=False,
            sequence=self._first_sequence + index,
        )


class ReplayStore(MemoryDynamo):
    """A store that generates posts for the stream or for a scan. Every other row is stored as usual."""

    def __init__(self, shards: int) -> None:
        super().__init__(time.time, shards=shards)
        self._workload = Workload(1)
        self._scanned: list[Change] = []
        self._objects: dict[str, bytes] = {}  # of its export, by key
        self._stopwatch: Stopwatch | None = None
        self._released_at = 0.0  # when the backlog appeared
        self._written_at = 0.0  # when the table was last written

    def controls(self) -> Controls:
        """Returns what a benchmark can ask of the server, by name."""
        return {
            "authors": self._authors,
            "post": self._post,
            "backlog": self._backlog,
            "fill": self._fill,
            "export": self._export,
            "wrong_rows": lambda view: self._workload.wrong_rows(lambda key: self.get(TABLE, key), view),
            "busiest_row_is_counted": self._busiest_row_is_counted,
            "busy_seconds": lambda: self._written_at - self._released_at,
            "cpu_seconds": time.process_time,
            "start_stopwatch": self._start_stopwatch,
            "latency": lambda: self._stopwatch and self._stopwatch.summary(),
        }

    def _authors(self, rows: int, posted: bool) -> None:
        self._workload = Workload(rows)
        if posted:
            apply(self, self._workload.writes(self._workload.creates(range(rows))))

    def _post(self, rollover: bool) -> None:
        stream = self.stream(TABLE)
        if rollover:
            for shard in stream.open_shards:
                stream.rollover(shard)
        workload = self._workload
        apply(self, workload.writes(workload.creates(workload.popular(1))))

    def _start_stopwatch(self) -> None:
        self._stopwatch = Stopwatch(self)

    def _backlog(self, events: int, prepared: bool) -> None:
        """Adds events to the stream. If `prepared`, their records are built now and not when read."""
        changes = self._workload.mixed(self._workload.popular(events))
        stream = self.stream(TABLE)
        for number, shard in enumerate(map(stream.shard, stream.open_shards)):
            own = [change for change in changes if change.serial % self.shards == number]
            backlog = _Backlog(shard, own, self.clock())
            shard.records = backlog[:] if prepared else backlog
            shard.last_sequence += len(own)
        self._released_at = self.clock()

    def _busiest_row_is_counted(self) -> bool:
        row = self.get(TABLE, {"PK": {"S": f"AUTHOR#{name('u', 0)}"}, "SK": {"S": "STATS"}})
        return row is not None and int(row["postCount"]["N"]) == len(self._workload.serials[0])

    def _fill(self, items: int) -> int:
        """Gives the table so many posts, for a scan. Returns how many authors have posted."""
        self._scanned = self._workload.creates(self._workload.popular(items))
        return len(self._workload.serials)

    def _export(self) -> str:
        """Takes an export of the generated posts, and returns its URI."""
        posts = [post(change.row, change.serial, version=0) for change in self._scanned]
        export = export_of(self, TABLE, files=dealt(posts))
        self._objects = export.objects()
        return export.uri

    async def get_object(self, request: web.Request) -> web.Response:
        """As much of S3 as reading an export needs."""
        return web.Response(status=206, body=self._objects[request.match_info["key"]][request.http_range])

    def commit(self, changes: Any, *, by_ttl: bool = False, transaction: bool = False) -> None:
        super().commit(changes, by_ttl=by_ttl, transaction=transaction)
        if changes and changes[-1].table.name == TABLE:
            self._written_at = self.clock()

    def handle(self, operation: str, body: bytes) -> Reply:
        if operation == "Scan" and self._scanned:
            request = msgspec.json.decode(body)
            if request["TableName"] == TABLE and (page := self._scan(request)):
                return Reply(200, _encode(page), int(self.clock()))
            body = _encode(request)
        return super().handle(operation, body)

    def _scan(self, request: dict[str, Any]) -> dict[str, Any] | None:
        """Returns a page of the generated posts. After the last, it leaves a request for the stored rows."""
        step = request["TotalSegments"]  # the segments take the posts in turn
        start = request["Segment"]
        if after := request.get("ExclusiveStartKey"):
            if not after["SK"]["S"].startswith("POST#"):
                return None
            start = int(after["SK"]["S"][-NAME_DIGITS:]) + step
        changes = self._scanned[start : start + step * _SCAN_PAGE : step]
        if not changes:
            request.pop("ExclusiveStartKey", None)
            return None
        items = [post(change.row, change.serial, version=0) for change in changes]
        units = read_units(len(items) * ITEM_BYTES, consistent=True)
        self.meter.calls["Scan"] += 1
        self.meter.read_units[TABLE] += units
        return {
            "Items": items,
            "ConsumedCapacity": {"CapacityUnits": units},
            "LastEvaluatedKey": key_of(items[-1]),
        }


@click.command()
@click.option("--port", default=0)
@click.option("--shards", default=1)
def main(port: int, shards: int) -> None:
    store = ReplayStore(shards)
    anyio.run(create_tables, store)
    app = application(store, store.controls())
    app.router.add_get(f"/{BUCKET}/{{key:.+}}", store.get_object)
    serve(app, port)


if __name__ == "__main__":
    main()
