"""Long fan-outs: with little capacity, at a set rate, beside other records, and cut short."""

import json

import anyio
import pytest

from tests.scenarios.models import Listing, sale
from tests.scenarios.social import SocialWorld, author_name, declare, follow, post, timeline, user, user_posts
from tests.support.world import HOUR, Node, until, virtual

KINDS = ["join", "lookup", "cascade"]
every_kind = pytest.mark.parametrize("kind", KINDS)


class FanOut:
    """A world in which one change reaches so many rows, and another change just one."""

    def __init__(self, kind, size, *others, **settings):
        s = declare(by=author_name) if kind == "lookup" else declare()
        models = {"join": [timeline(s)], "lookup": [], "cascade": [user_posts(s)]}[kind]
        many = follow if kind == "join" else post
        items = [user("a"), user("b"), many("lone", "b"), *(many(str(number)) for number in range(size))]
        self.world = SocialWorld(s, *models, *others, items=items, **settings)
        self.kind = kind
        self.size = size

    def change(self, author):
        if self.kind == "cascade":
            self.world.remove(user(author))
        else:
            self.world.write(post(author, author) if self.kind == "join" else user(author, "new"))

    def reached(self):
        """Returns how many rows the two changes have reached."""
        items = self.world.store.items("app")
        if self.kind == "join":
            return sum(item["PK"]["S"].startswith("FEED#") for item in items)
        if self.kind == "lookup":
            return sum(item.get("by") == {"S": "new"} for item in items)
        return self.size + 1 - sum(item["SK"]["S"] == "POST" for item in items)

    def is_done(self):
        return self.reached() >= self.size


UNITS_A_ROW = {"join": 4, "lookup": 1, "cascade": 2}


@every_kind
@pytest.mark.parametrize("table", ["app", "state"])
@virtual
async def test_a_table_with_a_few_units_a_second_only_slows_it(kind, table):
    fan_out = FanOut(kind, 110)
    world = fan_out.world
    await world.settle()
    node = await world.running()
    world.store.provision(table, read=1000, write=8, burst_seconds=1)
    fan_out.change("a")
    await until(fan_out.is_done, within=HOUR / 6, every=5)
    assert not node.worker.report().wedged
    assert await world.letters(*world.plan.projections) == []


@every_kind
@virtual
async def test_the_write_rate_holds_a_fan_out(kind):
    fan_out = FanOut(kind, 400)
    await fan_out.world.settle()
    await fan_out.world.running(write_units_per_second=20)
    fan_out.change("a")
    seconds = await until(fan_out.is_done, within=200, every=1)
    at_that_rate = 400 * UNITS_A_ROW[kind] / 20
    assert 0.7 * at_that_rate < seconds < 1.3 * at_that_rate + 3


@every_kind
@virtual
async def test_the_write_rate_holds_no_other_write_of_a_lane(kind):
    fan_out = FanOut(kind, 300, Listing)
    world = fan_out.world
    await world.settle()
    await world.running(write_units_per_second=2)
    fan_out.change("a")
    await until(fan_out.reached, every=1)
    world.put(*map(sale, range(100)))
    await until(lambda: len(world.rows(Listing)) == 100, within=8, every=1)
    assert not fan_out.is_done()


@every_kind
@virtual
async def test_it_holds_up_only_its_own_cursor(kind):
    fan_out = FanOut(kind, 300)
    world = fan_out.world
    await world.settle()
    await world.running()

    async def hold_up_the_long_one(name, operation, body):
        if operation == "TransactWriteItems" and b'":reached"' in body:
            move = json.loads(body)["TransactItems"][0]["Update"]["ExpressionAttributeValues"]
            if int(move[":reached"]["N"]) > 100:
                await anyio.sleep(20)

    world.intercept = hold_up_the_long_one
    fan_out.change("a")
    await anyio.sleep(6)
    before = fan_out.reached()
    assert 0 < before < fan_out.size
    fan_out.change("b")
    await until(lambda: fan_out.reached() == before + 1, within=6, every=1)


@every_kind
@pytest.mark.parametrize("end", ["SIGKILL", "SIGTERM"])
@virtual
async def test_another_worker_goes_on_where_it_ended(kind, end):
    fan_out = FanOut(kind, 300)
    world = fan_out.world
    await world.settle()
    first = await world.running(write_units_per_second=5)
    fan_out.change("a")
    await until(lambda: fan_out.reached() >= 150, within=400, every=2)
    if end == "SIGKILL":
        first.kill()
    else:
        with anyio.fail_after(30):
            await first.stop()
    assert not fan_out.is_done()
    left = fan_out.size - fan_out.reached()

    app = world.app("b")
    Node(app, "b")
    await until(fan_out.is_done, within=60, every=1)
    await anyio.sleep(2)
    (name,) = world.plan.projections
    # A lookup's copies are plain writes, so up to a page of them lies ahead of its cursor.
    assert left <= app.activity[name].fanned_out <= left + (96 if kind == "lookup" else 0)


@virtual
async def test_many_lanes_finish_their_fan_outs_under_a_small_budget():
    s = declare(by=author_name)
    authors = [f"u{number}" for number in range(16)]
    items = [*map(user, authors), *(follow(str(number), one) for number in range(8) for one in authors)]
    world = SocialWorld(s, timeline(s), user_posts(s), items=items, shards=16)
    await world.running(buffer_megabytes=1)
    world.write(*(post(f"{one}-{number}", one, text="x" * 30_000) for one in authors for number in range(2)))
    world.write(*(user(one, "new") for one in authors))
    await until(lambda: len(world.store.items("app")) == len(items) + 32 + 32 * 8, every=2)
    await until(lambda: set(world.shown("POST#", "by").values()) == {"new"}, every=2)
    world.remove(*map(user, authors))
    await until(lambda: len(world.store.items("app")) == 16 * 8, every=2)
