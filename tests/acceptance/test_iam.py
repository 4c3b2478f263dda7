"""The printed policy against the calls that really are made: none is denied, and no grant goes unused."""

import json
from contextlib import closing
from decimal import Decimal

import anyio
import boto3
import pytest

from model_defs import forum, shop
from tailrace.cli.demo.table import PlainTable
from tailrace.cli.demo.traffic import Traffic
from tailrace.client import connect
from tests.support import services
from tests.support.processes import ROOT, Tailrace
from tests.support.recording import ACCOUNT, REGION, Recording, table_arn

opensearch = services.opensearch
moto = services.moto

ELSEWHERE = """
import tailrace as tr
from tailrace import Attr

app = tr.Table("app", pk="PK", sk="SK")
counts, copies, history, owners = (
    tr.Table(f"TABLE-{name}", pk="PK", sk="SK") for name in ("counts", "copies", "history", "owners")
)

class Note(tr.Entity, table=app, pk="NOTE#{id}", sk="NOTE"):
    id: Attr[str]
    topic: Attr[str]

class Count(tr.View, table=counts, pk="COUNT#{topic}", sk="COUNT"):
    topic = tr.key(Note.topic)
    notes = tr.count(Note)

class Copy(tr.View, table=copies, pk="COPY#{id}", sk="COPY"):
    id = tr.key(Note.id)
    topic = tr.copy(Note.topic)

class Past(tr.View, table=history, pk="PAST#{id}", sk="PAST", history=True):
    id = tr.key(Note.id)
    topic = tr.copy(Note.topic)

class Owner(tr.View, table=owners, pk="OWNER#{topic}", sk="OWNER", where=Note.topic.truthy()):
    topic = tr.key(Note.topic)
    id = tr.copy(Note.id)
"""


@pytest.fixture
def recording(monkeypatch):
    return Recording(monkeypatch)


@pytest.fixture
def table(on_emulator, table_name):
    with closing(PlainTable(table_name, on_emulator)) as table:
        yield table


def policy(tailrace, *arguments):
    return json.loads(tailrace.call("iam", "--region", REGION, "--account", ACCOUNT, *arguments).stdout)


def run_every_command(tailrace, some_projection):
    """Runs each command once. The caller must have made changes that leave a dead letter."""
    tailrace.catch_up()
    assert tailrace.json("dlq", "list")
    for command in ("check --live", "status", "dlq show --all", "rebuild --dry-run", "verify", "rebuild"):
        tailrace.call(*command.split())
    tailrace.call("dlq", "redrive", "--all", expect=1)
    tailrace.call("dlq", "discard", "--all")
    for command in ("disable", "enable", "drop"):
        tailrace.call(command, some_projection)


def assert_exact(recording, policy, but=()):
    """Asserts that the policy allows every call that was made, and that each of its grants was used.

    `but` has each action and table that only damage, or other models, would call for.
    """
    assert recording.denied_by(policy) == set()
    assert recording.unused_in(policy) == {(f"dynamodb:{action}", table_arn(name)) for action, name in but}


def test_the_forum_on_streams_with_a_signed_search_sink(
    on_emulator, table_name, table, recording, opensearch
):
    search = {"url": opensearch.url, "aws_region": REGION, "alias": table_name}
    settings = {f"sinks__search__{key}": value for key, value in search.items()}
    with Tailrace(on_emulator, table_name, **settings) as tailrace:
        tailrace.call("init", "--create-table")
        traffic = Traffic(table, seed=1)
        traffic.open_forum()
        tailrace.catch_up()
        traffic.send(20)
        traffic.spoil_a_score()
        task = {"PK": "TASK#t", "SK": "META", "taskId": "t", "title": "T", "assigneeId": "a"}
        table.put(task | {"status": "active"})
        table.delete(task)
        for post in [item for item in table.items() if item["PK"] == "THREAD#dams" and "body" in item]:
            table.delete(post)  # a list must then be refilled
        run_every_command(tailrace, "user_feed")
        assert tailrace.json("search", "post_search", "water")["hits"]

        assert_exact(recording, policy(tailrace, "--create-table"))
        assert recording.denied_by(policy(tailrace)) == {("dynamodb:CreateTable", table_arn(table_name))}


def test_views_in_other_tables_need_no_write_to_the_application_s(
    on_emulator, table_name, table, recording, tmp_path
):
    models = tmp_path / "elsewhere.py"
    models.write_text(ELSEWHERE.replace("TABLE", table_name))
    notes = [{"PK": f"NOTE#{n}", "SK": "NOTE", "id": n, "topic": f"topic {n}"} for n in "abc"]
    with Tailrace(on_emulator, table_name, models) as tailrace:
        tailrace.call("init", "--create-table")
        table.put_together(notes)
        tailrace.catch_up()
        table.delete(notes[0])
        table.update(notes[1], "topic", 7)
        tailrace.call("verify", expect=1)
        for name, key in (("count", "topic=t"), ("copy", "id=c"), ("past", "id=c"), ("owner", "topic=t")):
            tailrace.call("verify", name, "--key", key)
        run_every_command(tailrace, "owner")
        granted = policy(tailrace, "--create-table")

    unused = {
        "": ["BatchGetItem", "DescribeTimeToLive"],
        "-counts": ["PutItem", "DeleteItem"],
        "-copies": ["UpdateItem"],
        "-history": ["UpdateItem", "DeleteItem"],
        "-owners": ["UpdateItem"],
    }
    but = []
    for suffix, actions in unused.items():
        but += [(action, table_name + suffix) for action in actions]
    assert_exact(recording, granted, but)
    (own,) = [s["Action"] for s in granted["Statement"] if s["Resource"] == [table_arn(table_name)]]
    reads = ("BatchGetItem", "CreateTable", "DescribeTable", "DescribeTimeToLive", "GetItem", "Query", "Scan")
    assert own == [f"dynamodb:{action}" for action in reads]


async def shop_for_a_day(table_name):
    def order(number):
        return shop.Order(orderId=f"o{number}", customerId="c", placedAt=f"{number}", amount=Decimal(number))

    async with connect(shop, table=table_name) as client:
        await client.put(shop.Customer(customerId="c", name="C"))
        await client.put(shop.Wish(customerId="c", sku="s"))
        for number in range(1, 8):
            await client.put(order(number))
        await client.delete(shop.Customer, {"customerId": "c"})
        await client.delete(shop.Order, {"orderId": "o7"})
        await client.put(shop.Customer(customerId="c", name="C"))


def test_the_shop_on_the_outbox_with_an_s3_sink(on_emulator, table_name, table, recording, moto):
    with closing(boto3.client("s3", endpoint_url=moto.url)) as s3:
        s3.create_bucket(Bucket=table_name)
    lake = {"type": "s3", "bucket": table_name, "prefix": "/logs/", "flush_seconds": 0}
    settings = {f"sinks__lake__{key}": value for key, value in lake.items()}
    with Tailrace(
        on_emulator, table_name, ROOT / "model_defs/shop.py", outbox_buckets=2, **settings
    ) as tailrace:
        tailrace.environment["AWS_ENDPOINT_URL_S3"] = moto.url
        tailrace.call("init", "--create-table")
        table.put({"PK": "ORDER#bad", "SK": "ORDER", "orderId": "bad", "customerId": "x", "amount": "much"})
        tailrace.catch_up()

        needed_by_daemon = recording.needed
        recording.needed = set()
        anyio.run(shop_for_a_day, table_name)
        assert recording.denied_by(policy(tailrace, "--client")) == set()
        recording.needed = needed_by_daemon

        tailrace.catch_up()
        table.delete({"PK": "OPEN#c", "SK": "ORDER#o1"})
        table.put({"PK": "OPEN#c", "SK": "ORDER#stray"})
        tailrace.call("verify", "open_order", "--repair", "--adopt")
        tailrace.call("verify", "wished_by", "--key", "sku=s", "--key", "customerId=c")
        run_every_command(tailrace, "customer")

        assert_exact(recording, policy(tailrace, "--create-table"))


async def use_the_forum_and_its_index(table_name):
    async with connect(forum, table=table_name, source="outbox") as client:
        member = forum.Membership(groupId="g", userId="u", role="r")
        await client.put(member)
        await client.put(member)
        await client.update(forum.Membership, {"groupId": "g", "userId": "u"}, {"role": "owner"})
        assert await client.get(forum.Membership, {"groupId": "g", "userId": "u"})
        assert (await client.edges_to(forum.memberships, {"userId": "u"})).rows
        assert (await client.edges_from(forum.memberships, {"groupId": "g"})).rows
        await client.delete(forum.Membership, {"groupId": "g", "userId": "u"})
        return await client.delete(forum.Membership, {"groupId": "g", "userId": "u"})


async def wait(table_name, position):
    async with connect(forum, table=table_name, source="outbox") as client:
        await client.wait(position, "thread_stats")


def test_the_client_s_policy(on_emulator, table_name, recording):
    with Tailrace(on_emulator, table_name, source="outbox", outbox_buckets=2) as tailrace:
        tailrace.call("init", "--create-table")
        needed_by_client = set()
        recording.needed = needed_by_client
        position = anyio.run(use_the_forum_and_its_index, table_name)
        recording.needed = set()
        tailrace.catch_up("--only=thread_stats")
        recording.needed = needed_by_client
        anyio.run(wait, table_name, position)

        assert_exact(recording, policy(tailrace, "--client"))
