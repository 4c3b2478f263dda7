"""A small social network with a table for each entity: a join, a lookup and two cascades.

It reads several tables, so it needs TAILRACE_STATE_TABLE.
"""

import tailrace as tr
from tailrace import Attr

users = tr.Table("users", pk="userId")
posts = tr.Table("posts", pk="postId")
follows = tr.Table("follows", pk="followerId", sk="followeeId")
likes = tr.Table("likes", pk="postId", sk="userId")
timelines = tr.Table("timelines", pk="userId", sk="postId")


class User(tr.Entity, table=users, pk="{userId}"):
    userId: Attr[str]
    name: Attr[str]
    postCount: tr.Derived[int] = tr.derived(lambda: tr.count(Post), key=lambda: {"userId": Post.authorId})
    followerCount: tr.Derived[int] = tr.derived(
        lambda: tr.count(Follow), key=lambda: {"userId": Follow.followeeId}
    )
    timelineSize: tr.Derived[int] = tr.derived(lambda: tr.count(Timeline))


class Post(tr.Entity, table=posts, pk="{postId}"):
    postId: Attr[str]
    authorId: Attr[str]
    text: Attr[str]
    createdAt: Attr[str]
    hidden: Attr[bool | None] = tr.attr(default=None)
    likeCount: tr.Derived[int] = tr.derived(lambda: tr.count(Like))
    authorName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(User.name, via=Post.authorId))


class Follow(tr.Entity, table=follows, pk="{followerId}", sk="{followeeId}"):
    followerId: Attr[str]
    followeeId: Attr[str]
    since: Attr[str]


class Like(tr.Entity, table=likes, pk="{postId}", sk="{userId}"):
    postId: Attr[str]
    userId: Attr[str]


class Timeline(
    tr.View,
    table=timelines,
    pk="{userId}",
    sk="{postId}",
    join=tr.join(Follow.followeeId, Post.authorId),
    where=~Post.hidden.truthy() & Post.createdAt.ge(Follow.since),
):
    userId = tr.key(Follow.followerId)
    postId = tr.key(Post.postId)
    authorId = tr.copy(Post.authorId)
    text = tr.copy(Post.text)


# A removed user's follows and likes stay, and go on counting.
user_posts = tr.cascade(User, Post, bind={Post.authorId: User.userId}, name="user_posts")
post_likes = tr.cascade(Post, Like, bind={Like.postId: Post.postId}, name="post_likes")
