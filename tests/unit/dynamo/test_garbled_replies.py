"""Replies that are damaged or never come, over real HTTP."""

from unittest.mock import Mock
from zlib import crc32

import anyio
import pytest
from aiohttp import web

from model_defs import forum
from tailrace import client
from tailrace.compiler.loading import load_plan
from tailrace.dynamo import calls
from tailrace.dynamo.aws import connect
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.tables import describe_table
from tailrace.errors import SetupError, Transient
from tailrace.state.table import state_schema
from tailrace.testing.tables import create_tables
from tests.scenarios.models import post


async def wrong_checksum(request, reply):
    headers = {"x-amz-crc32": str(crc32(reply.body))}
    return web.Response(
        status=reply.status, body=reply.body.replace(b"forum", b"fxrum") + b" ", headers=headers
    )


async def cut_json(request, reply):
    return web.Response(status=reply.status, body=reply.body[:-1])


async def cut_after_its_checksum(request, reply):
    headers = {"x-amz-crc32": str(crc32(reply.body))}
    return web.Response(status=reply.status, body=reply.body[:-1], headers=headers)


async def empty_body(request, reply):
    return web.Response(status=reply.status)


async def not_utf8(request, reply):
    return web.Response(status=reply.status, body=b'{"Item": {"\xff": {"S": "x"}}}')


async def cut_connection(request, reply):
    head = f"HTTP/1.1 {reply.status} OK\r\nContent-Length: {len(reply.body)}\r\n\r\n"
    request.transport.write(head.encode() + reply.body[:-1])
    request.transport.close()
    return web.Response()


async def bad_date(request, reply):
    return web.Response(status=reply.status, body=reply.body, headers={"Date": "Wed, 99 Dec"})


DAMAGES = [wrong_checksum, cut_json, cut_after_its_checksum, empty_body, not_utf8, cut_connection, bad_date]


@pytest.fixture
def forum_service(service):
    create_tables(service.store, load_plan(forum), state_schema("forum-tailrace"))
    return service


def damage_every_other(service, damage):
    async def answer(request, reply):
        if len(service.requests) % 2:
            return await damage(request, reply)
        return None

    service.answer = answer


@pytest.mark.parametrize("damage", DAMAGES)
async def test_a_damaged_reply_is_asked_for_again(damage, forum_service):
    damage_every_other(forum_service, damage)
    async with connect() as transport:
        dynamo = Dynamo(transport)
        assert await dynamo.call("ListTables", {}) == {"TableNames": ["forum", "forum-tailrace"]}
        assert (await dynamo.call("ListStreams", {}))["Streams"][0]["TableName"] == "forum"
        with pytest.raises(SetupError, match="ResourceNotFoundException"):
            await dynamo.call("DescribeTable", {"TableName": "absent"})
    assert dynamo.usage.retries == 3


@pytest.mark.parametrize("damage", DAMAGES)
async def test_the_client_does_not_mistake_its_own_write_for_anothers(damage, forum_service):
    damage_every_other(forum_service, damage)
    async with client.connect(forum) as posts:
        await posts.create(post("t", 1))
        await posts.update(forum.Post, post("t", 1), lambda old: {"score": old.score + 1})
        assert (await posts.get(forum.Post, post("t", 1))).score == 2


async def test_a_reply_with_a_checksum_is_searched_for_units_only_if_it_has_some(forum_service, monkeypatch):
    async def with_checksum(request, reply):
        return web.Response(body=reply.body, headers={"x-amz-crc32": str(crc32(reply.body))})

    forum_service.answer = with_checksum
    search = Mock(wraps=calls._decode_metered)
    monkeypatch.setattr(calls, "_decode_metered", search)
    async with connect() as transport:
        dynamo = Dynamo(transport)
        await dynamo.call_raw("ListStreams", {})
        assert not search.called
        await dynamo.call_raw("Scan", {"TableName": "forum"})
    assert dynamo.usage.read_units > 0


async def test_a_call_that_hangs_is_given_up_by_the_lease(service):
    async def hang(request, reply):
        await anyio.sleep(15)  # within the timeout that there is with no lease

    service.answer = hang
    async with connect(lease_seconds=1) as transport:
        with pytest.raises(Transient, match="SocketTimeoutError"):
            await transport.send("ListTables", b"{}")


async def test_a_write_that_never_left_is_known_not_to_have_happened(forum_service, monkeypatch):
    async with client.connect(forum, patience=0.1) as posts:
        transport = posts._dynamo.transport
        send = type(transport).send
        monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
        async with connect() as closed:

            async def send_writes_nowhere(self, operation, body):
                return await send(closed if operation == "TransactWriteItems" else self, operation, body)

            monkeypatch.setattr(type(transport), "send", send_writes_nowhere)
            with pytest.raises(client.NotWritten):
                await posts.create(post("t", 1))


async def test_an_endpoint_that_answers_with_other_json_is_named_as_the_cause(service):
    async def empty_object(request, reply):
        return web.json_response({})

    service.answer = empty_object
    async with connect() as transport:
        with pytest.raises(SetupError, match="check the endpoint"):
            await describe_table(Dynamo(transport), "forum")
