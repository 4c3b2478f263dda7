"""Views whose rows go with their last source item."""

import tailrace as tr
from tests.language.support import holds_every_way, problem_of, table, view
from tests.support.world import virtual


class Task(tr.Entity, table=table, pk="LIST#{listId}", sk="TASK#{id}"):
    listId: tr.Attr[str]
    id: tr.Attr[str]
    done: tr.Attr[bool] = tr.attr(default=False)


class Entry(tr.Item[Task]):
    id = tr.copy(Task.id)


class Lists(tr.View, pk="LISTS", sk="{listId}", sparse=True):
    listId = tr.key(Task.listId)
    done = tr.count(Task, where=Task.done.truthy())


class Open(tr.View, pk="OPEN", sk="{listId}", where=Task.done.falsy()):
    listId = tr.key(Task.listId)
    first = tr.top(2, Entry, by=Task.id, descending=False)


@virtual
async def test_a_row_stands_while_any_item_does_whatever_its_members_hold():
    def change(world):
        world.put(*(Task(listId=name, id=id) for name in "abc" for id in "123"))
        world.put(*(Task(listId="b", id=id, done=True) for id in "123"))
        world.delete(Task(listId="a", id="1"), *(Task(listId="c", id=id) for id in "123"))

    def check(world):
        assert {row.listId: row.done for row in world.rows(Lists)} == {"a": 0, "b": 3}
        assert {row.listId: [task.id for task in row.first] for row in world.rows(Open)} == {"a": ["2", "3"]}

    await holds_every_way([Lists, Open], change, check)


def test_a_misuse_names_the_fix():
    assert 'use mode="stream"' in problem_of(view({"sparse": True, "mode": "mutation"}, n=tr.count(Task)))
    keys = {"a": tr.key(Task.listId), "b": tr.key(Task.id)}
    assert "remove sparse=" in problem_of(view({"sparse": True, "history": True, "pk": "V#{a}#{b}"}, **keys))
