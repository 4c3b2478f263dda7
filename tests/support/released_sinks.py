"""Has the release's own code write to a sink, in a process of its own."""

import functools
import json
import tempfile
from dataclasses import asdict

from tests.support.services import shared
from tests.upgrade import release

_WRITER = """
import asyncio, json, sys
from tailrace.sinks import Batch, Checkpoint, Destination, Generation, Kind, Record
from tailrace.sinks.registry import open_sink

class Receipts(dict):
    async def put(self, generation, name, receipt):
        return self.setdefault(name, receipt) is receipt

    async def last(self, generation, prefix):
        return self.get(max((name for name in self if name.startswith(prefix)), default=None))

async def main(projection, settings, options, columns, batches):
    kinds = {name: Kind(kind) for name, kind in columns.items()}
    receipts = Receipts()
    async with open_sink(Destination(projection, 1, "out", settings, receipts, kinds, options)) as sink:
        for batch in batches:
            generation = Generation(**batch["generation"])
            checkpoint = batch["checkpoint"] and Checkpoint(**batch["checkpoint"])
            records = [Record(*fields) for fields in batch["records"]]
            await sink.create(generation)
            if checkpoint:
                await sink.publish(generation)
            assert not await sink.write(Batch(generation, records, checkpoint))
    print(json.dumps(receipts))

asyncio.run(main(*json.loads(sys.argv[1])))
"""


@functools.cache
def _environment():
    return release.unpack(shared(tempfile.TemporaryDirectory))


def write_as_released(case, batches, columns=None):
    """Writes batches of plain JSON documents, and returns the receipts by name.

    A batch's generation is created first. If the batch has a checkpoint, it is published too.
    `columns` has the name of each declared field's kind.
    """
    plain = [
        asdict(batch) | {"records": [(one.id, one.key, one.version, one.document) for one in batch.records]}
        for batch in batches
    ]
    job = [case.projection, case.destination().settings, case.options, columns or {}, plain]
    return json.loads(release.python(_environment(), "-c", _WRITER, json.dumps(job)))
