"""The application's writes, and the count of rows that differ from what those should lead to."""

from collections import defaultdict

from tailrace.plan.values import Item
from tailrace.testing.memory import MemoryDynamo

TEXT_BYTES = 200


def _item(**texts: str) -> Item:
    return {name: {"S": text} for name, text in texts.items()}


class Application:
    """Writes straight to the store, where nothing is metered, and remembers what it wrote."""

    def __init__(self, store: MemoryDynamo) -> None:
        self.writes = 0
        self.names: dict[str, str] = {}
        self.posts: dict[str, tuple[str, str]] = {}  # the author and the text
        self.follows: dict[tuple[str, str], None] = {}
        self._store = store

    def name(self, user: str, name: str) -> None:
        self.names[user] = name
        self._put("users", _item(userId=user, name=name))

    def remove_user(self, user: str) -> None:
        del self.names[user]
        self._delete("users", _item(userId=user))

    def post(self, post: str, author: str, text: str, *, in_place: bool = False) -> None:
        """Puts a post. `in_place` keeps its other attributes, as an update does."""
        text = text.ljust(TEXT_BYTES, ".")
        self.posts[post] = author, text
        kept = self._store.get("posts", _item(postId=post)) if in_place else {}
        self._put("posts", kept | _item(postId=post, authorId=author, text=text))

    def remove_post(self, post: str) -> None:
        del self.posts[post]
        self._delete("posts", _item(postId=post))

    def follow(self, follower: str, followee: str) -> None:
        self.follows[follower, followee] = None
        self._put("follows", _item(followerId=follower, followeeId=followee))

    def unfollow(self, follower: str, followee: str) -> None:
        del self.follows[follower, followee]
        self._delete("follows", _item(followerId=follower, followeeId=followee))

    def wrong_rows(self, kind: str) -> int:
        """Counts the rows that the join, the lookup or the cascade has left missing, extra or different."""
        if kind == "join":
            return self._differing("timelines", ("userId", "postId"), ("authorId", "text"), self._timelines())
        if kind == "lookup":
            names = {(post,): (self.names.get(author),) for post, (author, _) in self.posts.items()}
            return self._differing("posts", ("postId",), ("authorName",), names)
        left = {(post,): () for post, (author, _) in self.posts.items() if author in self.names}
        return self._differing("posts", ("postId",), (), left)

    def _timelines(self) -> dict[tuple[str, ...], tuple[str, ...]]:
        followers = defaultdict(list)
        for follower, followee in self.follows:
            followers[followee].append(follower)
        return {
            (follower, post): (author, text)
            for post, (author, text) in self.posts.items()
            for follower in followers[author]
        }

    def _differing(self, table: str, key: tuple[str, ...], fields: tuple[str, ...], expected: dict) -> int:
        found = {
            tuple(item[name]["S"] for name in key): tuple(item.get(name, {}).get("S") for name in fields)
            for item in self._store.items(table)
        }
        return sum(found.get(row) != expected.get(row) for row in found.keys() | expected.keys())

    def _put(self, table: str, item: Item) -> None:
        self.writes += 1
        self._store.put(table, item)

    def _delete(self, table: str, key: Item) -> None:
        self.writes += 1
        self._store.delete(table, key)
