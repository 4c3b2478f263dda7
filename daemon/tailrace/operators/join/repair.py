"""Writing one pair's row outside a fan-out: after something else changed it, or for its dead letter.

Such a write checks both entries. Whichever changes later is followed by a fan-out, so it needs no cursor.
"""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action, Expression
from tailrace.dynamo.codec import decode
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import Superseded
from tailrace.operators.entries.store import Entry
from tailrace.operators.entries.transactions import GuardedCommit
from tailrace.operators.join.pairs import JoinRows, Pair, pair_named_on, revision_for
from tailrace.operators.protocols import LetterStays
from tailrace.operators.view_rows import EFFECT_WEIGHT, without
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import STAMP
from tailrace.plan.values import Item, Key, same
from tailrace.rows import obstacles
from tailrace.rows.damage import item_of
from tailrace.rows.stamps import another_deployment, epoch_of, revision_of, visible
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.fence import Fence
from tailrace.state.generations import while_ready
from tailrace.tasks import batched, for_each

_ROWS_AT_ONCE = 50


class _Suspect(NamedTuple):
    """A row that may not be as its pair gives it."""

    key: Key
    pair: str
    overwritten: bool = False  # the log shows that a copy with no stamp replaced it
    # Where it looks like a write of ours, and may be an old one that was put back.
    revision: int | None = None


class JoinDamage:
    """The rows of one batch that something else may have changed. A log does not say who wrote a row."""

    def __init__(self, rows: JoinRows) -> None:
        self._rows = rows
        self._suspects: dict[_Suspect, None] = {}

    def see(self, record: LogRecord) -> int:
        """Returns roughly the bytes that this keeps in memory."""
        layout = self._rows.layout
        view = layout.view
        if not (layout.watched and record.old and record.table == view.table.declared):
            return 0
        if not view.key.fits(record.key):
            return 0
        before = item_of(record.old)
        after = item_of(record.new)
        if epoch_of(before) != layout.state_table.epoch or (after and _shows(self._rows, after, before)):
            return 0
        suspect = _Suspect(
            record.key, pair_named_on(before), overwritten=bool(after) and epoch_of(after) is None
        )
        if _looks_like_ours(before, after):
            suspect = suspect._replace(revision=revision_of(after))
        self._suspects[suspect] = None
        return 2 * EFFECT_WEIGHT

    async def repair(self, fence: Fence) -> None:
        rows = self._rows

        async def restore(suspect: _Suspect) -> None:
            if reason := await _restore(rows, suspect, fence.guard):
                await fence.file([rows.letter(suspect.pair, suspect.key, reason)])

        for suspects in batched(self._suspects, _ROWS_AT_ONCE):
            found = await rows.store.read([key for one in suspects for key in rows.entry_keys(one.pair)])
            doubtful = [one for one in suspects if _is_in_doubt(rows, one, found)]
            await for_each(doubtful, restore, rows.context.settings.write_concurrency)


class JoinRedriver:
    """Writes a row that another item stood in the way of, or that DynamoDB refused."""

    def __init__(self, rows: JoinRows) -> None:
        self._rows = rows

    async def redrive(
        self, letter: DeadLetterRecord, failed: LogRecord, current: LogRecord, force: bool
    ) -> None:
        context = self._rows.context
        suspect = _Suspect(failed.key, pair_named_on(msgspec.json.decode(failed.new)))
        try:
            reason = await _restore(self._rows, suspect, while_ready(context.table, context.state))
        except Superseded:
            reason = "its projection is being built; try again afterwards"
        if reason:
            raise LetterStays(reason)


async def _restore(rows: JoinRows, suspect: _Suspect, guard: Action) -> str:
    """Makes the row as its pair gives it, or returns why that cannot be done."""
    layout = rows.layout
    table = rows.view.table.name
    commit = GuardedCommit(rows.context.table.dynamo, guard)
    while await layout.expiry.kept([suspect.key]):
        pair, checks = await _as_it_stands(rows, suspect)
        if pair.fault:
            return pair.fault
        if pair.row is None and not suspect.overwritten:
            break
        found = await reads.get(commit.dynamo, table, layout.row_key(suspect.key))
        epoch = epoch_of(found or {})
        if epoch not in (None, layout.state_table.epoch):
            raise another_deployment(rows.view.name)
        is_unstamped = found is not None and epoch is None
        if found and is_unstamped and (not suspect.overwritten or layout.others_attributes(found)):
            return obstacles.FOREIGN_ITEM if pair.row else ""
        if pair.row and not (found and _shows(rows, found, pair.row)):
            write = actions.put(
                table, layout.others_attributes(found or {}) | pair.row, _as_read(rows, found)
            )
        elif is_unstamped:
            write = actions.delete(table, layout.row_key(suspect.key), _as_read(rows, found))
        else:
            break
        try:
            if not await commit.send(table, 1, [*checks, write]):
                break
        except ServiceError as error:
            if not error.refuses_item:
                raise
            return obstacles.refused(error)
    return ""


async def _as_it_stands(rows: JoinRows, suspect: _Suspect) -> tuple[Pair, list[Action]]:
    """Returns the pair by its entries, and the checks that they are unchanged. If gone, it has no row."""
    gone = Pair(suspect.pair, suspect.key)
    keys = rows.entry_keys(suspect.pair)
    entries = await rows.store.read(keys)
    if len(entries) < len(rows.halves):
        return gone, []
    left, right = (side.of_entry(entries[key]) for side, key in zip(rows.halves.values(), keys, strict=True))
    if left.is_leaving or right.is_leaving:
        return gone, []
    (pair,) = await rows.pairs(left, [right])
    if pair.key != suspect.key:
        return gone, []
    return pair, [rows.unchanged(left), rows.unchanged(right)]


def _looks_like_ours(before: Item, after: Item) -> bool:
    same_pair = after.get(STAMP) == before[STAMP]
    return same_pair and revision_of(after) != revision_of(before)


def _is_in_doubt(rows: JoinRows, suspect: _Suspect, found: Mapping[Key, Entry]) -> bool:
    """Most changes are our own: the lack of an entry shows a delete to be, and the revision a write."""
    entries = [found[key] for key in rows.entry_keys(suspect.pair) if key in found]
    if len(entries) < len(rows.halves):
        return suspect.overwritten
    return suspect.revision != revision_for(*entries)


def _shows(rows: JoinRows, item: Item, row: Item) -> bool:
    """Whether an item is that row, whatever attributes others have added to either."""
    if epoch_of(item) != epoch_of(row) or pair_named_on(item) != pair_named_on(row):
        return False
    others = rows.layout.others_attributes(item | row)
    return same(without(visible(item), others), without(visible(row), others))


def _as_read(rows: JoinRows, found: Item | None) -> Expression:
    if found is None:
        return Expression("attribute_not_exists(#key)", {"key": rows.view.key.attributes[0]})
    if epoch_of(found):
        return rows.layout.still_there
    names = {"key": rows.view.key.attributes[0], "stamp": STAMP}
    if STAMP in found:  # though it is none of ours
        return Expression("#stamp = :found", names, found=decode(found[STAMP]))
    return Expression("attribute_exists(#key) AND attribute_not_exists(#stamp)", names)
