"""The harness's synchronous client, whose reads see the projections current."""

import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tailrace.client.connection import Client, Opener
from tailrace.client.synchronous import SyncClient

T = TypeVar("T")

# Not the thread, since a consumer may call the client from another while the holder waits for it.
_held: ContextVar[tuple["StoreLock", ...]] = ContextVar("held_store_locks", default=())


class StoreLock:
    """Lets one thread at a time use the store in memory, which has no lock of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        if self in _held.get():
            yield
            return
        with self._lock:
            token = _held.set((*_held.get(), self))
            try:
                yield
            finally:
                _held.reset(token)


class HarnessSyncClient(SyncClient):
    """A `SyncClient` of the store in memory."""

    def __init__(self, open_client: Opener, lock: StoreLock, before_reading: Callable[[], None]) -> None:
        with lock.held():
            super().__init__(open_client)
        self._lock = lock
        self._before_reading = before_reading

    def _call(self, work: Callable[[Client], Awaitable[T]], *, writes: bool) -> T:
        with self._lock.held():
            if not writes:
                self._before_reading()
            return super()._call(work, writes=writes)
