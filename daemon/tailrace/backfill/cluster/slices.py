"""One projection's staged values as a task has them: out of blocks onto its disk, and back into a block."""

import pickle
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import anyio

from tailrace.backfill.cluster.blocks import EVERY_SLICE, Block, BlockWriter, bundles_in, slice_of
from tailrace.backfill.context import WorkContext
from tailrace.backfill.multimap import StoredEntry
from tailrace.backfill.staged_rows import StagedProjection
from tailrace.backfill.stages import Stages
from tailrace.operators.protocols import PARTS
from tailrace.plan.values import pack, unpack
from tailrace.state.projection_state import ProjectionState

T = TypeVar("T")


class Staging(NamedTuple):
    """What it takes to open a `StagedProjection` in another process."""

    state: ProjectionState
    to_load: bool

    @classmethod
    def of(cls, staged: StagedProjection) -> "Staging":
        return cls(staged.state, staged.to_load)

    def open(self, context: WorkContext) -> StagedProjection:
        projection = context.app.plan.projections[self.state.name]
        return Stages(context).staged(projection, self.state, to_load=self.to_load)


class Source(NamedTuple):
    """So many blocks that come from one shuffle, and the multimaps to take from them."""

    blocks: int
    multimaps: frozenset[str]


@dataclass(frozen=True)
class Slice:
    """One slice of a projection. Its blocks go beside it, in the order of the sources."""

    staging: Staging
    number: int
    sources: Sequence[Source]
    only_in: dict[str, str]  # a multimap that takes only the keys which another has

    async def open(self, context: WorkContext, blocks: Sequence[Block]) -> StagedProjection:
        staged = self.staging.open(context)
        # Those that depend on another's keys come last.
        for is_dependent in (False, True):
            first = 0
            for source in self.sources:
                names = {name for name in source.multimaps if (name in self.only_in) == is_dependent}
                await self._fill(staged, blocks[first : first + source.blocks], names)
                first += source.blocks
        return staged

    async def _fill(self, staged: StagedProjection, blocks: Sequence[Block], names: Collection[str]) -> None:
        for name, entries in bundles_in(blocks, self.number, staged.name, names):
            if name in self.only_in:
                required = staged.multimap(self.only_in[name])
                entries = [entry for entry in entries if unpack(entry[0]) in required]
            staged.multimap(name).insert_stored(entries)
            await anyio.lowlevel.checkpoint()


async def work_on_slice(
    context: WorkContext,
    work: Callable[[WorkContext, StagedProjection], Awaitable[T]],
    gives: tuple[str, ...],
    slices: int,
    one: Slice,
    *blocks: Block,
) -> tuple[tuple[T, set[tuple[str, str]]], Block]:
    """A task. Its block holds the multimaps whose names begin as one in `gives` does."""
    staged = await one.open(context, blocks)
    result = await work(context, staged)
    writer = BlockWriter(one.number)
    write_out(staged, [name for name in staged.multimaps if name.startswith(gives)], writer, slices)
    return (result, writer.names), writer.block()


def write_out(staged: StagedProjection, names: Iterable[str], writer: BlockWriter, slices: int) -> None:
    for name in names:
        writer.add(
            staged.name, name, staged.multimap(name).stored_entries(), slices_for(staged, name, slices)
        )


def slices_for(staged: StagedProjection, name: str, slices: int) -> Callable[[StoredEntry], Iterable[int]]:
    """Returns the function that says where a value of this multimap is needed."""
    if name in staged.read_by_every_row:
        return lambda entry: (EVERY_SLICE,)
    if name != PARTS:
        return lambda entry: (slice_of(entry[0], slices),)

    def where_combined(entry: StoredEntry) -> set[int]:
        key, _, value = entry
        (combiner,) = staged.operators.combiners
        groups = combiner.groups_of(unpack(key), pickle.loads(value))
        return {slice_of(pack(group), slices) for group in groups}

    return where_combined
