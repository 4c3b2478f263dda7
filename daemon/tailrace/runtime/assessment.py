"""The rules for what a worker should do about a projection. They do no I/O, and `status` shares them."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from tailrace.backfill.versions import version_mismatch
from tailrace.errors import Gap, SetupError
from tailrace.plan.projections import Projection
from tailrace.sources.log_ids import logs_not_in
from tailrace.state.projection_state import Halt, ProjectionState
from tailrace.state.real_tables import replaced_tables
from tailrace.state.source_rules import has_new_source_rules

_VOIDS_RETRIED_AT_ONCE = 2
_VOID_RETRY_SECONDS = 60
_MAX_DOUBLINGS = 8


class Assessment(NamedTuple):
    """What to do about one projection."""

    action: Literal["run", "build", "wait", "pause", "off"]
    cause: SetupError | None = None  # of a pause

    @property
    def reason(self) -> str:
        """The cause as text, for a log or a report."""
        return str(self.cause) if self.cause else ""


class Circumstances(NamedTuple):
    """What a worker knows of a projection beyond its stored state."""

    log: str = ""  # the id of its log; empty until that has been looked up
    log_problem: SetupError | None = None
    described_at: float = 0  # when the log was looked up, by the service's clock
    being_built: bool = False
    rebuild_on_gap: bool = False
    retry_refusal: bool = False
    needs_upgrade: bool = False  # an earlier release stored wrong values
    older_workers: bool = False  # that release's workers would spoil a new generation


def assess(projection: Projection, state: ProjectionState, given: Circumstances) -> Assessment:
    """Returns what to do about a projection, whatever becomes of the views that it reads."""
    if state.disabled:
        return Assessment("off")
    if given.log_problem:
        return Assessment("pause", given.log_problem)
    if mismatch := version_mismatch(projection, state):
        return Assessment("pause", mismatch)
    if not given.log:
        return Assessment("wait")
    log_changed = state.phase == "ready" and state.log != given.log
    if log_changed and given.described_at < state.begins:
        return Assessment("wait")  # our own knowledge of the log may be the older
    gap = None
    if state.phase == "ready":
        gap = _gap_between_logs(state, given.log) if log_changed else replaced_tables(projection, state)
    same_version = state.schema_version == projection.schema_version
    outdated = given.needs_upgrade or has_new_source_rules(projection, state)
    if state.running and same_version and not gap and not outdated:
        return Assessment("run")

    # It needs a build.
    if given.being_built:
        return Assessment("wait")
    halt = state.halt
    if halt and not given.retry_refusal and _holds_off_builds(state, halt, given.described_at):
        return Assessment("pause", SetupError(halt.reason))
    if same_version and not given.rebuild_on_gap:
        if gap:
            return Assessment("pause", gap)
        if halt and halt.kind == "gap":
            return Assessment("pause", Gap(halt.reason))
    if given.older_workers:
        return Assessment("wait")  # not a pause, since a rolling deploy would never replace those workers
    return Assessment("build")


def after_upstream(upstream: Iterable[str], assessments: Mapping[str, Assessment]) -> Assessment:
    """Returns what to do about one that needs a build, which must follow those of the `upstream` ones."""
    for name in upstream:
        action = assessments.get(name, Assessment("off")).action
        if action == "pause":
            return Assessment("pause", SetupError(f"it waits for {name}, which is paused"))
        if action in ("build", "wait"):
            return Assessment("wait")
    return Assessment("build")


def _holds_off_builds(state: ProjectionState, halt: Halt, now: float) -> bool:
    """Whether the halt forbids another build for now.

    A refusal would be found again, and cuts that keep being void must not keep the table scanned.
    """
    if halt.kind == "void" and state.voids >= _VOIDS_RETRIED_AT_ONCE:
        doublings = min(state.voids - _VOIDS_RETRIED_AT_ONCE, _MAX_DOUBLINGS)
        return now < halt.at + (_VOID_RETRY_SECONDS << doublings)
    return halt.kind == "refused"


def _gap_between_logs(state: ProjectionState, log: str) -> Gap:
    return Gap(
        f"gap: it followed {logs_not_in(state.log, log)}, but its source is now "
        f"{logs_not_in(log, state.log)}, and writes in between are in neither. "
        f"Run `tailrace rebuild {state.name}`"
    )
