"""Two ways to run a worker that can be killed with no chance to checkpoint."""

import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeAlias

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from tailrace.app import App
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.transport import Reply, Transport
from tailrace.errors import SetupError
from tailrace.runtime import child_process
from tailrace.runtime.child_process import Assignment, Message
from tailrace.runtime.daemon import RunOptions
from tailrace.runtime.worker import Worker, worker_name
from tailrace.tasks import task_group

RunWorker: TypeAlias = Callable[[App], Coroutine[Any, Any, None]]
"""Runs a worker until it is cancelled, which kills it. It raises if the worker ends by itself."""

_MOST_MESSAGE_BYTES = 1 << 20


async def in_child_process(app: App) -> None:
    """Runs a real process, and kills it with SIGKILL. It finds DynamoDB through the environment.

    Its settings come down a pipe, and it exits when that closes, so it never outlives this process.
    """
    command = [sys.executable, "-P", "-m", child_process.__name__]
    with anyio.CancelScope(shield=True):  # or a process could start that nothing waits for
        process = await anyio.open_process(command, stderr=None, start_new_session=True)
    try:
        reason = await _listen(
            process, Assignment(app.settings.model_dump_json(exclude_unset=True), (), RunOptions())
        )
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        with anyio.CancelScope(shield=True):
            await process.aclose()
    raise SetupError(f"a worker process ended by itself: {reason}")


async def _listen(process: Process, assignment: Assignment) -> str:
    """Gives a process its assignment, takes its reports until it ends, and returns why it did."""
    assert process.stdin
    assert process.stdout
    lines = BufferedByteReceiveStream(process.stdout)
    with suppress(anyio.IncompleteRead, anyio.BrokenResourceError):
        await process.stdin.send(msgspec.json.encode(assignment) + b"\n")
        while True:
            line = await lines.receive_until(b"\n", _MOST_MESSAGE_BYTES)
            ending = msgspec.json.decode(line, type=Message).ending
            if ending and ending.failure:
                return ending.failure.message
    return "see its log"


class _Line:
    """A transport that can be cut."""

    def __init__(self, transport: Transport) -> None:
        self.is_cut = False
        self._transport = transport

    async def send(self, operation: str, body: bytes) -> Reply:
        if self.is_cut:
            raise SetupError("the worker has been killed")
        return await self._transport.send(operation, body)


async def in_this_process(app: App) -> None:
    """Runs a worker on the app's own transport, which it loses before it is cancelled."""
    line = _Line(app.dynamo.transport)
    worker = Worker(app.with_connection(Dynamo(line)), worker_name())
    life = anyio.CancelScope(shield=True)

    async def live() -> None:
        with life:
            await worker.run()

    async with task_group() as group:
        group.start_soon(live)
        try:
            await anyio.sleep_forever()
        finally:
            line.is_cut = True
            life.cancel()
