"""An entity with a large body, and ways to see how many of its rows are handled at once."""

import json

import tailrace as tr
from tailrace import Attr

table = tr.Table("notes", pk="PK", sk="SK", delimiter="#")


class Note(tr.Entity, table=table, pk="NOTE#{id}", sk="NOTE"):
    id: Attr[str]
    body: Attr[str]
    tags: Attr[list[str]]


def watch_batch_reads(world):
    """Returns a list that gets the number of keys of each BatchGetItem on the application's table."""
    sizes = []

    async def note_size(name, operation, body):
        if operation == "BatchGetItem":
            wanted = json.loads(body)["RequestItems"].get(world.table, {"Keys": []})
            sizes.append(len(wanted["Keys"]))

    world.intercept = note_size
    return sizes


def watch_sink_batches(sink):
    """Returns a list that gets the number of records in each batch that is written to the sink."""
    sizes = []
    write = sink.write

    async def counted_write(batch):
        sizes.append(len(batch.records))
        return await write(batch)

    sink.write = counted_write
    return sizes
