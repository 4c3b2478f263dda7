"""Users, posts and follows, for the scenarios of joins, lookups and cascades, with checks from the items."""

from types import SimpleNamespace

import tailrace as tr
from tailrace import Attr
from tests.support.world import World

HOME = tr.Table("app", pk="PK", sk="SK", delimiter="#")
PEOPLE = tr.Table("people", pk="PK", sk="SK", delimiter="#")
ELSEWHERE = tr.Table("elsewhere", pk="PK", sk="SK", delimiter="#")

_KEPT_FOR_ROWS = ("ENTRY#", "TOMBSTONE#", "SHADOW#", "EMPTY#", "MEMBER#")


def declare(users=HOME, home=HOME, version=1, **derived):
    """Returns the entities. Each keyword is a derived field of `Post`: a function of those entities."""

    class User(tr.Entity, table=users, pk="USER#{userId}", sk="USER"):
        userId: Attr[str]
        name: Attr[str]
        rank: Attr[int] = tr.attr(default=0)

    class Team(tr.Entity, table=users, pk="TEAM#{teamId}", sk="TEAM"):
        teamId: Attr[str]
        name: Attr[str]

    class Follow(tr.Entity, table=home, pk="FOLLOW#{followerId}", sk="{followeeId}"):
        followerId: Attr[str]
        followeeId: Attr[str]

    class Like(tr.Entity, table=home, pk="LIKE#{postId}", sk="{userId}"):
        postId: Attr[str]
        userId: Attr[str]

    class Post(tr.Entity, table=home, pk="POST#{postId}", sk="POST", schema_version=version):
        postId: Attr[str]
        authorId: Attr[str | None] = tr.attr(default=None)
        editorId: Attr[str | None] = tr.attr(default=None)
        text: Attr[str] = tr.attr(default="")
        if "by" in derived:
            by: tr.Derived[str | None] = tr.derived(lambda: derived["by"](schema))
        if "score" in derived:
            score: tr.Derived[int | None] = tr.derived(lambda: derived["score"](schema))
        if "likes" in derived:
            likes: tr.Derived[int] = tr.derived(lambda: derived["likes"](schema))

    schema = SimpleNamespace(User=User, Team=Team, Follow=Follow, Like=Like, Post=Post)
    return schema


def entities(s):
    return list(vars(s).values())


def author_name(s):
    return tr.lookup(s.User.name, via=s.Post.authorId)


def editor_name(s):
    return tr.lookup(s.User.name, via=s.Post.editorId)


def team_name(s):
    return tr.lookup(s.Team.name, via=s.Post.authorId)


def author_rank(s):
    return tr.lookup(s.User.rank, via=s.Post.authorId)


def like_count(s):
    return tr.count(s.Like)


def timeline(s, version=1, on="authorId", pk="FEED#{userId}", **options):
    join = tr.join(s.Follow.followeeId, getattr(s.Post, on))

    class Feed(tr.View, pk=pk, sk="{postId}", join=join, schema_version=version, **options):
        userId = tr.key(s.Follow.followerId)
        postId = tr.key(s.Post.postId)
        text = tr.copy(s.Post.text)

    return Feed


def card(s, version=1, looked_up=author_name, pk="CARD#{postId}", **options):
    class Card(tr.View, pk=pk, sk="CARD", schema_version=version, **options):
        postId = tr.key(s.Post.postId)
        text = tr.copy(s.Post.text)
        if looked_up:
            by = looked_up(s)

    return Card


def user_posts(s, version=1, on="authorId", **options):
    bind = {getattr(s.Post, on): s.User.userId}
    return tr.cascade(s.User, s.Post, bind=bind, name="user_posts", schema_version=version, **options)


def user(name, called=None, rank=7):
    return {"PK": f"USER#{name}", "SK": "USER", "userId": name, "name": called or name.upper(), "rank": rank}


def team(name):
    return {"PK": f"TEAM#{name}", "SK": "TEAM", "teamId": name, "name": f"team {name}"}


def post(number, author="a", editor=None, text="hello"):
    item = {"PK": f"POST#{number}", "SK": "POST", "postId": str(number), "authorId": author, "text": text}
    return item | ({"editorId": editor} if editor else {})


def follow(follower, followee="a"):
    return {"PK": f"FOLLOW#{follower}", "SK": followee, "followerId": follower, "followeeId": followee}


def like(number, by):
    return {"PK": f"LIKE#{number}", "SK": by, "postId": str(number), "userId": by}


CAST = (
    *(user("a"), user("b", rank=8), team("a")),
    *(post(1, "a", editor="b"), post(2, "b"), post(3, "nobody", editor="a")),
    *(follow("x", "a"), follow("y", "a"), follow("y", "b"), like(1, "x"), like(1, "y")),
)


class SocialWorld(World):
    """It remembers what the application wrote, and puts each item in its entity's table."""

    def __init__(self, s, *models, items=CAST, **settings):
        self.declared = [*entities(s), *models]
        self.written = {}
        super().__init__(self.declared, **{"state_table": "state"} | settings)
        self.write(*items)

    @classmethod
    async def built(cls, s, *models, **options):
        world = cls(s, *models, **options)
        await world.settle()
        return world

    async def deploy(self, s, *models):
        self.declared = [*entities(s), *models]
        self.use(self.declared)
        await self.create_missing_tables()
        for table in self.plan.source_tables:
            if table.name not in self.store.latest_streams:
                self.set_stream("NEW_AND_OLD_IMAGES", table.name)

    async def settle(self, **options):
        caught_up = await self.catch_up(**options)
        assert caught_up, [(await self.status(name)).reason for name in self.plan.projections]

    def write(self, *items):
        for item in items:
            self.written[item["PK"], item["SK"]] = item
            self.put(item, table=self._table_of(item))

    def remove(self, *items):
        for item in items:
            self.written.pop((item["PK"], item["SK"]), None)
            self.delete(item, table=self._table_of(item))

    def _table_of(self, item):
        is_person = item["PK"].startswith(("USER#", "TEAM#"))
        return self.plan.entities["User" if is_person else "Post"].table.name

    def under(self, prefix):
        """Returns the items of every table but the state table whose partition key starts so."""
        tables = [table for table in self.store.call("ListTables")["TableNames"] if table != self.state_table]
        found = [item for table in tables for item in self.raw(table) if item["PK"].startswith(prefix)]
        return sorted(found, key=lambda item: (item["PK"], item["SK"]))

    def posts(self):
        table = self.plan.entities["Post"].table.name
        return sorted(item["postId"] for item in self.raw(table) if item["PK"].startswith("POST#"))

    def shown(self, prefix, attribute):
        """Returns one attribute of each post or card, by the post's id."""
        return {item["postId"]: item.get(attribute) for item in self.under(prefix)}

    def feed(self):
        return {(item["userId"], item["postId"]): item.get("text") for item in self.under("FEED#")}

    def right_feed(self):
        items = self.written.values()
        return {
            (one["followerId"], other["postId"]): other["text"]
            for one in items
            for other in items
            if "followeeId" in one and one["followeeId"] == other.get("authorId")
        }

    def kept_for_rows(self):
        """Returns the keys of the entries, tombstones, shadows and top index."""
        rows = self.state_rows()
        return sorted((row["PK"], row["SK"]) for row in rows if row["PK"].startswith(_KEPT_FOR_ROWS))

    async def assert_as_if_built_afresh(self):
        """Compares every item, and what the state table keeps, with a first build over the same items."""
        fresh = World(self.declared, **self.settings)
        for item in self.written.values():
            fresh.put(item, table=self._table_of(item))
        await fresh.rebuild()
        assert await fresh.catch_up()
        _assert_same(_contents(self.under("")), _contents(SocialWorld.under(fresh, "")))
        kept, wanted = self.kept_for_rows(), SocialWorld.kept_for_rows(fresh)
        if any(partition.startswith("SHADOW#") for partition, _ in wanted):
            # A rebuild gives a shadow to the owners with nothing to count too.
            kept = [key for key in kept if key in wanted or not key[0].startswith(("SHADOW#", "EMPTY#"))]
        _assert_same(kept, wanted)


def _assert_same(found, wanted):
    extra = [one for one in found if one not in wanted]
    missing = [one for one in wanted if one not in found]
    assert not extra + missing, f"extra: {extra}\nmissing: {missing}"


def _contents(items):
    """Stamps and revisions differ between two builds, so only their presence counts."""
    return [{name: name in ("_tr", "_trRev") or value for name, value in item.items()} for item in items]
