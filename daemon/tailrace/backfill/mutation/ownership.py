"""The rules for changing an item that has the shape of a row. The client leaves no stamp to go by."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from tailrace.backfill.mutation.corrections import Correction
from tailrace.backfill.mutation.definitions import NotAllowed, mutation_footprint
from tailrace.backfill.mutation.shapes import is_left_by
from tailrace.backfill.refusals.ownership import RowChanges
from tailrace.dynamo.codec import decode
from tailrace.operators.mutation.rows import MutationRows, counts_removals
from tailrace.plan.entities import STAMP
from tailrace.plan.values import Item, Key
from tailrace.rows.examples import Examples
from tailrace.state.fleet import read_fleet
from tailrace.state.footprints import Footprint
from tailrace.state.mutation_records import CHECKING, MutationFootprint, MutationRecord, read_all_dropped
from tailrace.state.stored_tables import may_share_table
from tailrace.state.table import StateTable
from tailrace.text import FOR_EXAMPLE


class Approval(Enum):
    """What a person must run before an item is changed."""

    REBUILD = auto()  # `tailrace rebuild`
    ADOPT = auto()  # the same with `--adopt`, which approves of both


@dataclass(frozen=True)
class MutationBuildOptions:
    """What the person who started a build has allowed."""

    adopt: bool = False
    reset: bool = False
    by_command: bool = True  # false if a worker builds by itself


@dataclass(frozen=True)
class RetainedFootprints:
    """The footprints under which views, dropped ones too, have left what the table cannot give back."""

    by_client: Sequence[MutationFootprint] = ()
    by_daemon: Sequence[Footprint] = ()


async def read_retained_footprints(table: StateTable) -> RetainedFootprints:
    fleet = await read_fleet(table)
    dropped = await read_all_dropped(table)
    by_client = [footprint for footprint in dropped if footprint.keeps_history or footprint.retained]
    by_daemon = []
    for state in fleet.projections.values():
        for footprint in (state.rows, *state.abandoned):
            if footprint and footprint.remembers:
                by_daemon.append(footprint)
    return RetainedFootprints(by_client, by_daemon)


@dataclass(frozen=True)
class OwnershipRules:
    """Says which items a build may change, by what the state table held when the build began."""

    rows: MutationRows
    previous: MutationRecord | None  # of the last build
    retained: RetainedFootprints
    options: MutationBuildOptions

    @cached_property
    def _footprint(self) -> MutationFootprint:
        return mutation_footprint(self.rows)

    @cached_property
    def _checked_footprints(self) -> list[MutationFootprint]:
        """Those in the view's table under which a build has found the items to be the client's."""
        previous = self.previous
        if previous is None or previous.unused:
            return []
        footprints = list(previous.former)
        if previous.phase != CHECKING:
            footprints.append(previous.footprint)
        return [footprint for footprint in footprints if may_share_table(footprint, self._footprint)]

    @cached_property
    def _key_is_checked(self) -> bool:
        return any(footprint.key == self._footprint.key for footprint in self._checked_footprints)

    def missing_approval(self, key: Key, item: Item | None, correction: Correction) -> Approval | None:
        """Returns the approval that the correction needs and the build lacks, if any."""
        rows = self.rows
        if self.options.adopt or item is None or not self._overwrites(correction):
            return None
        if self._key_is_checked or any(is_left_by(one, key, item) for one in self._checked_footprints):
            if correction.deletes and rows.is_bare(item):
                return Approval.ADOPT
            return None
        if self._is_retained(key, item, correction.replaced):
            if self.options.reset and not rows.is_bare(item):
                return None
            return Approval.ADOPT
        if STAMP in item and not rows.is_embedded:
            return None
        if rows.view.copy:
            return Approval.ADOPT
        if self.options.by_command or correction.replaced <= self._counted_downwards(item):
            return None
        return Approval.REBUILD

    def holds_unexplained_sum(self, key: Key, item: Item) -> bool:
        """Returns whether the item has a sum of events that no footprint accounts for.

        Clients of this release move such a sum only under a record, so the first release may have.
        """
        names = [name for name in self.rows.event_sums if "N" in item.get(name, {}) and decode(item[name])]
        return any(not self._is_retained(key, item, {name}) for name in names)

    def _overwrites(self, correction: Correction) -> bool:
        if self.rows.view.copy:
            return correction.changes_values
        return bool(correction.replaced)

    def _counted_downwards(self, item: Item) -> set[str]:
        """Returns the counts of removals that the first release left negative. A build turns them round."""
        counts = [member.attribute for member in self.rows.members if counts_removals(member)]
        return {name for name in counts if item.get(name, {}).get("N", "").startswith("-")}

    def _is_retained(self, key: Key, item: Item, attributes: Collection[str]) -> bool:
        """Returns whether some view has left the item as history, or a lifetime value in the attributes."""
        for dropped in self.retained.by_client:
            retains = dropped.keeps_history or any(name in attributes for name in dropped.retained)
            if retains and may_share_table(dropped, self._footprint) and is_left_by(dropped, key, item):
                return True
        if STAMP not in item:
            return False
        for streamed in self.retained.by_daemon:
            retains = streamed.keeps_rows or any(name in attributes for name in streamed.retaining)
            shape = streamed.shape(self.rows.view.table)
            if retains and may_share_table(streamed, self._footprint) and shape and shape.fits(key):
                return True
        return False

    def unexplained_sums_refusal(self, found: Examples) -> NotAllowed:
        name = self.rows.view.name
        return NotAllowed(
            f"the state table has no record of {', '.join(self.rows.event_sums)} on {found.rows}. tailrace "
            "0.1.0 added up wrongly a sum whose `on=` lacks created, and the table cannot give it back. "
            f"Start it again with `tailrace rebuild {name} --reset`, or if you know it to be right, keep it "
            f"with `tailrace rebuild {name} --adopt`.{FOR_EXAMPLE}{', '.join(found.keys)}"
        )

    def refusal(self, approval: Approval, found: Examples, changes: RowChanges | None = None) -> NotAllowed:
        """Returns the error for rows that lack an approval. Give `changes` while nothing has been written."""
        name = self.rows.view.name
        in_doubt = f"in doubt: {', '.join(found.keys)}"
        if approval is Approval.REBUILD:
            return NotAllowed(
                f"{found.rows} with its members held values that the table does not give, and the "
                f"application may have written them. Compare them with `tailrace verify {name}`, and replace "
                f"them with `tailrace rebuild {name}`.{FOR_EXAMPLE}{in_doubt}"
            )
        problem = f"it would delete or overwrite {found.rows} that tailrace may not have written"
        examples = [in_doubt]
        if self.retained.by_client or self.retained.by_daemon:
            problem += ", or that another view has retained"
        if changes:
            problem += f". Nothing was changed. {changes.if_adopted}"
            examples += changes.examples
        way_out = "move them"
        if not self._key_is_checked:  # a new key would clear the rows at one that was built
            way_out += " or change the view's key"
        command = f"tailrace rebuild {name} --adopt"
        if self.options.reset:
            command += " --reset"
        return NotAllowed(
            f"{problem}. If they are the application's own, {way_out}. If they are derived, compare "
            f"them with `tailrace verify {name}`, and take them over with `{command}`."
            f"{FOR_EXAMPLE}{'; '.join(examples)}"
        )
