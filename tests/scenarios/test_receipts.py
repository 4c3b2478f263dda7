"""Receipts and intents in the state table, as a user's own sink reaches them."""

import json
from contextlib import asynccontextmanager
from dataclasses import replace

from tailrace.admin.drop import drop
from tailrace.admin.iam import least_privilege_policy
from tailrace.sinks import Generation
from tailrace.sinks.custom import open_guarded_sink
from tailrace.testing.memory_sink import MemorySink
from tests.scenarios.models import mirror
from tests.support.recording import denials
from tests.support.sinks import MemoryReceipts
from tests.support.world import World, virtual

GENERATION = Generation("5eed01aa", 1)
ANSWERS = [True, False, {"n": 2}, None, {"a/2": {"n": 3}}, {"a/2": {"n": 3}, "b/1": {"n": 4}}]


async def exercise(receipts):
    """Calls every method, and returns the answers."""
    await receipts.put(GENERATION, "r/1", {"n": 1})
    answers = [await receipts.put(GENERATION, "r/2", {"n": n}) for n in (2, 3)]
    answers += [await receipts.last(GENERATION, prefix) for prefix in ("r/", "s/")]
    for n, name in enumerate(["a/1", "a/2", "a/2", "b/1"], start=1):
        await receipts.put_intent(name, {"n": n})
    for name in ["a/1", "never put"]:
        await receipts.remove_intent(name)
    return [*answers, await receipts.intents("a/"), await receipts.intents()]


@asynccontextmanager
async def factory(destination):
    class Exercising(MemorySink):
        async def check(self):
            assert await exercise(destination.receipts) == ANSWERS

    yield Exercising()


async def test_the_contract_suites_receipts_answer_as_the_state_table_does():
    assert await exercise(MemoryReceipts()) == ANSWERS


@virtual
async def test_an_own_sink_keeps_intents_under_the_printed_policy_until_it_is_dropped():
    async def note(process, operation, body):
        requests.append((operation, json.loads(body)))

    requests = []
    world = World([mirror], sinks={"memory": {"type": f"{__name__}:factory"}})
    app = world.app()
    await app.state()
    destination = app.destination(world.plan.projections["mirror"])
    neighbour = replace(destination.receipts, projection="mirror2")
    await neighbour.put_intent("a/1", {"n": 0})
    world.intercept = note
    async with open_guarded_sink(destination) as sink:
        await sink.check()
    policy = (await least_privilege_policy(world.plan, app.settings)).policy.document()
    assert {operation for operation, _ in requests} == {"PutItem", "Query", "DeleteItem"}
    assert not [request for request in requests if denials(policy, *request)]

    await drop(app, "mirror")
    assert await destination.receipts.intents() == {}
    assert await neighbour.intents() == {"a/1": {"n": 0}}
