"""A transaction's part in the outbox: a row for each changed item, and the move of each bucket's head."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.client.bucket_queues import Bucket, BucketTurn
from tailrace.client.limits import require_storable
from tailrace.client.waiting import Position
from tailrace.client.writes import ItemChange
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.calls import Dynamo
from tailrace.errors import SetupError, Transient
from tailrace.plan.projections import Plan
from tailrace.plan.values import Key
from tailrace.sources import outbox_rows
from tailrace.sources.outbox import Head, Outbox
from tailrace.sources.outbox_attributes import is_carried_whole
from tailrace.state.outbox_opening import open_outbox
from tailrace.state.table import StateTable

_ROW_ADVICE = "it holds the old and the new value of each attribute that projections read, so read less"


@dataclass(frozen=True)
class OutboxHeads:
    """The heads of the buckets that a transaction appends to, as they were read."""

    plan: Plan
    outbox: Outbox
    by_bucket: dict[int, Head]

    def append(self, changed: Sequence[ItemChange], dynamo: Dynamo) -> tuple[list[Action], Position]:
        """Returns the actions that append the changes unless a head has moved, and where they end."""
        outbox = self.outbox
        numbers = {bucket: head.number for bucket, head in self.by_bucket.items()}
        writes = []
        for change in changed:
            bucket = outbox_rows.bucket_of(change.key, outbox.buckets)
            numbers[bucket] += 1
            carry = self.by_bucket[bucket].carry
            carried = None if is_carried_whole(self.plan, carry, change.table, change.key) else carry
            content = outbox_rows.row_content(
                change.table.name, outbox.tables.first, change.old, change.new, carried, dynamo.clock.now()
            )
            row = outbox_rows.row_key(bucket, numbers[bucket]) | content
            require_storable(f"the outbox row for {change.name}", row, _ROW_ADVICE)
            writes.append(actions.put(outbox.state_table, row))
        for bucket, head in self.by_bucket.items():
            unchanged = Expression(
                "#head = :was AND #outbox = :id AND size(#carry) = :size",
                was=head.number,
                id=head.outbox,
                size=len(head.carry),
            )
            move = Expression("SET #head = :head", head=numbers[bucket])
            writes.append(actions.update(outbox.state_table, outbox_rows.head_key(bucket), move, unchanged))
        return writes, Position(outbox.id, numbers)


class OutboxConnection:
    """The outbox as one client has opened it. It is opened again when its heads show that it has changed."""

    def __init__(self, state_table: StateTable, plan: Plan, buckets: int) -> None:
        self._state_table = state_table
        self._plan = plan
        self._buckets = buckets
        self._outbox: Outbox | None = None

    async def read_heads(self, keys: Sequence[Key], turn: BucketTurn | None) -> OutboxHeads:
        """Returns the heads of the keys' buckets, once the turn has those."""
        outbox = self._outbox
        just_opened = outbox is None
        if outbox is None:
            outbox = await open_outbox(self._state_table, self._plan, self._buckets, as_client=True)
            self._outbox = outbox
        buckets = sorted({outbox_rows.bucket_of(key, outbox.buckets) for key in keys})
        if turn:
            await turn.take([Bucket(outbox.id, number) for number in buckets])
        try:
            heads = await outbox.heads(buckets)
            if all(_is_as_opened(outbox, head) for head in heads.values()):
                return OutboxHeads(self._plan, outbox, heads)
        except SetupError:
            if just_opened:
                self._outbox = None
                raise
        self._outbox = None
        if just_opened:
            raise Transient("the outbox is being replaced")
        return await self.read_heads(keys, turn)


def _is_as_opened(outbox: Outbox, head: Head) -> bool:
    return head.outbox == outbox.id and outbox.carry <= head.carry and outbox.named_tables <= head.tables
