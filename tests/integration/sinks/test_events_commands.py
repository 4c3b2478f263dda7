"""The event sinks through the `tailrace` command, from a table on the emulator."""

import base64
import json
from contextlib import closing

import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from standardwebhooks import Webhook

from tailrace.cli.emulator import emulator
from tests.integration.sinks.cases_events import SECRET, EventBridge, Sns, SqsFifo, client
from tests.support.processes import Tailrace, eventually
from tests.support.services import shared
from tests.support.webhooks import receiver

MODELS = """
import tailrace as tr

shop = tr.Table("shop", pk="PK", sk="SK")

class Order(tr.Entity, table=shop, pk="ORDER#{id}", sk="ORDER"):
    id: tr.Attr[str]
    note: tr.Attr[str]
"""
LEAK = "hunter2"


class Shop:
    """A table of orders, with an export to each of these sinks under the sink's name."""

    def __init__(self, folder, table, sinks):
        exports = [f"{name} = tr.export(Order, sink={name!r}, name={name!r})" for name in sinks]
        models = folder / f"{table}.py"
        models.write_text("\n".join([MODELS, *exports]))
        settings = {f"sinks__{name}__{key}": value for name in sinks for key, value in sinks[name].items()}
        quick = {"settle_seconds": 0, "empty_pages": 2, "poll_seconds": 0.05}
        self.tailrace = Tailrace(shared(emulator), table, models, **quick, **settings)
        self.dynamodb = client("dynamodb", shared(emulator))
        self.table = table

    def key(self, id):
        return {"PK": {"S": f"ORDER#{id}"}, "SK": {"S": "ORDER"}}

    def put(self, id, note):
        item = self.key(id) | {"id": {"S": id}, "note": {"S": note}}
        self.dynamodb.put_item(TableName=self.table, Item=item)

    def delete(self, id):
        self.dynamodb.delete_item(TableName=self.table, Key=self.key(id))


@pytest.fixture
def open_shop(tmp_path, table_name):
    shops = []

    def open_shop(**sinks):
        shop = Shop(tmp_path, table_name, sinks)
        shops.append(shop)
        shop.tailrace.call("init", "--create-table")
        return shop

    yield open_shop
    for shop in shops:
        with closing(shop.dynamodb), shop.tailrace:
            pass


@pytest.fixture
async def on_aws(start_case):
    """A queue, a topic and a bus."""
    return [await start_case(case) for case in (SqsFifo, Sns, EventBridge)]


def settings_of(on_aws):
    queue, topic, bus = on_aws
    return {
        "sqs": {"queue_url": queue.queue_url},
        "sns": {"topic_arn": topic.topic_arn},
        "eventbridge": {"bus": bus.resource},
    }


def test_a_change_reaches_each_destination_as_the_documented_event(open_shop, on_aws):
    queue, topic, bus = on_aws
    with receiver() as hook:
        shop = open_shop(**settings_of(on_aws), http={"url": hook.url, "secret": SECRET})
        shop.tailrace.catch_up()
        shop.put("1", "new")
        shop.put("1", "paid")
        shop.put("large", "x" * 300_000)  # too large for the topic alone
        shop.delete("1")
        shop.tailrace.catch_up()
    bodies = {
        "sqs": [message["Body"] for message in queue.messages()],
        "sns": [message["Body"] for message in topic.messages()],
        "eventbridge": [json.dumps(json.loads(message["Body"])["detail"]) for message in bus.messages()],
        "http": [json.dumps(Webhook(SECRET).verify(one.body, one.headers)) for one in hook.taken],
    }
    key = {"PK": "ORDER#1", "SK": "ORDER"}
    new, paid = {"id": "1", "note": "new"}, {"id": "1", "note": "paid"}
    ids = set()
    for name, texts in bodies.items():
        events = [JSONFormat().read(CloudEvent, text) for text in texts]
        ids.update(event.get_id() for event in events)
        assert len(events) == (3 if name == "sns" else 4)
        assert {event.get_source() for event in events} == {f"tailrace/{shop.table}-tailrace/{name}"}
        assert all(event.get_time() for event in events)
        told = [(one.get_type(), one.get_data()) for one in events if one.get_data()["key"] == key]
        if name in ("sns", "eventbridge"):
            told.sort(key=lambda one: ["created", "updated", "removed"].index(one[0].partition(".")[2]))
        assert told == [
            (f"{name}.created", {"key": key, "old": None, "new": new}),
            (f"{name}.updated", {"key": key, "old": new, "new": paid}),
            (f"{name}.removed", {"key": key, "old": paid, "new": None}),
        ]
    assert len(ids) == 15
    assert "ORDER%231:ORDER" in {event.get_subject() for event in events}
    assert all(id.isalnum() for id in ids)
    (letter,) = shop.tailrace.json("dlq", "list")
    assert (letter["projection"], letter["key"]["PK"]) == ("sns", "ORDER#large")
    assert "too large" in letter["reason"]


def test_check_live_names_each_destination_that_is_missing_and_sends_nothing(open_shop, on_aws):
    queue, topic, bus = on_aws
    with receiver() as hook:
        shop = open_shop(**settings_of(on_aws), http={"url": hook.url})
        shop.tailrace.call("check", "--live")
    assert hook.requests == queue.messages() == topic.messages() == bus.messages() == []
    queue.sqs.delete_queue(QueueUrl=queue.queue_url)
    topic.sns.delete_topic(TopicArn=topic.topic_arn)
    bus.delete_bus()
    output = shop.tailrace.call("check", "--live", expect=1).output
    assert output.count("Create it") == 3
    for name in ("sqs", "sns", "eventbridge", "http"):
        assert f"the sink of {name}:" in output


def test_a_webhook_that_is_gone_pauses_without_letters_and_no_output_holds_a_secret(open_shop):
    login = base64.b64encode(f"me:{LEAK}".encode()).decode()
    with receiver() as hook:
        secrets = {"secret": SECRET, "username": "me", "password": LEAK, "headers__x_api_key": LEAK}
        shop = open_shop(http={"url": f"{hook.url}/{LEAK}?key={LEAK}", **secrets})
        tailrace = shop.tailrace
        tailrace.catch_up()
        worker = tailrace.start("run", TAILRACE_LOG_LEVEL="debug").ready()
        hook.answer = lambda request: 422 if b"refused" in request.body else 410
        shop.put("1", "refused")
        eventually(lambda: tailrace.json("dlq", "list"))
        shop.put("2", "kept")
        eventually(lambda: "HTTP 410" in tailrace.call("status", expect=None).output)
        assert tailrace.json("status", expect=None)["projections"][0]["state"] == "paused"
        shown = [worker.get(path)[1] for path in ("/", "/readyz", "/metrics")]
        for command in ["status", "status --json", "check", "check --live", "iam", "dlq show --all"]:
            shown.append(tailrace.call(*command.split(), expect=None).output)
        worker.stop()
        assert len(tailrace.json("dlq", "list")) == 1

        hook.answer = lambda request: None
        shown.append(tailrace.call("dlq", "redrive", "--all").output)
        shown.append(tailrace.catch_up().output)
    assert [json.loads(one.body)["data"]["new"]["note"] for one in hook.taken] == ["refused", "kept"]
    assert hook.taken[0].body == hook.requests[0].body
    assert hook.taken[0].headers["x-api-key"] == LEAK
    stored = shop.dynamodb.scan(TableName=f"{shop.table}-tailrace")["Items"]
    everything = "\n".join([*shown, worker.stdout, worker.stderr, str(stored)])
    assert "HTTP 410" in worker.stderr
    for secret in (LEAK, login, SECRET.removeprefix("whsec_")):
        assert secret not in everything
