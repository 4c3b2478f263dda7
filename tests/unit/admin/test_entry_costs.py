"""What real lanes spend on each event of a join, a lookup and a cascade, beside what `check` predicts."""

import anyio
import pytest

from model_defs import chirp
from tailrace.admin.costs import predict
from tailrace.compiler.loading import load_plan
from tailrace.operators.cascade.costs import CascadeCosts
from tailrace.operators.copy.costs import copy_row_bytes
from tailrace.operators.costs import LIVE, Units
from tailrace.operators.entries.costs import in_transaction, times, total
from tailrace.operators.join.costs import JoinCosts
from tailrace.operators.lookup.costs import LookupCosts
from tailrace.operators.samples import SampleValues
from tailrace.settings import Settings
from tests.support.world import World, virtual
from tests.unit.admin.library import CASCADE, CLEAR, JOIN, LOOKUP, LOOKUP_VIEW, book, library, shelf

BOOKS = range(110)  # more than one transaction takes
SIZES = pytest.mark.parametrize("title_bytes", [20, 2500])


class Bill:
    """Meters a running worker's calls, but for its upkeep and the creation of its cursors."""

    def __init__(self, world):
        self._world = world
        self._spent = Units(0, 0)
        world.intercept = self._metered

    def _so_far(self):
        meter = self._world.store.meter
        return Units(sum(meter.read_units.values()), sum(meter.write_units.values()))

    async def _metered(self, name, operation, body):
        before = self._so_far()
        reply = self._world.store.handle(operation, body)
        if _is_for_an_event(operation, body.decode()):
            self._spent = total(self._spent, self._so_far(), times(-1, before))
        return reply

    async def of(self, put=(), delete=()):
        self._spent = Units(0, 0)
        self._world.put(*put)
        self._world.delete(*delete)
        await anyio.sleep(8)
        return self._spent

    async def check(self, predicted, put=(), delete=()):
        """Asserts that each of the writes costs what is predicted, within a fifth."""
        spent = times(1 / (len(put) + len(delete)), await self.of(put, delete))
        assert spent.write == pytest.approx(predicted.write, rel=0.2)
        assert spent.read == pytest.approx(predicted.read, rel=0.2)


def _is_for_an_event(operation, body):
    if operation == "Query":
        return '"ENTRY#' in body  # and not the sweep of tombstones
    moves_a_cursor = operation == "TransactWriteItems" and '"Put"' not in body
    prefixes = ("ENTRY", "TOMBSTONE", "SHELF", "BOOK", "CARD", "PLACED")
    return moves_a_cursor or any(f'"{prefix}#' in body for prefix in prefixes)


async def billed(models):
    world = World(models)
    await world.running()
    await anyio.sleep(8)
    (projection,) = world.plan.projections.values()
    return projection, Bill(world)


@SIZES
@virtual
async def test_a_join(tmp_path, title_bytes):
    view, bill = await billed(library(tmp_path, JOIN))
    costs = JoinCosts(view, {"title": title_bytes})
    books, shelves = view.join.sides
    title = "x" * title_bytes

    await bill.check(costs.inserted(books, others=0), [book(n, title=title) for n in BOOKS])
    await bill.check(costs.inserted(shelves, len(BOOKS)), [shelf("s")])
    await bill.check(costs.updated(shelves, len(BOOKS)), [shelf("s", "attic")])
    await bill.check(costs.updated(books, 1), [book(0, title=title.upper())])
    await bill.check(costs.removed(shelves, len(BOOKS)), delete=[shelf("s")])
    await bill.of([shelf("t")])
    await bill.check(costs.moved(books, 0, 1), [book(n, "t", title) for n in range(10)])
    await bill.check(costs.removed(books, 1), delete=[book(0)])


@virtual
async def test_a_join_whose_pairs_fail_its_predicate(tmp_path):
    choosy = JOIN.replace("join=", "where=Book.title.ge(Shelf.room), join=")
    view, bill = await billed(library(tmp_path, choosy))
    costs = JoinCosts(view)
    shelves = view.join.right
    await bill.of([book(n, title="z" if n < 10 else "a") for n in range(60)])

    await bill.check(costs.inserted(shelves, 60, rows=10), [shelf("s", "m")])
    await bill.check(costs.updated(shelves, 60, rows=10), [shelf("s", "n")])


@SIZES
@virtual
async def test_a_derived_lookup(tmp_path, title_bytes):
    view, bill = await billed(library(tmp_path, LOOKUP))
    costs = LookupCosts(view, view.lookups[0], child_bytes=title_bytes + 60)
    title = "x" * title_bytes
    await bill.of([shelf("s"), shelf("t", "attic")])

    await bill.check(costs.child_created(), [book(n, title=title) for n in BOOKS])
    await bill.check(costs.parent_changed(len(BOOKS)), [shelf("s", "cellar")])
    await bill.check(costs.child_overwritten(), [book(n, title=title) for n in range(10)])
    await bill.check(costs.child_repointed(), [book(n, "t", title) for n in range(10)])
    await bill.check(costs.child_deleted(), delete=[book(n) for n in range(10)])


@virtual
async def test_a_lookup_in_a_view(tmp_path):
    view, bill = await billed(library(tmp_path, LOOKUP_VIEW))
    costs = LookupCosts(view, view.lookups[0])
    row = in_transaction(copy_row_bytes(view, SampleValues()))
    # Each has its own parent, since rows that are put together share the read of one.
    await bill.of([shelf(n, f"room {n}") for n in range(41)])

    await bill.check(total(row, costs.child_created()), [book(n, n) for n in range(40)])
    await bill.check(total(row, costs.child_overwritten()), [book(n, n, "new") for n in range(40)])
    await bill.check(total(row, costs.child_repointed()), [book(n, n + 1) for n in range(40)])
    await bill.of([book(n, 0) for n in range(40)])
    await bill.check(costs.parent_changed(40), [shelf(0, "cellar")])


@SIZES
@pytest.mark.parametrize("cascade", [CASCADE, CLEAR], ids=["delete", "clear"])
@virtual
async def test_a_cascade(tmp_path, cascade, title_bytes):
    plan, bill = await billed(library(tmp_path, cascade))
    costs = CascadeCosts(plan, child_bytes=title_bytes + 60)
    title = "x" * title_bytes
    await bill.of([shelf("s"), shelf("t")])

    await bill.check(costs.child_created(), [book(n, title=title) for n in range(len(BOOKS) + 10)])
    await bill.check(costs.child_repointed(), [book(n, "t", title) for n in range(10)])
    await bill.check(costs.child_deleted(), delete=[book(n) for n in range(10)])
    await bill.check(costs.parent_removed(0), delete=[shelf("t")])
    await bill.check(costs.parent_removed(len(BOOKS)), delete=[shelf("s")])


def test_what_fans_out_has_no_mean_cost():
    with pytest.raises(ValueError, match="use JoinCosts"):
        predict(load_plan(chirp).projections["timeline"], Settings(), LIVE)
