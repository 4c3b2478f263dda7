"""`--delete-orphans`: deleting the children that a verify has just found with no parent.

No removal stands behind these deletes, only the user's word. So anything that could make sound children
look like orphans is a reason to refuse.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tailrace.admin.verify.audit import Audit
from tailrace.admin.verify.verdict import Verdict
from tailrace.app import App
from tailrace.backfill.multimap import DiskMultimap, keys_of
from tailrace.backfill.spill import Spill, open_spill
from tailrace.backfill.staged_rows import EXPECTED, StagedProjection
from tailrace.dynamo import actions
from tailrace.dynamo.actions import Action, Expression
from tailrace.errors import SetupError, Superseded, Transient
from tailrace.operators.cascade.derive import CHILDREN, Standing, has_any_parent
from tailrace.operators.cascade.purge import CHILDREN_AT_ONCE, Purge
from tailrace.operators.entries.links import Link
from tailrace.operators.entries.store import EntryStore
from tailrace.operators.protocols import PARTS
from tailrace.plan.definitions import changed_parts
from tailrace.plan.projections import CascadePlan, Plan
from tailrace.sources.log_ids import joint_id
from tailrace.state.generations import read_projection
from tailrace.state.keys import projection_key
from tailrace.state.projection_state import ProjectionState
from tailrace.state.real_tables import replaced_tables
from tailrace.state.table import StateTable
from tailrace.tasks import chunked


@dataclass
class OrphanOutcome:
    """What became of one cascade's orphans."""

    found: int
    taken: int = 0  # deleted or cleared
    error: str = ""  # why it refused, or stopped partway

    @property
    def spared(self) -> int:
        """Those that have moved or gone since they were found, or whose parent has appeared."""
        return 0 if self.error else self.found - self.taken


@dataclass
class _Found:
    """One cascade's orphans."""

    links: DiskMultimap  # by parent
    count: int = 0
    refusal: str = "its verify did not finish"  # until `judge` has had its say
    log: str = ""  # what the cascade followed when they were found


class Orphans:
    """Keeps on disk the orphans that one verify finds, until they are deleted."""

    def __init__(self, app: App, spill: Spill) -> None:
        self._app = app
        self._spill = spill
        self._found: dict[str, _Found] = {}  # by cascade

    def forget(self, name: str) -> None:
        """Drops what an earlier look has found."""
        self._found.pop(name, None)

    def add(self, name: str, child: Standing) -> None:
        if name not in self._found:
            self._found[name] = _Found(self._spill.multimap())
        self._found[name].links.add([(child.parent, child.link)])
        self._found[name].count += 1

    async def judge(self, audit: Audit, verdict: Verdict, log: str, *, by_key: bool) -> None:
        """Notes why these orphans must stay, if so, by how things stood at the verify and not at a repair."""
        cascade = audit.staged.projection
        found = self._found.get(cascade.name)
        if found and isinstance(cascade, CascadePlan):
            found.log = log
            found.refusal = _state_refusal(cascade, audit.staged.state, log)
            found.refusal = found.refusal or await self._data_refusal(cascade, audit, verdict, by_key)

    async def delete(self) -> dict[str, OrphanOutcome]:
        """Deletes or clears them, and returns how that went for each cascade that has any."""
        outcomes = {}
        for cascade in self._app.plan.cascades:
            if found := self._found.pop(cascade.name, None):
                outcomes[cascade.name] = outcome = OrphanOutcome(found.count, error=found.refusal)
                if not outcome.error:
                    await self._delete(cascade, found, outcome)
        return outcomes

    async def _data_refusal(self, cascade: CascadePlan, audit: Audit, verdict: Verdict, by_key: bool) -> str:
        parent = cascade.parent
        if not any(await audit.staged.over_slices(_has_parent, (PARTS,))):
            return (
                f"table {parent.table.name} holds no {parent.name} at all, so every child looks like an "
                "orphan; see that it is the right table, and that it is not still being filled"
            )
        if verdict.problem(self._app.settings.flood_rows):
            return "most of its items cannot be read as the models say; `tailrace check --live` shows why"
        if not by_key and not any(await audit.staged.over_slices(_has_child_with_parent, (EXPECTED,))):
            return (
                f"no {cascade.child.name} has a {parent.name}, which looks like a wrong `bind` or a wrong "
                "table; if they are orphans indeed, name them with --key"
            )
        return ""

    async def _delete(self, cascade: CascadePlan, found: _Found, outcome: OrphanOutcome) -> None:
        app = self._app
        activity = app.activity[cascade.name]
        before = activity.children_deleted + activity.children_cleared
        try:
            table = app.rate_limited(await app.state())
            state = await read_projection(table, cascade.name)
            outcome.error = _state_refusal(cascade, state, joint_id(await app.logs(cascade)))
            if not outcome.error and state.log != found.log:
                outcome.error = "a table or its stream has been replaced since they were found; verify again"
            if outcome.error:
                return
            purge = Purge(cascade, EntryStore(app.operator_context(cascade, state, table)))
            async for children in chunked(_by_parent(found.links), CHILDREN_AT_ONCE):
                await purge.of_all(children, _while_enabled(table, state))
        except Superseded:
            outcome.error = "it was disabled, dropped or rebuilt meanwhile; verify again"
        except (SetupError, Transient) as error:
            outcome.error = str(error)
        finally:
            outcome.taken = activity.children_deleted + activity.children_cleared - before


@contextmanager
def kept_orphans(app: App, wanted: bool = True) -> Iterator[Orphans | None]:
    """Gives a place for orphans that lasts as long as the block, if one is wanted."""
    if not wanted:
        yield None
        return
    with open_spill(app) as spill:
        yield Orphans(app, spill)


def cascades_set_off(plan: Plan, cascade: CascadePlan) -> list[CascadePlan]:
    """Returns the cascades that this one's deletes lead to, nearest first. In a tree it is among them."""
    reached: list[CascadePlan] = []
    waiting = [cascade]
    while waiting:
        first = waiting.pop(0)
        if not first.cleared:
            following = [one for one in plan.cascades if one.parent is first.child and one not in reached]
            reached += following
            waiting += following
    return reached


def _state_refusal(cascade: CascadePlan, state: ProjectionState, log: str) -> str:
    name = cascade.name
    if state.disabled:
        return f"it is disabled; `tailrace enable {name}` lets it delete again"
    if state.phase != "ready":
        return f"it has not been built; see what `tailrace check` says of it, and `tailrace rebuild {name}`"
    if state.schema_version != cascade.schema_version or changed_parts(state.built_from, cascade):
        return "it was built from other models than these, which may not mean the same children"
    if gap := replaced_tables(cascade, state):
        return str(gap)
    if state.log != log:
        return "a table or its stream has been replaced since it was built; `tailrace status` says more"
    if state.halt:
        return f"it is paused: {state.halt.reason}"
    return ""


async def _has_parent(staged: StagedProjection) -> bool:
    return await has_any_parent(staged.parts)


async def _has_child_with_parent(staged: StagedProjection) -> bool:
    async for row in staged.rows[CHILDREN].all_rows():
        child: Standing = await row.only_contribution()
        if child.has_parent:
            return True
    return False


async def _by_parent(links: DiskMultimap) -> AsyncIterator[Link]:
    async for parent in keys_of(links):
        async for link in links.stream(parent):
            yield link


def _while_enabled(table: StateTable, state: ProjectionState) -> Action:
    """Returns a guard by which `tailrace disable` stops these deletes as it does the workers'."""
    condition = Expression(
        "#generation = :g AND #phase = :ready AND NOT #disabled = :yes",
        g=state.generation,
        ready="ready",
        yes=True,
    )
    return actions.check(table.name, projection_key(state.name), condition)
