"""The join, the lookup and one cascade of model_defs/chirp.py, without its counts."""

import tailrace as tr
from tailrace import Attr

users = tr.Table("users", pk="userId")
posts = tr.Table("posts", pk="postId")
follows = tr.Table("follows", pk="followerId", sk="followeeId")
timelines = tr.Table("timelines", pk="userId", sk="postId")


class User(tr.Entity, table=users, pk="{userId}"):
    userId: Attr[str]
    name: Attr[str]


class Post(tr.Entity, table=posts, pk="{postId}"):
    postId: Attr[str]
    authorId: Attr[str]
    text: Attr[str]
    authorName: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(User.name, via=Post.authorId))


class Follow(tr.Entity, table=follows, pk="{followerId}", sk="{followeeId}"):
    followerId: Attr[str]
    followeeId: Attr[str]


class Timeline(
    tr.View, table=timelines, pk="{userId}", sk="{postId}", join=tr.join(Follow.followeeId, Post.authorId)
):
    userId = tr.key(Follow.followerId)
    postId = tr.key(Post.postId)
    authorId = tr.copy(Post.authorId)
    text = tr.copy(Post.text)


user_posts = tr.cascade(User, Post, bind={Post.authorId: User.userId}, name="user_posts")
