"""`SyncClient`, which has the calls of `Client` with no `await`, and `connect_sync`, which makes one."""

import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from aiobotocore.session import AioSession

from tailrace import backoff
from tailrace.client.connection import DEFAULT_PATIENCE, Client, Opener, opener
from tailrace.client.errors import OutcomeUnknown
from tailrace.client.loop_thread import Closed, CutOff, LoopThread
from tailrace.compiler.loading import Models
from tailrace.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Awaitable[T]], *, writes: bool = False
) -> Callable[Concatenate["SyncClient", P], T]:
    """Returns a method of `Client` as one of `SyncClient`, with the same parameters and docstring."""

    @wraps(method)
    def call(self: "SyncClient", /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return self._call(lambda client: method(client, *arguments, **keywords), writes=writes)

    return call


class SyncClient:
    """Reads and writes the entities of one set of models, from code that is not async.

    Get one from `connect_sync`. Any number of threads may share it, and so may forked processes.
    """

    create = _blocking(Client.create, writes=True)
    put = _blocking(Client.put, writes=True)
    update = _blocking(Client.update, writes=True)
    delete = _blocking(Client.delete, writes=True)
    transact = _blocking(Client.transact, writes=True)
    prepare = _blocking(Client.prepare)
    wait = _blocking(Client.wait)
    search = _blocking(Client.search)
    get = _blocking(Client.get)
    query = _blocking(Client.query)
    children = _blocking(Client.children)
    refs = _blocking(Client.refs)
    edges_from = _blocking(Client.edges_from)
    edges_to = _blocking(Client.edges_to)
    history = _blocking(Client.history)

    def __init__(self, open_client: Opener) -> None:
        self._threads = _ThreadOfEachProcess(open_client)
        # The collector may run on any thread, so it must not wait. At exit, handlers may still call.
        weakref.finalize(self, self._threads.close, wait=False).atexit = False

    def close(self) -> None:
        """Closes this process's connections, once other threads' calls have had five seconds to finish."""
        self._threads.close(wait=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, work: Callable[[Client], Awaitable[T]], *, writes: bool) -> T:
        try:
            return self._threads.current().call(work)
        except CutOff:
            if not writes:
                raise
            raise OutcomeUnknown(
                "the client was closed during the write; read the row before trying again"
            ) from None


class _ThreadOfEachProcess:
    """Opens a client now, and another in each forked process that makes a call.

    All is kept by process id, so a child touches neither its parent's loop nor a lock held at the fork.
    """

    def __init__(self, open_client: Opener) -> None:
        self._open_client = open_client
        self._threads = {os.getpid(): LoopThread(open_client)}
        self._opening: dict[int, threading.Lock] = {}
        self._closed = False

    def current(self) -> LoopThread:
        pid = os.getpid()
        if pid not in self._threads:
            with self._opening.setdefault(pid, threading.Lock()):
                if self._closed:
                    raise Closed
                if pid not in self._threads:
                    backoff.chance.seed()  # or all children would retry in step, and pick the same guards
                    self._threads[pid] = LoopThread(self._open_client)
                if self._closed:  # by another thread, meanwhile
                    self.close(wait=False)
        return self._threads[pid]

    def close(self, *, wait: bool) -> None:
        self._closed = True
        if thread := self._threads.get(os.getpid()):
            thread.close(wait=wait)


def connect_sync(
    models: Models | None = None,
    *,
    session: Any = None,
    patience: float = DEFAULT_PATIENCE,
    **settings: object,
) -> SyncClient:
    """Returns an open client with no `await`. It takes what `connect` does.

    Use it in a `with`, or keep it for the life of the process.
    """
    if session is not None and not isinstance(session, AioSession):
        raise UsageError(
            "session= takes an aiobotocore session, even here; make one with "
            "aiobotocore.session.AioSession(profile=...), or leave it out"
        )
    return SyncClient(opener(models, session, patience, settings))
