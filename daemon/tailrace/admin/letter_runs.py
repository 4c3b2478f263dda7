"""Telling whether all that has happened to an item since a failed change has failed too.

Nothing later was delivered then, so a redrive of that change undoes nothing.
"""

from tailrace.app import App
from tailrace.backfill.multimap import DiskMultimap
from tailrace.backfill.spill import Spill
from tailrace.operators.delivery.following import has_changed_between
from tailrace.operators.delivery.source_items import read_source_item
from tailrace.plan.changes import LogRecord
from tailrace.plan.projections import ProjectorPlan
from tailrace.state.checkpoints import padded
from tailrace.state.dead_letters import DeadLetterQueue, DeadLetterRecord


class LetterRuns:
    """The runs among projectors' letters. In a run, each change starts from the image that the last left.

    It lists a projector's letters once, and reads each payload once, however many an item has.
    """

    def __init__(self, app: App, spill: Spill) -> None:
        self._app = app
        self._spill = spill
        self._by_item: dict[str, DiskMultimap] = {}  # by projection
        self._last_of_run = spill.multimap()  # by the id of each letter of the items seen so far

    async def reaches_the_present(self, letter: DeadLetterRecord) -> bool:
        projector = self._app.plan.projections[letter.projection]
        assert isinstance(projector, ProjectorPlan)
        if projector.element:
            return False  # a failed change may have been delivered for some of its elements
        queue = self._app.dead_letters(projector.name, await self._app.state())
        if (letter.id,) not in self._last_of_run:
            await self._find_runs(projector, queue, letter.key)
        for last in self._last_of_run.get((letter.id,))[-1:]:
            if failed := await queue.payload(last):
                current = await read_source_item(self._app.dynamo, projector.entity.table, failed.key)
                return not has_changed_between(projector, failed, current.new)
        return False

    async def _find_runs(self, projector: ProjectorPlan, queue: DeadLetterQueue, item: str) -> None:
        if projector.name not in self._by_item:
            self._by_item[projector.name] = self._spill.multimap()
            async for letter in queue.letters():
                if letter.kind == "late":
                    continue  # it stands for changes that were delivered
                place = padded(letter.generation), padded(letter.version), letter.id
                self._by_item[projector.name].add([((letter.key,), place)])
        places = [place async for place in self._by_item[projector.name].stream((item,))]
        following: LogRecord | None = None
        last = None
        for *_, letter_id in sorted(places, reverse=True):
            found = await queue.find(letter_id)
            failed = await queue.payload(found) if found else None
            if failed is not None:
                if following is None or has_changed_between(projector, failed, following.old):
                    last = found
                self._last_of_run.add([((letter_id,), last)])
            following = failed
