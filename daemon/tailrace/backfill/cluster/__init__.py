"""The three stages on Ray, for a table that one machine cannot go through in time.

The process that builds or verifies, Ray's *driver*, still reads the log and holds the fences. Tasks scan and
derive. Ray's shuffle then brings all that concerns a row into one *slice*, and a task loads or compares each
slice with the very code that one process would run on the whole.

connection, cluster   reaching Ray; running tasks on it, and its shuffle
job                   what a task is told, and how it checks that it is in the same deployment
items                 stage 1: the items of a scan or an export, in Ray's object store
blocks, slices        stage 2: staged values on their way between tasks, and one slice on a task's disk
staged, loading       stage 3: a projection whose rows stand in slices, and writing them
stages                all of that, in the place of `backfill/stages.py`

Only this file is imported without the setting, and it does not import Ray.
"""

import importlib
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import anyio

from tailrace.backfill.context import WorkContext
from tailrace.backfill.stages import Stages
from tailrace.errors import SetupError
from tailrace.plan.projections import Projection

# Ray reads these as it is imported. Whoever sets one overrides ours.
_RAY_DEFAULTS = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # SIGTERM is for tailrace to handle
    "RAY_ENABLE_AUTO_CONNECT": "0",  # or a call that outlasts its cancelled build would start another Ray
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run` it would upload the working folder, secrets too
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # the first failure is reported, and the other tasks are dropped
    "RAY_USAGE_STATS_ENABLED": "0",
}
_LOOPBACK_ONLY = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # at 0, on any system


@asynccontextmanager
async def open_stages(
    context: WorkContext, projections: Sequence[Projection], *, reads_items: bool = True
) -> AsyncIterator[Stages]:
    """Gives the stages on the cluster that the settings name, or else in this process."""
    address = context.app.settings.ray_address
    if not address or not reads_items:
        yield Stages(context)
        return
    await anyio.to_thread.run_sync(_import_ray, address)  # it takes seconds, and heartbeats must go on
    from tailrace.backfill.cluster.stages import open_cluster_stages

    async with open_cluster_stages(context, projections, address) as stages:
        yield stages


def _import_ray(address: str) -> None:
    for name, value in _RAY_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if address == "local":
        os.environ.setdefault(_LOOPBACK_ONLY, "0")
    try:
        importlib.import_module("ray.data")
    except ImportError as error:
        raise SetupError(
            f'TAILRACE_RAY_ADDRESS needs the ray extra: run pip install ".[ray]" in your clone ({error})'
        ) from None
