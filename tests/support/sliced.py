"""A stand-in for Ray in virtual time. The stages of `backfill/cluster/` run as they are, in this process.

All that passes between tasks is pickled, and every third task is run twice, as after a worker's death.
"""

import itertools
import pickle
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.admin.verify import verification
from tailrace.backfill import build
from tailrace.backfill.cluster.blocks import SLICE, slices_in
from tailrace.backfill.cluster.cluster import Outcome
from tailrace.backfill.cluster.stages import ClusterStages
from tailrace.backfill.context import WorkContext
from tailrace.backfill.export import file_check
from tailrace.backfill.spill import open_spill
from tailrace.backfill.stages import Stages
from tailrace.state.leases import BuildProgress


@dataclass
class Stored:
    pickled: bytes


class LocalCluster:
    """Has the methods of `Cluster`."""

    def __init__(self, context, repeats):
        self.context = context
        self.width = 3
        self.slices = self.width
        self._repeats = itertools.cycle([False, False, repeats])

    async def run(self, only, work, *inputs, dynamo=None):
        if next(self._repeats):
            await self._attempt(work, inputs, dynamo)
        result, data, done = await self._attempt(work, inputs, dynamo)
        self.context.progress.advance(done)
        return Outcome(_copied(result), Stored(pickle.dumps(data)))

    run_aside = run

    async def shuffle(self, blocks):
        whole = pa.concat_tables([await self.get(block) for block in reversed(blocks)])
        return {
            number: [Stored(pickle.dumps(whole.filter(pc.field(SLICE) == number)))]
            for number in slices_in(whole)
        }

    async def put(self, make):
        return Stored(pickle.dumps(make()))

    async def get(self, data):
        return pickle.loads(data.pickled)

    async def _attempt(self, work, inputs, dynamo):
        driver = self.context
        table = driver.table.counted_in(dynamo.usage) if dynamo else driver.table
        given = [await self.get(one) if isinstance(one, Stored) else _copied(one) for one in inputs]
        progress = BuildProgress((), total=10**9)
        with open_spill(driver.app) as spill:
            result, data = await _copied(work)(WorkContext(driver.app, table, spill, progress), *given)
        return result, data, progress.done


def _copied(value):
    return pickle.loads(pickle.dumps(value))


@contextmanager
def in_slices(*, repeats=True):
    """Has every build and verify in the block run on the stand-in. Gives the list of its clusters."""
    clusters = []

    @asynccontextmanager
    async def open_stages(context, projections, *, reads_items=True):
        if not reads_items:
            yield Stages(context)
            return
        clusters.append(LocalCluster(context, repeats))
        yield ClusterStages(context, clusters[-1])

    with (
        patch.object(build, "open_stages", open_stages),
        patch.object(file_check, "open_stages", open_stages),
        patch.object(verification, "open_stages", open_stages),
    ):
        yield clusters
