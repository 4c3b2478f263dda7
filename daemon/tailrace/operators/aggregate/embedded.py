"""Embedded rows: derived fields that are published on the application's own item, their owner."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Expression
from tailrace.dynamo.errors import ConditionFailed
from tailrace.dynamo.images import Image, images_of
from tailrace.operators.aggregate.locate import AggregateLocator
from tailrace.operators.aggregate.row_state import RowState
from tailrace.operators.aggregate.rows import NEVER_PUBLISHED, Shown
from tailrace.operators.aggregate.shadowed import ShadowedRows
from tailrace.operators.protocols import LetterStays, OperatorContext
from tailrace.operators.view_rows import EFFECT_WEIGHT
from tailrace.plan.changes import LogRecord
from tailrace.plan.entities import REVISION, STAMP, TOO_BIG
from tailrace.plan.members import attributes_of
from tailrace.plan.projections import ViewPlan
from tailrace.plan.values import Item, Key, Values, digest
from tailrace.rows.source_items import usable
from tailrace.rows.stamps import ROW_FORMAT, Stamp, bookkeeping, revision_of
from tailrace.state.dead_letters import DeadLetterRecord
from tailrace.state.failures import RecordFailure
from tailrace.state.generations import read_projection
from tailrace.state.lane_context import LaneContext
from tailrace.state.table import ahead_of_state

_VIEW_STAMP_LENGTH = 8
_OWNER_STAMP_LENGTH = 16


class EmbeddedRows(ShadowedRows):
    """Rows of `Storage.EMBEDDED`. The application may overwrite an owner at any time."""

    def __init__(self, view: ViewPlan, context: OperatorContext) -> None:
        super().__init__(view, context)
        self._attributes = attributes_of(view.stream_aggregates)
        self._view_stamp = ""
        if view.rows.tag:
            # A change of tag can give an owner to another entity, and so to another view.
            self._view_stamp = digest(view.name)[:_VIEW_STAMP_LENGTH]

    def locator(self) -> AggregateLocator:
        return _OwnerLocator(self)

    def watcher(self, lane: LaneContext) -> "_OwnerWatcher":
        return _OwnerWatcher(self, lane)

    async def unblock(self, letter: DeadLetterRecord, failed: LogRecord) -> None:
        raise LetterStays(letter.reason)  # no item can stand in an owner's way

    def published_revision(self, key: Key, item: Item) -> int:
        """Returns the revision that an owner shows. One copied from another owner does not count."""
        stamp = item.get(STAMP, {}).get("M", {})  # undecoded, for speed: see `Stamp` for the names
        of_this_view = stamp.get("n") in (None, {"S": self._view_stamp})
        if of_this_view and stamp.get("k") == {"S": self._owner_stamp(key)}:
            return revision_of(item)
        return NEVER_PUBLISHED

    def owners_of(self, record: LogRecord) -> tuple[Image | None, Image | None]:
        old, new = images_of(self.view.rows, record)
        return usable(old), usable(new)

    def needs_publishing(self, old: Image | None, new: Image | None) -> bool:
        """Whether an owner was created, lacks some of its derived fields, or had them changed by another."""
        if new is None:
            return False
        if old is None:
            return True
        revision = self.published_revision(new.key, new.item)
        if revision > self.published_revision(old.key, old.item):
            return False
        changed = any(
            old.item.get(name) != new.item.get(name) for name in (STAMP, REVISION, *self._attributes)
        )
        partial = "p" in new.item.get(STAMP, {}).get("M", {})
        return changed or revision == NEVER_PUBLISHED or partial

    async def publish(
        self, rows: Mapping[Key, RowState], fields: Mapping[Key, Values], adopted: Collection[Key] = ()
    ) -> list[RecordFailure]:
        return await super().publish(await self._with_swept_revision(dict(rows)), fields, adopted)

    async def _with_swept_revision(self, rows: dict[Key, RowState]) -> dict[Key, RowState]:
        """Gives each row that has no shadow a revision above every swept shadow, and below any to come."""
        absent = [key for key, row in rows.items() if not row.exists]
        swept = 0
        while absent:
            before = swept
            swept = await self._swept_revision()
            if swept == before:
                return rows | {key: replace(rows[key], revision=swept) for key in absent}
            rows |= await self.store.read(absent)
            absent = [key for key in absent if not rows[key].exists]
        return rows

    async def _swept_revision(self) -> int:
        state = await read_projection(self.context.table, self.view.name)
        return state.swept_revision

    async def _write(self, key: Key, row: RowState, form: Shown, content: Item | None, adopt: bool) -> Shown:
        """With no content, takes the last values off the owner, since they would be stale."""
        table = self.context.table
        partial = content is None or TOO_BIG in content
        stamp = Stamp(
            ROW_FORMAT, table.epoch, owner=self._owner_stamp(key), view=self._view_stamp, partial=partial
        )
        stale = dict.fromkeys([*self.layout.removable, *self._attributes])
        change = actions.assignment((content or {}) | bookkeeping(stamp, row.revision), stale)
        condition = self._owner_with_nothing_newer(key, row.revision)
        try:
            await table.dynamo.write(
                actions.update(self.view.table.name, self.layout.row_key(key), change, condition)
            )
        except ConditionFailed as failed:
            published = self.published_revision(key, failed.items[0] or {})
            if published <= row.revision:
                return Shown.WHOLE  # there is no owner to show it
            shadow = await reads.get(table.dynamo, table.name, self.layout.fold_key(key))
            if published > max(revision_of(shadow or {}), await self._swept_revision()):
                raise ahead_of_state(self.view.name) from None
            return Shown.OVERTAKEN
        return form

    def _owner_with_nothing_newer(self, key: Key, revision: int) -> Expression:
        owner = self.view.rows
        tags = {f"tag{place}": value for place, value in enumerate(owner.tag_values)}
        if owner.tag:
            attribute = owner.tag[0]
            is_owner = f"#owner IN (:{', :'.join(tags)})"
        else:
            attribute = self.view.key.attributes[0]
            is_owner = "attribute_exists(#owner)"
        of_this_view = "(attribute_not_exists(#stamp.#n) OR #stamp.#n = :view)"
        return Expression(
            f"{is_owner} AND NOT (#stamp.#k = :ours AND {of_this_view} AND #rev > :rev)",
            {"owner": attribute, "stamp": STAMP, "rev": REVISION},
            ours=self._owner_stamp(key),
            view=self._view_stamp,
            rev=revision,
            **tags,
        )

    def _owner_stamp(self, key: Key) -> str:
        return digest(self.context.table.epoch, *key)[:_OWNER_STAMP_LENGTH]


class _OwnerWatcher:
    """Publishes again on the owners that the application wrote, and notes those that it deleted."""

    def __init__(self, rows: EmbeddedRows, lane: LaneContext) -> None:
        self._rows = rows
        self._lane = lane
        self._written: dict[Key, Values] = {}  # with no key fields, since an owner has its own
        self._removed: dict[Key, None] = {}

    def see(self, record: LogRecord, is_source: bool) -> int:
        old, new = self._rows.owners_of(record)
        if self._rows.needs_publishing(old, new):
            self._written[record.key] = {}
        elif old is not None and new is None:
            self._removed[record.key] = None
        else:
            return 0
        return EFFECT_WEIGHT

    async def before_folds(self) -> None:
        pass

    async def after_folds(self) -> None:
        rows = self._rows

        async def publish(keys: list[Key]) -> None:
            shadows = await rows.store.read(keys)
            await self._lane.fence.file(await rows.publish(shadows, self._written))

        async def list_if_empty(keys: list[Key]) -> None:
            await rows.list_if_empty(await rows.store.read(keys))

        await rows.in_groups(self._written, self._lane, publish)
        await rows.in_groups(self._removed, self._lane, list_if_empty)


class _OwnerLocator(AggregateLocator):
    """Finds owners and their shadows."""

    def __init__(self, rows: EmbeddedRows) -> None:
        super().__init__(rows.layout, rows.context)
        self._rows = rows

    def disturbed_by(self, record: LogRecord) -> list[Key]:
        old, new = self._rows.owners_of(record)
        removed = old is not None and new is None
        if removed or self._rows.needs_publishing(old, new):
            return [record.key]
        return []

    def _is_foreign_without_stamp(self, item: Item) -> bool:
        # The application may write back the derived fields that it has read.
        return self._holds_others_attributes(item) or self._holds_new_attributes(item)
