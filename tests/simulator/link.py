"""The faulty connection between a process and a service."""

import asyncio
import json
import math
import re
import zlib
from contextvars import Context
from functools import partial

from tailrace.dynamo.transport import Reply
from tailrace.errors import Transient
from tests.support.virtual_time import current_process

WRITES = ("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems")
_REQUEST_TOKEN = re.compile(rb'"ClientRequestToken":"[^"]*"')  # random, and decides nothing


def error_body(code, **more):
    return json.dumps({"__type": f"com.amazonaws#{code}", "message": code, **more}).encode()


class Link:
    """One process's transport to the store and to the sink. A `mortal` one may crash or freeze in a call."""

    def __init__(self, faults, skew, mortal):
        self._faults = faults
        self._skew = skew  # of the dates on its replies, in seconds
        self._mortal = mortal

    async def send(self, operation, body):
        faults = self._faults
        store = faults.store
        faults.trace = zlib.crc32(repr(store.clock()).encode(), faults.trace)
        faults.trace = zlib.crc32(_REQUEST_TOKEN.sub(b"", body), faults.trace)
        faults.account.before_call(self)
        if refusal := self._refusal(operation):
            await asyncio.sleep(0.002)
            status, answer = refusal
        else:
            # The call's sleep comes before its effect, so a read overlaps whatever is written meanwhile.
            effect = partial(store.handle, operation, body, began=store.clock())
            status, answer, *_ = await self.call(effect, is_write=operation in WRITES)
            await store.finish(operation)
        wrote_shadow = operation in WRITES and status == 200 and b"SHADOW#" in body
        if faults.crashes_after_shadows and wrote_shadow and self._mortal:
            faults.counts["crash between a fold and its publishing"] += 1
            current_process().kill()
            await asyncio.sleep(0)
        if faults.slow_refills and operation == "Query" and b"MEMBER#" in body:
            faults.counts["slow refill"] += 1
            await asyncio.sleep(6)
        reply = Reply(status, answer, float(math.floor(store.clock() + self._skew)))
        return faults.account.on_its_way_back(reply)

    async def call(self, effect, is_write):
        """Returns `effect()` after a delay, unless the call times out before or after that."""
        faults = self._faults
        faults.calls += 1
        self._crash_or_freeze(is_write)
        if faults.strikes("slow call"):
            await asyncio.sleep(faults.rng.uniform(0.5, 3))
        else:
            await asyncio.sleep(faults.rng.uniform(0.001, 0.03))
        if is_write and faults.strikes("late duplicate"):
            self._land_later(effect)
            raise Transient("timed out, and still on its way")
        result = effect()
        if self._crash_or_freeze(is_write):
            await asyncio.sleep(0)
        if is_write and faults.strikes("lost reply"):
            raise Transient("timed out, but it was written")
        return result

    def _refusal(self, operation):
        """Returns the status and body with which the service refuses the call, or None."""
        faults = self._faults
        if faults.strikes("throttle"):
            return 400, error_body("ProvisionedThroughputExceededException")
        if faults.strikes("server error"):
            return 500, error_body("InternalServerError")
        if operation in WRITES and faults.strikes("conflict"):
            if operation != "TransactWriteItems":
                return 400, error_body("TransactionConflictException")
            reasons = [{"Code": "TransactionConflict"}]
            return 400, error_body("TransactionCanceledException", CancellationReasons=reasons)
        return None

    def _land_later(self, effect):
        """Has a write land at the end of the run, or within a few seconds."""
        rng = self._faults.rng
        if rng.random() < 0.5:
            self._faults.late_writes.append(effect)
        else:
            asyncio.get_running_loop().call_later(rng.uniform(0, 5), effect, context=Context())

    def _crash_or_freeze(self, is_write):
        """May stop the calling process, from its next await. Returns whether it did."""
        faults = self._faults
        if not self._mortal:
            return False
        # Polls far outnumber writes, and it is around writes that a stop matters.
        if not is_write and faults.rng.random() < 0.8:
            return False
        if faults.strikes("crash"):
            current_process().kill()
            return True
        if faults.strikes("freeze"):
            faults.freeze(current_process())
            return True
        return False
