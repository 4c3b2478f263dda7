"""A consumer that fills the default pool of threads leaves the others theirs."""

import asyncio
import threading

import anyio
import anyio.to_thread
import pytest

from tailrace.runtime.hosting.loops import run_hosted
from tailrace.settings import Settings
from tailrace.user_code.calls import UserTask, call_async

CALLS = 100  # more than either pool has threads
HUNG_SECONDS = 10  # so that a failure ends

in_each_pool = pytest.mark.parametrize(
    "in_thread", [asyncio.to_thread, anyio.to_thread.run_sync], ids=["asyncio", "anyio"]
)


def hosted(work):
    async def bounded(stop):
        with anyio.fail_after(HUNG_SECONDS):
            return await work()

    return run_hosted(bounded, exit_seconds=HUNG_SECONDS)


@in_each_pool
def test_a_full_pool_holds_up_only_the_projection_that_filled_it(in_thread):
    release = threading.Event()
    began = []

    def block():
        began.append(None)
        release.wait()

    async def fill():
        await asyncio.gather(*(in_thread(block) for _ in range(CALLS)))

    async def other():
        await anyio.wait_all_tasks_blocked()
        return await in_thread(release.is_set)

    async def work():
        filler = UserTask("filler", fill)
        try:
            was_released = await call_async("other", other)
        finally:
            release.set()
        await filler.result()
        return was_released

    assert hosted(work) is False
    assert len(began) == CALLS


@in_each_pool
def test_all_of_a_lanes_calls_can_block_at_once_however_few_cores_there_are(in_thread):
    calls = Settings().write_concurrency
    together = threading.Barrier(calls, timeout=HUNG_SECONDS / 2)

    async def work():
        tasks = [UserTask("blocking", lambda: in_thread(together.wait)) for _ in range(calls)]
        return {await task.result() for task in tasks}

    assert hosted(work) == set(range(calls))


def test_consumers_share_a_lock_and_the_thread_that_imported_them():
    lock = asyncio.Lock()
    threads = []

    async def take_turns():
        for _ in range(3):
            async with lock:
                await asyncio.sleep(0)
                threads.append(threading.current_thread())

    async def work():
        for task in [UserTask(name, take_turns) for name in ("one", "other")]:
            await task.result()

    hosted(work)
    assert threads == [threading.current_thread()] * 6
