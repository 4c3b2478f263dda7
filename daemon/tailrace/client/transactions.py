"""Reading what a transaction depends on, and building its actions."""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tailrace.app import state_table_of
from tailrace.client.bucket_queues import BucketTurn
from tailrace.client.derived_writes import Draft, RowOnHold
from tailrace.client.errors import InvalidWrite, TooLarge
from tailrace.client.limits import PARTS_WITH_VALUES, NamedAction, require_sendable, require_storable
from tailrace.client.outbox_writes import OutboxConnection
from tailrace.client.readiness import Readiness
from tailrace.client.state_snapshot import SnapshotCache, StateSnapshot
from tailrace.client.waiting import Position
from tailrace.client.writes import ItemChange, Write, locate
from tailrace.dynamo import reads
from tailrace.dynamo.actions import TRANSACTION_ACTIONS, Action
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.codec import decode_item, encode_key
from tailrace.dynamo.edits import Edit
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import BadRecord, SetupError, Transient, UsageError
from tailrace.operators.mutation.rows import kept_by_client
from tailrace.plan.client_writes import comparable, inputs_of
from tailrace.plan.entities import EntityPlan, TablePlan
from tailrace.plan.projections import Plan
from tailrace.plan.values import Item, Key, same
from tailrace.settings import Settings
from tailrace.sources.outbox_attributes import attributes_read, outbox_readers
from tailrace.state.notices import read_guard
from tailrace.state.table import StateTable
from tailrace.tasks import monotonic
from tailrace.turns import stand_aside

_HOLD_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Transaction:
    """A transaction that is ready to be sent."""

    actions: list[Action]
    position: Position  # once it has been sent
    afterwards: Sequence[Action] = ()  # precautions for which it had no room
    snapshot: StateSnapshot | None = field(default=None, repr=False)  # by which it was prepared

    @property
    def items(self) -> list[dict[str, Any]]:
        """`TransactItems` for boto3's low-level client."""
        items = []
        for action in self.actions:
            for verb, request in action.items():
                items.append({verb: _request_for_boto3(request)})
        return items


class Planner:
    """Prepares a client's transactions."""

    def __init__(self, plan: Plan, settings: Settings, dynamo: Dynamo) -> None:
        self._plan = plan
        self._dynamo = dynamo
        self._state = StateTable(dynamo, state_table_of(plan, settings), epoch="")
        self._views = kept_by_client(plan.projections.values())
        self._snapshots = SnapshotCache(plan, settings, self._state)
        self._readiness = Readiness(self._state, self._views)
        self._outbox = OutboxConnection(self._state, plan, settings.outbox_buckets)
        views = [rows.view for rows in self._views]
        self._inputs = {entity: inputs_of(entity, views) for entity in plan.entities.values()}
        self._logged = {entity: self._logged_attributes(entity) for entity in plan.entities.values()}

    def _logged_attributes(self, entity: EntityPlan) -> set[str]:
        """Returns the entity's attributes that its outbox rows carry.

        The heads of the outbox's buckets already keep other clients from changing them meanwhile.
        """
        names: set[str] = set()
        for projection in outbox_readers(self._plan):
            if entity in projection.entities:
                names |= attributes_read(projection, entity)
        return comparable(entity, names)

    async def prepare_for_later(self, writes: Sequence[Write]) -> Transaction:
        """Returns a transaction with a guard, which cancels it if a new member or the outbox comes first."""
        snapshot = await self._snapshots.current()
        if snapshot.state_table != "present":
            return await self.prepare(writes)
        # The policy that the first release printed for the outbox allows an update there, but no check.
        guard = await read_guard(self._state, as_update=snapshot.uses_outbox)
        return await self.prepare(writes, guard)

    async def is_outdated(self, transaction: Transaction) -> bool:
        """Returns whether a build has begun that would miss the transaction."""
        if transaction.snapshot is None:
            return False
        current = await self._snapshots.current()
        return current.outdates(transaction.snapshot)

    async def prepare(
        self, writes: Sequence[Write], guard: Action | None = None, turn: BucketTurn | None = None
    ) -> Transaction:
        """Returns the transaction for these writes. Given a turn, it first waits for its outbox buckets.

        Its reads are no snapshot, so it refuses only on evidence that a second attempt reads too.
        """
        if not writes:
            raise UsageError("a transaction needs at least one write")
        started = monotonic()
        snapshot = await self._snapshots.current()
        refused_on: object = None
        attempts = 0
        while True:
            draft = self._new_draft(snapshot)
            try:
                transaction = await self._attempt(writes, snapshot, draft, guard, turn)
            except BadRecord as error:
                raise InvalidWrite(str(error)) from None
            except RowOnHold:
                await stand_aside(_HOLD_POLL_SECONDS)
                snapshot = await self._snapshots.current()
            except SetupError as error:
                if isinstance(error, ServiceError) or refused_on == draft.what_was_read:
                    raise
                refused_on = draft.what_was_read
                snapshot = await self._snapshots.current(since=started)
            else:
                latest = await self._snapshots.current()
                if latest.agrees_with(snapshot):
                    return transaction
                snapshot = latest
            attempts += 1
            if attempts > 1 and monotonic() - started > self._dynamo.patience:
                raise Transient("a rebuild was holding a row, or other writers kept changing it")

    def _new_draft(self, snapshot: StateSnapshot) -> Draft:
        state = self._state if snapshot.state_table == "present" else None
        return Draft(self._dynamo, state, self._readiness)

    async def _attempt(
        self,
        writes: Sequence[Write],
        snapshot: StateSnapshot,
        draft: Draft,
        guard: Action | None,
        turn: BucketTurn | None,
    ) -> Transaction:
        targets = [locate(self._plan, write) for write in writes]
        keys = list(dict.fromkeys((entity.table, key) for entity, key in targets))
        if len(keys) > TRANSACTION_ACTIONS:
            raise TooLarge(f"the transaction writes {len(keys):,} rows, and DynamoDB takes 100; split it")

        # Heads first: while they are unchanged, no client has written the items since they were read.
        heads = None
        if snapshot.uses_outbox:
            heads = await self._outbox.read_heads([key for _, key in keys], turn)
        changes = await self._read_items(keys)
        for write, (entity, key) in zip(writes, targets, strict=True):
            changes[entity.table, key].apply(entity, write)
        for change in changes.values():
            require_storable(change.name, change.new or {})
            draft.add_own(change, self._edit_for(change))
        changed = [change for change in changes.values() if _alters_item(change)]
        await self._readiness.require(snapshot, changed)
        await draft.add_derived(self._views, changed)

        required = _required_actions(draft)
        position = Position()
        if heads is not None:
            appends, position = heads.append(changed, self._dynamo)
            required += [NamedAction("the outbox", action) for action in appends]
        if guard:
            required.append(NamedAction("the guard of a prepared transaction", guard))
        require_sendable(required)

        precautions = draft.anchor_actions.precautions
        room = TRANSACTION_ACTIONS - len(required)
        return Transaction(
            actions=[named.action for named in required] + precautions[:room],
            position=position,
            afterwards=[action for action in precautions[room:] if "ConditionCheck" not in action],
            snapshot=snapshot,
        )

    async def _read_items(
        self, wanted: list[tuple[TablePlan, Key]]
    ) -> dict[tuple[TablePlan, Key], ItemChange]:
        """Returns each item as a change that has yet to be made, in the order given."""
        found = {}
        for table in dict.fromkeys(table for table, _ in wanted):
            keys = [encode_key(table, key) for its_table, key in wanted if its_table == table]
            found[table] = await reads.get_many(self._dynamo, table, keys)
        return {
            (table, key): ItemChange(table, key, old=found[table].get(key), new=found[table].get(key))
            for table, key in wanted
        }

    def _edit_for(self, change: ItemChange) -> Edit:
        """Returns the write of the caller's item, on condition that what was used of it is unchanged.

        An existing item is updated, never put, so that derived fields written meanwhile stay.
        """
        old = change.old
        new = change.new
        edit = Edit(
            table=change.table,
            key=change.key,
            name=change.name,
            exists=old is not None,
            whole=bool(new and not old),
            deleted=bool(old and not new),
        )
        if new:
            removed = set(old or ()).difference(new)
            edit.sets = {name: new.get(name) for name in sorted(change.touched | removed)}
        if not old:
            return edit
        for entity, inputs in self._inputs.items():
            if entity.table != change.table or not entity.key.fits(change.key):
                continue
            used = comparable(entity, entity.attributes) if change.read_by_caller else inputs
            edit.expect(old, sorted(used))
            edit.expect_if_room(old, sorted(self._logged[entity]))
        return edit


def _alters_item(change: ItemChange) -> bool:
    if change.old and change.new:
        return not same(decode_item(change.old), decode_item(change.new))
    return change.old != change.new


def _required_actions(draft: Draft) -> list[NamedAction]:
    """Returns the draft's actions on rows, and those on anchors that must be in the transaction."""
    for edit in draft.edits.values():
        require_storable(edit.name, edit.content)
    required = []
    for edit in draft.edits.values():
        if action := edit.action():
            required.append(NamedAction(edit.name, action))
    for action in draft.anchor_actions.required:
        required.append(NamedAction("the fields of absent owners", action))
    return required


def _request_for_boto3(request: Mapping[str, Any]) -> dict[str, Any]:
    converted = dict(request)
    for part in PARTS_WITH_VALUES:
        if part in request:
            converted[part] = _item_for_boto3(request[part])
    return converted


def _item_for_boto3(item: Item) -> Item:
    return {name: _value_for_boto3(wire) for name, wire in item.items()}


def _value_for_boto3(wire: Item) -> Item:
    """Returns the value with bytes in place of base64 text."""
    ((tag, value),) = wire.items()
    if tag == "M":
        value = _item_for_boto3(value)
    elif tag == "L":
        value = list(map(_value_for_boto3, value))
    elif tag == "B":
        value = b64decode(value)
    elif tag == "BS":
        value = list(map(b64decode, value))
    return {tag: value}
