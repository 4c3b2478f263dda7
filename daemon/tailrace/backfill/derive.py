"""Stage 2: from the items of a cut to what each row should hold. It asks nothing of DynamoDB."""

import math
from collections.abc import Sequence

import anyio
from anyio.abc import TaskGroup

from tailrace.backfill.context import WorkContext
from tailrace.backfill.cut import Cut
from tailrace.backfill.staged_rows import StagedProjection, Stagings
from tailrace.dynamo.images import as_created
from tailrace.tasks import Signal, task_group
from tailrace.user_code.patience import FunctionHung


class Derivation:
    """Stages each projection's expected rows, and those of its rows that stand among the cut's items.

    One that calls users' functions goes through the cut by itself, so that it holds up no other.
    """

    def __init__(self, context: WorkContext, cut: Cut, stagings: Sequence[StagedProjection]) -> None:
        self.hung: dict[str, FunctionHung] = {}  # these count as finished, and their rows are incomplete
        self._context = context
        self._cut = cut
        self._stagings = stagings
        self._apart = [staged for staged in stagings if staged.calls_functions]
        self._items_done = {staged.name: 0 for staged in self._apart}  # of those that are unfinished
        self._scopes = {staged.name: anyio.CancelScope() for staged in self._apart}
        self._finished = Signal()
        self._total = context.progress.total

    def is_finished(self, staged: StagedProjection) -> bool:
        return staged.name not in self._items_done

    async def run(self) -> dict[str, FunctionHung]:
        """Stages every projection, and returns those that had to be given up."""
        async with task_group() as group:
            await self.start(group)
        return self.hung

    async def start(self, group: TaskGroup) -> None:
        """Returns once all but the projections with functions are staged. Those go on in the group."""
        progress = self._context.progress
        progress.begin("deriving", self._total)
        everyone = Stagings(self._stagings, self._apart)
        async for table, page in self._cut.pages(self._context.spill.memory.page):
            await everyone.add_items(table, page)
            if not self._apart:
                progress.advance(len(page))
        for staged in self._stagings:
            if not staged.calls_functions:
                await staged.combine()
        for staged in self._apart:
            group.start_soon(self._derive_apart, staged)

    async def wait(self, seconds: float = math.inf) -> None:
        """Waits until every projection is staged, but no longer than this."""
        with anyio.move_on_after(seconds):
            while self._items_done:
                await self._finished.wait()

    async def wait_for_one_of(self, stagings: Sequence[StagedProjection]) -> None:
        while not any(map(self.is_finished, stagings)):
            await self._finished.wait()

    def show_progress(self) -> None:
        """Shows how far the slowest has come, if any is unfinished."""
        if self._items_done:
            self._context.progress.begin("deriving", self._total)
            self._context.progress.advance(min(self._items_done.values()))

    def abandon(self) -> None:
        for scope in self._scopes.values():
            scope.cancel()

    async def _derive_apart(self, staged: StagedProjection) -> None:
        with self._scopes[staged.name]:
            try:
                await self._add_sources(staged)
                await staged.combine()
            except FunctionHung as error:
                self.hung[staged.name] = error
            del self._items_done[staged.name]
            if self._context.progress.phase == "deriving":
                self.show_progress()
            self._finished.send()

    async def _add_sources(self, staged: StagedProjection) -> None:
        progress = self._context.progress
        room = max(1, self._context.spill.memory.page // len(self._apart))
        async for table, page in self._cut.pages(room):
            await staged.add_sources([as_created(table.declared, key, item) for key, item in page], room)
            was_slowest = self._items_done[staged.name] <= progress.done
            self._items_done[staged.name] += len(page)
            if was_slowest and progress.phase == "deriving":
                self.show_progress()
