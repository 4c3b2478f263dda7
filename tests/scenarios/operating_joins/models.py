"""What the tests of operating joins, lookups and cascades share, beside chirp."""

import tailrace as tr
from model_defs import chirp
from model_defs.chirp import Follow, Like, Post, User
from tests.support.world import World

office = tr.Table("office", pk="PK", sk="SK")
badges = tr.Table("badges", pk="PK", sk="SK")


class Team(tr.Entity, table=office, pk="TEAM#{teamId}", sk="TEAM"):
    teamId: tr.Attr[str]
    name: tr.Attr[str]


class Member(tr.Entity, table=office, pk="MEMBER#{memberId}", sk="MEMBER"):
    memberId: tr.Attr[str]
    teamId: tr.Attr[str | None] = tr.attr(default=None)
    bio: tr.Attr[str] = tr.attr(default="")


class Folder(tr.Entity, table=office, pk="FOLDER#{folderId}", sk="FOLDER"):
    folderId: tr.Attr[str]
    parentId: tr.Attr[str | None] = tr.attr(default=None)


class Badge(tr.View, table=badges, pk="BADGE#{memberId}", sk="BADGE"):
    memberId = tr.key(Member.memberId)
    bio = tr.copy(Member.bio)
    team = tr.lookup(Team.name, via=Member.teamId)


leavers = tr.cascade(Team, Member, bind={Member.teamId: Team.teamId}, clear=True, name="leavers")
subfolders = tr.cascade(Folder, Folder, bind={Folder.parentId: Folder.folderId}, name="subfolders")

CHIRP = [chirp.User, chirp.Post, chirp.Timeline, chirp.user_posts, chirp.post_likes]


def user(name):
    return User(userId=name, name=name.upper())


def post(name, author, text="hello"):
    return Post(postId=name, authorId=author, text=text, createdAt="5")


def follow(follower, followee):
    return Follow(followerId=follower, followeeId=followee, since="1")


def like(post_id, user_id):
    return Like(postId=post_id, userId=user_id)


def small_chirp(**options):
    """Bob and Cy follow Ann, who has two posts. Bob has one, and each post has a like."""
    world = World(CHIRP, **options)
    world.put(user("ann"), user("bob"), user("cy"), follow("bob", "ann"), follow("cy", "ann"))
    world.put(post("a1", "ann"), post("a2", "ann"), post("b1", "bob"))
    world.put(like("a1", "bob"), like("a2", "cy"), like("b1", "ann"))
    return world


def keys(world, table, *names):
    return sorted("/".join(item[name] for name in names) for item in world.raw(table))
