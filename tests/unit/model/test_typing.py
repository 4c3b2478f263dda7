import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]

# mypy must object to each line marked "wrong", and to no other.
PLANTED = """
from decimal import Decimal
from typing import assert_type

import tailrace as tr
from model_defs.forum import Hit, Post, PostRef, Preview, Revision, Task, Thread, ThreadStats, User, forum
from model_defs.social import Story, TagCount

class A(tr.Entity, table=forum, pk="A", sort="A"): ...  # wrong
class B(tr.View, pk="B", mode="sync"): ...  # wrong
class C(tr.Entity, table=forum, pk="C", sk="C"):
    n: tr.Attr[int] = tr.attr(default="0")  # wrong
    m: tr.Derived[str] = tr.derived(lambda: tr.count(Post))  # wrong

tr.copy(Post.bodyy)  # wrong
tr.copy("body")  # wrong
tr.total(Post.body)  # wrong
tr.average(Post.body)  # wrong
tr.average(Post.score)
tr.distinct(Story.tags)  # wrong
tr.distinct(Post.body)
tr.expires(lambda day: "never")  # wrong
tr.expires(lambda day: 86_400 * int(day))
tr.preview(Post.score, 10)  # wrong
tr.key(User.userId, Revision.version)  # wrong
tr.key(Story.tags)  # wrong
tr.each(Story.likeCount)  # wrong
tr.top("3", Preview)  # wrong
tr.top(3, Preview, by=Story.tags)  # wrong
tr.count(Post, on="deleted")  # wrong
tr.count(Post, where=Post.body == "x")  # wrong
tr.children(Thread, Post, mode="mutation")  # wrong
Task.status.eq(3)  # wrong
Post.score.eq(0) | Post.score.ne(1) | Post.score.is_in([1, 2])
Post.score.eq("0")  # wrong
Task.status.eq()  # wrong
@tr.consumer(Task, where=Task.status.eq("a") & Post.body.truthy())  # wrong
async def of_two_entities(change: tr.Change[Task]) -> None: ...
either = User.userId.ne("") | Post.score.gt(0)
class J(tr.View, pk="J", join=tr.join(User.userId, Post.authorId), where=either):
    name = tr.lookup(User.displayName, via=(Post.authorId,))
class K(tr.Entity, table=forum, pk="K", sk="K"):
    name: tr.Derived[str | None] = tr.derived(lambda: tr.lookup(User.displayName, via=Post.authorId))
    n: tr.Derived[int | None] = tr.derived(lambda: tr.lookup(User.displayName, via=Post.authorId))  # wrong
tr.join("userId", Post.authorId)  # wrong
tr.cascade(Thread, Post, bind={Post.threadId: Thread.threadId}, where=Post.score.lt(1))
tr.cascade(Thread, ThreadStats)  # wrong
tr.cascade(Thread, Post, on="removed")  # wrong
Post.score.gt("1")  # wrong
Post.body.between("a", 3)  # wrong
Post.body.lt(Post.score)  # wrong
Post.body.eq(Post.score)  # wrong
Story.tags.ge("a")  # wrong
Post.score.begins_with("1")  # wrong
Post.score.contains(1)  # wrong
Story.tags.contains(3)  # wrong
Post.body.is_in([1, 2])  # wrong
Post.score.gt(1) & Post.body.ne(Post.postId) & Post.body.is_in({"a"}) & Post.body.contains("a")
Story.tags.contains("a") & Story.likeCount.between(1, Decimal(2)) & Story.day.begins_with("2")
tr.attr(path="a.b")  # wrong
class D(tr.Element, of=Post.score): ...  # wrong
class Ref(tr.Element, of=Thread.postRefs):
    title = tr.inherit(Thread.title)
tr.total(Ref.title)  # wrong
Reply = tr.alias(Post, "reply")
tr.total(Reply.score, where=Reply.body.truthy())
tr.total(Reply.body)  # wrong
User(userId="u")  # wrong
User(userId="u", displayName=3)  # wrong
Thread(threadId="t", title="t", postRefs=[])  # wrong

@tr.projector(Post, sink="search")  # wrong
def of_another_entity(user: User) -> None: ...

@tr.projector(Post, sink="search", where=Task.status.truthy())  # wrong
def with_another_predicate(post: Post) -> None: ...

@tr.consumer(Post)  # wrong
def not_async(change: tr.Change[Post]) -> None: ...

@tr.consumer(Post, fields=[Post.body, Post.score], where=Post.body.truthy() & ~Post.score.eq(Decimal(0)))
async def fine(change: tr.Change[Post]) -> None: ...

def reads(user: User, thread: Thread, stats: ThreadStats, story: Story, tags: TagCount) -> None:
    user.bio.upper()  # wrong
    assert_type(User(userId="u", displayName="d").displayName, str)
    assert_type(thread.postRefs, list[PostRef] | None)
    assert_type(stats.scoreSum, Decimal)
    assert_type(stats.lastPostAt, str | None)
    assert_type(stats.latestPosts[0].textPreview, str)
    assert_type(story.day, str)
    assert_type(tags.tag, str)
"""


def test_mypy_accepts_the_examples_and_catches_planted_mistakes(tmp_path):
    planted = tmp_path / "planted.py"
    planted.write_text(PLANTED)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        f"--cache-dir={tmp_path}/cache",
        planted,
        "model_defs",
    ]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = re.findall(r"^(.+?):(\d+): error", output, re.MULTILINE)
    found = {(Path(file).name, int(number)) for file, number in errors}
    lines = enumerate(PLANTED.split("\n"), 1)
    marked = {("planted.py", number) for number, line in lines if line.endswith("# wrong")}
    assert found == marked, output
