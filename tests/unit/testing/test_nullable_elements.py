"""Lists whose elements may be null, as GraphQL's `[String]` gives them."""

from typing import Any, TypedDict

import pytest

import tailrace as tr
from tailrace.compiler.kinds import kind_of
from tailrace.plan.entities import Kind
from tailrace.testing import Harness

table = tr.Table("posts", pk="PK", sk="SK", delimiter="#")


class Topic(tr.Entity, table=table, pk="TOPIC#{name}", sk="TOPIC"):
    name: tr.Attr[str]


class Post(tr.Entity, table=table, pk="POST#{id}", sk="POST"):
    id: tr.Attr[str]
    tags: tr.Attr[list[str | None] | None] = tr.attr(default=None)
    lines: tr.Attr[list[dict[str, Any] | None] | None] = tr.attr(default=None)

    @tr.computed
    def lengths(self) -> list[int | None]:
        return [len(tag) if isinstance(tag, str) else None for tag in self.tags or ()]


class Line(tr.Element, of=Post.lines):
    price: tr.Attr[int]


class Tag(tr.View, pk="TAG#{tag}", sk="COUNT", sparse=True):
    tag = tr.each(Post.tags)
    posts = tr.count(Post)


class Tagged(tr.View, pk="TAGGED#{tag}", sk="POST#{id}"):
    tag = tr.each(Post.tags)
    id = tr.key(Post.id)


class TagAtOnce(tr.View, pk="ONCE#{tag}", sk="COUNT", mode="mutation"):
    tag = tr.each(Post.tags)
    posts = tr.count(Post)


class Length(tr.View, pk="LENGTH#{length}", sk="COUNT"):
    length = tr.each(Post.lengths)
    posts = tr.count(Post)


class Revenue(tr.View, pk="REVENUE", sk="REVENUE"):
    lines = tr.count(Line)
    total = tr.total(Line.price)


topics = tr.refs(Post.tags, Topic)


def test_each_skips_the_nulls():
    harness = Harness([Tag, Tagged, Length])
    harness.put(Post(id="1", tags=["a", None, "bb", "a"]), Post(id="2", tags=[None, "a"]))
    harness.put(Post(id="3", tags=[None]), Post(id="4"))
    assert [(row.tag, row.posts) for row in harness.rows(Tag)] == [("a", 2), ("bb", 1)]
    assert [(row.tag, row.id) for row in harness.rows(Tagged)] == [("a", "1"), ("a", "2"), ("bb", "1")]
    assert [(row.length, row.posts) for row in harness.rows(Length)] == [(1, 2), (2, 1)]

    harness.put(Post(id="1", tags=[None, None]))
    assert [(row.tag, row.posts) for row in harness.rows(Tag)] == [("a", 1)]
    assert [(row.tag, row.id) for row in harness.rows(Tagged)] == [("a", "2")]
    assert not harness.dead_letters()


@pytest.mark.parametrize("element", [5, True, ["a"], {"a": "b"}])
def test_an_element_of_another_type_is_a_dead_letter_that_names_the_field(element):
    harness = Harness([Tag])
    harness.put({"PK": "POST#1", "SK": "POST", "id": "1", "tags": ["a", None, element]})
    (letter,) = harness.dead_letters()
    assert "Post.tags has an element that should be text" in letter.reason
    assert not harness.rows(Tag)


def test_the_client_skips_the_nulls():
    harness = Harness([TagAtOnce, Topic, topics])
    post = Post(id="1", tags=["b", None, "a"])
    with harness.connect_sync() as client:
        for row in (Topic(name="a"), Topic(name="b"), Topic(name="None"), post):
            client.create(row)
        assert [topic.name for topic in client.refs(topics, post)] == ["b", "a"]
    assert [(row.tag, row.posts) for row in harness.rows(TagAtOnce)] == [("a", 1), ("b", 1)]


def test_a_null_among_maps_is_no_element():
    harness = Harness([Revenue])
    harness.put(Post(id="1", lines=[{"price": 2}, None, {"price": 3}]))
    assert [(row.lines, row.total) for row in harness.rows(Revenue)] == [(2, 5)]


class Address(TypedDict):
    city: str
    area: float  # which no field may be
    former: list["Address"]


@pytest.mark.parametrize(
    ("hint", "kind", "text"),
    [
        (list[str | None], Kind("list"), "list"),
        (dict[str, int | None], Kind("map"), "map"),
        (Address, Kind("map"), "map"),
        (list[Address], Kind("list", Kind("map")), "list of map"),
    ],
)
def test_stored_definitions_hold_neither_nullable_elements_nor_nested_fields(hint, kind, text):
    assert (kind_of(hint), str(kind_of(hint))) == (kind, text)
