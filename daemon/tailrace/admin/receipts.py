"""What a sink has exported, such as the CIDs of the IPFS sink."""

from collections.abc import Iterable

from tailrace.app import App
from tailrace.plan.values import Values
from tailrace.sinks.ipfs.pins import is_void
from tailrace.sinks.protocol import Generation
from tailrace.state.generations import read_projection
from tailrace.state.receipts import StoredReceipts


async def read_receipts(app: App, name: str, generation: int | None = None) -> list[Values]:
    """Returns a projector's receipts for one generation, by default the last that was built."""
    table = await app.state()
    if generation is None:
        state = await read_projection(table, name)
        generation = state.last_ready
    receipts = await StoredReceipts(app.state, name).all(Generation(table.epoch, generation))
    return [receipt for receipt in receipts if not is_void(receipt)]


def has_mixed_formats(receipts: Iterable[Values]) -> bool:
    """Whether the exports are of more than one format, and so give one row different ids."""
    formats = {receipt.get("format") for receipt in receipts}
    return len(formats) > 1
