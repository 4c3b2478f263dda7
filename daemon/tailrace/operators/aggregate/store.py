"""Reading and writing aggregate rows or their shadows, each on condition that its revision is unchanged."""

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from tailrace.allowances import CacheSpace
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, TRANSACTION_BYTES, Action, Expression
from tailrace.dynamo.codec import ITEM_BYTES, item_size
from tailrace.dynamo.errors import ConditionFailed, ServiceError
from tailrace.dynamo.guarded import send_first
from tailrace.dynamo.sizing import SendFewer
from tailrace.errors import Damaged, Superseded
from tailrace.operators.aggregate.expiry_marks import ExpiryMarks
from tailrace.operators.aggregate.layout import AggregateLayout
from tailrace.operators.aggregate.row_cache import LARGEST_CACHED_BYTES, RowCache, RowTurns
from tailrace.operators.aggregate.row_state import RowState, with_less_retained, without_lists
from tailrace.plan.entities import REVISION, STAMP
from tailrace.plan.members import Top
from tailrace.plan.values import Key, Values
from tailrace.rows.content import EXPIRES
from tailrace.rows.expiry import with_time
from tailrace.settings import Settings
from tailrace.tasks import for_each


class Joint(NamedTuple):
    """A row to write, with conditional writes to the state table that happen with it or not at all."""

    row: RowState
    beside: Sequence[Action]
    pieces: int = 1  # how many of those could as well be sent with a later write of the row
    is_last: bool = True  # or else the row is decided again once this is written


class Outdated(Exception):
    """What a decision rested on has changed, so the row is read and decided again."""


Decide: TypeAlias = Callable[[Key, RowState], Awaitable[RowState | Joint | None]]
"""Given a row as it stands, returns the one to write, or None to leave it. Asked again after a conflict."""

_NAMES = {"revision": REVISION, "stamp": STAMP}
_UNWRITTEN = Expression("NOT #revision > :zero", _NAMES, zero=0)
# The bytes that a row is taken to have until one has been written.
_ROW_OF_SUMS = 1000
_ROW_OF_TOPS = 20_000
_FADING = 0.99  # of the largest row, with each write


class _Form(Enum):
    """How much of a row is written. One that DynamoDB refuses gives things up, so that no fold is skipped."""

    WHOLE = auto()
    WITHOUT_LISTS = auto()
    SUMS_ALONE = auto()  # without its key fields too


_PLAINER = {_Form.WHOLE: _Form.WITHOUT_LISTS, _Form.WITHOUT_LISTS: _Form.SUMS_ALONE}


class _Write(NamedTuple):
    """The write that turns one row from `before` into `after`."""

    key: Key
    fields: Values
    before: RowState
    after: RowState
    form: _Form
    action: Action
    size: int
    joint: Joint | None = None


class FoldStore:
    """The items that one view's rows are folded in, with a cache of those that this worker wrote last."""

    def __init__(self, layout: AggregateLayout, settings: Settings, cache_space: CacheSpace) -> None:
        self._layout = layout
        self._dynamo = layout.state_table.dynamo
        self._concurrency = settings.row_concurrency
        self._cache = RowCache(settings.cached_rows, cache_space)
        self._turns = RowTurns()
        self.marks = ExpiryMarks(layout)
        # Roughly the bytes of the largest row that it has written lately, as a guess at the next.
        self.largest_row = _ROW_OF_SUMS
        self._has_written = False
        if any(isinstance(aggregate, Top) for aggregate in layout.view.stream_aggregates):
            self.largest_row = _ROW_OF_TOPS
        self._absent = Expression("attribute_not_exists(#key)", {"key": layout.fold_table.key[0].name})
        self._removable = layout.removable
        stamp = "#stamp"
        if layout.shadowed:
            self._removable = ()  # a shadow's row is one attribute, which is replaced whole
            stamp = "#row.#stamp"
        # A row that someone deleted starts its revisions anew when a rebuild restores it.
        self._same_write = f"#revision = :revision AND {stamp}.#g = :g AND {stamp}.#e = :e"

    async def read(self, keys: Iterable[Key]) -> dict[Key, RowState]:
        """Returns every one of the rows, with an empty state for one that does not exist."""
        layout = self._layout
        wanted = list(keys)
        items = await reads.get_many(
            self._dynamo, layout.fold_table, [layout.fold_key(key) for key in wanted]
        )
        return {key: layout.decode_row(items.get(layout.fold_address(key))) for key in wanted}

    async def read_afresh(self, keys: list[Key]) -> dict[Key, RowState]:
        """Reads rows that something else has changed, and drops what the cache holds of them."""
        for key in keys:
            self._cache.forget(key)
        return await self.read(keys)

    async def recall(self, keys: Iterable[Key]) -> dict[Key, RowState]:
        """Returns the rows from the cache where it can, so they may be out of date."""
        cached = {key: self._cache.trusted(key) for key in keys}
        fresh = await self.read(key for key, row in cached.items() if row is None)
        return {key: row or fresh[key] for key, row in cached.items()}

    async def change(
        self, rows: Mapping[Key, RowState], fields: Mapping[Key, Values], decide: Decide, guard: Action | None
    ) -> dict[Key, RowState]:
        """Writes what `decide` makes of each row, and returns each as it then stood.

        Rows are updated one by one. They are created, or written jointly with other items, only under the
        guard, many in a transaction. One that has expired is left as it is.
        """
        settled: dict[Key, RowState] = {}
        pending = dict(rows)
        creations: list[_Write] = []
        joint: list[_Write] = []

        async def update(key: Key) -> None:
            async with self._turns.at(key):
                row = self._cache.newest(key, pending.pop(key))
                outcome = await self._update(key, row, fields[key], decide)
            if not isinstance(outcome, _Write):
                settled[key] = outcome
            elif outcome.joint:
                joint.append(outcome)
            else:
                creations.append(outcome)

        while pending:
            await for_each(pending, update, self._concurrency)
            for transaction in actions.transactions(creations, lambda write: write.action):
                await self._create(transaction, guard, settled, pending)
            for transaction in self._joint_transactions(joint):
                await self._send_jointly(transaction, guard, settled, pending)
            creations.clear()
            joint.clear()
        return settled

    def check(self, key: Key, row: RowState) -> Action:
        """Returns the check that a row still stands as it was read."""
        return actions.check(self._layout.fold_table.name, self._layout.fold_key(key), self._unchanged(row))

    def _joint_transactions(self, writes: list[_Write]) -> Iterator[list[_Write]]:
        """Yields groups that each fit one transaction beside a guard, as the state table has room by then."""
        group: list[_Write] = []
        count = pieces = size = 0
        for write in writes:
            assert write.joint
            its_count = 1 + len(write.joint.beside)
            has_room = pieces + write.joint.pieces <= self._dynamo.room(self._layout.state_table.name)
            fits = count + its_count < TRANSACTION_ACTIONS and size + write.size <= TRANSACTION_BYTES
            if group and not (has_room and fits):
                yield group
                group = []
                count = pieces = size = 0
            group.append(write)
            count += its_count
            pieces += write.joint.pieces
            size += write.size
        if group:
            yield group

    async def _send_jointly(
        self,
        writes: list[_Write],
        guard: Action | None,
        settled: dict[Key, RowState],
        pending: dict[Key, RowState],
    ) -> None:
        """Sends one transaction, and moves each row to `settled`, or to `pending` to be decided again."""
        if guard is None:
            raise Superseded("the row is gone")
        owned = [(write, action) for write in writes for action in (write.action, *_joint(write).beside)]
        pieces = sum(_joint(write).pieces for write in writes)
        try:
            sent = [guard, *(action for _, action in owned)]
            await self._dynamo.transact_rows(self._layout.state_table.name, pieces, sent)
        except SendFewer:
            pending.update({write.key: write.before for write in writes})
        except ConditionFailed as failed:
            if 0 in failed.items:
                raise Superseded("this generation no longer writes rows") from None
            conflicts = list(dict.fromkeys(owned[index - 1][0].key for index in failed.items))
            if others := [write for write in writes if write.key not in conflicts]:
                await self._send_jointly(others, guard, settled, pending)
            pending.update(await self.read_afresh(conflicts))
        except ServiceError as error:
            for retry in self._after_refusal(writes, error):
                await self._send_jointly([retry], guard, settled, pending)
        else:
            for write in writes:
                outcomes = settled if _joint(write).is_last else pending
                outcomes[write.key] = self._written(write)

    async def _create(
        self,
        writes: list[_Write],
        guard: Action | None,
        settled: dict[Key, RowState],
        pending: dict[Key, RowState],
    ) -> None:
        """Creates rows, and moves each to `settled`, or after a conflict back to `pending`."""
        if guard is None:
            raise Superseded("the row is gone")
        table = self._layout.fold_table.name
        try:
            while writes:
                sent = await send_first(self._dynamo, table, guard, [write.action for write in writes])
                settled.update({write.key: self._written(write) for write in writes[:sent]})
                writes = writes[sent:]
        except ConditionFailed as failed:
            pending.update(self._after_conflict(writes, failed))
        except ServiceError as error:
            for retry in self._after_refusal(writes, error):
                await self._create([retry], guard, settled, pending)

    async def _update(self, key: Key, row: RowState, fields: Values, decide: Decide) -> RowState | _Write:
        """Returns the row as it then stood, or an unsent write that needs the guard."""
        expiry = self._layout.expiry
        time = await expiry.time(key) if self._layout.view.expiry else None
        fields = with_time(fields, time)
        while not expiry.has_passed(time):
            try:
                after = await decide(key, row)
                if after and time and not row.revision:
                    after = await self._with_mark(key, time, row, after)
            except Outdated:
                row = (await self.read_afresh([key]))[key]
                continue
            except Damaged:
                if expiry.is_near(time):
                    break  # it only lacks the changes that have passed it by
                latest = (await self.read_afresh([key]))[key]
                if latest.revision == row.revision:
                    raise
                row = latest  # the effects may follow some that were written after the row was read
                continue
            if after is None or expiry.has_passed(time):
                break
            if isinstance(after, Joint):
                return self._prepare(key, fields, row, after.row, _Form.WHOLE)._replace(joint=after)
            write = self._prepare(key, fields, row, after, _Form.WHOLE)
            if not row.revision:
                return write
            try:
                return await self._send(write)
            except ConditionFailed as failed:
                row = self._layout.decode_row(failed.items[0])
                self._cache.forget_if_ahead(key, row)
        return row

    async def _with_mark(self, key: Key, time: int, before: RowState, after: RowState | Joint) -> Joint:
        """Returns the creation of a row that expires, with the write of its mark."""
        joint = after if isinstance(after, Joint) else Joint(after, ())
        if self._layout.shadowed:
            mark = self.marks.mark(key, time)  # only a sweep deletes a shadow, and that fences the lanes
        else:
            mark, was_marked = await self.marks.claim(key, time)
            if was_marked and (await self.read([key]))[key].revision != before.revision:
                raise Outdated
        return joint._replace(beside=[*joint.beside, mark])

    async def _send(self, write: _Write) -> RowState:
        while True:
            try:
                await self._dynamo.write(write.action)
            except ServiceError as error:
                write = self._plainer(write, error)
            else:
                return self._written(write)

    def _after_conflict(self, writes: list[_Write], failed: ConditionFailed) -> dict[Key, RowState]:
        """Returns the rows of a failed creation as they stand, to be decided again."""
        if 0 in failed.items:
            raise Superseded("this generation no longer creates rows") from None
        rows = {}
        for index, write in enumerate(writes, 1):
            if index in failed.items:
                rows[write.key] = self._layout.decode_row(failed.items[index])
            else:
                rows[write.key] = write.before
        return rows

    def _after_refusal(self, writes: list[_Write], error: ServiceError) -> list[_Write]:
        """Returns the writes to send one at a time, in place of a transaction that DynamoDB refused."""
        if len(writes) == 1:
            return [self._plainer(writes[0], error)]
        if not error.refuses_item:
            raise error
        return writes

    def _plainer(self, write: _Write, error: ServiceError) -> _Write:
        """Returns the next form of a refused write, or raises the error if there is none.

        Not every refusal can be foreseen: others' attributes count towards the size, and the table may have
        indexes that are not declared.
        """
        if not error.refuses_item or write.form not in _PLAINER:
            raise error
        after = without_lists(write.after)
        plainer = self._prepare(write.key, write.fields, write.before, after, _PLAINER[write.form])
        return plainer._replace(joint=write.joint)

    def _prepare(self, key: Key, fields: Values, before: RowState, after: RowState, form: _Form) -> _Write:
        """Returns the write of the row, less whatever would make it too big for an item."""
        layout = self._layout
        address = layout.fold_key(key)
        if form is _Form.SUMS_ALONE:
            item = layout.encode_row(key, with_time({}, fields.get(EXPIRES)), after)
        else:
            item = layout.encode_row(key, fields, after)
        change = actions.assignment(item, self._removable)
        action = actions.update(layout.fold_table.name, address, change, self._unchanged(before))
        size = actions.weigh(action)
        if size > ITEM_BYTES and item_size(item | address) > ITEM_BYTES:
            if not after.too_big:
                return self._prepare(key, fields, before, without_lists(after), _Form.WITHOUT_LISTS)
            if any(after.retained.tops.values()):
                return self._prepare(key, fields, before, with_less_retained(after), form)
        return _Write(key, fields, before, after, form, action, size)

    def _unchanged(self, row: RowState) -> Expression:
        if not row.exists:
            return self._absent
        if not row.revision:
            return _UNWRITTEN
        if not row.generation:
            return Expression("#revision = :revision", _NAMES, revision=row.revision)
        return Expression(self._same_write, _NAMES, revision=row.revision, g=row.generation, e=row.epoch)

    def _written(self, write: _Write) -> RowState:
        if self._has_written:
            self.largest_row = max(write.size, int(self.largest_row * _FADING))
        else:
            self.largest_row = write.size
            self._has_written = True
        if write.size <= LARGEST_CACHED_BYTES:
            self._cache.remember(write.key, write.after, write.size)
        else:
            self._cache.forget(write.key)
        return write.after


def _joint(write: _Write) -> Joint:
    assert write.joint
    return write.joint
