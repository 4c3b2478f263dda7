"""Small facts that a sink keeps in the state table."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from tailrace.dynamo import actions
from tailrace.dynamo.codec import decode, encode
from tailrace.dynamo.errors import ConditionFailed
from tailrace.plan.values import Value, Values
from tailrace.state.keys import intents_partition, receipts_partition, state_key
from tailrace.state.table import ABSENT, StateTable


class _Labelled(Protocol):
    """A sink's generation, whose class lies in a layer above this one."""

    @property
    def label(self) -> str: ...


@dataclass(frozen=True)
class StoredReceipts:
    """One projection's receipts, by generation and name, and its intents, by name."""

    state: Callable[[], Awaitable[StateTable]]  # sinks are opened before the state table is
    projection: str

    async def put(self, generation: _Labelled, name: str, receipt: Mapping[str, Value]) -> bool:
        """Stores a receipt. Returns False if one of that name is there already."""
        table = await self.state()
        item = state_key(self._partition(generation), name) | {"receipt": encode(receipt)}
        try:
            await table.dynamo.write(actions.put(table.name, item, ABSENT))
        except ConditionFailed:
            return False
        return True

    async def last(self, generation: _Labelled, prefix: str) -> Mapping[str, Value] | None:
        """Returns the receipt whose name sorts last among those with this prefix."""
        table = await self.state()
        async for item in table.query(self._partition(generation), prefix, ScanIndexForward=False, Limit=1):
            receipt: dict[str, Value] = decode(item["receipt"])
            return receipt
        return None

    async def all(self, generation: _Labelled) -> list[Values]:
        table = await self.state()
        return [decode(item["receipt"]) async for item in table.query(self._partition(generation))]

    async def put_intent(self, name: str, intent: Mapping[str, Value]) -> None:
        table = await self.state()
        item = state_key(intents_partition(self.projection), name) | {"intent": encode(intent)}
        await table.dynamo.write(actions.put(table.name, item))

    async def intents(self, prefix: str = "") -> dict[str, Values]:
        table = await self.state()
        items = table.query(intents_partition(self.projection), prefix)
        return {decode(item["SK"]): decode(item["intent"]) async for item in items}

    async def remove_intent(self, name: str) -> None:
        table = await self.state()
        await table.remove([state_key(intents_partition(self.projection), name)])

    def _partition(self, generation: _Labelled) -> str:
        return receipts_partition(self.projection, generation.label)
