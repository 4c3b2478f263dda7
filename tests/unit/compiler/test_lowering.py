import itertools
from dataclasses import dataclass
from decimal import Decimal

import pytest

import tailrace as tr
from model_defs import forum, shop, social
from model_defs.forum import Follow, Post, User
from tailrace import Attr
from tailrace.compiler.collisions import overlap
from tailrace.compiler.loading import load_plan
from tailrace.model.lookup import projection_of, relation_of, rows_of, values_of
from tailrace.plan.entities import Kind
from tailrace.plan.keys import Slot, Template
from tailrace.plan.members import PRESENCE, Column, Follows

FORUM = load_plan(forum)
SHOP = load_plan(shop)
SOCIAL = load_plan(social)
POST = {"threadId": "t", "postId": "p", "authorId": "a", "body": "b", "createdAt": "c", "score": Decimal(1)}


def by_attribute(plan, name):
    """Returns the aggregates of the projection of this name."""
    return {aggregate.attribute: aggregate for aggregate in plan.projections[name].aggregates}


def sequences(elements, lengths):
    """Yields every sequence of the elements that has one of these lengths."""
    for length in lengths:
        yield from itertools.product(elements, repeat=length)


def test_the_forum_has_its_fixed_rows():
    found = {
        name: (view.storage, str(view.key), sorted(f.attribute for f in view.rows.fields.values()))
        for name, view in FORUM.projections.items()
        if name != "post_search"
    }
    stats = ["lastPostAt", "latestPosts", "postCount", "scoreSum", "threadId"]
    assert found == {
        "thread_stats": ("shared", "STATS#{threadId} / STATS", stats),
        "author_stats": ("shared", "AUTHOR#{authorId} / STATS", ["authorId", "postCount", "scoreSum"]),
        "thread": ("hosted", "THREAD#{threadId} / META", ["postRefs", "threadId", "title"]),
        "user_feed": ("shared", "FEED#{userId} / VIEW", ["displayName", "recentPosts", "userId"]),
        "profile_card": ("owned", "CARD#{userId} / CARD", ["bioPreview", "displayName", "userId"]),
        "active_task": ("owned", "ACTIVE#{assigneeId} / TASK#{taskId}", ["assigneeId", "taskId", "title"]),
        "doc_latest": ("shared", "DOC#{docId} / LATEST", ["body", "docId", "version"]),
        "doc_history": ("owned", "HISTORY#{docId} / V#{version:08d}", ["body", "docId", "version"]),
        "followed_by": ("owned", "FOLLOWED#{followeeId} / BY#{followerId}", ["followeeId", "followerId"]),
    }
    assert [name for name, projection in FORUM.projections.items() if projection.remembers] == ["doc_history"]
    assert FORUM.projections["post_search"].mapper(POST) == POST


def test_copies_that_choose_one_row_become_one_top():
    (top,) = FORUM.projections["doc_latest"].aggregates
    assert (top.size, top.is_list, top.by) == (1, False, "version")
    assert top.columns == (Column("body", "body"), Column("version", "version"))
    assert {n: a.refill_from for n, a in by_attribute(FORUM, "user_feed").items()} == {
        "displayName": "none",
        "recentPosts": "index",
    }


@pytest.mark.parametrize(
    ("sort_key", "order", "options", "refill_from"),
    [
        ("{text}", "text", {}, "partition"),
        ("P#{text}#{number}", "text", {}, "partition"),
        ("P#{text}-{number}", "text", {}, "index"),
        ("P#{text}#{number}", "number", {}, "index"),
        ("P#{number}", "number", {}, "index"),
        ("P#{number:05d}~{text}", "number", {}, "partition"),
        ("{text}", "text", {"lifetime": True}, "partition"),
        ("{text}", "text", {"ignore_ttl": True}, "partition"),
        ("{text}", "text", {"on": "created"}, "none"),
    ],
)
def test_entries_come_from_the_partition_only_if_it_lists_them_in_order(
    sort_key, order, options, refill_from
):
    class Source(tr.Entity, table=tr.Table("things", pk="a", sk="b"), pk="S#{id}", sk=sort_key):
        id: Attr[str]
        text: Attr[str]
        number: Attr[int]

    class Highest(tr.View, pk="V#{id}", sk="V"):
        id = tr.key(Source.id)
        value = tr.maximum(getattr(Source, order), **options)

    assert by_attribute(load_plan([Highest]), "highest")["value"].refill_from == refill_from


def test_number_and_binary_keys_and_a_table_without_a_sort_key():
    class Reading(tr.Entity, table=tr.Table("data", pk=("id", "B"), sk=("at", "N")), pk="{id}", sk="{at}"):
        id: Attr[bytes]
        at: Attr[Decimal]
        odd: Attr[str] = tr.attr("a.b")

    class Last(tr.View, table=tr.Table("lasts", pk="k"), pk="LAST#{id}"):
        id = tr.key(Reading.id)
        at = tr.maximum(Reading.at, stored_as=".")

    plan = load_plan([Last], table="renamed")
    view = projection_of(plan, Last)
    assert (plan.source_tables[0].name, view.table.name, view.in_other_table) == ("renamed", "lasts", True)
    assert view.key.render({"id": b"\x00\xff"}) == ("LAST#00ff",)
    assert by_attribute(plan, "last")["."].refill_from == "partition"
    assert rows_of(plan, Reading).attributes == ("id", "at", "a.b")


def test_a_delimiter_or_a_tag_tells_similar_keys_apart():
    def models(delimiter="", tags=(None, None)):
        table = tr.Table("orders", pk="k", delimiter=delimiter)

        class Order(tr.Entity, table=table, pk="ORDER#{id}", tag=tags[0]):
            id: Attr[str]

        class Line(Order, table=table, pk="ORDER#{id}#ITEM#{n}", tag=tags[1]):
            n: Attr[int]

        return [Order, Line]

    assert not load_plan(models("#")).entities["Order"].key.fits(("ORDER#1#ITEM#2",))
    assert load_plan(models(tags=[("t", "order"), ("t", "line")])).entities["Line"].tag == ("t", "line")
    for tags in [(None, None), (("t", "order"), None), (("t", "order"), ("u", "line"))]:
        with pytest.raises(tr.ModelError, match="collide"):
            load_plan(models(tags=tags))


def test_templates_overlap_exactly_when_some_text_fits_both():
    pieces = ["a", "#", "1", Slot("x"), Slot("x", excludes="#"), Slot("x", width=2)]
    templates = [Template("k", "S", parts) for parts in sequences(pieces, lengths=(1, 2, 3))]
    templates = [t for t in templates if all(t.literals[1:-1])]  # no two fields stand side by side
    texts = ["".join(letters) for letters in sequences("a#1", lengths=range(7))]
    fitting = {template: set(filter(template.fits, texts)) for template in templates[::3] + templates[:42]}
    for one, other in itertools.combinations(fitting, 2):
        assert overlap(one, other) == bool(fitting[one] & fitting[other]), (one, other)


def test_a_sparse_view_that_is_no_copy_counts_its_items():
    view = SOCIAL.projections["email_owner"]
    presence = by_attribute(SOCIAL, "email_owner")[PRESENCE]
    assert (view.storage, presence.field, str(presence.feed.where)) == ("vanishing", None, "email truthy")


def test_each_constants_indexes_and_partial_following():
    tagged = SOCIAL.projections["tagged_story"]
    feed = tagged.copy.feed
    assert (tagged.storage, feed.each, feed.binding["tag"]) == ("owned", "tag", "tags")
    assert SOCIAL.projections["daily_stats"].constants == {"type": "daily-stats"}
    # `likes` is the index's sort key itself, so only the partition key is left to write.
    assert [(i.attributes, str(i)) for i in SOCIAL.projections["author_totals"].indexes] == [
        (("board",), "AUTHORS")
    ]
    assert [a.follows for a in SOCIAL.projections["author_record"].aggregates] == [
        Follows(("created", "updated")),
        Follows(expiry=False),
    ]


def test_a_view_of_a_view_reads_its_rows():
    board = SOCIAL.projections["leaderboard"]
    assert board.feeds[0].entity is SOCIAL.projections["author_totals"].rows
    assert SOCIAL.depth(board) == 1
    assert list(load_plan([social.Leaderboard]).projections) == ["author_totals", "leaderboard"]


def test_one_row_holds_both_modes():
    members = by_attribute(SHOP, "spending")
    assert [a.attribute for a in SHOP.projections["spending"].stream_aggregates] == ["largestOrder"]
    assert (members["placed"].size, members["placed"].follows.events) == (None, ("created",))
    assert by_attribute(SHOP, "current_price")["amount"].follows.events == ("created", "updated")
    assert not SHOP.projections["wished_by"].streamed


def test_derived_fields_may_bind_one_source_in_two_ways():
    class Person(tr.Entity, table=forum.forum, pk="P#{id}", sk="P", name="people"):
        id: Attr[str]
        leads: tr.Derived[int] = tr.derived(lambda: tr.count(Follow), key=lambda: {"id": Follow.followeeId})
        trails: tr.Derived[int] = tr.derived(lambda: tr.count(Follow), key=lambda: {"id": Follow.followerId})

    view = load_plan([Person], source="outbox").projections["people"]
    assert [a.feed.binding for a in view.aggregates] == [{"id": "followeeId"}, {"id": "followerId"}]
    assert (view.source, view.rows.fields["leads"].derived) == ("outbox", True)


def test_relations_say_how_to_read():
    lines = relation_of(SHOP, shop.order_lines)
    recent = SHOP.relations["recent_orders"]
    assert (lines.binding, lines.limit, lines.max_limit) == ({"orderId": "orderId"}, 50, 200)
    assert (recent.from_element, recent.from_owner) == ({"orderId": "orderId"}, {})
    inverse = FORUM.relations["follows"].inverse
    assert (inverse.rows.view, inverse.near, inverse.far) == ("followed_by", ("followeeId",), ("followerId",))
    assert FORUM.relations["memberships"].inverse.index == "GSI1"
    assert FORUM.relations["doc_versions"].binding == {"docId": "docId"}
    with pytest.raises(tr.UsageError, match="Post is not an entity or a view of these models"):
        rows_of(SHOP, Post)


def test_an_instance_looks_up_only_what_is_read():
    class Lazy(dict):
        def __missing__(self, name):
            raise tr.BadRecord(name)

    values = Lazy()
    post = FORUM.entities["Post"].instantiate(values)
    values["body"] = "late"
    assert post.body == "late"
    assert "score=<unreadable>" in repr(post)
    with pytest.raises(tr.BadRecord, match="score"):
        _ = post.score
    assert SOCIAL.entities["Story"].fields["day"].compute(Lazy(postedAt="2025-01-31T09")) == "2025-01-31"


def test_constructed_instances_compare_and_fill_in_defaults():
    assert Post(**POST) == FORUM.entities["Post"].instantiate(POST) != Post(**POST | {"body": "other"})
    assert repr(User(userId="u", displayName="d")) == "User(userId='u', displayName='d', bio=None)"
    account = social.Account(accountId="a", email="A@b")
    assert dict(values_of(account)) == {
        "accountId": "a",
        "email": "A@b",
        "displayName": "anonymous",
        "emailKey": "a@b",
        "storyCount": None,
    }
    with pytest.raises(TypeError, match="needs a value for displayName"):
        User(userId="u")
    with pytest.raises(TypeError, match="does not take postRefs"):
        forum.Thread(threadId="t", title="t", postRefs=[])
    with pytest.raises(AttributeError, match="read-only"):
        account.email = "other"


def test_lists_read_back_as_typed_items():
    board = rows_of(SOCIAL, social.Leaderboard).instantiate(
        {"leaders": [{"authorId": "a", "likes": Decimal(2)}]}
    )
    assert repr(board.leaders) == "[Leader(authorId='a', likes=2)]"
    thread = FORUM.entities["Thread"].instantiate({"postRefs": [{"postId": "p"}]})
    assert thread.postRefs == [forum.PostRef(postId="p")]


def test_a_mapper_gives_plain_dicts_and_columns():
    @dataclass
    class Inner:
        score: Decimal

    @dataclass
    class Outer:
        parts: list[Inner]
        note: str | None

    @tr.projector(Post, sink="lake", key=[Post.postId, Post.threadId, Post.createdAt], options={"a": 1})
    def nested(post: Post) -> "Outer | None":
        return {"b": Outer([Inner(post.score)], None), "none": None, "bad": 3}[post.body]

    @tr.consumer(Post, on="removed", fields=Post.body, backfill=False, name="told")
    async def tell(change: tr.Change[Post]) -> None: ...

    mapped, told = load_plan([nested, tell]).projections.values()
    assert mapped.columns == {"parts": Kind("list", Kind("map")), "note": Kind("text")}
    assert (mapped.key, mapped.options) == (("postId", "threadId", "createdAt"), {"a": 1})
    assert mapped.mapper(POST) == {"parts": [{"score": 1}], "note": None}
    assert mapped.mapper({"body": "none", "score": 1}) is None
    with pytest.raises(tr.BadRecord, match="returned int"):
        mapped.mapper({"body": "bad", "score": 1})
    assert (told.name, told.follows.events, told.watched) == ("told", ("removed",), ("body",))
    assert (told.backfill, told.code) == (False, "")
