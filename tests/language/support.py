"""What the tests of the language share."""

import pytest

import tailrace as tr
from tailrace.compiler.loading import load_plan
from tailrace.plan.definitions import changed_parts, to_store
from tests.support.world import World

table = tr.Table("things", pk="PK", sk="SK", delimiter="#")


def view(options=None, /, **members):
    """Returns a view named V, with one row unless the options give another key."""
    return type("V", (tr.View,), members, **{"pk": "V", "sk": "V"} | (options or {}))


def problem_of(*declarations, **settings):
    with pytest.raises(tr.ModelError) as caught:
        load_plan(declarations, **settings)
    (problem,) = caught.value.problems
    return problem


def differ(one, other):
    """Returns whether a deploy would notice that one view has become the other."""
    built, declared = (load_plan([model]).projections["v"] for model in (one, other))
    return bool(changed_parts(to_store(built), declared))


async def holds_every_way(models, change, check, shards=2):
    """Calls `change` on a world and then `check`: after the lanes, after a rebuild, and after a backfill."""
    followed = World(models, shards)
    assert await followed.catch_up()
    change(followed)
    assert await followed.catch_up()
    check(followed)
    assert await followed.drift() == {}
    await followed.rebuild()
    assert await followed.catch_up()
    check(followed)

    built = World(models, shards)
    change(built)
    assert await built.catch_up()
    check(built)
    assert await built.drift() == {}
    return followed
