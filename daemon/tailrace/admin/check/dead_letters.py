"""The sampled items that each projection would leave out as dead letters."""

from collections.abc import Mapping, Sequence

from tailrace.admin.check.census import Match
from tailrace.admin.check.findings import DeadLetterCount, Findings
from tailrace.admin.check.state import has_new_version
from tailrace.admin.wording import counted
from tailrace.errors import BadRecord
from tailrace.operators.catalog import Operators
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import EntityPlan
from tailrace.plan.projections import Projection, ProjectorPlan, ViewPlan
from tailrace.state.fleet import Fleet
from tailrace.state.projection_state import ProjectionState
from tailrace.user_code.failures import without_item_contents

_MAX_REASON_LENGTH = 200


class DeadLetters:
    """A count of the sampled items that each projection would fail on, by reason."""

    def __init__(self, projections: Sequence[Projection], operators: Mapping[str, Operators]) -> None:
        self._operators = operators
        self.counts = {
            projection: DeadLetterCount(projection.name, is_consumer=_is_consumer(projection))
            for projection in projections
        }

    def add(self, record: LogRecord, match: Match) -> None:
        for projection, count in self.counts.items():
            fault = self._fault(projection, record, match)
            if fault:
                reason = without_item_contents(fault)
                count.reasons[reason[:_MAX_REASON_LENGTH]] += 1
            elif _is_source_row(projection, record, match):
                # An item with another tag is someone else's, and must not outweigh the rows that fail.
                count.passed += 1

    def _fault(self, projection: Projection, record: LogRecord, match: Match) -> BadRecord | None:
        # A consumer's operator tells no faults, since it would have to call the function.
        for entity in _sources(projection):
            if entity in match.misfits:
                return match.misfits[entity]
        return self._operators[projection.name].contribution(record).fault

    def report(self, fleet: Fleet, findings: Findings) -> None:
        for projection, count in self.counts.items():
            if not count.failed:
                continue
            rows = counted(count.failed + count.passed, "sampled row")
            subject = f"{count.failed:,} of the {rows} of {projection.name} would be dead letters"
            fix = "correct the models or the rows, by the reasons above"
            what_pauses = _what_a_flood_pauses(projection, fleet.state(projection.name))
            if count.failed > count.passed and what_pauses:
                findings.add_problem(f"{subject}, and {what_pauses} pauses when most rows fail; {fix}")
            else:
                findings.add_warning(f"{subject}, while its good rows go on; {fix}")


def _is_consumer(projection: Projection) -> bool:
    return isinstance(projection, ProjectorPlan) and projection.consumer is not None


def _sources(projection: Projection) -> tuple[EntityPlan, ...]:
    """Returns the entities whose items can be its dead letters. An owner of aggregates alone cannot."""
    if isinstance(projection, ViewPlan) and not projection.lookups:
        return projection.sources
    return projection.entities


def _is_source_row(projection: Projection, record: LogRecord, match: Match) -> bool:
    """Returns whether the item belongs to an entity or a view that feeds the projection."""
    sources = _sources(projection)
    if any(image.entity in sources for image in match.images):
        return True
    views = [entity for entity in sources if entity.view and entity.table.declared == record.table]
    return any(view.key.fits(record.key) for view in views)


def _what_a_flood_pauses(projection: Projection, state: ProjectionState) -> str | None:
    """Returns words for what pauses when most rows fail, or None for a view that has run well."""
    if isinstance(projection, ProjectorPlan):
        return "a function" if projection.consumer else "a sink"
    if has_new_version(projection, state):
        return "the build of a new definition"
    if not state.last_ready:
        return "a first build"
    return None
