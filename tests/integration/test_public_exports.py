"""IPFS exports, which anyone may read, on a real Kubo."""

import json
from contextlib import AsyncExitStack
from unittest import mock

import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.admin.drop import drop
from tailrace.admin.receipts import read_receipts
from tailrace.runtime.worker import Worker
from tailrace.sinks import Batch, Generation, Transient
from tailrace.sinks.ipfs import sink as ipfs
from tailrace.sinks.registry import open_sink
from tailrace.state.receipts import StoredReceipts
from tests.support.services import fetch, kubo_server, shared
from tests.support.sinks import record
from tests.support.world import World


class User(tr.Entity, table=tr.Table("users", pk="PK", sk="SK"), pk="USER#{email}", sk="USER"):
    email: Attr[str]
    country: Attr[str]


@tr.projector(User, sink="ipfs")
def countries(user: User) -> dict:
    return {"country": user.country}


def user(name, country="SE"):
    return User(email=f"{name}@example.org", country=country)


class Exporter:
    """A deployment of `countries`, with a state table of its own."""

    def __init__(self, cleanup):
        self.url = shared(kubo_server).url
        self.cleanup = cleanup
        sinks = {"ipfs": {"url": self.url, "flush_seconds": "0"}}
        self.world = World.in_real_time([countries], sinks=sinks, settle_seconds=0)

    async def run(self):
        """Catches up as a new process, which knows only what the state table holds."""
        destination = self.world.app().destination(self.world.plan.projections["countries"])
        self.world.sinks["countries"] = await self.cleanup.enter_async_context(open_sink(destination))
        assert await Worker(self.world.app(), "worker").run(until_caught_up=True)

    async def exports(self):
        app = self.world.app()
        generation = Generation((await app.state()).epoch, 1)
        receipts = await StoredReceipts(app.state, "countries").all(generation)
        return [fetch(f"{self.url}/api/v0/cat?arg={one['cid']}", method="POST") for one in receipts]

    async def lines(self):
        lines = []
        for export in await self.exports():
            _header, *changes = export.splitlines()
            lines += map(json.loads, changes)
        return lines


@pytest.fixture
async def exporter():
    async with AsyncExitStack() as cleanup:
        yield lambda: Exporter(cleanup)


async def test_an_export_holds_only_the_document_under_an_id_that_cannot_be_guessed(exporter):
    first = exporter()
    second = exporter()
    for one in (first, second):
        one.world.put(user("annika"))
        await one.run()
    first.world.put(user("annika", "NO"))
    first.world.delete(user("annika"))
    await first.run()

    lines = await first.lines()
    assert [line["document"] for line in lines] == [{"country": "SE"}, {"country": "NO"}, None]
    assert set().union(*lines) == {"id", "version", "event", "expired", "idempotency_key", "document"}
    assert len({line["id"] for line in lines}) == 1, "a row keeps its id over a restart"
    (secret,) = (row["secret"] for row in first.world.state_rows("SECRET"))
    public = b"".join(await first.exports())
    assert not [text for text in (b"annika", b"USER", secret.hex().encode()) if text in public]

    # Whoever runs tailrace on a guess gets other hashes.
    (guess,) = await second.lines()
    assert guess["id"] != lines[0]["id"]
    assert guess["idempotency_key"] != lines[0]["idempotency_key"]


async def test_a_log_of_format_1_goes_on_without_keys(exporter, monkeypatch):
    one = exporter()
    one.world.put(user("annika"))
    with monkeypatch.context() as patch:
        patch.setattr(ipfs, "FORMAT", 1)
        patch.setattr(ipfs.IpfsSink, "public", False)
        await one.run()
    one.world.put(user("annika", "NO"), user("bertil"))
    await one.run()

    old, *new = await one.exports()
    assert b"annika" in old
    assert {json.loads(export.splitlines()[0])["format"] for export in new} == {2}
    assert b"example" not in b"".join(new)
    assert len(await one.lines()) == 3


async def test_the_state_table_leads_to_a_crashs_pin_and_lists_no_receipt_for_it(exporter):
    one = exporter()
    one.world.put(user("annika"))
    await one.run()
    app = one.world.app()
    sink = one.world.sinks["countries"]
    epoch = (await app.state()).epoch
    receipts = await read_receipts(app, "countries")
    with mock.patch.object(StoredReceipts, "put", side_effect=Transient("")), pytest.raises(Transient):
        await sink.write(Batch(Generation(epoch, 1), [record("a", 3, {"country": "NO"})]))
    (row,) = one.world.state_rows("INTENT#")
    listing = f"{one.url}/api/v0/pin/ls?arg={row['intent']['cid']}"
    fetch(listing, method="POST")
    await sink.publish(Generation(epoch, 2))
    with pytest.raises(OSError, match="not pinned"):
        fetch(listing, method="POST")
    assert await read_receipts(app, "countries") == receipts
    assert one.world.state_rows("INTENT#")  # in case its pin is yet to come
    await drop(app, "countries")
    assert not one.world.state_rows("INTENT#")
