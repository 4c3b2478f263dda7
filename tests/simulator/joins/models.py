"""A model with each kind of join, lookup and cascade, in three layouts of tables."""

from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import tailrace as tr
from tailrace import Attr
from tailrace.compiler.loading import load_plan


class Layout(NamedTuple):
    """The names of the tables."""

    people: str  # has users, zones and follows
    things: str  # has the other entities
    rows: str  # has the views


LAYOUTS = {
    "one table": Layout("sim", "sim", "sim"),
    "two tables": Layout("sim", "annex", "sim"),
    "rows apart": Layout("sim", "annex", "side"),
}
OUTBOX_JOINS = ("timeline", "shelf", "peers")


@cache
def entities_in(layout):
    tables = {name: tr.Table(name, pk="PK", sk="SK") for name in layout}
    people, things, rows = (tables[name] for name in layout)

    class User(tr.Entity, table=people, pk="USER#{userId}", sk="USER", tag=("type", "user")):
        userId: Attr[str]
        name: Attr[str]
        grade: Attr[int | None] = tr.attr(default=None)
        posts: tr.Derived[int] = tr.derived(lambda: tr.count(Post), key=lambda: {"userId": Post.author})

    class Zone(tr.Entity, table=people, pk="ZONE#{zoneId}", sk="ZONE"):
        zoneId: Attr[str]
        name: Attr[str]

    class Follow(tr.Entity, table=people, pk="FAN#{fan}", sk="FOLLOWS#{author}"):
        fan: Attr[str]
        author: Attr[str]
        zone: Attr[str]
        since: Attr[int]
        slot: Attr[int]

    class Post(tr.Entity, table=things, pk="POST#{postId}", sk="POST"):
        postId: Attr[str]
        author: Attr[str | None] = tr.attr(default=None)
        zone: Attr[str]
        level: Attr[int]
        rack: Attr[int]
        text: Attr[str]
        hidden: Attr[bool | None] = tr.attr(default=None)
        likes: tr.Derived[int] = tr.derived(lambda: tr.count(Like))
        authorName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(User.name, via=Post.author))

    class Like(tr.Entity, table=things, pk="POST#{postId}", sk="LIKE#{fan}"):
        """It looks up a lookup, by a field that only its key holds."""

        postId: Attr[str] = tr.from_key()
        fan: Attr[str] = tr.from_key()
        authorName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(Post.authorName, via=Like.postId))

    class Note(tr.Entity, table=things, pk="NOTE#{noteId}", sk="NOTE"):
        """Its lookups stand alone."""

        noteId: Attr[str]
        body: Attr[str]
        author: Attr[str | None] = tr.attr(default=None)
        authorName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(User.name, via=Note.author))
        authorGrade: tr.Derived[int | None] = tr.derived(lambda: tr.lookup(User.grade, via=Note.author))

    class Mention(tr.Entity, table=things, pk="MENTION#{mentionId}", sk="MENTION"):
        """It looks up a view, by a computed field."""

        mentionId: Attr[str]
        handle: Attr[str]
        authorPosts: tr.Derived[int | None] = tr.derived(lambda: tr.lookup(Output.posts, via=Mention.author))

        @tr.computed
        def author(self) -> str:
            return self.handle.strip().lower()

    class Node(tr.Entity, table=things, pk="NODE#{nodeId}", sk="NODE"):
        nodeId: Attr[str]
        parent: Attr[str | None] = tr.attr(default=None)

    class Output(tr.View, table=rows, pk="OUTPUT#{author}", sk="OUTPUT", sparse=True):
        author = tr.key(Post.author)
        posts = tr.count(Post)

    entities = (User, Zone, Follow, Post, Like, Note, Mention, Node, Output)
    return SimpleNamespace(rows=rows, **{entity.__name__: entity for entity in entities})


@cache
def outbox_entities_in(layout):
    """The client writes these. They have no derived fields, since a lookup needs a stream."""
    tables = {name: tr.Table(name, pk="PK", sk="SK") for name in layout}

    class Follow(tr.Entity, table=tables[layout.people], pk="FAN#{fan}", sk="FOLLOWS#{author}"):
        fan: Attr[str]
        author: Attr[str]
        zone: Attr[str]
        since: Attr[int]
        slot: Attr[int]

    class Post(tr.Entity, table=tables[layout.things], pk="POST#{postId}", sk="POST"):
        postId: Attr[str]
        author: Attr[str | None] = tr.attr(default=None)
        zone: Attr[str]
        level: Attr[int]
        rack: Attr[int]
        text: Attr[str]
        hidden: Attr[bool | None] = tr.attr(default=None)

    return SimpleNamespace(rows=tables[layout.rows], Follow=Follow, Post=Post)


def _joins_of_entities(declared):
    Follow = declared.Follow
    Post = declared.Post
    Other = tr.alias(Post, "other")

    class Timeline(
        tr.View,
        table=declared.rows,
        pk="TIMELINE#{fan}",
        sk="{postId}",
        join=tr.join(Follow.author, Post.author),
        where=~Post.hidden.truthy() & Follow.since.gt(0) & Post.level.ge(Follow.since),
    ):
        """Pairs of two join values can have one key."""

        fan = tr.key(Follow.fan)
        postId = tr.key(Post.postId)
        author = tr.copy(Post.author)
        text = tr.copy(Post.text)
        level = tr.copy(Post.level)
        since = tr.copy(Follow.since)

    class Shelf(
        tr.View,
        table=declared.rows,
        pk="SHELF#{fan}#{slot}",
        sk="{rack}#{postId}",
        join=tr.join((Follow.author, Follow.zone), (Post.author, Post.zone)),
    ):
        """The join value has two fields, and each side gives the key a field that changes."""

        fan = tr.key(Follow.fan)
        slot = tr.key(Follow.slot)
        rack = tr.key(Post.rack)
        postId = tr.key(Post.postId)
        text = tr.copy(Post.text)
        since = tr.copy(Follow.since)

    class Peers(
        tr.View,
        table=declared.rows,
        pk="PEERS#{postId}",
        sk="{otherId}",
        join=tr.join(Post.author, Other.author),
        where=Post.level.le(Other.level),
    ):
        postId = tr.key(Post.postId)
        otherId = tr.key(Other.postId)
        text = tr.copy(Post.text)
        otherText = tr.copy(Other.text)

    return Timeline, Shelf, Peers


def _other_views(declared, Timeline):
    User = declared.User
    Follow = declared.Follow
    Post = declared.Post
    Output = declared.Output
    rows = declared.rows

    class Ranked(
        tr.View,
        table=rows,
        pk="RANKED#{fan}",
        sk="{author}",
        join=tr.join(Follow.author, User.userId),
        where=User.posts.gt(0),
    ):
        """A derived field as a side."""

        fan = tr.key(Follow.fan)
        author = tr.key(Follow.author)
        posts = tr.copy(User.posts)

    class Digest(
        tr.View, table=rows, pk="DIGEST#{fan}", sk="{author}", join=tr.join(Follow.author, Output.author)
    ):
        """A view as a side."""

        fan = tr.key(Follow.fan)
        author = tr.key(Follow.author)
        posts = tr.copy(Output.posts)

    class Inbox(tr.View, table=rows, pk="INBOX#{fan}", sk="INBOX", sparse=True):
        """A view of a join."""

        fan = tr.key(Timeline.fan)
        posts = tr.count(Timeline)
        levels = tr.total(Timeline.level)

    class Card(tr.View, table=rows, pk="CARD#{postId}", sk="CARD", where=~Post.hidden.truthy()):
        """Lookups in a view, of two parents."""

        postId = tr.key(Post.postId)
        text = tr.copy(Post.text)
        authorName = tr.lookup(User.name, via=Post.author)
        zoneName = tr.lookup(declared.Zone.name, via=Post.zone)

    return Ranked, Digest, Inbox, Card


def _cascades(declared):
    User = declared.User
    Post = declared.Post
    Note = declared.Note
    Node = declared.Node
    Follow = declared.Follow
    return (
        tr.cascade(
            User, Post, bind={Post.author: User.userId}, where=~Post.hidden.truthy(), name="user_posts"
        ),
        tr.cascade(Post, declared.Like, name="post_likes"),
        tr.cascade(
            User,
            Note,
            bind={Note.author: User.userId},
            where=Note.body.ne("kept"),
            clear=True,
            name="user_notes",
        ),
        tr.cascade(User, Follow, bind={Follow.author: User.userId}, ignore_ttl=True, name="user_follows"),
        tr.cascade(Node, Node, bind={Node.parent: Node.nodeId}, name="tree"),
    )


@cache
def plan_of(layout, source):
    declared = entities_in(layout) if source == "streams" else outbox_entities_in(layout)
    joins = _joins_of_entities(declared)
    declarations = [*(model for name, model in vars(declared).items() if name != "rows"), *joins]
    if source == "streams":
        declarations += [*_other_views(declared, Timeline=joins[0]), *_cascades(declared)]
    return load_plan(declarations, source=source)
