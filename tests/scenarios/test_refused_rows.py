"""Derived rows that DynamoDB does not take as they are, and owners that their sources cannot find."""

from typing import Any

import pytest

import tailrace as tr
from tailrace import Attr
from tailrace.dynamo.tables import table_specification
from tests.scenarios.both_ways import both_ways, catch_up_and_verify, world_with
from tests.scenarios.models import Sale, sale, table
from tests.support.world import World, virtual


async def with_an_undeclared_index(way, view, *rows):
    world = World([view])
    index = {
        "IndexName": "bySubject",
        "KeySchema": [{"AttributeName": "subject", "KeyType": "HASH"}],
        "Projection": {"ProjectionType": "KEYS_ONLY"},
    }
    specification = table_specification(world.plan.source_tables[0], stream=True) | {
        "GlobalSecondaryIndexes": [index]
    }
    specification["AttributeDefinitions"].append({"AttributeName": "subject", "AttributeType": "S"})
    world.store.call("DeleteTable", TableName=world.table)
    world.store.call("CreateTable", **specification)
    if way == "streamed":
        await world.rebuild()
    world.put(*rows)
    await catch_up_and_verify(world)
    return world


class Note(tr.Entity, table=table, pk="NOTE#{id}", sk="NOTE"):
    id: Attr[str]
    group: Attr[str]
    topic: Attr[Any]


class Copy(tr.View, pk="SUBJECT#{of}", sk="ROW", name="view"):
    of = tr.key(Note.id)
    subject = tr.copy(Note.topic)


class Archived(tr.View, pk="SUBJECT#{of}", sk="ROW", name="view", history=True):
    of = tr.key(Note.id)
    subject = tr.copy(Note.topic)


class Aggregate(tr.View, pk="SUBJECT#{of}", sk="ROW", name="view"):
    of = tr.key(Note.group)
    notes = tr.count(Note)
    subject = tr.copy(Note.topic)


class Sparse(tr.View, pk="SUBJECT#{of}", sk="ROW", name="view", where=Note.group.truthy()):
    of = tr.key(Note.group)
    notes = tr.count(Note)
    subject = tr.copy(Note.topic)


class Embedded(tr.Entity, table=table, pk="SUBJECT#{group}", sk="ROW", name="view"):
    group: Attr[str]
    notes: tr.Derived[int] = tr.derived(lambda: tr.count(Note))
    subject: tr.Derived[Any] = tr.derived(lambda: tr.latest(Note.topic))


def note(id, topic):
    return Note(id=id, group=id, topic=topic)


def subjects(world):
    return {item["PK"][8:]: item["subject"] for item in world.items() if "subject" in item}


@both_ways
@pytest.mark.parametrize("unfit", [7, "", "x" * 2049], ids=["a number", "empty", "too long"])
@pytest.mark.parametrize("view", [Copy, Archived, Aggregate, Sparse, Embedded])
@virtual
async def test_a_value_that_an_index_refuses_is_a_dead_letter_for_that_row_until_it_is_repaired(
    way, view, unfit
):
    owners = [Embedded(group=id) for id in "123"] if view is Embedded else []
    world = await with_an_undeclared_index(
        way, view, *owners, note("1", "a"), note("2", unfit), note("3", "c")
    )
    assert subjects(world) == {"1": "a", "3": "c"}
    (letter,) = await world.letters("view")
    assert "#2" in letter.key
    verdict = (await world.verify())["view"]
    if view in (Copy, Archived):
        assert verdict.rejected == 1
    else:
        assert verdict.not_compared == ["subject, which DynamoDB refuses (1 row)"]
        assert world.raw_row("SUBJECT#2", "ROW")["notes"] == 1

    world.put(note("2", "b"))
    await catch_up_and_verify(world)
    assert subjects(world) == {"1": "a", "2": "b", "3": "c"}
    assert await world.letters("view") == []


@pytest.mark.parametrize("view", [Copy, Aggregate, Sparse])
@virtual
async def test_a_refused_update_leaves_no_stale_value_and_its_letter_goes_with_its_source(view):
    world = await with_an_undeclared_index("streamed", view, note("1", "a"))
    world.put(note("1", 7))
    await catch_up_and_verify(world)
    assert subjects(world) == {}
    assert len(await world.letters("view")) == 1
    world.delete(note("1", 7))
    await catch_up_and_verify(world)
    assert await world.letters("view") == []


class Shop(tr.Entity, table=table, pk="SHOP#{shop}", sk="SHOP"):
    shop: Attr[str]
    sales: tr.Derived[int] = tr.derived(lambda: tr.count(Sale))


@both_ways
@virtual
async def test_an_owner_at_400_kb_gets_its_count_once_it_shrinks(way):
    shop = {"PK": "SHOP#s", "SK": "SHOP", "shop": "s"}
    world = World([Shop])
    if way == "streamed":
        await world.rebuild()
    world.put(shop | {"logo": "x" * (400 * 1024 - 25)}, sale(1), sale(2))
    assert await world.catch_up()
    (letter,) = await world.letters("shop")
    assert "no room" in letter.reason
    assert "keeps its sums" not in letter.reason
    assert world.get(Shop, shop="s").sales is None
    verdict = (await world.verify())["shop"]
    assert verdict.rejected == 1
    assert verdict.drift == 0  # a repair could not put it right

    world.put(sale(3), shop | {"logo": "x"})
    await catch_up_and_verify(world)
    assert world.get(Shop, shop="s").sales == 3
    assert await world.letters("shop") == []


@both_ways
@pytest.mark.parametrize("copy_rows", [True, False])
@virtual
async def test_an_empty_set_is_left_out_of_the_row_that_copies_it(way, copy_rows):
    class Post(tr.Entity, table=table, pk="POST#{id}", sk="POST"):
        id: Attr[str]
        group: Attr[str]
        tags: Attr[set[str]] = tr.attr(default=set())

    class Card(tr.View, pk="CARD#{of}", sk="CARD"):
        of = tr.key(Post.id if copy_rows else Post.group)
        tags = tr.copy(Post.tags)

    world = await world_with(way, [Card], Post(id="1", group="1"), Post(id="2", group="2", tags={"a"}))
    cards = [{"PK": f"CARD#{id}", "SK": "CARD", "of": id} for id in "12"]
    assert world.items()[:2] == [cards[0], cards[1] | {"tags": {"a"}}]

    world.put(Post(id="2", group="2"))
    await catch_up_and_verify(world)
    assert world.items()[:2] == cards
    assert await world.letters("card") == []


class Task(tr.Entity, table=table, pk="$app#taskid_{id}", sk="$task"):
    id: Attr[str]
    projectId: Attr[str]

    @tr.computed
    def lowered(self) -> str:
        return self.projectId.lower()


APOLLO = {"PK": "$app#projectid_apollo", "SK": "$project", "projectId": "Apollo"}
TASKS = [Task(id=id, projectId="Apollo") for id in "12"]


@both_ways
@virtual
async def test_an_owner_whose_key_is_in_lower_case_is_reported_with_the_fix(way):
    class Project(tr.Entity, table=table, pk="$app#projectid_{projectId}", sk="$project"):
        projectId: Attr[str]
        tasks: tr.Derived[int] = tr.derived(lambda: tr.count(Task))

    world = await world_with(way, [Project], APOLLO, *TASKS)
    (letter,) = await world.letters("project")
    verdict = (await world.verify())["project"]
    assert verdict.misplaced == 1
    for reason in (letter.reason, verdict.first_fault):
        assert "put that in the template: {id:lower}, or a computed field" in reason


@both_ways
@virtual
async def test_with_that_fix_it_gets_its_count(way):
    class Project(tr.Entity, table=table, pk="$app#projectid_{lowered}", sk="$project"):
        projectId: Attr[str]
        tasks: tr.Derived[int] = tr.derived(lambda: tr.count(Task), key=lambda: {"lowered": Task.lowered})

        @tr.computed
        def lowered(self) -> str:
            return self.projectId.lower()

    world = await world_with(way, [Project], APOLLO, *TASKS)
    assert world.items()[0] == APOLLO | {"tasks": 2}
    assert await world.letters("project") == []
