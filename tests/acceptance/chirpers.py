"""An application on chirp's tables, and what they should hold afterwards. It uses nothing of tailrace's."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

KEYS = {
    "users": ("userId",),
    "posts": ("postId",),
    "follows": ("followerId", "followeeId"),
    "likes": ("postId", "userId"),
    "timelines": ("userId", "postId"),
}


def _key(table, item):
    return tuple(item[name] for name in KEYS[table])


def scan(table):
    """Returns the items of a boto3 table, less tailrace's own attributes."""
    items = []
    start = {}
    while True:
        page = table.scan(ConsistentRead=True, **start)
        items += [{k: v for k, v in item.items() if not k.startswith("_tr")} for item in page["Items"]]
        if "LastEvaluatedKey" not in page:
            return items
        start = {"ExclusiveStartKey": page["LastEvaluatedKey"]}


class Chirpers:
    """Writes with boto3, and remembers what it wrote. A removed user or post never comes back."""

    def __init__(self, tables):
        self.tables = tables
        self.done = Counter()  # the random writes, by kind
        self.removes_parents = False  # a cascade follows only the removals after its first cut
        self._written = {name: {} for name in KEYS}
        self._chance = random.Random(1)
        self._serials = itertools.count()
        self._users = []  # of the random writes, removed ones too
        self._posts = []

    def put(self, table, **item):
        self.tables[table].put_item(Item=item)
        self._written[table][_key(table, item)] = item

    def delete(self, table, *key):
        self.tables[table].delete_item(Key=dict(zip(KEYS[table], key, strict=True)))
        self._written[table].pop(key, None)

    def change(self, table, id, name, value):
        """Sets one attribute of a user or a post: in place, or by a put that wipes the derived fields."""
        item = self._written[table].get((id,))
        if item is None:
            return
        if self._chance.random() < 0.3:
            self.put(table, **item | {name: value})
            return
        item[name] = value
        (key,) = KEYS[table]
        target = self.tables[table]
        with suppress(target.meta.client.exceptions.ConditionalCheckFailedException):  # a cascade took it
            target.update_item(
                Key={key: id},
                UpdateExpression="SET #name = :value",
                ConditionExpression=f"attribute_exists({key})",
                ExpressionAttributeNames={"#name": name},
                ExpressionAttributeValues={":value": value},
            )

    def act(self):
        """Makes one random write."""
        chance = self._chance
        serial = next(self._serials)
        weights = {"join": 1, "post": 5, "follow": 6, "unfollow": 2, "like": 5, "unlike": 1}
        weights |= {"edit": 3, "hide": 2, "rename": 2}
        if self.removes_parents:
            weights |= {"unpost": 1.5, "leave": 0.7}
        (kind,) = chance.choices(list(weights), list(weights.values()))
        if len(self._users) < 6:
            kind = "join"
        elif not self._posts:
            kind = "post"
        user, other = chance.choices(self._users[-8:] or [""], k=2)
        post = chance.choice(self._posts[-12:] or [""])
        day = f"day {chance.randrange(10)}"
        match kind:
            case "join":
                self._users.append(f"u{serial}")
                self.put("users", userId=f"u{serial}", name=f"name {serial}")
            case "post":
                self._posts.append(f"p{serial}")
                self.put("posts", postId=f"p{serial}", authorId=user, text="first", createdAt=day)
            case "follow":
                self.put("follows", followerId=user, followeeId=other, since=f"day {chance.randrange(5)}")
            case "unfollow":
                self.delete("follows", user, other)
            case "like":
                self.put("likes", postId=post, userId=user)
            case "unlike":
                self.delete("likes", post, user)
            case "edit":
                self.change("posts", post, "text", f"text {serial}")
            case "hide":
                self.change("posts", post, "hidden", chance.random() < 0.6)
            case "rename":
                self.change("users", user, "name", f"name {serial}")
            case "unpost":
                self.delete("posts", post)
            case "leave":
                self.delete("users", user)
        self.done[kind] += 1

    @contextmanager
    def acting(self, per_second):
        """Makes random writes from another thread, for the length of the block."""
        over = threading.Event()

        def act_until_over():
            while not over.wait(1 / per_second):
                self.act()

        with ThreadPoolExecutor(1) as pool:
            acts = pool.submit(act_until_over)
            try:
                yield
            finally:
                over.set()
            acts.result()

    def found(self):
        return {name: {_key(name, item): item for item in scan(self.tables[name])} for name in KEYS}

    def expected(self):
        """Recomputes all five tables from the application's writes."""
        users = self._written["users"]
        follows = self._written["follows"]
        posts = {key: post for key, post in self._written["posts"].items() if (post["authorId"],) in users}
        likes = {key: like for key, like in self._written["likes"].items() if (like["postId"],) in posts}
        timelines = {
            (follower, post["postId"]): {
                "userId": follower,
                "postId": post["postId"],
                "authorId": followee,
                "text": post["text"],
            }
            for (follower, followee), follow in follows.items()
            for post in posts.values()
            if post["authorId"] == followee
            and not post.get("hidden")
            and post["createdAt"] >= follow["since"]
        }
        posted = Counter(post["authorId"] for post in posts.values())
        followers = Counter(followee for _, followee in follows)
        sizes = Counter(reader for reader, _ in timelines)
        liked = Counter(post for post, _ in likes)
        return {
            "users": {
                (id,): user
                | {"postCount": posted[id], "followerCount": followers[id], "timelineSize": sizes[id]}
                for (id,), user in users.items()
            },
            "posts": {
                (id,): post | {"likeCount": liked[id], "authorName": users[post["authorId"],]["name"]}
                for (id,), post in posts.items()
            },
            "follows": follows,
            "likes": likes,
            "timelines": timelines,
        }
