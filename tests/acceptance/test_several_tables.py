"""A table for each entity, under real names from the environment, with real processes on the emulator."""

from contextlib import closing

import boto3
import pytest

from tests.acceptance.test_iam import policy
from tests.support.processes import ROOT, Tailrace, eventually
from tests.support.recording import Recording, table_arn

MODELS = "from tests.support.shopfront import shop\n" + "".join(
    f"{name} = shop.{name}\n" for name in ("Customer", "Order", "Refund", "Balance", "Refunded", "Turnover")
)
DECLARED = ("customers", "orders", "refunds", "balances", "refunded", "turnover")


class Shop:
    """The deployment's tables, by their declared names."""

    def __init__(self, tailrace, client):
        self.tailrace = tailrace
        self.client = client
        self.real = {name: f"{tailrace.table}-{name}" for name in DECLARED}

    def put(self, table, id, amount):
        item = {"id": {"S": id}, "customerId": {"S": "c"}, "amount": amount}
        self.client.put_item(TableName=self.real[table], Item=item)

    def number(self, table, id, attribute):
        found = self.client.get_item(TableName=self.real[table], Key={"id": {"S": id}}, ConsistentRead=True)
        return int(found.get("Item", {}).get(attribute, {}).get("N", 0))

    def totals(self):
        balance = [self.number("balances", "c", name) for name in ("spent", "refunded")]
        return *balance, self.number("turnover", "ALL", "spent")


@pytest.fixture
def shop(on_emulator, table_name, tmp_path):
    models = tmp_path / "several.py"
    models.write_text(MODELS)
    names = {f"tables__{name}": f"{table_name}-{name}" for name in DECLARED}
    with (
        Tailrace(on_emulator, table_name, models, state_table=f"{table_name}-state", **names) as tailrace,
        closing(boto3.client("dynamodb", endpoint_url=on_emulator)) as client,
    ):
        del tailrace.environment["TAILRACE_TABLE"]
        tailrace.environment["PYTHONPATH"] = str(ROOT)
        yield Shop(tailrace, client)


def test_child_processes_follow_every_table_through_a_kill(shop):
    tailrace = shop.tailrace
    tailrace.call("init", "--create-table")
    shop.put("orders", "1", {"N": "10"})
    shop.put("refunds", "1", {"N": "3"})
    worker = tailrace.start("run", "--processes", "2").ready()
    eventually(lambda: shop.totals() == (10, 3, 10))

    def tables_in_metrics():
        lags = [sample.labels for sample in worker.samples() if sample.name == "tailrace_lag_seconds"]
        return {labels["table"] for labels in lags if labels["projection"] == "balance"}

    eventually(lambda: tables_in_metrics() == {shop.real["orders"], shop.real["refunds"]})
    assert f"<td>{shop.real['refunds']}</td>" in worker.get("/status")[1]
    assert "TABLE" in tailrace.call("status").stdout

    shop.put("orders", "2", {"N": "5"})
    worker.kill()
    shop.put("refunds", "2", {"N": "1"})
    tailrace.catch_up()
    assert shop.totals() == (15, 4, 15)


def test_the_policy_allows_the_commands_and_no_write_to_a_table_that_is_only_read(shop, monkeypatch):
    tailrace = shop.tailrace
    key = {
        "KeySchema": [{"AttributeName": "id", "KeyType": "HASH"}],
        "AttributeDefinitions": [{"AttributeName": "id", "AttributeType": "S"}],
    }
    shop.client.create_table(TableName=shop.real["balances"], BillingMode="PAY_PER_REQUEST", **key)
    assert "has no stream, and a view in it is read" in tailrace.call("check", "--live", expect=1).stdout

    recording = Recording(monkeypatch)
    assert (
        f"turned on the stream of table {shop.real['balances']}"
        in tailrace.call("init", "--create-table").stdout
    )
    shop.put("orders", "1", {"N": "10"})
    shop.put("refunds", "1", {"S": "many"})
    tailrace.catch_up()
    assert {letter["table"] for letter in tailrace.json("dlq", "list")} == {shop.real["refunds"]}
    shop.put("refunds", "2", {"N": "3"})
    for command in ("check --live", "status", "rebuild --dry-run", "rebuild balance", "verify balance"):
        tailrace.call(*command.split())
    tailrace.call("dlq", "redrive", "--all", expect=1)
    tailrace.call("drop", "balance", "--purge")

    assert recording.denied_by(policy(tailrace, "--create-table")) == set()
    actions = {statement["Resource"][0]: statement["Action"] for statement in policy(tailrace)["Statement"]}
    assert "dynamodb:UpdateItem" not in actions[table_arn(shop.real["orders"])]
    assert table_arn(f"{shop.real['refunded']}/stream/*") not in actions


@pytest.mark.parametrize(
    ("environment", "advice"),
    [
        ({"TAILRACE_STATE_TABLE": None}, "name the state table in TAILRACE_STATE_TABLE"),
        ({"TAILRACE_TABLES__ORDER": "Order-x1"}, "did you mean TAILRACE_TABLES__ORDERS?"),
        ({"TAILRACE_TABLES__WIDGETS": "Widget-x1"}, "theirs are TAILRACE_TABLES__BALANCES"),
    ],
)
def test_a_mistake_in_the_names_is_refused(shop, environment, advice):
    assert advice in shop.tailrace.call("check", expect=2, **environment).stderr


def test_a_drop_takes_the_name_of_a_table_that_has_left_the_models(shop):
    shop.tailrace.call("init", "--create-table")
    shop.tailrace.call("drop", "balance", TAILRACE_TABLES__WIDGETS="Widget-x1")
