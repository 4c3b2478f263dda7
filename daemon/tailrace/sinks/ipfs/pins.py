"""Pinning exports so that a crash leaves no pin for good that no receipt names.

An intent in the state table comes before each pin, and is settled once the export's name has a receipt. A
file holds its own generation and name, and a name gets one receipt, ever. So if that receipt has another CID,
nothing will name this one, however slow its worker is. Only then is it unpinned.

A replay takes the same name, whatever its boundaries. A name that nobody will take gets a void receipt.
"""

import time
from dataclasses import asdict, dataclass

from anyio import to_thread

from tailrace.sinks.ipfs.cid import cid_of
from tailrace.sinks.ipfs.kubo import Kubo
from tailrace.sinks.naming import is_newer, table_name
from tailrace.sinks.protocol import Document, Generation, Receipts

SWEEP_SECONDS = 60
LATE_SECONDS = 3600  # how long after its intent a pin is still looked for

_VOID = {"void": True, "cid": "bafkqaaa", "bytes": 0}  # the empty file, which every node has without a pin


@dataclass(frozen=True)
class _Intent:
    """An export that a worker was about to pin."""

    epoch: str
    number: int
    name: str
    cid: str
    made_at: int  # in epoch seconds

    @property
    def generation(self) -> Generation:
        return Generation(self.epoch, self.number)

    @property
    def rivals_prefix(self) -> str:
        """What the keys of all intents for this name start with."""
        return f"{self.generation.label}/{self.name}/"

    @property
    def key(self) -> str:
        return self.rivals_prefix + self.cid

    @property
    def is_old(self) -> bool:
        return time.time() - self.made_at > LATE_SECONDS


class Pins:
    """One projector's pins on one node."""

    def __init__(self, kubo: Kubo, receipts: Receipts, projection: str) -> None:
        self._kubo = kubo
        self._receipts = receipts
        self._projection = projection
        self._next_sweep = 0.0

    async def export(self, generation: Generation, name: str, header: Document, content: bytes) -> bool:
        """Pins the content and stores its receipt. Returns False if the name was taken."""
        cid = await to_thread.run_sync(cid_of, content)
        ours = _Intent(generation.epoch, generation.number, name, cid, int(time.time()))
        await self._receipts.put_intent(ours.key, asdict(ours))
        await self._kubo.pin(content, cid, self._pin_name(generation))
        receipt = {**header, "cid": cid, "bytes": len(content)}
        won = await self._receipts.put(generation, name, receipt)
        winner = receipt if won else await self._receipts.last(generation, name)
        if winner:
            # Ours is added in case this worker was so slow that another has removed it.
            for intent in {ours, *await self._intents(ours.rivals_prefix)}:
                await self._settle(intent, winner)
        return won

    async def sweep_if_due(self, current: Generation) -> None:
        if time.monotonic() < self._next_sweep:
            return
        self._next_sweep = time.monotonic() + SWEEP_SECONDS  # first, so that other lanes do not sweep too
        try:
            await self.sweep(current)
        except BaseException:
            self._next_sweep = 0
            raise

    async def sweep(self, current: Generation, backfill_is_over: bool = False) -> None:
        """Settles every intent that can be, whichever worker and generation it is from."""
        for intent in await self._intents():
            if _is_abandoned(intent, current, backfill_is_over):
                await self._receipts.put(intent.generation, intent.name, _VOID)
            if receipt := await self._receipts.last(intent.generation, intent.name):
                await self._settle(intent, receipt)

    async def _settle(self, intent: _Intent, receipt: Document) -> None:
        is_named = receipt["cid"] == intent.cid
        if not is_named:
            await self._kubo.unpin(intent.cid, self._pin_name(intent.generation))
        if is_named or intent.is_old:  # otherwise it stays, since its pin may be yet to come
            await self._receipts.remove_intent(intent.key)

    def _pin_name(self, generation: Generation) -> str:
        """Returns the name by which a person can find the pins once their receipts have been dropped."""
        return f"tailrace/{table_name('', self._projection)}/{generation.label}"

    async def _intents(self, prefix: str = "") -> list[_Intent]:
        stored = await self._receipts.intents(prefix)
        return [
            _Intent(one["epoch"], int(one["number"]), one["name"], one["cid"], int(one["made_at"]))
            for one in stored.values()
        ]


def is_void(receipt: Document) -> bool:
    return "void" in receipt


def _is_abandoned(intent: _Intent, current: Generation, backfill_is_over: bool) -> bool:
    """Returns whether to void the intent's name. A worker that still wants it only loses a race."""
    if is_newer(current, intent.generation):
        return True
    series, _, _ = intent.name.partition("/")
    if intent.generation != current or series == "changes":  # a shard's chain cannot pass over a name
        return False
    return intent.is_old or (series == "backfill" and backfill_is_over)
