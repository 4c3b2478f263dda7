"""A user's own sink, behind the guard that all users' code has."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import anyio
import structlog

from tailrace.errors import BadRecord, SetupError, Superseded, TailraceError, UsageError
from tailrace.sinks.protocol import (
    Batch,
    Destination,
    Document,
    Generation,
    Receipts,
    Sink,
    Verifiable,
)
from tailrace.sinks.registry import is_custom, open_sink, sink_type
from tailrace.sinks.search import Candidate, Searchable
from tailrace.telemetry.logs import error_origin
from tailrace.user_code.calls import UserTask, call_async, iterate_async, run_on
from tailrace.user_code.failures import is_ctrl_c, text_of
from tailrace.user_code.guarded_tasks import Raised
from tailrace.user_code.judgement import judge

log = structlog.get_logger()

T = TypeVar("T")

_CLOSING_SECONDS = 5


def open_guarded_sink(destination: Destination) -> AbstractAsyncContextManager[Sink]:
    """Does what `open_sink` does, and guards the sink if it is a user's own."""
    if is_custom(sink_type(destination.sink, destination.settings)):
        return _open_custom_sink(destination)
    return open_sink(destination)


@asynccontextmanager
async def _open_custom_sink(destination: Destination) -> AsyncIterator[Sink]:
    """Raises `UsageError` if the factory fails in any way."""
    receipts = _ReceiptsOnOurLoop(destination.receipts, asyncio.get_running_loop())
    host = _Host(replace(destination, receipts=receipts))
    try:
        try:
            opened = await host.opened()
        except Raised as raised:
            raise _refusal(destination.sink, judge(raised).error) from None
        yield _GuardedSink(destination.projection, host, opened)
    finally:
        await host.close()


@dataclass(frozen=True)
class _ReceiptsOnOurLoop:
    """Receipts for a sink on the users' loop. The connection to DynamoDB belongs to tailrace's."""

    receipts: Receipts
    loop: asyncio.AbstractEventLoop

    async def put(self, generation: Generation, name: str, receipt: Document) -> bool:
        return await run_on(self.loop, self.receipts.put(generation, name, receipt))

    async def last(self, generation: Generation, prefix: str) -> Document | None:
        return await run_on(self.loop, self.receipts.last(generation, prefix))

    async def put_intent(self, name: str, intent: Document) -> None:
        await run_on(self.loop, self.receipts.put_intent(name, intent))

    async def intents(self, prefix: str = "") -> Mapping[str, Document]:
        return await run_on(self.loop, self.receipts.intents(prefix))

    async def remove_intent(self, name: str) -> None:
        await run_on(self.loop, self.receipts.remove_intent(name))


class _Opened:
    """A user's open sink, with its properties. Reading those runs the user's code."""

    def __init__(self, sink: Sink) -> None:
        self.sink: Any = sink
        self.keeps = sink.keeps
        self.flush_seconds = float(sink.flush_seconds)
        self.public = bool(getattr(sink, "public", False))
        self.is_verifiable = isinstance(sink, Verifiable)
        self.is_searchable = isinstance(sink, Searchable)


class _Host:
    """Holds the factory's context open in one task. A task of the sink's own may fail and end that."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._loop = asyncio.get_running_loop()
        self._task: UserTask[None] | None = None
        self._opened: _Opened | None = None
        self._opening = asyncio.Lock()
        self._settled = asyncio.Event()  # the task has opened the sink, or has ended
        self._closing = asyncio.Event()

    async def opened(self) -> _Opened:
        """Returns the sink, and opens it if it is not open. Raises `Raised` if it has failed since."""
        async with self._opening:
            if self._task is None:
                self._settled.clear()
                self._task = UserTask(self._destination.projection, self._hold_open, self._note_end)
            await self._settled.wait()
            if self._opened:
                return self._opened
            task = self._task
            self._task = None
            await task.result()
            raise Raised(SetupError("the sink has closed itself"))

    async def close(self) -> None:
        self._closing.set()
        if self._task is None:
            return
        if self._opened is None:
            self._task.cancel()
            return
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            try:
                await self._task.result()
            except Raised as raised:
                cause = error_origin(judge(raised).error)
                log.warning("the sink failed as it closed", sink=self._destination.sink, reason=cause)

    async def _hold_open(self) -> None:
        async with open_sink(self._destination) as sink:
            _require_members(self._destination.sink, sink)
            await run_on(self._loop, self._use_until_closed(_Opened(sink)))

    async def _use_until_closed(self, opened: _Opened) -> None:
        self._opened = opened
        self._settled.set()
        await self._closing.wait()

    def _note_end(self) -> None:
        self._opened = None
        self._settled.set()


class _GuardedSink:
    """A user's sink that raises only what the protocol allows."""

    def __init__(self, projection: str, host: _Host, opened: _Opened) -> None:
        self.keeps: Literal["state", "changes"] = opened.keeps
        self.flush_seconds = opened.flush_seconds
        self.public = opened.public
        self._projection = projection
        self._host = host
        self._latest = opened
        # Callers tell what a sink can do by the methods that it has.
        if opened.is_verifiable:
            self.documents = self._documents
        if opened.is_searchable:
            self.candidates = self._candidates

    async def check(self) -> None:
        await self._call(lambda sink: sink.check())

    async def create(self, generation: Generation) -> None:
        await self._call(lambda sink: sink.create(generation))

    async def write(self, batch: Batch) -> Mapping[int, str]:
        async def write_to(sink: Sink) -> dict[int, str]:
            return _rejections(await sink.write(batch), batch)

        values = ((record.key, record.document, record.old) for record in batch.records)
        return await self._call(write_to, values)

    async def publish(self, generation: Generation) -> None:
        await self._call(lambda sink: sink.publish(generation))

    def stored_form(self, document: Document) -> Document:
        try:
            form: Document = self._latest.sink.stored_form(document)
        except BaseException as error:
            if isinstance(error, BadRecord) or is_ctrl_c(error):
                raise
            raise _failure(error, [document]) from None
        return form

    def _documents(
        self, generation: Generation, ids: Sequence[str] | None = None
    ) -> AsyncIterator[tuple[str, Document]]:
        return self._iterate(lambda sink: sink.documents(generation, ids))

    def _candidates(self, query: str) -> AsyncIterator[Candidate]:
        return self._iterate(lambda sink: sink.candidates(query))

    async def _call(self, method: Callable[[Sink], Awaitable[T]], values: Iterable[object] = ()) -> T:
        try:
            self._latest = await self._host.opened()
            return await call_async(self._projection, lambda: method(self._latest.sink))
        except Raised as raised:
            raise _failure(raised, values) from None

    async def _iterate(self, method: Callable[[Any], AsyncIterator[T]]) -> AsyncIterator[T]:
        try:
            self._latest = await self._host.opened()
            async for item in iterate_async(self._projection, lambda: method(self._latest.sink)):
                yield item
        except Raised as raised:
            raise _failure(raised, ()) from None


def _require_members(name: str, sink: object) -> None:
    missing = [member for member in ("keeps", "flush_seconds") if not hasattr(sink, member)]
    if missing:
        raise UsageError(f"Sink {name} has no {' or '.join(missing)}; docs/sinks.md lists what a sink needs.")


def _rejections(returned: Mapping[int, str], batch: Batch) -> dict[int, str]:
    with suppress(TypeError, ValueError):
        rejected = dict(returned)
        if rejected.keys() <= set(range(len(batch.records))):
            return {index: str(reason) for index, reason in rejected.items()}
    raise SetupError("the sink's write must return a reason for each rejected record by its index, or {}")


def _failure(raised: BaseException, values: Iterable[object]) -> TailraceError:
    """A sink has failed for a whole batch, so what would be a consumer's dead letter is a pause."""
    judgement = judge(raised)
    if isinstance(judgement.error, Superseded):
        return Superseded("the sink has a newer generation")
    if hold_up := judgement.as_hold_up("the sink", values):
        return hold_up
    return SetupError(f"the sink raised {error_origin(judgement.error)}")


def _refusal(sink: str, error: BaseException) -> UsageError:
    if isinstance(error, UsageError):
        return error
    if isinstance(error, TailraceError):
        return UsageError(f"Sink {sink} cannot be opened: {text_of(error)}")
    # Another exception's message may quote a secret among the settings.
    return UsageError(f"Sink {sink} cannot be opened: its code raised {error_origin(error)}.")
