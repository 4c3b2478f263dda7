"""Running one job's tasks on Ray, and shuffling what they give."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import anyio
import ray
from ray.exceptions import RayError, RayTaskError

from tailrace.backfill.cluster.blocks import SLICE, slices_in
from tailrace.backfill.cluster.job import Finished, Job, Work, run_task
from tailrace.backfill.context import WorkContext
from tailrace.dynamo.calls import Dynamo
from tailrace.errors import SetupError, TailraceError
from tailrace.operators.delivery.retrying import with_retries

T = TypeVar("T")

Ref: TypeAlias = Any
"""An `ObjectRef` to data in Ray's object store. A task that is given one gets the data."""

_RETRIES = 10  # of a task whose worker or node has died

_task = ray.remote(num_returns=2, max_retries=_RETRIES)(run_task)
_slices_task = ray.remote(max_retries=_RETRIES)(slices_in)


class Outcome(NamedTuple, Generic[T]):
    """What a task has returned, and where its data is."""

    result: T
    data: Ref


def cpus() -> int:
    return int(ray.cluster_resources().get("CPU", 0))


class Cluster:
    """The driver's side of a job."""

    def __init__(self, context: WorkContext, job: Job, width: int) -> None:
        self.context = context
        self.width = width  # how many tasks are sent at once
        self.slices = width  # it may be raised until the first rows are staged
        self._job = ray.put(job)
        self._turns = anyio.Semaphore(width)

    async def run(
        self, only: Sequence[str], work: Work[T], *inputs: object, dynamo: Dynamo | None = None
    ) -> Outcome[T]:
        """Runs work that concerns `only` these projections. Its units are counted with `dynamo`."""
        async with self._turns:
            return await self._retried(only, work, inputs, dynamo, {})

    async def run_aside(
        self, only: Sequence[str], work: Work[T], *inputs: object, dynamo: Dynamo
    ) -> Outcome[T]:
        """Runs work that waits on a sink. It takes no turn and no CPU, or a stalled sink would stop all."""
        options = {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
        return await self._retried(only, work, inputs, dynamo, options)

    async def shuffle(self, blocks: Sequence[Ref]) -> dict[int, list[Ref]]:
        """Returns, for each slice, blocks that together hold all of its values."""
        by_slice: dict[int, list[Ref]] = {}
        with _in_our_words():
            shuffled = await anyio.to_thread.run_sync(self._sort, blocks, abandon_on_cancel=True)
            asked = [_slices_task.remote(block) for block in shuffled]
            for block, slices in zip(shuffled, asked, strict=True):
                for number in await slices:
                    by_slice.setdefault(number, []).append(block)
        return by_slice

    async def put(self, make: Callable[[], object]) -> Ref:
        """Makes data and stores it, off the event loop."""
        with _in_our_words():
            return await anyio.to_thread.run_sync(lambda: ray.put(make()), abandon_on_cancel=True)

    async def get(self, data: Ref) -> Any:
        with _in_our_words():
            return await data

    def _sort(self, blocks: Sequence[Ref]) -> list[Ref]:
        import ray.data  # here, since each of Ray's workers imports this file, and it takes seconds

        # With the boundaries given, Ray takes no samples, and a task that runs again divides alike.
        dataset = ray.data.from_arrow_refs(list(blocks))
        boundaries: list[int | float] = list(range(1, self.slices + 1))
        shuffled: list[Ref] = dataset.sort(SLICE, boundaries=boundaries).materialize().to_arrow_refs()
        return shuffled

    async def _retried(
        self,
        only: Sequence[str],
        work: Work[T],
        inputs: Sequence[object],
        dynamo: Dynamo | None,
        options: dict[str, Any],
    ) -> Outcome[T]:
        dynamo = dynamo or self.context.table.dynamo
        send = partial(_task.options(**options).remote, self._job, only, work, *inputs)
        return await with_retries(partial(self._outcome, send, dynamo), dynamo)

    async def _outcome(self, send: Callable[[], Any], dynamo: Dynamo) -> Outcome[Any]:
        result, data = send()
        try:
            finished: Finished[Any] = await self.get(result)
        except anyio.get_cancelled_exc_class():
            ray.cancel(result, force=True)
            raise
        dynamo.usage.read_units += finished.usage.read_units
        dynamo.usage.write_units += finished.usage.write_units
        dynamo.usage.retries += finished.usage.retries
        # The log must be read past all that the task has seen.
        dynamo.clock.latest_date = max(dynamo.clock.latest_date, finished.latest_date)
        progress = self.context.progress
        progress.done += finished.done
        progress.total = max(progress.total, progress.done)
        return Outcome(finished.result, data)


@contextmanager
def _in_our_words() -> Iterator[None]:
    """Raises a task's own error as itself, and any of Ray's as a `SetupError`."""
    try:
        yield
    except RayError as error:
        cause: BaseException = error
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, TailraceError):
            raise cause from None
        raise SetupError(
            f"Ray has failed ({type(cause).__name__}); see its logs, and check that each node has tailrace "
            "installed, and enough memory and disk"
        ) from None
