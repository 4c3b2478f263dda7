"""Each kind of event, as a backlog on one shard: how fast it is followed, and for how many write units."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.joins.application import Application
from benchmarks.joins.keepers import HandWritten, Keeper, Tailrace
from benchmarks.joins.predictions import counted, predicted
from benchmarks.report.markdown import Figures
from benchmarks.sizes import Sizes
from tests.support import virtual_time

Script = Iterator[tuple[str | None, Callable[[], None]]]
"""Runs of writes, each with the name of its event if it is to be measured."""


class Scene(NamedTuple):
    """So many users. In a join each has one post and `matches` followers, and otherwise `matches` posts."""

    app: Application
    users: int
    matches: int

    def name_all(self, name: str) -> None:
        for user in range(self.users):
            self.app.name(f"u{user}", f"{name} {user}")

    def remove_users(self) -> None:
        for user in range(self.users):
            self.app.remove_user(f"u{user}")

    def follow_all(self) -> None:
        for user in range(self.users):
            for follower in range(self.matches):
                self.app.follow(f"f{user}-{follower}", f"u{user}")

    def post_all(self, each: int, text: str, *, moved: bool = False, in_place: bool = False) -> None:
        """With `moved`, each post is the next user's."""
        for post in range(self.users * each):
            self.app.post(f"p{post}", f"u{(post + moved) % self.users}", text, in_place=in_place)

    def remove_posts(self) -> None:
        for post in list(self.app.posts):
            self.app.remove_post(post)


def _join(scene: Scene) -> Script:
    yield "insert", partial(scene.post_all, 1, "first")
    yield "update", partial(scene.post_all, 1, "second")
    yield "move", partial(scene.post_all, 1, "second", moved=True)
    yield "removal", scene.remove_posts


def _lookup(scene: Scene) -> Script:
    alone = scene.matches == 1  # what a child's own event takes does not depend on its siblings
    post_all = partial(scene.post_all, scene.matches, "first")
    yield "child created" if alone else None, post_all
    yield "parent changed", partial(scene.name_all, "renamed")
    if alone:
        yield "child overwritten", post_all
        yield "child re-pointed", partial(post_all, moved=True, in_place=True)
        yield "child deleted", scene.remove_posts


def _cascade(scene: Scene) -> Script:
    post_all = partial(scene.post_all, scene.matches, "first")
    if scene.matches == 1:
        yield "child created", post_all
        yield "child re-pointed", partial(post_all, moved=True)
        yield "child deleted", scene.remove_posts
    yield None, post_all
    yield "parent removed", scene.remove_users


_SCRIPTS = {"join": _join, "lookup": _lookup, "cascade": _cascade}


async def _play(keeper_type: type[Keeper], kind: str, users: int, matches: int) -> dict[str, Figures]:
    keeper = keeper_type(kind)
    scene = Scene(keeper.application, users, matches)
    if kind == "join":
        scene.follow_all()
    else:
        scene.name_all("named")
    await keeper.begin()
    measured = {event: await keeper.measure(write) for event, write in _SCRIPTS[kind](scene)}
    return {event: figures for event, figures in measured.items() if event}


def events(sizes: Sizes) -> Figures:
    """Measures every event with one match, and those that fan out with many too."""
    cases = []
    for matches, users in sizes.join_backlogs:
        for kind in _SCRIPTS:
            ours = virtual_time.run(_play, Tailrace, kind, users, matches)
            theirs = virtual_time.run(_play, HandWritten, kind, min(users, sizes.timed_events), matches)
            cases += [
                {"kind": kind, "event": event, "matches": matches, "counted": counted(kind, event, matches)}
                | {"predicted": predicted(kind, event, matches)}
                | {Tailrace.name: ours[event], HandWritten.name: theirs[event]}
                for event in ours
            ]
    return {"cases": cases}
