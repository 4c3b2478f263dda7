"""Forgetting the client's part of a view, and removing its rows. They have no stamp, so their shape tells."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from tailrace.app import App
from tailrace.backfill.multimap import DiskMultimap
from tailrace.backfill.mutation.definitions import mutation_footprint
from tailrace.backfill.mutation.shapes import holds_nothing_else, is_left_by
from tailrace.dynamo import actions, reads
from tailrace.dynamo.actions import Action
from tailrace.dynamo.edits import Edit
from tailrace.dynamo.reads import ScanPage
from tailrace.dynamo.tables import describe_table
from tailrace.operators.mutation.rows import kept_by_client
from tailrace.plan.entities import BOOKKEEPING_PREFIX, STAMP, TablePlan
from tailrace.plan.values import Item, Key
from tailrace.rows.examples import Examples
from tailrace.rows.purging import Purge, Receive, RowFinder
from tailrace.state.anchors import anchor_from, remove_anchors
from tailrace.state.footprints import Footprint
from tailrace.state.keys import anchor_prefix, mutation_record_key
from tailrace.state.mutation_records import (
    CHECKING,
    MutationFootprint,
    MutationRecord,
    forget_records,
    read_dropped,
    read_records,
    store_dropped,
)
from tailrace.state.notices import wait_for_clients
from tailrace.state.stored_tables import may_share_table
from tailrace.state.table import ABSENT


@dataclass(frozen=True, kw_only=True)
class ClientPart:
    """All that clients have written for one view, under any of its definitions."""

    name: str
    finder: RowFinder
    record: MutationRecord | None
    footprints: Sequence[MutationFootprint]  # where clients have written
    # Derived fields that no build has checked. The application may have written those values.
    unchecked: Sequence[MutationFootprint]
    of_other_views: Sequence[MutationFootprint]

    @property
    def exists(self) -> bool:
        return bool(self.footprints or self.unchecked)

    async def retained(self, purge: bool) -> Examples:
        """Returns the rows whose retained values a drop would lose.

        The values of absent owners go with the record, even where the rows stay.
        """
        found = Examples()
        for footprint in self.footprints:
            if purge and (footprint.retained or footprint.keeps_history):
                await self._find_retaining_rows(footprint, found)
            if footprint.is_embedded and footprint.retained:
                found.count += await self._count_retaining_anchors(footprint)
        return found

    async def forget(self) -> None:
        """Removes the record and the anchors. Clients whose models lack the view may then write."""
        table = self.finder.state
        if self.footprints:
            await store_dropped(table, self.name, self.footprints)  # for a later purge
        await forget_records(table, [self.name])
        if self.record:
            await wait_for_clients(table)
        await remove_anchors(table, self.name)

    async def remove(self, purge: Purge, streamed: Sequence[Footprint], counted: DiskMultimap) -> None:
        """Removes the client's rows and members, and the `streamed` members on those rows too.

        It counts each row in `purge`, and adds its table and key to `counted`.
        """
        table = self.finder.state
        still_dropped = None  # as for a dry run
        if purge.guard:
            still_dropped = actions.check(table.name, mutation_record_key(self.name), ABSENT)
        sender = Purge(self.finder, still_dropped)
        by_daemon: set[str] = set()
        for stream_footprint in streamed:
            by_daemon.update(stream_footprint.attributes)

        async def receive(
            footprint: MutationFootprint, layout: TablePlan, items: list[tuple[Key, Item]]
        ) -> None:
            writes = []
            for key, item in items:
                address = (layout.name, *key)
                if address in counted:
                    continue
                if self._is_ours(footprint, layout, key, item):
                    writes.append(_removal(purge, footprint, by_daemon, layout, key, item))
                elif streamed and STAMP in item:
                    continue  # the daemon's purge goes by the stamp
                else:
                    purge.unknown.add(layout, key)
                counted.add([(address, None)])
            await sender.send(writes)

        for footprint in (*self.footprints, *self.unchecked):
            await self._scan(footprint, partial(receive, footprint))
        if purge.guard:
            await store_dropped(table, self.name, ())

    def _is_ours(self, footprint: MutationFootprint, layout: TablePlan, key: Key, item: Item) -> bool:
        """Returns whether the item has the footprint's shape, and nothing says that it is another's."""
        if footprint in self.unchecked or not _has_shape(footprint, key, item):
            return False
        if STAMP in item and not self.finder.is_surely_ours(footprint, layout, key, item):
            return False
        rivals = [other for other in self.of_other_views if may_share_table(other, footprint)]
        return not any(_has_shape(other, key, item) for other in rivals)

    async def _scan(self, footprint: MutationFootprint, receive: Receive) -> None:
        """Passes on the items that fit the footprint's key, and of owners those that hold a member."""
        dynamo = self.finder.state.dynamo
        layout = footprint.key.layout(self.finder.table_of(footprint))
        if await describe_table(dynamo, layout.name) is None:
            return
        shape = footprint.key.shape()

        async def pass_on(page: ScanPage) -> None:
            items = [(key, msgspec.json.decode(raw)) for key, raw in page if shape.fits(key)]
            if footprint.is_embedded:
                items = [(key, item) for key, item in items if is_left_by(footprint, key, item)]
            await receive(layout, items)

        await reads.scan(dynamo, layout, self.finder.segments, pass_on)

    async def _find_retaining_rows(self, footprint: MutationFootprint, found: Examples) -> None:
        async def receive(layout: TablePlan, items: list[tuple[Key, Item]]) -> None:
            for key, item in items:
                retains = footprint.keeps_history or any(name in item for name in footprint.retained)
                if retains and self._is_ours(footprint, layout, key, item):
                    found.add(layout, key)

        await self._scan(footprint, receive)

    async def _count_retaining_anchors(self, footprint: MutationFootprint) -> int:
        table = self.finder.state
        prefix = anchor_prefix(self.name)
        count = 0

        async def receive(page: ScanPage) -> None:
            nonlocal count
            for key, raw in page:
                partition = str(key[0])
                if not partition.startswith(prefix):
                    continue
                anchor = anchor_from(table.name, partition, msgspec.json.decode(raw))
                if anchor.parked and any(name in anchor.parked for name in footprint.retained):
                    count += 1

        await reads.scan(table.dynamo, table.schema, self.finder.segments, receive)
        return count


async def find_client_part(app: App, finder: RowFinder, name: str) -> ClientPart:
    """Returns the client's part of a view, from its record and from what an earlier drop noted."""
    records = await read_records(finder.state)
    record = records.pop(name, None)
    views = kept_by_client(app.plan.projections.values())
    declared = {rows.view.name: mutation_footprint(rows) for rows in views}
    own_declaration = declared.pop(name, None)

    footprints = list(await read_dropped(finder.state, name))
    never_built = None
    if record and record.sources:
        footprints += record.former
        if record.phase == CHECKING:
            never_built = record.footprint
        else:
            footprints.append(record.footprint)
    elif not footprints:
        never_built = own_declaration  # clients of the first release left no record

    unchecked = []
    if never_built and never_built.is_embedded:
        unchecked.append(never_built)
    elif never_built:
        footprints.append(never_built)
    recorded = [other.footprint for other in records.values() if other.sources]
    return ClientPart(
        name=name,
        finder=finder,
        record=record,
        footprints=_merged(footprints),
        unchecked=unchecked,
        of_other_views=[*declared.values(), *recorded],
    )


def _merged(footprints: Iterable[MutationFootprint]) -> list[MutationFootprint]:
    """Returns one footprint for each place, with all that any definition wrote there."""
    by_place: dict[object, MutationFootprint] = {}
    for footprint in footprints:
        place = (footprint.table or footprint.home, footprint.key, footprint.is_embedded, footprint.is_copy)
        known = by_place.get(place, footprint)
        by_place[place] = msgspec.structs.replace(
            footprint,
            attributes=tuple(sorted({*known.attributes, *footprint.attributes})),
            members=tuple(sorted({*known.members, *footprint.members})),
            retained=tuple(sorted({*known.retained, *footprint.retained})),
            keeps_history=known.keeps_history or footprint.keeps_history,
        )
    return list(by_place.values())


def _has_shape(footprint: MutationFootprint, key: Key, item: Item) -> bool:
    if not is_left_by(footprint, key, item):
        return False
    # The client writes a copy row whole, so one that holds more is someone else's.
    return not footprint.is_copy or holds_nothing_else(footprint, item)


def _removal(
    purge: Purge, footprint: MutationFootprint, by_daemon: set[str], layout: TablePlan, key: Key, item: Item
) -> Action:
    """Returns the action that deletes a row, or strips it if it holds others' attributes, and counts it."""
    written = {*footprint.members, *footprint.retained}
    if not footprint.is_embedded:
        written.update(footprint.attributes)
    if STAMP in item:
        written.update(by_daemon)
    key_attributes = {attribute.name for attribute in layout.key}
    names = [name for name in item if name not in key_attributes]
    ours = [name for name in names if name in written or name.startswith(BOOKKEEPING_PREFIX)]
    edit = Edit(table=layout, key=key, name="a purged row", exists=True)
    if ours == names and not footprint.is_embedded:
        edit.deleted = True
        purge.deleted.add(layout, key)
    else:
        edit.sets = dict.fromkeys(ours)
        purge.stripped.add(layout, key)
    action = edit.action()
    assert action
    return action
