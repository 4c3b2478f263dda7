"""What verify makes of a document that a sink does not hold."""

from dataclasses import replace

import msgspec
import pytest

from tailrace.dynamo.codec import encode_item
from tailrace.errors import BadRecord
from tailrace.operators.comparison import LaterChange, Row
from tailrace.operators.delivery.source_items import SourceItem
from tailrace.state.generations import read_projection
from tests.scenarios.models import bad_sale, mirror, sale
from tests.support.world import World, virtual


def absent(*amounts):
    """Sale 1 had these amounts, at the cut and since. None is a deletion."""

    def image(amount):
        return amount and SourceItem(
            "sales", ("SALE#1", "SALE"), msgspec.json.encode(encode_item(bad_sale(1, amount=amount)))
        )

    async def expected():
        yield image(amounts[0])

    async def later():
        for amount in amounts[1:]:
            yield LaterChange(0, 0, None, image(amount))

    return Row(("1",), expected, [], changed_later=len(amounts) > 1, later=later)


async def rejecting_13():
    world = World([mirror])
    world.sinks["mirror"].rejects = lambda document: document["amount"] == 13
    world.put(sale(1, 13))
    assert await world.catch_up()
    app = world.app()
    table = await app.state()
    state = await read_projection(table, "mirror")
    (documents,) = app.operators(world.plan.projections["mirror"], state, table).outputs
    return world, documents.comparer


@pytest.mark.parametrize(
    ("amounts", "kind"),
    [([13], "rejected"), ([12, 13], "rejected"), ([12], "missing"), ([13, 14], None), ([13, None], None)],
)
@virtual
async def test_an_absent_document_is_rejected_if_its_letter_holds_it(amounts, kind):
    _, comparer = await rejecting_13()
    difference = await comparer.compare(absent(*amounts))
    assert (difference and difference.kind) == kind


@virtual
async def test_a_document_whose_letter_was_discarded_is_missing():
    world, comparer = await rejecting_13()
    (letter,) = await world.letters("mirror")
    queue = await world.dead_letter_queue("mirror")
    await queue.close(letter)
    assert (await comparer.compare(absent(13))).kind == "missing"


@virtual
async def test_a_document_that_the_sink_can_never_store_is_rejected():
    def stored_form(document):
        raise BadRecord("too large")

    world, comparer = await rejecting_13()
    world.sinks["mirror"].stored_form = stored_form
    assert (await comparer.compare(absent(12))).kind == "rejected"


@pytest.mark.parametrize("seen_before", [False, True])
@virtual
async def test_a_letter_that_closes_during_a_verify_is_no_false_alarm(seen_before):
    world, comparer = await rejecting_13()
    if seen_before:
        assert (await comparer.compare(absent(13))).kind == "rejected"
    world.put(sale(1, 14))
    assert await world.catch_up()
    row = replace(absent(13), was_rejected=True) if seen_before else absent(13, 14)
    assert await comparer.compare(row) is None
