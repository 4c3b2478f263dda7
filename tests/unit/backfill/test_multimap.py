"""The scratch database's collections, against a plain dict."""

import time
from collections import defaultdict

import anyio
import pytest

from tailrace.backfill.memory import SharedRoom
from tailrace.backfill.multimap import key_chunks, keys_of, weighed_keys
from tailrace.backfill.spill import open_spill
from tailrace.tasks import task_group
from tests.scenarios.models import Takings
from tests.support.world import World, virtual


@pytest.fixture
def spill():
    with open_spill(World([Takings], clock=time.time, buffer_megabytes=1).app()) as opened:
        yield opened


@pytest.mark.parametrize("values_by_key", [[1] * 1200, [499, 1, 500, 501, 2], [1500, 1], [7] * 150])
@virtual
async def test_each_key_comes_once_with_all_its_values_in_order_wherever_the_pages_end(spill, values_by_key):
    first = spill.multimap()
    second = spill.multimap()
    expected = defaultdict(list)
    for number, count in enumerate(values_by_key):
        key = (f"{number:04}",)
        expected[key] = list(range(count))
        first.add((key, value) for value in range(count))
    second.add([(("0001",), None), (("last",), None)])

    assert [key async for key in keys_of(first, second)] == [*expected, ("last",)]
    assert await first.count_keys() == len(expected)
    for key, values in expected.items():
        assert [value async for value in first.stream(key)] == values
    await first.clear()
    assert not first
    assert second.get(("last",)) == [None]


@virtual
async def test_a_row_weighs_as_much_as_the_values_that_are_held_of_it(spill):
    multimap = spill.multimap()
    multimap.add([(("few",), "x" * 1000)] * 2 + [(("many",), "x" * 1000)] * 50)
    one = multimap.heaviest
    assert dict([pair async for pair in weighed_keys(multimap, held=5)]) == {
        ("few",): 2 * one,
        ("many",): 5 * one,
    }


@virtual
async def test_a_list_of_small_values_weighs_more_than_a_text_of_its_size(spill):
    multimap = spill.multimap()
    text = multimap.entry(("a",), {"S": "x" * 10_000})
    numbers = multimap.entry(("a",), {"L": [{"N": str(number)} for number in range(1000)]})
    assert len(numbers.pickled) < 2 * len(text.pickled)
    assert numbers.weight > 10 * text.weight


@virtual
async def test_only_a_chunk_of_one_key_exceeds_the_room():
    async def keys():
        for number, weight in enumerate([4, 4, 4, 30, 1, 1, 1, 1]):
            yield (number,), weight

    chunks = [(len(chunk.keys), chunk.weight) async for chunk in key_chunks(keys(), lambda: 10, most=3)]
    assert chunks == [(2, 8), (1, 4), (1, 30), (3, 3), (1, 1)]


@virtual
async def test_a_shared_room_lends_in_turn_and_outlasts_a_borrower_that_gives_up():
    room = SharedRoom(10)
    began = {}

    async def borrow(name, weight, patience):
        with anyio.move_on_after(patience):
            async with room.borrowed(weight):
                began[name] = round(anyio.current_time() - start)
                await anyio.sleep(5)

    start = anyio.current_time()
    async with task_group() as group:
        for borrower in [("a", 6, 99), ("b", 4, 99), ("gives up", 5, 1), ("huge", 50, 99), ("c", 1, 99)]:
            group.start_soon(borrow, *borrower)
    assert began == {"a": 0, "b": 0, "huge": 5, "c": 10}
