"""Sampled items that stand at a view's keys, but that this deployment did not write."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from tailrace.admin.check.findings import Findings
from tailrace.admin.check.state import awaits_build
from tailrace.admin.check.view_rows import RENAME_MEMBER
from tailrace.admin.wording import counted
from tailrace.backfill.refusals.ownership import takes_new_ground
from tailrace.operators.catalog import Operators
from tailrace.operators.comparison import Row, no_values
from tailrace.operators.lookup.derive import COPIES
from tailrace.plan.projections import Projection, ViewPlan
from tailrace.plan.values import Key
from tailrace.state.fleet import Fleet
from tailrace.state.projection_state import Origin


class Ownership:
    """A count, by view, of the sampled items at its keys that something else wrote."""

    def __init__(self, projections: Sequence[Projection], operators: Mapping[str, Operators]) -> None:
        # The client's rows carry no stamp, so nothing tells who wrote them.
        self._views = [view for view in projections if isinstance(view, ViewPlan) and view.streamed]
        self._operators = operators
        self._foreign: Counter[str] = Counter()  # items that tailrace did not write for the view
        self._lost: Counter[str] = Counter()  # rows that came from another state table
        self._taken_over: defaultdict[str, set[str]] = defaultdict(set)  # what its lookups would overwrite

    async def add(self, table: str, key: Key, raw: msgspec.Raw) -> None:
        for view in self._views:
            origins = await self._origins(view, table, key, raw)
            if "lost" in origins:
                self._lost[view.name] += 1
            elif "foreign" in origins:
                self._foreign[view.name] += 1

    async def _origins(self, view: ViewPlan, table: str, key: Key, raw: msgspec.Raw) -> set[Origin]:
        """Returns who wrote the item, according to each of the view's outputs that it is part of."""
        origins = set()
        for output in self._operators[view.name].outputs:
            if not output.locator:
                continue
            located = output.locator.locate(table, key, raw)
            if located:
                row_key, found = located
                row = Row(row_key, expected=no_values, found=[found])
                origin = output.locator.origin(row)
                if origin and not (output.has_expired and await output.has_expired(row)):
                    origins.add(origin)
                    if output.name == COPIES:
                        self._taken_over[view.name].update(found.item.keys() & view.looked_up)
        return origins

    def report(self, fleet: Fleet, findings: Findings) -> None:
        for view in self._views:
            state = fleet.state(view.name)
            if state.disabled:
                continue
            if self._lost[view.name]:
                findings.add_problem(self._describe_lost(view))
            if not self._foreign[view.name]:
                continue
            if takes_new_ground(view, state) or awaits_build(view, state):
                findings.add_problem(self._describe_foreign(view, "a build will not overwrite them"))
            else:
                findings.add_warning(self._describe_foreign(view, "its next rebuild will be refused"))

    def _describe_lost(self, view: ViewPlan) -> str:
        return (
            f"in table {view.table.name}, {counted(self._lost[view.name], 'sampled row')} of {view.name} "
            "came from another state table, so another deployment may own them, and `tailrace run` will "
            "refuse; check TAILRACE_STATE_TABLE, or if that deployment is gone or the table is a copy, take "
            f"them over with `tailrace rebuild {view.name}`"
        )

    def _describe_foreign(self, view: ViewPlan, consequence: str) -> str:
        if attributes := sorted(self._taken_over[view.name]):
            return (
                f"in table {view.table.name}, something else wrote {', '.join(attributes)} on "
                f"{counted(self._foreign[view.name], 'sampled item')} of {view.rows.name}, where a lookup "
                f"would take over, and {consequence}; {RENAME_MEMBER}, or stop their writer and then take "
                f"them over with `tailrace rebuild {view.name} --adopt`"
            )
        return (
            f"in table {view.table.name}, {counted(self._foreign[view.name], 'sampled item')} at the keys of "
            f"{view.name} came from something else, and {consequence}; change its keys, or stop their writer "
            f"and then replace them with `tailrace rebuild {view.name} --adopt`"
        )
