"""The command line's own code, over a world in virtual time."""

import io
import json
from contextlib import asynccontextmanager, redirect_stdout

from structlog.testing import capture_logs

from tailrace.admin.verify.by_key.selection import parse_selection
from tailrace.cli import verify as verify_command
from tailrace.dynamo.codec import encode_item


class Invoked:
    """Stands in for an `Invocation`."""

    def __init__(self, world):
        self.settings = world.app().settings
        self._world = world

    @asynccontextmanager
    async def opened(self, names=()):
        yield self._world.app(only=names)

    opened_patiently = opened


async def printed(work):
    """Returns what a command's coroutine returns, and what it prints."""
    with capture_logs(), redirect_stdout(io.StringIO()) as output:
        result = await work
    return result, output.getvalue()


async def verify(world, *names, key=(), repair=False, delete_orphans=False, as_json=False):
    """Does `tailrace verify`. Returns whether it exits 0, and its text or else its documents by name."""
    asked = verify_command._Asked(repair or delete_orphans, False, delete_orphans, as_json)
    if key:
        selection = parse_selection(world.plan.projections[names[0]], key)
        ok, text = await printed(verify_command._verify_selection(Invoked(world), selection, asked))
    else:
        ok, text = await printed(verify_command._verify(Invoked(world), names, asked))
    return ok, {one["name"]: one for one in json.loads(text)["projections"]} if as_json else text


def unseen(world, table, change):
    """Changes a table with no record on its stream, as only a fault could."""
    stream = world.store.stream(table)
    stream.append = lambda *arguments, **options: None
    try:
        change()
    finally:
        del stream.append


def put_unseen(world, table, item):
    unseen(world, table, lambda: world.store.put(table, encode_item(item)))


def delete_unseen(world, table, **key):
    unseen(world, table, lambda: world.store.delete(table, encode_item(key)))
