"""Cycles that hold items are few, and do not wait for the collector's count."""

import asyncio
import gc
import weakref
from contextlib import suppress

import anyio
import pytest

import tailrace as tr
from tailrace.operators.aggregate.row_state import RowState
from tailrace.runtime.hosting.garbage import never_collected
from tailrace.runtime.hosting.loops import run_hosted
from tests.support.notes import Note
from tests.support.world import World, virtual


class Newest(tr.View, pk="NEWEST#{tag}", sk="NEWEST"):
    tag = tr.each(Note.tags)
    body = tr.latest(Note.body, by=Note.id)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.set_debug(0)
    gc.garbage.clear()
    gc.enable()


def test_the_collector_passes_over_what_imports_made_and_is_back_after_one_fails():
    with suppress(ImportError), never_collected():
        imported = []
        assert not gc.isenabled()
        raise ImportError
    later = []

    assert gc.isenabled()
    watched = set(map(id, gc.get_objects()))
    assert id(imported) not in watched
    assert id(later) in watched


def test_a_command_frees_cycles_that_are_too_few_to_set_off_a_collection(no_collector):
    class Knot:
        pass

    async def work(signal):
        for _ in range(2):
            freed = asyncio.Event()
            knot = Knot()
            knot.itself = knot
            weakref.finalize(knot, freed.set)
            del knot
            with anyio.fail_after(120):
                await freed.wait()
        return "freed"

    assert run_hosted(work, exit_seconds=1) == "freed"


@virtual
async def test_aggregate_rows_are_freed_as_soon_as_they_are_written(no_collector):
    world = World([Newest], cached_rows=1)
    await world.running()
    world.put(Note(id="1", body="text", tags=["a", "b", "c"]))
    await anyio.sleep(5)
    assert len(world.rows(Newest)) == 3
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    assert not any(type(one) is RowState for one in gc.garbage)
