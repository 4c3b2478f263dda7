"""How many records a second one lane applies, where each feeds another row."""

import math
from collections.abc import Callable
from functools import cache

import anyio

from benchmarks.kinds import models
from benchmarks.kinds.events import TABLE, event, event_key, owner
from benchmarks.report import markdown
from benchmarks.report.markdown import Figures
from benchmarks.rig import Rig, calling_projection, create_tables
from benchmarks.sizes import Sizes
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.transport import Reply
from tailrace.plan.projections import Plan, Storage
from tailrace.settings import Settings
from tests.support import virtual_time

WITH_LETTERS = "sum, 10% dead letters"
STEPS = ("Create, new row", "Create", "Update", "Delete", "Delete the last")


@cache
def plan() -> Plan:
    return load_plan(models)


def kinds() -> list[str]:
    return [*sorted(plan().projections), WITH_LETTERS]


def title(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


class _TimedRig(Rig):
    """Notes when the first records are read, and when the last call that they lead to ends."""

    first_page_at = math.inf
    worked_at = -math.inf

    async def send(self, operation: str, body: bytes) -> Reply:
        began = anyio.current_time()
        reply = await super().send(operation, body)
        if operation == "GetRecords":
            if b'"eventID"' in reply.body:
                self.first_page_at = min(self.first_page_at, began)
        elif calling_projection() and b"projection/checkpoint" not in body:
            self.worked_at = anyio.current_time()
        return reply


async def seconds_for(kind: str, rows: int) -> dict[str, float | None]:
    """Returns how long each step's records took, or None if they led to no call."""
    view = "sum" if kind == WITH_LETTERS else kind
    rig = _TimedRig(Settings(cached_rows=0), [view], plan=plan())
    store = rig.store
    await create_tables(store, plan())
    groups = [f"g{number}" for number in range(rows)]
    if plan().projections[view].storage is Storage.EMBEDDED:
        for group in groups:
            store.put(TABLE, owner(view, group))

    def putting(serial: int, amount: int) -> Callable[[int, str], None]:
        def put(number: int, group: str) -> None:
            is_bad = kind == WITH_LETTERS and number % 10 == 0
            store.put(TABLE, event(group, serial, None if is_bad else amount) | {"edit": {"N": str(amount)}})

        return put

    def deleting(serial: int) -> Callable[[int, str], None]:
        return lambda _, group: store.delete(TABLE, event_key(group, serial))

    # The second event leads every top, so each delete refills it.
    steps = [putting(1, amount=1), putting(2, amount=3), putting(2, amount=2), deleting(2), deleting(1)]
    seconds: dict[str, float | None] = {}
    async with rig.working():
        for name, step in zip(STEPS, steps, strict=True):
            rig.first_page_at = math.inf
            for number, group in enumerate(groups):
                step(number, group)
            await rig.quiet()
            seconds[name] = rig.worked_at - rig.first_page_at if rig.worked_at > rig.first_page_at else None
    return seconds


def measure(sizes: Sizes) -> Figures:
    seconds = {kind: virtual_time.run(seconds_for, kind, sizes.lane_rows) for kind in kinds()}
    return {"records": sizes.lane_rows, "seconds": seconds}


def table(figures: Figures) -> str:
    rows = []
    for kind, steps in figures["seconds"].items():
        rates = [markdown.rate(figures["records"], took) if took else "no work" for took in steps.values()]
        rows.append([title(kind), *rates])
    return markdown.table(["Records a second", *STEPS], rows)
