"""Derived fields as the sources of other projections, and of each other."""

from typing import Any

import pytest

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.plan.settling import Settling
from tailrace.testing import Harness
from tests.language.support import holds_every_way, problem_of, table, view
from tests.support.world import virtual


class User(tr.Entity, table=table, pk="USER#{userId}", sk="USER"):
    userId: tr.Attr[str]
    invitedBy: tr.Attr[str | None] = tr.attr(default=None)
    inviteesKarma: tr.Derived[int] = tr.derived(
        lambda: tr.total(User.karma), key=lambda: {"userId": User.invitedBy}
    )
    karma: tr.Derived[int] = tr.derived(lambda: tr.total(Post.likes))
    hits: tr.Derived[int] = tr.derived(lambda: tr.count(Post, where=Post.is_hit.truthy()))


class Post(tr.Entity, table=table, pk="POST#{postId}", sk="POST"):
    postId: tr.Attr[str]
    userId: tr.Attr[str]
    likes: tr.Derived[int] = tr.derived(lambda: tr.count(Like, stored_as="likeCount"))

    @tr.computed
    def is_hit(self) -> bool:
        return (self.likes or 0) > 1


class Like(tr.Entity, table=table, pk="POST#{postId}", sk="LIKE#{userId}"):
    postId: tr.Attr[str]
    userId: tr.Attr[str]


class Best(tr.View, pk="BEST", sk="BEST"):
    userId = tr.latest(User.userId, by=User.inviteesKarma)
    karma = tr.maximum(User.inviteesKarma)


@tr.projector(Post, sink="memory")
def liked(post: Post) -> dict[str, int | None]:
    return {"likes": post.likes}


def change(world):
    world.put(User(userId="a"), User(userId="b", invitedBy="a"), User(userId="c", invitedBy="a"))
    world.put(Post(postId="1", userId="b"), Post(postId="2", userId="b"), Post(postId="3", userId="c"))
    world.put(*(Like(postId=post, userId=user) for post, user in ["1a", "1b", "1c", "2a", "3a"]))
    world.delete(Like(postId="1", userId="c"))


def check(world):
    rows = [(user.karma, user.hits, user.inviteesKarma) for user in world.rows(User)]
    assert rows == [(0, 0, 4), (3, 1, 0), (1, 0, 0)]
    assert (world.get(Best).userId, world.get(Best).karma) == ("a", 4)


@virtual
async def test_a_chain_of_derived_fields_is_current_once_the_workers_have_caught_up():
    await holds_every_way([Best, liked], change, check)


def test_the_chain_heals_after_the_application_overwrites_a_link():
    harness = Harness([Best, liked])
    change(harness)
    check(harness)
    harness.put(Post(postId="1", userId="b"), User(userId="b", invitedBy="a"))
    check(harness)
    assert [document["likes"] for document in harness.documents(liked).values()] == [2, 1, 1]


def test_builds_go_in_the_order_of_what_they_read():
    dependencies = load_plan([Best, liked]).dependencies
    assert [dependencies.built_before(name) for name in ("post", "user", "best", "liked")] == [
        [],
        ["post"],
        ["user"],
        ["post"],
    ]
    settling = Settling(load_plan([Best, liked]))
    assert [settling.steps(name) for name in ("post", "user", "best")] == [0, 2, 3]


def test_a_cycle_is_judged_field_by_field():
    def models(read):
        class Node(tr.Entity, table=table, pk="N#{id}", sk="N"):
            id: tr.Attr[str]
            a: tr.Derived[int] = tr.derived(lambda: tr.count(Node))
            b: tr.Derived[int] = tr.derived(lambda: tr.total(Sums.n))

        class Sums(tr.View, pk="S#{id}", sk="S"):
            id = tr.key(Node.id)
            n = tr.total(getattr(Node, read))

        return Node, Sums

    node, sums = models("a")
    harness = Harness([node, sums])
    harness.put(node(id="x"))
    assert harness.get(node, id="x").b == 1
    assert "cycle (Node.b -> Sums -> Node.b)" in problem_of(*models("b"))
    assert "cycle (Sums -> Node.b -> Sums)" in problem_of(*reversed(models("b")))


def test_a_field_whose_type_would_be_its_own_is_a_cycle():
    class Node(tr.Entity, table=table, pk="N#{id}", sk="N"):
        id: tr.Attr[str]
        most: tr.Derived[int] = tr.derived(lambda: tr.maximum(Node.most))

    assert "cycle (Node.most -> Node.most)" in problem_of(Node)


@pytest.mark.parametrize("element_first", [False, True])
def test_an_inherited_field_is_in_a_cycle_only_where_it_is_read(element_first):
    def models(read):
        class Cart(tr.Entity, table=table, pk="C#{id}", sk="C"):
            id: tr.Attr[str]
            lines: tr.Attr[list[Any]]
            units: tr.Derived[int] = tr.derived(lambda: tr.total(getattr(Line, read)))
            most: tr.Derived[int] = tr.derived(lambda: tr.maximum(Line.doubled))

        class Line(tr.Element, of=Cart.lines):
            n: tr.Attr[int]
            id = tr.inherit(Cart.id)
            units = tr.inherit(Cart.units)

            @tr.computed
            def doubled(self) -> int:
                return 2 * (self.units or 0)

        return (Line, Cart) if element_first else (Cart, Line)

    harness = Harness(models("n"))
    harness.put({"PK": "C#c", "SK": "C", "id": "c", "lines": [{"n": 2}, {"n": 3}]})
    (cart,) = harness.items()
    assert (cart["units"], cart["most"]) == (5, 10)
    for read in ("units", "doubled"):
        assert "cycle (Cart.units -> Cart.units)" in problem_of(*models(read))


def test_a_misuse_names_the_fix():
    assert 'set source="streams"' in problem_of(view({"source": "outbox"}, n=tr.total(Post.likes)))
    assert "never writes the derived field Post.likes" in problem_of(
        view(n=tr.count(Post, where=Post.is_hit.truthy(), mode="mutation"))
    )
    assert "remove on=" in problem_of(view(n=tr.total(Post.likes, on="created")))
