"""The event sinks' settings, and the policy that `tailrace iam` makes of them. Nothing here connects."""

import pytest

from model_defs import forum
from tailrace.admin.iam import least_privilege_policy
from tailrace.compiler.loading import load_plan
from tailrace.errors import UsageError
from tailrace.settings import Settings
from tailrace.sinks import Destination
from tailrace.sinks.registry import open_sink
from tests.support.sinks import MemoryReceipts

ACCOUNT = "123456789012"
QUEUE = f"https://sqs.eu-west-1.amazonaws.com/{ACCOUNT}/orders.fifo"
TOPIC = f"arn:aws:sns:eu-west-1:{ACCOUNT}:orders"
BUS = f"arn:aws:events:eu-west-1:{ACCOUNT}:event-bus/orders"
KEY = f"arn:aws:kms:eu-west-1:{ACCOUNT}:key/1234abcd-12ab-34cd-56ef-1234567890ab"
HOOK = "http://127.0.0.1:1/hook"


async def refusal(kind, settings, state_table="state"):
    destination = Destination(
        "orders", 1, "out", {"type": kind, **settings}, MemoryReceipts(), state_table=state_table
    )
    with pytest.raises(UsageError) as refused:
        async with open_sink(destination):
            pass
    return str(refused.value)


@pytest.mark.parametrize(
    ("kind", "settings", "advice"),
    [
        ("sqs", {}, "OUT__QUEUE_URL: must be set"),
        ("sqs", {"queue_url": f"arn:aws:sqs:eu-west-1:{ACCOUNT}:hunter2"}, "a queue's URL"),
        ("sqs", {"queue_url": QUEUE + "?token=hunter2"}, "a queue's URL"),
        ("sqs", {"queue_url": QUEUE.replace("orders.fifo", "*")}, "a queue's URL"),
        ("sqs", {"queue_url": QUEUE.replace("//", "//me:hunter2@")}, "no credentials"),
        ("sqs", {"queue_url": QUEUE, "region": "us-east-1"}, "leave REGION out"),
        ("sqs", {"queue_url": QUEUE, "endpoint_url": "http://me:hunter2@127.0.0.1:1"}, "no credentials"),
        ("sqs", {"queue_url": QUEUE, "concurrency": "0"}, "OUT__CONCURRENCY"),
        ("sns", {}, "OUT__TOPIC_ARN: must be set"),
        ("sns", {"topic_arn": "hunter2"}, "a topic's ARN"),
        ("sns", {"topic_arn": TOPIC + ":a-subscription"}, "a topic's ARN"),
        ("sns", {"topic_arn": TOPIC, "timeout_seconds": "nan"}, "OUT__TIMEOUT_SECONDS"),
        ("eventbridge", {}, "OUT__BUS: must be set"),
        ("eventbridge", {"bus": "*"}, "the name or the ARN of a bus"),
        ("eventbridge", {"bus": BUS.replace("event-bus", "event-busv2") + "/id"}, "another API"),
        ("eventbridge", {"bus": "orders", "region": "eu-west-1:*"}, "OUT__REGION"),
        ("http", {}, "OUT__URL: must be set"),
        ("http", {"url": "127.0.0.1/hunter2"}, "must look like"),
        ("http", {"url": "ftp://127.0.0.1/hunter2"}, "must look like"),
        ("http", {"url": "http://127.0.0.1:hunter2/"}, "must look like"),
        ("http", {"url": HOOK + "/hunter2\r\nx: y"}, "no space or line break"),
        ("http", {"url": HOOK + "?key=hunter2#more"}, "%23"),
        ("http", {"url": HOOK.replace("//", "//me:hunter2@")}, "no credentials"),
        ("http", {"url": HOOK, "secret": "whsec_hunter2!"}, "base64"),
        ("http", {"url": HOOK, "secret": "whsec_"}, "base64"),
        ("http", {"url": HOOK, "secret": "hunter2"}, "16 bytes or more"),
        ("http", {"url": HOOK, "secret": "my hunter2hunter2hunter2hunter2"}, "16 bytes or more"),
        ("http", {"url": HOOK, "secret": ""}, "base64"),
        ("http", {"url": HOOK, "secret": "whsec_hunter2 é"}, "base64"),
        ("http", {"url": HOOK, "token": "hunter2\nx: y"}, "line break"),
        ("http", {"url": HOOK, "password": "hunter2"}, "both USERNAME and PASSWORD"),
        ("http", {"url": HOOK, "token": "hunter2", "username": "me", "password": "hunter2"}, "not both"),
        ("http", {"url": HOOK, "headers": "x-api-key: hunter2"}, "OUT__HEADERS__X_API_KEY"),
        ("http", {"url": HOOK, "headers.x_key": "hunter2\r\nx: y"}, "OUT__HEADERS__X_KEY: must be printable"),
        ("http", {"url": HOOK, "headers.x key": "hunter2"}, "a header's name"),
        ("http", {"url": HOOK, "headers.webhook_id": "hunter2"}, "decides this header itself"),
        ("http", {"url": HOOK, "headers.content-length": "1"}, "decides this header itself"),
        ("http", {"url": HOOK, "headers.authorization": "hunter2", "token": "hunter2"}, "set one of"),
    ],
)
async def test_a_mistake_is_refused_with_its_fix_and_without_the_value(kind, settings, advice):
    message = await refusal(kind, settings)
    assert advice in message
    assert "hunter2" not in message


async def test_a_source_that_eventbridge_would_refuse_for_every_event_is_refused_at_the_start():
    assert "Shorten" in await refusal("eventbridge", {"bus": "orders"}, state_table="t" * 241)


async def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", "http://me:hunter2@127.0.0.1:port")
    message = await refusal("http", {"url": HOOK})
    assert "HTTP_PROXY" in message
    assert "hunter2" not in message


async def grants(sink, **options):
    """Returns the statements that the sink adds to the forum's policy."""
    plan = load_plan(forum, table="app")
    report = await least_privilege_policy(plan, Settings(sinks={"search": sink}), **options)
    assert report.notes == []
    return [one for one in report.policy.document()["Statement"] if "dynamodb" not in str(one)]


ACTIONS = {
    "sqs": ["sqs:GetQueueAttributes", "sqs:SendMessage"],
    "sns": ["sns:GetTopicAttributes", "sns:Publish"],
    "eventbridge": ["events:DescribeEventBus", "events:PutEvents"],
}


def queue_at(host, **more):
    return {"type": "sqs", "queue_url": f"https://{host}/{ACCOUNT}/q", **more}


@pytest.mark.parametrize(
    ("sink", "arn"),
    [
        ({"type": "sqs", "queue_url": QUEUE + "/"}, f"arn:aws:sqs:eu-west-1:{ACCOUNT}:orders.fifo"),
        (queue_at("sqs.cn-north-1.amazonaws.com.cn"), f"arn:aws-cn:sqs:cn-north-1:{ACCOUNT}:q"),
        (queue_at("sqs-fips.us-gov-west-1.amazonaws.com"), f"arn:aws-us-gov:sqs:us-gov-west-1:{ACCOUNT}:q"),
        (queue_at("vpce-1a.sqs.eu-west-2.vpce.amazonaws.com"), f"arn:aws:sqs:eu-west-2:{ACCOUNT}:q"),
        (queue_at("eu-west-2.queue.amazonaws.com"), f"arn:aws:sqs:eu-west-2:{ACCOUNT}:q"),
        (queue_at("queue.amazonaws.com"), f"arn:aws:sqs:us-east-1:{ACCOUNT}:q"),
        (queue_at("127.0.0.1:1"), f"arn:aws:sqs:us-west-2:{ACCOUNT}:q"),
        (queue_at("127.0.0.1:1", region="eu-west-3"), f"arn:aws:sqs:eu-west-3:{ACCOUNT}:q"),
        ({"type": "sns", "topic_arn": TOPIC}, TOPIC),
        ({"type": "eventbridge", "bus": BUS}, BUS),
        ({"type": "eventbridge", "bus": "b"}, "arn:aws:events:us-west-2:999999999999:event-bus/b"),
    ],
)
async def test_iam_allows_sending_to_that_destination_and_describing_it_and_no_more(sink, arn):
    statements = await grants(sink, region="us-west-2", account="9" * 12)
    assert statements == [{"Effect": "Allow", "Action": ACTIONS[sink["type"]], "Resource": [arn]}]


@pytest.mark.parametrize(
    ("sink", "through", "actions"),
    [
        ({"type": "sqs", "queue_url": QUEUE}, "sqs.*", ["kms:Decrypt", "kms:GenerateDataKey"]),
        ({"type": "sns", "topic_arn": TOPIC}, "sns.*", ["kms:Decrypt", "kms:GenerateDataKey"]),
        ({"type": "eventbridge", "bus": BUS}, "events.*", ["kms:Decrypt"]),
    ],
)
async def test_iam_allows_a_key_through_that_service_alone_and_the_client_nothing(sink, through, actions):
    _, on_key = await grants(sink, kms_keys=[KEY])
    condition = {"StringLike": {"kms:ViaService": through}}
    assert on_key == {"Effect": "Allow", "Action": actions, "Resource": [KEY], "Condition": condition}
    assert await grants(sink, kms_keys=[KEY], for_client=True) == []


async def test_a_webhook_needs_no_grant():
    assert await grants({"type": "http", "url": HOOK}, kms_keys=[KEY]) == []
