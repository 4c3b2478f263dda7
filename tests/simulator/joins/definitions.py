"""What the models mean, as plain data and functions of plain rows. It uses none of tailrace."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

# The key of each kind of item and row, from its fields.
KEYS = {
    "User": ("USER#{userId}", "USER"),
    "Zone": ("ZONE#{zoneId}", "ZONE"),
    "Follow": ("FAN#{fan}", "FOLLOWS#{author}"),
    "Post": ("POST#{postId}", "POST"),
    "Like": ("POST#{postId}", "LIKE#{fan}"),
    "Note": ("NOTE#{noteId}", "NOTE"),
    "Mention": ("MENTION#{mentionId}", "MENTION"),
    "Node": ("NODE#{nodeId}", "NODE"),
    "output": ("OUTPUT#{author}", "OUTPUT"),
    "timeline": ("TIMELINE#{fan}", "{postId}"),
    "shelf": ("SHELF#{fan}#{slot}", "{rack}#{postId}"),
    "peers": ("PEERS#{postId}", "{otherId}"),
    "ranked": ("RANKED#{fan}", "{author}"),
    "digest": ("DIGEST#{fan}", "{author}"),
    "inbox": ("INBOX#{fan}", "INBOX"),
    "card": ("CARD#{postId}", "CARD"),
}
# The attributes of the application's items that are tailrace's to write.
DERIVED = {
    "User": ("posts",),
    "Post": ("likes", "authorName"),
    "Like": ("authorName",),
    "Note": ("authorName", "authorGrade"),
    "Mention": ("authorPosts",),
}
_KINDS = {partition.partition("#")[0]: kind for kind, (partition, _) in KEYS.items()}


def key_of(kind, fields):
    return tuple(template.format_map(fields) for template in KEYS[kind])


def key_in(row):
    return row["PK"], row["SK"]


def kind_at(key):
    """Returns the name of the entity or the view that has this key, or None."""
    kind = _KINDS.get(key[0].partition("#")[0])
    if kind in ("Post", "Like"):
        return "Post" if key[1] == "POST" else "Like"
    return kind


def table_of(kind, layout):
    if kind.islower():
        return layout.rows
    return layout.people if kind in ("User", "Zone", "Follow") else layout.things


def is_sound(row):
    """Whether there is an item, and it is its entity's. A user may have another tag, or another's id."""
    if row is None or row["SK"] != "USER":
        return row is not None
    return row["type"] == "user" and row["PK"] == f"USER#{row['userId']}"


def can_read(row, fields):
    """The application spoils a text field by storing a number in it."""
    return not any(isinstance(row.get(field), Decimal) for field in {"text", "name", "author"} & {*fields})


def _always(*_):
    return True


def _is_shown(post):
    return not post.get("hidden")


class Side(NamedTuple):
    kind: str
    on: tuple
    gives: dict  # the row's field -> its own
    where: Callable = _always
    compared: tuple = ()

    @property
    def fields(self):
        return {*self.gives.values(), *self.compared}


class Join(NamedTuple):
    left: Side
    right: Side
    where: Callable = _always


def _same(*names):
    return {name: name for name in names}


_FOLLOWS = Side("Follow", ("author",), _same("fan", "author"))
JOINS = {
    "timeline": Join(
        Side("Follow", ("author",), _same("fan", "since"), lambda follow: follow["since"] > 0),
        Side("Post", ("author",), _same("postId", "author", "text", "level"), _is_shown),
        lambda follow, post: post["level"] >= follow["since"],
    ),
    "shelf": Join(
        Side("Follow", ("author", "zone"), _same("fan", "slot", "since")),
        Side("Post", ("author", "zone"), _same("rack", "postId", "text")),
    ),
    "peers": Join(
        Side("Post", ("author",), _same("postId", "text"), compared=("level",)),
        Side("Post", ("author",), {"otherId": "postId", "otherText": "text"}, compared=("level",)),
        lambda post, other: post["level"] <= other["level"],
    ),
    "ranked": Join(
        _FOLLOWS, Side("User", ("userId",), _same("posts"), lambda user: user.get("posts", 0) > 0)
    ),
    "digest": Join(_FOLLOWS, Side("output", ("author",), _same("posts"))),
}


class Reference(NamedTuple):
    """From a child to its parent."""

    child: str
    via: Callable
    parent: str
    where: Callable = _always

    def parent_of(self, child):
        """Returns the key that a child points to, or None."""
        value = self.via(child)
        if not isinstance(value, str) or not self.where(child):
            return None
        partition, sort = KEYS[self.parent]
        return f"{partition.partition('#')[0]}#{value}", sort


def _field(name):
    return lambda row: row.get(name)


def _post_of(like):
    return like["PK"].removeprefix("POST#")


class Lookup(NamedTuple):
    reference: Reference
    copies: dict  # the child's attribute -> the parent's

    def lent_by(self, parent):
        if not is_sound(parent) or not can_read(parent, self.copies.values()):
            return {}
        return {ours: parent[theirs] for ours, theirs in self.copies.items() if theirs in parent}


_POST_AUTHOR = Reference("Post", _field("author"), "User")
_NOTE_AUTHOR = Reference("Note", _field("author"), "User")
_LIKED_POST = Reference("Like", _post_of, "Post")
DERIVED_LOOKUPS = {
    "post": Lookup(_POST_AUTHOR, {"authorName": "name"}),
    "note": Lookup(_NOTE_AUTHOR, {"authorName": "name", "authorGrade": "grade"}),
    "like": Lookup(_LIKED_POST, _same("authorName")),
    "mention": Lookup(
        Reference("Mention", lambda mention: mention["handle"].strip().lower(), "output"),
        {"authorPosts": "posts"},
    ),
}
CARD_LOOKUPS = (
    Lookup(_POST_AUTHOR, {"authorName": "name"}),
    Lookup(Reference("Post", _field("zone"), "Zone"), {"zoneName": "name"}),
)


class Cascade(NamedTuple):
    reference: Reference
    clears: str = ""
    ignores_ttl: bool = False

    def parent_of(self, child):
        parent = self.reference.parent_of(child)
        return None if parent == key_in(child) else parent


CASCADES = {
    "user_posts": Cascade(_POST_AUTHOR._replace(where=_is_shown)),
    "post_likes": Cascade(_LIKED_POST),
    "user_notes": Cascade(_NOTE_AUTHOR._replace(where=lambda note: note["body"] != "kept"), clears="author"),
    "user_follows": Cascade(Reference("Follow", _field("author"), "User"), ignores_ttl=True),
    "tree": Cascade(Reference("Node", _field("parent"), "Node")),
}
