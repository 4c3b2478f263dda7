"""Calls to DynamoDB: retried for as long as they fail transiently, with every other failure named."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

import anyio
import msgspec
import structlog

from tailrace import backoff
from tailrace.dynamo.actions import Action
from tailrace.dynamo.clock import ServiceClock
from tailrace.dynamo.errors import ConditionFailed, Garbled, Throttled, error_in
from tailrace.dynamo.sizing import SendFewer, TransactionSize
from tailrace.dynamo.transport import Reply, Transport
from tailrace.dynamo.usage import Limits, Usage
from tailrace.errors import Transient
from tailrace.tasks import monotonic
from tailrace.telemetry.retries import Retries
from tailrace.turns import stand_aside

log = structlog.get_logger()


_WRITES = frozenset({"PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems", "BatchWriteItem"})
_READS = frozenset({"GetItem", "BatchGetItem", "Query", "Scan"})
_QUIET_RETRIES = 5  # how many pass between two warnings
_ACTIONS_IN_A_PAUSE = 4  # about what a small table saves up for in the longest backoff


class _Capacity(msgspec.Struct):
    """The units that a call consumed in one table."""

    CapacityUnits: float = 0


class _Metered(msgspec.Struct):
    """A reply, of which only the consumed capacity is decoded."""

    ConsumedCapacity: _Capacity | list[_Capacity] | None = None


_decode_metered = msgspec.json.Decoder(_Metered).decode


@dataclass(frozen=True)
class Dynamo:
    """A handle that makes calls through a transport, retries them, and counts what they consume.

    `dataclasses.replace` gives a handle with its own usage or limits on the same connection.
    """

    transport: Transport
    patience: float = math.inf  # seconds of transient failure after which a call gives up
    waits_for_capacity: bool = False  # whether a throttled call goes on past that
    clock: ServiceClock = field(default_factory=ServiceClock)
    usage: Usage = field(default_factory=Usage)
    limits: Limits = field(default_factory=Limits)
    sizes: defaultdict[str, TransactionSize] = field(default_factory=lambda: defaultdict(TransactionSize))

    async def call(self, operation: str, request: Mapping[str, Any]) -> dict[str, Any]:
        response: dict[str, Any] = msgspec.json.decode(await self.call_raw(operation, request))
        return response

    async def write(self, action: Action) -> None:
        """Sends one put, update or delete outside a transaction."""
        ((verb, request),) = action.items()
        await self.call_raw(verb + "Item", request)

    async def transact(self, actions: Sequence[Action]) -> None:
        await self.call_raw("TransactWriteItems", {"TransactItems": actions})

    def room(self, table: str) -> int:
        """Returns how many of a table's rows to put in the next transaction."""
        return self.sizes[table].rows

    async def transact_rows(self, table: str, rows: int, actions: Sequence[Action]) -> None:
        """Sends a transaction whose number of rows the caller can lower. Raises `SendFewer` if it should."""
        with self.sizes[table].trying(rows):
            await self.call_raw("TransactWriteItems", {"TransactItems": actions}, divisible=rows > 1)

    async def call_raw(self, operation: str, request: Mapping[str, Any], *, divisible: bool = False) -> bytes:
        """Makes a call, and returns the reply's JSON.

        A request may be sent again after a lost reply, so every write must be safe to repeat. One that is
        `divisible` is not sent again after a throttle, but raises `SendFewer`.
        """
        metered = operation in _WRITES or operation in _READS
        if metered:
            request = {**request, "ReturnConsumedCapacity": "TOTAL"}
        body = msgspec.json.encode(request)
        started = sent_at = monotonic()
        retries = 0
        with Retries(started) as attempts:
            while True:
                try:
                    reply = await self.transport.send(operation, body)
                    _require_unchanged(reply, operation)
                    self.clock.observe(reply.date, sent_at)
                    if reply.status != 200:
                        raise error_in(reply, operation, request)
                    # A matching checksum shows a reply to be whole, which saves a pass over its JSON.
                    units = _consumed_units(reply, operation) if metered or reply.checksum is None else 0
                    break
                except ConditionFailed:
                    await self._spend(operation, _least_write_units(request))
                    raise
                except Transient as error:
                    self.usage.retries += 1
                    attempts.failed(error)
                    if monotonic() - started > self._patience_with(error):
                        raise
                    if retries and retries % _QUIET_RETRIES == 0:
                        log.warning("retrying", operation=operation, attempts=retries, reason=str(error))
                    if divisible and isinstance(error, Throttled):
                        await anyio.sleep(backoff.delay(retries))
                        raise SendFewer from None
                    await stand_aside(_pause(retries, error, request))
                    retries += 1
                    sent_at = monotonic()
        if metered:
            await self._spend(operation, units)
        return reply.body

    def _patience_with(self, error: Transient) -> float:
        if self.waits_for_capacity and isinstance(error, Throttled):
            return math.inf
        return self.patience

    async def _spend(self, operation: str, units: float) -> None:
        """Counts consumed units, and waits if they exceed the rate limit."""
        if operation in _WRITES:
            self.usage.write_units += units
            limit = self.limits.write
        else:
            self.usage.read_units += units
            limit = self.limits.read
        if limit:
            await limit.pay(units)


def _pause(retries: int, error: Transient, request: Mapping[str, Any]) -> float:
    """Returns the seconds until the next attempt.

    A throttled transaction that cannot shrink passes only once the table has saved up for all of it, and
    each attempt spends what was saved. So the larger it is, the longer it waits.
    """
    if not isinstance(error, Throttled):
        return backoff.delay(retries)
    actions = len(request.get("TransactItems", ()))
    return backoff.delay(retries) * max(1, actions / _ACTIONS_IN_A_PAUSE)


def _require_unchanged(reply: Reply, operation: str) -> None:
    if reply.checksum is not None and reply.checksum != str(crc32(reply.body)):
        raise Garbled(operation, "does not match its CRC32")


def _consumed_units(reply: Reply, operation: str) -> float:
    """Returns the units that a reply reports. Finding them also shows that all of it is JSON."""
    try:
        if not reply.body.isascii():
            reply.body.decode()  # the decoder does not check the text that it skips
        consumed = _decode_metered(reply.body).ConsumedCapacity
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Garbled(operation, "is not whole JSON") from None
    if isinstance(consumed, _Capacity):
        return consumed.CapacityUnits
    return sum(table.CapacityUnits for table in consumed or ())


def _least_write_units(request: Mapping[str, Any]) -> int:
    """Returns the least that a write costs. DynamoDB bills a failed condition, but does not say how much."""
    transaction = request.get("TransactItems")
    if transaction:
        return 2 * len(transaction)
    return 1
