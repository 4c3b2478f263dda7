"""Keys of several attributes: what the in-memory store and the emulator must both do."""

import asyncio
import json
import time
from functools import partial

import pytest

from tailrace.client import connect
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.tables import table_specification
from tailrace.testing.memory import MemoryDynamo
from tests.integration.test_store_contract import in_memory, over_http
from tests.support import league
from tests.support.processes import Tailrace

VALUES = {":c": "Oslo", ":y": 2030, ":s": "group", ":r": 2, ":f": "F1"}
PARTITION = "city = :c AND season = :y"
PLACES = [
    ("final", 1, "F1"),
    ("group", 2, "F1"),
    ("group", 2, "F12"),
    ("group", 2, "F2"),
    ("group", 10, "F1"),
]


@pytest.fixture(params=["memory", "emulator"])
def query(request, table_name):
    """A function that gives the numbers of the items that a key condition finds, or the error's code."""
    if request.param == "memory":
        send = partial(in_memory, MemoryDynamo(time.time))
    else:
        send = partial(over_http, request.getfixturevalue("emulator_url"))

    def call(operation, **fields):
        _, body = send(operation, json.dumps(fields | {"TableName": table_name}).encode())
        return json.loads(body)

    call("CreateTable", **table_specification(load_plan(league).source_tables[0], stream=False))
    venue = {"PK": "p", "city": "Oslo", "season": 2030}
    for number, (stage, round, fixture) in enumerate(PLACES):
        place = {"SK": str(number), "stage": stage, "round": round, "fixture": fixture}
        call("PutItem", Item=encode_item(venue | place))
    call("PutItem", Item=encode_item(venue | {"SK": "lacks an attribute", "stage": "group", "round": 2}))

    def query(condition):
        values = encode_item({name: value for name, value in VALUES.items() if name in condition})
        reply = call(
            "Query", IndexName="byVenue", KeyConditionExpression=condition, ExpressionAttributeValues=values
        )
        if "Items" not in reply:
            return reply["__type"].rpartition("#")[2]
        return [int(item["SK"]["S"]) for item in reply["Items"]]

    return query


def test_sort_attributes_narrow_a_query_from_the_left(query):
    assert query(PARTITION) == [0, 1, 2, 3, 4]
    assert query(f"{PARTITION} AND stage < :s") == [0]
    assert query(f"{PARTITION} AND stage = :s AND round > :r") == [4]
    assert query(f"{PARTITION} AND stage = :s AND round = :r AND begins_with(fixture, :f)") == [1, 2]


def test_a_query_may_skip_no_attribute_and_has_its_range_last(query):
    assert query("city = :c") == "ValidationException"
    assert query(f"{PARTITION} AND round = :r") == "ValidationException"
    assert query(f"{PARTITION} AND stage > :s AND round = :r") == "ValidationException"


def test_init_creates_the_index_and_the_client_reads_through_it(on_emulator, table_name):
    matches = [league.match("a", round=2), league.match("b", round=10, won=True)]

    async def write_and_read():
        async with connect(league, table=table_name) as client:
            for row in matches:
                await client.put(row)
            fields = {"city": "Oslo", "season": 2030, "stage": "group"}
            return (await client.query(league.Match, fields, index="byVenue")).rows

    with Tailrace(on_emulator, table_name, models=league.__file__) as tailrace:
        tailrace.call("init", "--create-table")
        assert asyncio.run(write_and_read()) == matches
        assert "No problems found" in tailrace.call("check", "--live").stdout
