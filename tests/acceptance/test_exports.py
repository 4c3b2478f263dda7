"""Real workers that export to a queue, a topic, a bus, a webhook and PostgreSQL, under kills and outages."""

import asyncio
import json
import random
from collections import Counter
from contextlib import ExitStack, closing
from decimal import Decimal
from urllib.parse import urlsplit

import pytest

from tailrace.cli.demo.table import PlainTable
from tests.integration.sinks.cases_events import SECRET, EventBridge, Http, SnsFifo, SqsFifo
from tests.integration.sinks.cases_postgres import PostgresCase
from tests.support.gate import gate_to
from tests.support.postgres import PASSWORD
from tests.support.processes import Tailrace, eventually
from tests.support.recording import ACCOUNT, REGION, Recording

MODELS = """
from decimal import Decimal

import tailrace as tr
from tailrace import Attr

app = tr.Table("app", pk="PK", sk="SK")


class Order(tr.Entity, table=app, pk="ORDER#{id}", sk="ORDER"):
    id: Attr[str]
    note: Attr[str]
    amount: Attr[Decimal]


class Takings(tr.View, pk="TAKINGS", sk="TAKINGS"):
    total = tr.total(Order.amount)

"""
CASES = {"queue": SqsFifo, "topic": SnsFifo, "bus": EventBridge, "hook": Http, "sql": PostgresCase}
BRISK = {"settle_seconds": 0, "empty_pages": 2, "checkpoint_seconds": 0.1, "lease_seconds": 2}
HOOK_TOKEN = "a-token-in-the-query"
SECRETS = (SECRET.removeprefix("whsec_"), PASSWORD, HOOK_TOKEN)


class Shop:
    """Writes orders with boto3, and knows every change that it has made. Each sink is behind a gate."""

    def __init__(self, stack, url, name, folder):
        self.table = stack.enter_context(closing(PlainTable(name, url)))
        self.orders = {}
        self.changes = {}  # the old and new documents of each order, in order
        self.cases = {}
        self.gates = {}
        self._chance = random.Random(1)
        self._writes = 0
        source = MODELS
        settings = {}
        for sink, case_class in CASES.items():
            case = self.cases[sink] = case_class(folder)
            stack.callback(lambda case=case: asyncio.run(case.cleanup.aclose()))
            asyncio.run(case.start())
            source += f'{sink} = tr.export(Order, sink="{sink}", name="{case.projection}")\n'
            for key, value in self._behind_a_gate(stack, sink, case).items():
                settings[f"sinks__{sink}__{key}"] = value
        models = folder / "orders.py"
        models.write_text(source)
        self.tailrace = stack.enter_context(Tailrace(url, name, models, **BRISK, **settings))
        self.tailrace.call("init", "--create-table")

    def _behind_a_gate(self, stack, sink, case):
        settings = {"type": case.name, **case.settings(), "flush_seconds": 0}
        key = "endpoint_url" if "endpoint_url" in settings else "url"
        port = urlsplit(settings[key]).port
        gate = self.gates[sink] = stack.enter_context(gate_to(port))
        settings[key] = settings[key].replace(f":{port}", f":{gate.port}")
        if sink == "hook":
            settings[key] += f"?token={HOOK_TOKEN}"
        return settings

    def put(self, id, note="plain"):
        self._writes += 1
        order = {"id": id, "note": note, "amount": self._writes + Decimal("0.25")}
        self.table.put({"PK": f"ORDER#{id}", "SK": "ORDER", **order})
        self.changes.setdefault(id, []).append((self.orders.get(id), order))
        self.orders[id] = order

    def trade(self, writes, note="plain"):
        """Creates, changes and deletes a few orders, so that each has several changes in one batch."""
        for _ in range(writes):
            id = f"o{self._chance.randrange(5)}"
            if id in self.orders and self._chance.random() < 0.3:
                self.table.delete({"PK": f"ORDER#{id}", "SK": "ORDER"})
                self.changes[id].append((self.orders.pop(id), None))
            else:
                self.put(id, note)

    def view_is_right(self):
        (row,) = [item for item in self.table.items() if item["PK"] == "TAKINGS"] or [{}]
        assert row.get("total") == sum(order["amount"] for order in self.orders.values())
        return True

    def are_right(self, *sinks):
        for sink in sinks:
            case = self.cases[sink]
            if case.relays:
                self._require_every_change(case)
            else:
                assert {row["id"]: row for row in asyncio.run(case.read()).values()} == self.orders
        return True

    def _require_every_change(self, case):
        """Each change has one id, however often it came; `events` checks that its repeats are alike."""
        arrived = {}
        for event in asyncio.run(case.events()):
            old, new = event["data"]["old"], event["data"]["new"]
            happened = "removed" if new is None else "created" if old is None else "updated"
            assert event["type"] == f"{case.projection}.{happened}"
            arrived.setdefault((old or new)["id"], []).append((old, new))
        if not case.ordered:
            arrived = {id: sorted(changes, key=_place) for id, changes in arrived.items()}
        assert arrived == self.changes

    def each_gate_has_held(self):
        assert [sink for sink, gate in self.gates.items() if not gate.has_held] == []
        return True

    def repeats(self, sink):
        ids = Counter(json.loads(body)["id"] for body in asyncio.run(self.cases[sink].received()))
        return ids.total() - len(ids)

    def built_worker(self):
        worker = self.tailrace.start("run")
        eventually(lambda: len(worker.logged("projection built")) == len(CASES) + 1)
        return worker


def _place(change):
    """Amounts rise with each write, and a removal follows the write that it undoes."""
    old, new = change
    return (old or new)["amount"] if new is None else new["amount"], new is None


@pytest.fixture
def shop(on_emulator, table_name, tmp_path):
    with ExitStack() as stack:
        yield Shop(stack, on_emulator, table_name, tmp_path)


def assert_no_secret(*outputs):
    assert all(outputs)
    assert [secret for secret in SECRETS for output in outputs if secret in output] == []


def test_each_sink_is_right_after_its_worker_is_killed_in_mid_write_again_and_again(shop):
    shop.put("before")
    shop.built_worker().kill()  # what it had backfilled is not due again

    for turn in range(3):
        mark = f"unanswered{turn}"
        shop.trade(8)
        with ExitStack() as stack:
            for gate in shop.gates.values():
                stack.enter_context(gate.withholding_reply(to=mark.encode()))
            worker = shop.tailrace.start("run")
            shop.trade(8, note=mark)
            eventually(shop.each_gate_has_held)
            worker.kill()

    shop.tailrace.start("run")
    shop.trade(8)
    eventually(lambda: shop.view_is_right() and shop.are_right(*CASES))

    assert shop.repeats("hook") >= 3, "each kill fell between a delivery and its checkpoint"
    assert shop.repeats("bus") >= 3
    assert shop.repeats("queue") == shop.repeats("topic") == 0, "FIFO drops a repeat by its id"
    assert shop.tailrace.json("dlq", "list") == []
    verified = shop.tailrace.call("verify", shop.cases["sql"].projection)
    assert f"exact ({len(shop.orders)} rows compared)" in verified.stdout


def test_an_outage_of_one_sink_holds_up_no_view_and_no_other_sink(shop):
    shop.put("before")
    worker = shop.built_worker()
    for down, gate in shop.gates.items():
        others = [sink for sink in CASES if sink != down]
        with gate.shut():
            shop.put("o1")
            eventually(lambda gate=gate: gate.has_held)
            shop.trade(6)
            eventually(lambda others=others: shop.view_is_right() and shop.are_right(*others))
            with pytest.raises(AssertionError):
                shop.are_right(down)
            assert worker.get("/healthz")[0] == 200
        eventually(lambda down=down: shop.are_right(down))

    assert shop.tailrace.json("dlq", "list") == []
    pages = [worker.get(path)[1] for path in ("/", "/metrics")]
    assert_no_secret(worker.stderr, *pages, shop.tailrace.call("status", "--json").output)


def test_check_reaches_each_sink_and_the_policy_allows_exactly_its_calls(shop, monkeypatch):
    tailrace = shop.tailrace
    recording = Recording(monkeypatch)
    shop.put("before")
    tailrace.catch_up()
    checked = tailrace.call("check", "--live")
    printed = tailrace.call("iam", "--region", REGION, "--account", ACCOUNT)

    policy = json.loads(printed.stdout)
    assert recording.denied_by(policy) == set()
    assert {
        action for action, _ in recording.unused_in(policy) if not action.startswith("dynamodb:")
    } == set()
    assert {action.split(":")[0] for action, _ in recording.needed} == {"dynamodb", "sqs", "sns", "events"}

    for name, value in tailrace.environment.items():
        for gate in shop.gates.values():
            if f":{gate.port}" in value:
                tailrace.environment[name] = value.replace(f":{gate.port}", ":1")
    refused = tailrace.call("check", "--live", expect=1)
    said = " ".join(refused.output.split())
    assert [case.name for case in shop.cases.values() if f"the sink of {case.projection}" not in said] == []
    assert_no_secret(checked.output, printed.output, refused.output)
