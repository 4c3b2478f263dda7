"""`tr.distinct`."""

import itertools
import random
from decimal import Decimal
from typing import Any

import anyio
import pytest

import tailrace as tr
from tailrace.admin.drop import drop
from tailrace.errors import SetupError, Transient
from tailrace.operators.aggregate import value_bounds
from tailrace.testing import Harness
from tests.language.support import differ, holds_every_way, problem_of, table, view
from tests.support.world import World, refusal, until, virtual


class Visit(tr.Entity, table=table, pk="VISIT#{id}", sk="VISIT"):
    id: tr.Attr[str]
    site: tr.Attr[str] = tr.attr(default="a")
    user: tr.Attr[Any] = tr.attr(default=None)
    paid: tr.Attr[bool] = tr.attr(default=False)
    pages: tr.Attr[list[dict[str, Any]] | None] = tr.attr(default=None)


class Page(tr.Element, of=Visit.pages):
    path: tr.Attr[str]
    site = tr.inherit(Visit.site)


class Site(tr.Entity, table=table, pk="SITE#{site}", sk="SITE"):
    site: tr.Attr[str]
    n: tr.Derived[int] = tr.derived(lambda: tr.distinct(Visit.user))


def by_site(member, source=Visit, **options):
    return view({"pk": "V#{site}"} | options, site=tr.key(source.site), n=member)


Users = by_site(tr.distinct(Visit.user))
Paths = by_site(tr.distinct(Page.path), Page)


def visits(*users, **fields):
    return [Visit(id=str(id), user=user, **fields) for id, user in enumerate(users)]


def browsing(id, paths):
    return Visit(id=id, pages=[{"path": str(path)} for path in paths])


def counts(world, model):
    return {row.site: row.n for row in world.rows(model)}


@pytest.mark.parametrize("model", [Users, by_site(tr.distinct(Visit.user), sparse=True), Site])
@virtual
async def test_it_counts_each_value_once_and_keeps_nothing_of_those_that_have_gone(model):
    users = [1, Decimal("1.0"), "1", b"1", True, False, 0, None, "x" * 9000, "x" * 9000 + "y", "gone", "1"]

    def change(world):
        world.put({"PK": "SITE#a", "SK": "SITE", "site": "a"}, *visits(*users))
        world.delete(Visit(id="10"), Visit(id="11"))

    def check(world):
        assert counts(world, model) == {"a": 8}
        assert len(world.state_rows("VALUE#")) == 8

    world = await holds_every_way([model], change, check)
    world.delete(*visits(*users))
    assert await world.catch_up()
    assert not any(counts(world, model).values())
    assert world.state_rows("VALUE#") == []
    assert await world.drift() == {}


def test_it_takes_where_is_read_by_other_views_and_refuses_a_list_as_a_value():
    paying = by_site(tr.distinct(Visit.user, where=Visit.paid.truthy()))

    class Overall(tr.View, pk="OVERALL", sk="V"):
        sites = tr.count(paying)
        sizes = tr.distinct(paying.n)

    harness = Harness([Overall])
    harness.put(*visits("u", "v", "v", ["w"], paid=True), Visit(id="x", site="b", user="u", paid=True))
    assert harness.rows(Overall) == [Overall(sites=2, sizes=2)]
    harness.put(Visit(id="x", site="b", user="u"))
    harness.replay()
    assert counts(harness, paying) == {"a": 2, "b": 0}
    assert harness.rows(Overall) == [Overall(sites=1, sizes=1)]
    assert ["Visit.user is a list" in letter.reason for letter in harness.dead_letters()] == [True]


@virtual
async def test_an_item_may_have_more_values_than_a_transaction_or_the_memory_of_verify_holds(monkeypatch):
    monkeypatch.setattr(value_bounds, "_VALUES_IN_MEMORY", 50)

    def change(world):
        world.put(
            browsing("1", [*range(250), 7, 7]), browsing("2", range(240, 260)), browsing("1", range(100, 250))
        )

    def check(world):
        assert counts(world, Paths) == {"a": 160}

    await holds_every_way([Paths], change, check)


@pytest.mark.parametrize("writes", [1, 2])
@virtual
async def test_a_worker_that_freezes_within_a_record_changes_nothing_when_it_wakes(writes):
    world = World([Paths], lease_seconds=5)
    node = await world.running()
    seen = itertools.count()
    held, released = anyio.Event(), anyio.Event()

    async def hold(name, operation, body):
        if name == "a" and operation == "TransactWriteItems" and b"VALUE#" in body and next(seen) == writes:
            held.set()
            await released.wait()

    world.intercept = hold
    world.put(browsing("1", range(250)))
    await held.wait()
    node.freeze()
    assert counts(world, Paths) == {"a": 96 * writes}
    world.put(browsing("1", range(50)))
    assert await world.catch_up()
    released.set()
    node.thaw()
    await anyio.sleep(10)
    assert counts(world, Paths) == {"a": 50}
    assert await world.drift() == {}


@virtual
async def test_it_is_exact_with_lost_replies_throttles_and_stale_reads_on_several_shards():
    chance = random.Random(1)
    world = World([Users], shards=4)
    replies = {}

    async def disturb(name, operation, body):
        if b"VALUE#" not in body or name == "command":
            return None
        if operation == "BatchGetItem":
            earlier, replies[body] = replies.get(body), world.store.handle(operation, body)
            return earlier if chance.random() < 0.5 else None
        if operation == "TransactWriteItems" and chance.random() < 0.2:
            world.store.handle(operation, body)
            raise Transient("the reply is lost")
        return refusal("ThrottlingException") if chance.random() < 0.1 else None

    await world.running("a")
    world.start("b")
    world.intercept = disturb
    for _ in range(200):
        visit = Visit(id=str(chance.randrange(12)), site=chance.choice("ab"), user=chance.randrange(4))
        chance.choice([world.put, world.put, world.delete])(visit)
        await anyio.sleep(chance.random() / 3)
    right = {site: len({one.user for one in world.rows(Visit) if one.site == site}) for site in "ab"}
    await anyio.sleep(30)
    assert counts(world, Users) == right
    assert await world.drift() == {}
    assert {row["_tr"]["g"] for row in world.raw() if "_tr" in row} == {1}, "it was rebuilt"


@virtual
async def test_a_change_costs_the_same_however_many_values_the_row_has():
    world = World([Paths])
    world.put(browsing("1", range(300)))
    await world.running()
    touched = []

    async def note(name, operation, body):
        touched.extend([operation] * body.count(b"VALUE#"))

    world.intercept = note
    world.put(browsing("2", ["new"]))
    await until(lambda: counts(world, Paths) == {"a": 301})
    assert touched == ["BatchGetItem", "TransactWriteItems"]


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({}, 2),
        ({"ignore_ttl": True}, 3),
        ({"lifetime": True}, 4),
        ({"on": "created"}, 5),
        ({"on": "updated"}, 1),
        ({"on": "removed"}, 3),
    ],
)
@virtual
async def test_what_it_retains_lasts_through_a_rebuild_even_if_its_row_is_deleted(options, right):
    model = by_site(tr.distinct(Visit.user, **options))
    world = World([model])
    world.put(*visits("expires", "deleted", "changes", "both", "both", "stays"))
    assert await world.catch_up()
    world.expire(Visit(id="0"), Visit(id="3"))
    world.delete(Visit(id="1"))
    world.put(Visit(id="2", user="stays"))
    for step in (world.catch_up, world.rebuild, world.catch_up):
        await step()
        assert counts(world, model) == {"a": right}
    assert await world.drift() == {}

    world.expire(*visits(*range(6)))
    assert await world.catch_up()
    retained = counts(world, model)["a"]
    world.delete({"PK": "V#a", "SK": "V"})
    await world.rebuild()
    assert await world.catch_up()
    assert counts(world, model).get("a", 0) == retained
    await world.rebuild(reset=True)
    assert not any(counts(world, model).values())
    assert world.state_rows("VALUE#") == []


@virtual
async def test_verify_finds_a_wrong_number_and_a_lost_count_and_a_rebuild_mends_both():
    world = World([Users])
    world.put(*visits("u", "v"))
    assert await world.catch_up()
    lost = world.state_rows("VALUE#")[0]
    world.store.delete(world.state_table, {name: {"S": lost[name]} for name in ("PK", "SK")})
    world.put(world.raw_row("V#a", "V") | {"n": 7})
    assert await world.catch_up()
    assert counts(world, Users) == {"a": 2}
    (difference,) = (await world.drift())["v"]
    assert (difference.expected, difference.found) == ({"items": 1}, {"items": 0})
    await world.rebuild()
    assert await world.drift() == {}


@virtual
async def test_its_counts_go_with_the_member_or_the_projection_unless_they_retain_something():
    world = World([by_site(tr.distinct(Visit.user, lifetime=True))])
    world.put(*visits("u", "u"))
    assert await world.catch_up()
    world.delete(Visit(id="0"))
    assert await world.catch_up()
    with pytest.raises(SetupError, match="--reset"):
        await drop(world.app(), "v")
    world.use([by_site(tr.count(Visit), schema_version=2)])
    assert "what has left the table in n" in (await world.refusals())["v"]
    await world.rebuild(reset=True)
    assert world.state_rows("VALUE#") == []

    world.use([by_site(tr.distinct(Visit.user), schema_version=3)])
    await world.rebuild()
    assert len(world.state_rows("VALUE#")) == 1
    await drop(world.app(), "v")
    assert world.state_rows("VALUE#") == []


def test_a_misuse_names_the_fix_and_an_edit_is_noticed():
    assert "tr.Element" in problem_of(view(n=tr.distinct(Visit.pages)))
    assert 'use mode="stream"' in problem_of(view(n=tr.distinct(Visit.user, mode="mutation")))
    assert differ(view(n=tr.distinct(Visit.user)), view(n=tr.distinct(Visit.site)))
