"""SQS, SNS and EventBridge on loopback, for the failures that the emulator cannot make."""

import json
import re
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl

from aiohttp import web

from tests.support.relay import Relay
from tests.support.sinks import RelayCase

LEAK = "hunter2"  # in the text of every error, as a service may quote an event or a token


def unpaced_descriptions():
    """Lets a write describe its bus at once, since a test's bus has no quota."""
    return patch("tailrace.sinks.events.channel._SECONDS_BETWEEN_DESCRIPTIONS", 0)


class Entry(NamedTuple):
    id: str
    body: str
    group: str | None = None
    deduplication_id: str | None = None

    @property
    def title(self):
        return json.loads(self.body)["data"]["new"]["title"]


class StandIn(RelayCase):
    """Takes each entry unless `judge(entry)` returns an error code. A failed one holds back no other.

    `answer(request)` may return a response for a whole request that sends events.
    """

    most_bytes = 0

    async def start(self):
        self.judge = lambda entry: None
        self.answer = None
        self.taken = []
        self.sent = []  # the entries of each request
        self.server = await Relay(upstream=None).start(self.cleanup)
        self.server.answer = self._handle

    async def received(self):
        return [entry.body for entry in self.taken]

    async def _handle(self, request, body):
        entries = self.entries(body.decode())
        if not entries:
            return self.description()
        self.sent.append(entries)
        if self.answer:
            return await self.answer(request)
        if len({entry.id for entry in entries}) != len(entries) or len(entries) > 10:
            return self.error(400, "TooManyEntriesInBatchRequest")
        if not all(re.fullmatch(r"[\w-]{1,80}", entry.id, re.ASCII) for entry in entries):
            return self.error(400, "InvalidBatchEntryId")
        if sum(len(entry.body.encode()) for entry in entries) > self.most_bytes:
            return self.too_long()
        codes = [self.judge(entry) for entry in entries]
        self.taken += [entry for entry, code in zip(entries, codes, strict=True) if not code]
        return self.results(list(zip(entries, codes, strict=True)))

    def too_long(self):
        return self.error(400, "BatchRequestTooLong")

    def error(self, status, code, message=LEAK):
        return web.json_response({"__type": code, "message": message}, status=status)


def _is_senders_fault(code):
    return not code.startswith("Internal")


class SqsStandIn(StandIn):
    name = "sqs"
    most_bytes = 1 << 20

    def settings(self):
        return {"queue_url": f"{self.server.url}/000000000000/orders.fifo", "endpoint_url": self.server.url}

    def entries(self, body):
        fields = ("Id", "MessageBody", "MessageGroupId", "MessageDeduplicationId")
        return [Entry(*map(one.get, fields)) for one in json.loads(body).get("Entries", [])]

    def description(self):
        return web.json_response({"Attributes": {"MaximumMessageSize": str(self.most_bytes)}})

    def results(self, outcomes):
        reply = {"Successful": [], "Failed": []}
        for entry, code in reversed(outcomes):  # only the ids tie results to entries
            if code:
                failure = {"Code": code, "Message": LEAK, "SenderFault": _is_senders_fault(code)}
                reply["Failed"].append({"Id": entry.id, **failure})
            else:
                reply["Successful"].append({"Id": entry.id, "MessageId": "m"})
        return web.json_response(reply)


class SnsStandIn(StandIn):
    name = "sns"
    most_bytes = 256 << 10

    def settings(self):
        return {
            "topic_arn": "arn:aws:sns:us-east-1:000000000000:orders.fifo",
            "endpoint_url": self.server.url,
        }

    def entries(self, body):
        members = {}
        for name, value in parse_qsl(body):
            if name.startswith("PublishBatchRequestEntries.member."):
                *_, number, field = name.split(".")
                members.setdefault(number, {})[field] = value
        fields = ("Id", "Message", "MessageGroupId", "MessageDeduplicationId")
        return [Entry(*map(one.get, fields)) for one in members.values()]

    def description(self):
        name, value = "Owner", "000000000000"
        if self.most_bytes != SnsStandIn.most_bytes:
            name, value = "MaximumMessageSize", self.most_bytes
        entry = f"<entry><key>{name}</key><value>{value}</value></entry>"
        return self._reply("GetTopicAttributes", f"<Attributes>{entry}</Attributes>")

    def results(self, outcomes):
        successful = failed = ""
        for entry, code in reversed(outcomes):
            if code:
                fault = f"<SenderFault>{str(_is_senders_fault(code)).lower()}</SenderFault>"
                failed += (
                    f"<member><Id>{entry.id}</Id><Code>{code}</Code><Message>{LEAK}</Message>{fault}</member>"
                )
            else:
                successful += f"<member><Id>{entry.id}</Id></member>"
        return self._reply("PublishBatch", f"<Successful>{successful}</Successful><Failed>{failed}</Failed>")

    def error(self, status, code, message=LEAK):
        text = (
            f"<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
        )
        return web.Response(status=status, text=text)

    def _reply(self, action, result):
        return web.Response(
            text=f"<{action}Response><{action}Result>{result}</{action}Result></{action}Response>"
        )


class BusStandIn(StandIn):
    name = "eventbridge"
    ordered = False
    most_bytes = 999_999
    created = 1_700_000_000

    async def start(self):
        await super().start()
        self.cleanup.enter_context(unpaced_descriptions())

    def settings(self):
        return {"bus": "orders", "endpoint_url": self.server.url}

    def entries(self, body):
        return [Entry(str(n), one["Detail"]) for n, one in enumerate(json.loads(body).get("Entries", []))]

    def description(self):
        return web.json_response({"Name": "orders", "CreationTime": self.created})

    def too_long(self):
        return self.error(400, "ValidationException", "Total size of the entries is over the limit.")

    def results(self, outcomes):
        entries = [
            {"ErrorCode": code, "ErrorMessage": LEAK} if code else {"EventId": "e"} for _, code in outcomes
        ]
        return web.json_response(
            {"FailedEntryCount": sum(bool(code) for _, code in outcomes), "Entries": entries}
        )
