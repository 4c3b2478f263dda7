"""One projection's rows and dead letters, against the oracle's."""

from dataclasses import dataclass, field

from tests.model_simulator.keys import fits_view
from tests.model_simulator.oracle.expiry import expires_at
from tests.model_simulator.oracle.images import image_of
from tests.model_simulator.oracle.retention import ROWS
from tests.model_simulator.oracle.views import Expected
from tests.model_simulator.specs import Function, Storage, has_mutations, is_streamed
from tests.model_simulator.values import derived_attributes, literal, same, visible, without


@dataclass
class Comparison:
    """How one projection differs from what is expected."""

    expected: Expected
    wrong: dict = field(default_factory=dict)  # what is wrong, by key
    absent: set = field(default_factory=set)  # the wrong rows that are not there at all
    neighbours: set = field(default_factory=set)  # by key, where the sets below go by place
    uncertain: bool = False  # the oracle does not know all of its rows
    hides_sources: bool = False  # it does not know which of its rows are a reader's sources
    needed_letters: set = field(default_factory=set)
    blocked: set = field(default_factory=set)  # sources whose rows belong where a neighbour stands
    allowed_letters: set = field(default_factory=set)
    least_rows: int = 0  # that `verify` can have compared
    most_rows: int = 0


def compare(deployment, system, name, letters):
    """Compares a view or a projector. `letters` has each projection's dead letters, by name."""
    build = deployment.builds[name]
    projection = build.models.by_name[name]
    if isinstance(projection, Function):
        return _compare_documents(deployment.documents(name, letters), system.outputs.documents(name))
    oracle = deployment.recompute(name, letters)
    expected = oracle.expected
    result = Comparison(expected, neighbours=deployment.neighbours(projection))
    result.uncertain = bool(expected.unsure or expected.void or expected.optional)
    result.allowed_letters = expected.left_out | expected.doubtful
    if is_streamed(projection) and not build.retentions:
        result.needed_letters = expected.left_out
    items = system.tables.items(oracle.table)
    if projection.embedded:
        _compare_owners(oracle, items, letters[name], result)
    else:
        _compare_rows(oracle, items, deployment.extras, result)
    return result


def _compare_documents(expected, found):
    result = Comparison(expected, needed_letters=expected.left_out)
    result.allowed_letters = expected.left_out | expected.doubtful
    result.least_rows = len(expected.rows)
    result.most_rows = len(expected.rows) + len(expected.left_out)
    for key, document in expected.rows.items():
        place = next((place for place, other in enumerate(found) if same(document, other)), None)
        if place is None:
            result.wrong[key] = f"{literal(document)} is not among {literal(found)}"
        else:
            del found[place]
    if found:
        result.wrong[()] = f"no item gives {literal(found)}"
        result.most_rows += len(found)
    return result


def _compare_rows(oracle, items, extras, result):
    expected = oracle.expected
    table = oracle.table
    is_aggregate = oracle.storage is Storage.AGGREGATE
    found = {
        key: visible(item)
        for key, item in items.items()
        if fits_view(oracle.models, oracle.view, table.name, key) and key not in expected.lapsed
    }
    for key, row in expected.lapsed.items():
        # TTL goes by this, so the row would stay for as long as an earlier definition said.
        wanted, held = expires_at(oracle.models, oracle.view, key), row.get(oracle.view.expiry.attribute)
        if held != wanted:
            result.wrong[key] = f"the expired row at {key} has the time {held}, not {wanted}"
    if is_aggregate:
        # Only its bookkeeping tells whether an expired row that looks empty still has a source.
        result.hides_sources = any(
            same(row, oracle.builder.empty_row(key)) for key, row in expected.lapsed.items()
        )
    for key in result.neighbours:
        result.blocked |= expected.fed_by.get(key, set())
    result.allowed_letters |= result.blocked
    result.most_rows = len(found.keys() | expected.rows.keys() | expected.fed_by.keys())
    for key in expected.rows | found:
        unsure = expected.unsure.get(key, set()) | expected.void
        sources = expected.fed_by.get(key, set())
        if key in result.neighbours or ROWS in unsure or sources & result.blocked:
            continue
        wanted = expected.rows.get(key)
        row = found.get(key)
        if row is None and (unsure or key in expected.optional):
            continue
        if is_aggregate:
            wanted = (wanted or oracle.builder.empty_row(key)) | extras.get((table.name, key), {})
            if has_mutations(oracle.view):
                row = _with_unwritten_members(oracle, row, key)
        if unsure and row and wanted:
            ignored = unsure | {attribute for attribute, _ in table.index}
            wanted = without(wanted, ignored)
            row = without(row, ignored)
        if not same(wanted, row):
            result.wrong[key] = _difference(key, wanted, row)
            if row is None and is_aggregate:
                result.absent.add(key)
        if key in found and sources and not oracle.retentions:
            result.least_rows += 1


def _with_unwritten_members(oracle, row, key):
    """Returns an aggregate row with empty values for the members that no one has written yet.

    The client and the daemon each write their own members, once they have something to count.
    """
    builder = oracle.builder
    if row is None:
        return builder.empty_row(key)
    unwritten = builder.empty_content()
    daemon_has_written = any(m.attribute in row for m in oracle.view.maintained if not m.mutation)
    if not daemon_has_written:
        indexed = {name for name, _ in oracle.table.index}
        unwritten |= {name: value for name, value in builder.empty_row(key).items() if name in indexed}
    return unwritten | row


def _compare_owners(oracle, items, letters, result):
    """Compares the derived fields on the items of an entity."""
    expected = oracle.expected
    entity = oracle.models.entity(oracle.view.name)
    empty = oracle.builder.empty_content()
    owners = set()
    for key, item in items.items():
        place = (oracle.table.name, key)
        owner = image_of(entity, place, item)
        if owner is None:
            continue
        owners.add(key)
        if not owner.is_sound:
            result.allowed_letters.add(place)
        if owner.malformed or (owner.doubtful and place in letters):
            continue
        spelled = owner.spelled_key() or key
        unsure = expected.unsure.get(spelled, set()) | expected.void
        wanted = expected.rows.get(spelled) or empty
        row = derived_attributes(item)
        if spelled not in expected.rows or has_mutations(oracle.view):
            row = empty | row  # it reads as None until it is first written
        if not same(without(wanted, unsure), without(row, unsure)):
            result.wrong[key] = _difference(key, wanted, row)
        if expected.fed_by.get(key) and not oracle.retentions:
            result.least_rows += 1
    result.most_rows = len(owners | expected.rows.keys())


def _difference(key, wanted, found):
    """Describes a wrong row by the attributes that differ."""
    if wanted is not None and found is not None:
        alike = {name for name in wanted.keys() & found.keys() if same(wanted[name], found[name])}
        wanted = without(wanted, alike)
        found = without(found, alike)
    return f"at {key} expected {literal(wanted)}, found {literal(found)}"
