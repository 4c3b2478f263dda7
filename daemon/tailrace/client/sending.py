"""Sending a transaction so that it takes effect once, or not at all."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

import anyio

from tailrace import backoff
from tailrace.client.bucket_queues import BucketQueues, BucketTurn
from tailrace.client.errors import NotWritten, OutcomeUnknown, TooLarge
from tailrace.client.transactions import Planner, Transaction
from tailrace.client.waiting import Position
from tailrace.client.writes import Write
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ConditionFailed, Declined, ServiceError
from tailrace.errors import SetupError, TailraceError, Transient
from tailrace.tasks import for_each
from tailrace.turns import stand_aside

LONGEST_PATIENCE = 300  # DynamoDB remembers a request's token for ten minutes
NO_RETRIES = -1  # a patience that has run out before the first attempt

_TOKEN_TRUSTED_SECONDS = 1.5 * LONGEST_PATIENCE
_LONGEST_BACKOFF_STEP = 4  # or those who have waited longest would ask least often
_WRITES_AT_ONCE = 16


async def commit(dynamo: Dynamo, planner: Planner, queues: BucketQueues, writes: Sequence[Write]) -> Position:
    """Prepares and sends the writes. It prepares anew only once a transaction is known to have failed."""
    deadline = anyio.current_time() + dynamo.patience
    failures = 0
    while True:
        started = anyio.current_time()
        turn = BucketTurn(queues, deadline)
        try:
            with turn.attempting():
                transaction = await planner.prepare(writes, turn=turn)
                await _send(dynamo, planner, transaction)
            await _send_remaining_precautions(dynamo, transaction)
            return transaction.position
        except ConditionFailed:
            reason = "other writers kept coming first"
        except Transient as error:
            reason = str(error)
        await anyio.sleep(
            _pause_after(failures, attempt_seconds=anyio.current_time() - started - turn.waited)
        )
        failures += 1
        if anyio.current_time() > deadline:
            raise NotWritten(f"nothing was written in {dynamo.patience:g} s: {reason}")


def _pause_after(earlier_failures: int, attempt_seconds: float) -> float:
    # Rivals collide for as long as an attempt takes, so slow attempts must spread further apart.
    slowness = max(1, attempt_seconds / backoff.FIRST_DELAY)
    pause = slowness * backoff.delay(min(earlier_failures, _LONGEST_BACKOFF_STEP))
    longest = backoff.LONGEST_DELAY * backoff.chance.uniform(0.5, 1)
    return min(pause, longest)


async def _send_remaining_precautions(dynamo: Dynamo, transaction: Transaction) -> None:
    # The write has taken effect, so nothing here may fail it.
    with suppress(ConditionFailed, TailraceError):
        await for_each(transaction.afterwards, dynamo.write, _WRITES_AT_ONCE)


async def _send(dynamo: Dynamo, planner: Planner, transaction: Transaction) -> None:
    """Sends one transaction, and again under the same token while its outcome is open.

    `ConditionFailed` and `Transient` mean that nothing was written.
    """
    # Not from `backoff.chance`, which forked processes share.
    request = {"TransactItems": transaction.actions, "ClientRequestToken": str(uuid.uuid4())}
    once = replace(dynamo, patience=NO_RETRIES)
    may_have_written = False
    started = anyio.current_time()
    for attempt in count():
        try:
            await once.call_raw("TransactWriteItems", request)
            return
        except ConditionFailed:
            # A process that stood still may have outlived the token, and been refused by its own write.
            if may_have_written and anyio.current_time() - started >= _TOKEN_TRUSTED_SECONDS:
                raise _unknown_outcome("its token has expired") from None
            raise
        except Transient as error:
            if isinstance(error, Declined) and not may_have_written:
                raise
            may_have_written = True
            reason = str(error)
        except SetupError as error:
            if isinstance(error, ServiceError) and error.item_too_big:
                raise TooLarge(
                    "a row would pass DynamoDB's 400 KB with what it holds already, as an append-only "
                    "list does in the end; bound that list in stream mode"
                ) from None
            if may_have_written:
                raise _unknown_outcome(str(error)) from None
            raise
        await stand_aside(backoff.delay(attempt))
        remaining = started + dynamo.patience - anyio.current_time()
        if remaining < 0:
            raise _unknown_outcome(reason)
        await _require_resendable(planner, transaction, remaining)


async def _require_resendable(planner: Planner, transaction: Transaction, seconds: float) -> None:
    """Raises `OutcomeUnknown` unless the state table shows in time that the transaction is still right.

    It must go out unchanged under its token, so it cannot take in what has happened since.
    """
    outdated = None
    with anyio.move_on_after(seconds), suppress(TailraceError):
        outdated = await planner.is_outdated(transaction)
    if outdated is None:
        raise _unknown_outcome("nor could the state table be read, to send it again")
    if outdated:
        raise _unknown_outcome("a build has begun that would miss it, so it was not sent again")


def _unknown_outcome(reason: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"the write was sent, but whether it took effect is unknown ({reason}); "
        "read the row before trying again"
    )
