"""Refuses the models that have outgrown what DynamoDB takes in one expression, item or transaction."""

from collections.abc import Iterable, Sequence

from tailrace.compiler.problems import DeclarationError, Problems
from tailrace.dynamo.actions import TRANSACTION_ACTIONS
from tailrace.dynamo.codec import ITEM_BYTES, ITEM_LEVELS, depth, encode, encode_item, item_size
from tailrace.dynamo.edits import Edit
from tailrace.dynamo.expression_limits import IN_OPERANDS, MOST_TESTS, excess
from tailrace.errors import BadRecord
from tailrace.plan.client_writes import inputs_of
from tailrace.plan.definitions import to_store
from tailrace.plan.entities import EntityPlan
from tailrace.plan.members import Aggregate, Feed, Top, attributes_of
from tailrace.plan.projections import Plan, Projection, Storage, ViewPlan

STREAM_ATTRIBUTES = 330
"""What one update sets. Its 4 KB must also remove as many, once a new definition has renamed them all."""

MUTATION_ATTRIBUTES = 500
_APPENDED_LIST = 5.5  # the attributes that would take as much of an expression
DEFINITION_BYTES = ITEM_BYTES - 16 * 1024  # the rest of its item tells of shards, halts and builds
HEARTBEAT_BYTES = ITEM_BYTES - 4 * 1024  # the rest is for its claims
_STANDING_BYTES = 90  # in a heartbeat at its shortest, for a projection that lags and is paused
_OUTBOX_ACTIONS = 2  # the row, and its bucket's head
_ANY_VALUE = {"NULL": True}


def check_limits(problems: Problems, plan: Plan) -> None:
    with problems.at("models"):
        _check_heartbeat(plan)
    written_by_client: dict[EntityPlan, list[ViewPlan]] = {}
    for projection in plan.projections.values():
        label = projection.rows.name if isinstance(projection, ViewPlan) else projection.name
        with problems.at(label):
            if isinstance(projection, ViewPlan):
                _check_constants(projection)
                _check_stream_update(projection)
                _check_mutation_update(projection)
            _check_definition(projection)
        if isinstance(projection, ViewPlan) and "mutation" in projection.operators:
            for entity in projection.mutation_part.sources:
                written_by_client.setdefault(entity, []).append(projection)
    uses_outbox = any(projection.source == "outbox" for projection in plan.projections.values())
    for entity, views in written_by_client.items():
        with problems.at(entity.name):
            _check_transaction(entity, views, uses_outbox)
            _check_condition(entity, views)


def _check_heartbeat(plan: Plan) -> None:
    """A worker's heartbeat names each projection once for its standing, and again while it is built."""
    size = sum(2 * len(name) + _STANDING_BYTES for name in plan.projections)
    if size > HEARTBEAT_BYTES:
        room = len(plan.projections) * HEARTBEAT_BYTES // size
        raise DeclarationError(
            f"there are {len(plan.projections):,} projections, and a worker's heartbeat has room for about "
            f"{room:,} with such names; shorten those, or run several deployments with a state table each"
        )


def _check_constants(view: ViewPlan) -> None:
    levels = ITEM_LEVELS
    if view.storage.has_shadows:
        levels -= 1  # a shadow nests the row
    for name, value in view.constants.items():
        try:
            wire = encode(value)
            item_size({name: wire})
        except BadRecord as error:
            raise DeclarationError(f"its constant {name} cannot be stored: {error}") from None
        except (UnicodeEncodeError, AttributeError):
            raise DeclarationError(
                f"its constant {name} holds a lone surrogate, or a map key that is not text; mend that"
            ) from None
        if depth(wire) > levels:
            raise DeclarationError(
                f"its constant {name} is nested more than {levels} levels deep; flatten it"
            )


def _frame(view: ViewPlan) -> set[str]:
    """Returns the key fields, constants and index keys, which every update of a row sets too."""
    return set(view.written_attributes).difference(attributes_of(view.aggregates))


def _way_out(view: ViewPlan) -> str:
    if view.storage is Storage.EMBEDDED:
        return "keep some of them in a tr.View"
    return "split it into several views, or make what its members differ in a key field"


def _check_stream_update(view: ViewPlan) -> None:
    if not view.stream_aggregates or view.storage is Storage.SPARSE:
        return  # such rows are put whole
    count = len(_frame(view)) + len(attributes_of(view.stream_aggregates))
    if count > STREAM_ATTRIBUTES:
        raise DeclarationError(
            f"it keeps {count:,} attributes on each row, and DynamoDB's 4 KB for an update expression leave "
            f"room for {STREAM_ATTRIBUTES}; {_way_out(view)}"
        )
    if len(view.rows.tag_values) > IN_OPERANDS:
        raise DeclarationError(
            f"its tag has {len(view.rows.tag_values):,} values, and a write of its derived fields can test "
            f"for {IN_OPERANDS}; keep those fields in a tr.View, or declare several entities"
        )


def _check_mutation_update(view: ViewPlan) -> None:
    members = view.mutation_aggregates
    if not members:
        return
    count = len(_frame(view)) + len(attributes_of(members))
    lists = max(_lists_appended(members, feed) for feed in view.feeds)
    if count + lists * (_APPENDED_LIST - 1) <= MUTATION_ATTRIBUTES:
        return
    cause = f"the client keeps {count:,} attributes on each row"
    if lists:
        cause += f", of which {lists:,} are lists that count as {_APPENDED_LIST} each"
    raise DeclarationError(
        f"{cause}, and DynamoDB's 4 KB for an update expression leave room for {MUTATION_ATTRIBUTES}; "
        f"{_way_out(view)}"
    )


def _lists_appended(members: Iterable[Aggregate], feed: Feed) -> int:
    """Returns how many lists every new item of the feed is added to."""
    tops = [member for member in members if isinstance(member, Top) and member.feed is feed]
    return sum(top.is_list and top.where is None for top in tops)


def _check_definition(projection: Projection) -> None:
    stored = to_store(projection)
    size = item_size(encode_item({"text": stored.text, "data": stored.data}))
    if isinstance(projection, ViewPlan):
        size += _bytes_of_lists(projection)
    if size > DEFINITION_BYTES:
        raise DeclarationError(
            f"its definition would take {size:,} bytes of its item in the state table, which has room for "
            f"{DEFINITION_BYTES:,}; give it fewer members, or shorter names, constants and predicates"
        )


def _bytes_of_lists(view: ViewPlan) -> int:
    """Returns the most that the lists of attribute names take beside the definition."""
    names = [*view.written_attributes] * 3  # in its footprint, in the one before, and as dropped from that
    if not view.copy or view.copy.mode == "mutation":
        names += view.written_attributes  # as members that it updates
    names += attributes_of(view.retaining) * 4  # in both footprints, and as begun or forgotten by a build
    return sum(len(name.encode()) + 1 for name in names)


def _check_transaction(entity: EntityPlan, views: Sequence[ViewPlan], uses_outbox: bool) -> None:
    rows = sum(_has_row_for_each_new_item(view.mutation_part, entity) for view in views)
    room = TRANSACTION_ACTIONS - 1
    if uses_outbox:
        room -= _OUTBOX_ACTIONS
    if rows > room:
        raise DeclarationError(
            f"creating one would write the rows of {rows:,} views in mutation mode, and a transaction has "
            f'room for {room}; give some of them mode="stream"'
        )


def _has_row_for_each_new_item(view: ViewPlan, entity: EntityPlan) -> bool:
    parts = [view.copy] if view.copy else [member for member in view.aggregates if member.where is None]
    for part in parts:
        feed = part.feed
        if (
            feed.entity is not entity
            or feed.where
            or feed.each
            or feed.element
            or "created" not in part.follows.events
        ):
            continue
        if not any(entity.fields[name].optional for name in feed.binding.values()):
            return True
    return False


def _check_condition(entity: EntityPlan, views: Sequence[ViewPlan]) -> None:
    """Tries the longest condition of a write, which is that on an item with no optional attribute."""
    inputs = inputs_of(entity, views)
    table = entity.table
    edit = Edit(table=table, key=("",) * len(table.key), name=entity.name, exists=True, deleted=True)
    edit.expected = dict.fromkeys(sorted(inputs), _ANY_VALUE)
    for field in entity.fields.values():
        if field.attribute in inputs and (field.optional or field.default is not None):
            edit.expected[field.attribute] = None
    action = edit.action()
    assert action
    if passed := excess(action["Delete"]["ConditionExpression"]):
        raise DeclarationError(
            f"mutation members read {len(inputs):,} of its attributes (a computed field reads all), and the "
            f"condition that compares them would pass DynamoDB's {passed}; have them read at most "
            f'{MOST_TESTS - 1}, or fewer if most are optional, or use mode="stream"'
        )
