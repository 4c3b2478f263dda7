"""Stories that set up a race which random writes seldom come to. The faults and the timing stay random."""

import asyncio

from tailrace.admin.commands import Command

_HELD_SECONDS = 4


async def move_under_a_sweep(simulation):
    """A follow's sweep has listed a post. That moves to another author, whose pair takes the row's key."""
    application = simulation.world.application
    for author in "ab":
        await application.put_drawn("Follow", fan="f", author=author, since=1)
    await application.put_drawn("Post", postId="1", author="a", hidden=None)
    await simulation.come_right()
    looked = _hold_next_look(simulation.world)
    await application.delete("Follow", {"fan": "f", "author": "a"})
    await simulation.world.comes_true(looked.is_set, seconds=10)
    await application.put_drawn("Post", postId="1", author="b", hidden=None)


async def arrival_together(simulation):
    """Both items of a pair come at once. Another worker sees their cursors before their entries."""
    world = simulation.world
    world.faults.rates |= {"crash": 0, "freeze": 0}
    world.faults.late_items = ("ENTRY#",)
    world.faults.late_step_rate = 1
    for name in "cdef":
        await world.application.put_drawn("Follow", fan=name, author="a", since=1)
        await world.application.put_drawn("Post", postId=name, author="a", hidden=None)
        await asyncio.sleep(2)


async def child_gone_under_a_purge(simulation):
    """A purge has listed its children when one of them is deleted."""
    application = simulation.world.application
    await _put_family(application, "c")
    await simulation.come_right()
    looked = _hold_next_look(simulation.world)
    await application.delete("User", {"userId": "c"})
    await simulation.world.comes_true(looked.is_set, seconds=10)
    await application.delete("Post", {"postId": simulation.rng.choice(["c1", "c2"])})


async def removals_before_a_rebuild(simulation):
    """The old lanes have seen one removal, and not another. The first parent then gets a late child."""
    world = simulation.world
    application = world.application
    await _put_family(application, "c")
    await _put_family(application, "d")
    await application.delete("User", {"userId": "c"})
    await simulation.come_right()
    await asyncio.sleep(4)  # for a checkpoint
    world.faults.calm = True
    simulation.worker_count = 0
    world.freeze_workers()
    await application.delete("User", {"userId": "d"})
    app = world.new_app()
    await Command(app).rebuild(app.projections)
    await application.put_drawn("Post", postId="c3", author="c", hidden=None)


async def _put_family(application, user):
    await application.put_drawn("User", userId=user)
    for number in "12":
        await application.put_drawn("Post", postId=user + number, author=user, hidden=None)


def _hold_next_look(world):
    """Holds up the answer to the next listing of entries. Returns an event that is set by then."""
    looked = asyncio.Event()

    def on_look(parent):
        if parent or looked.is_set():
            return 0
        looked.set()
        return _HELD_SECONDS

    world.store.on_look = on_look
    return looked
