"""The join, the lookup and the cascade as users would write them on boto3, run as Lambda would run them.

Tasks stand for threads, so that they can run in virtual time. As a program it fans out waiting posts.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Any
from zlib import crc32

import anyio
import boto3

Item = dict[str, Any]
Handler = Callable[[Item | None, Item | None], Awaitable[None]]

_RECORDS_AT_ONCE = 10  # of one shard: Lambda's greatest parallelization factor
_WRITES_AT_ONCE = 16  # for one record
_BATCH = 25
_POLL_SECONDS = 0.25


async def _in_a_pool(work: Callable[[Any], Awaitable[None]], tasks: list[Any]) -> None:
    waiting = iter(tasks)

    async def thread() -> None:
        for task in waiting:
            await work(task)

    async with anyio.create_task_group() as group:
        for _ in range(min(len(tasks), _WRITES_AT_ONCE)):
            group.start_soon(thread)


def _row(follower: Item, post: Item) -> Item:
    return {"PutRequest": {"Item": {"userId": follower} | post}}


def _no_row(follower: Item, post: Item) -> Item:
    return {"DeleteRequest": {"Key": {"userId": follower, "postId": post["postId"]}}}


class ByHand:
    """The handlers and their pollers. A page whose handlers were killed is handed to them again."""

    def __init__(self, dynamo: Any, streams: Any, call_seconds: float) -> None:
        self._dynamo = dynamo
        self._streams = streams
        self._call_seconds = call_seconds
        self._checkpoints: dict[tuple[str, str], str] = {}

    def handlers(self, kind: str) -> dict[str, Handler]:
        """Returns those of the join, the lookup or the cascade, by the table that each follows."""
        return {
            "join": {"posts": self._fan_out, "follows": self._fan_in},
            "lookup": {"posts": self._copy_name, "users": self._rename},
            "cascade": {"users": self._delete_posts},
        }[kind]

    async def run(self, handlers: dict[str, Handler], until_caught_up: bool = False) -> None:
        async with anyio.create_task_group() as group:
            for table, handler in handlers.items():
                arn = self._dynamo.describe_table(TableName=table)["Table"]["LatestStreamArn"]
                for shard in self._streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]:
                    group.start_soon(self._poll, arn, shard["ShardId"], handler, until_caught_up)

    # The handlers.

    async def _fan_out(self, old: Item | None, new: Item | None) -> None:
        if old and (not new or new["authorId"] != old["authorId"]):
            async for follows in self._indexed("follows", "followeeId", old["authorId"]):
                await self._write("timelines", (_no_row(follow["followerId"], old) for follow in follows))
        if new:
            async for follows in self._indexed("follows", "followeeId", new["authorId"]):
                await self._write("timelines", (_row(follow["followerId"], new) for follow in follows))

    async def _fan_in(self, old: Item | None, new: Item | None) -> None:
        if new:
            async for posts in self._indexed("posts", "authorId", new["followeeId"]):
                await self._write("timelines", (_row(new["followerId"], post) for post in posts))
        elif old:  # the timeline itself lists the rows of posts that have been deleted meanwhile too
            async for rows in self._pages(
                TableName="timelines",
                ConsistentRead=True,
                KeyConditionExpression="userId = :follower",
                FilterExpression="authorId = :followee",
                ExpressionAttributeValues={":follower": old["followerId"], ":followee": old["followeeId"]},
            ):
                await self._write("timelines", (_no_row(old["followerId"], row) for row in rows))

    async def _copy_name(self, old: Item | None, new: Item | None) -> None:
        if new and ("authorName" not in new or (old and old["authorId"] != new["authorId"])):
            key = {"userId": new["authorId"]}
            found = await self._call(self._dynamo.get_item, TableName="users", Key=key, ConsistentRead=True)
            if "Item" in found:
                await self._set_name(new, found["Item"])

    async def _rename(self, old: Item | None, new: Item | None) -> None:
        if old and new and old["name"] != new["name"]:
            async for posts in self._indexed("posts", "authorId", new["userId"]):
                await _in_a_pool(lambda post: self._set_name(post, new), posts)

    async def _delete_posts(self, old: Item | None, new: Item | None) -> None:
        if old and not new:
            async for posts in self._indexed("posts", "authorId", old["userId"]):
                keys = ({"postId": post["postId"]} for post in posts)
                await self._write("posts", ({"DeleteRequest": {"Key": key}} for key in keys))

    # Their calls.

    async def _set_name(self, post: Item, author: Item) -> None:
        with suppress(self._dynamo.exceptions.ConditionalCheckFailedException):
            await self._call(
                self._dynamo.update_item,
                TableName="posts",
                Key={"postId": post["postId"]},
                UpdateExpression="SET authorName = :name",
                ConditionExpression="authorId = :author",
                ExpressionAttributeValues={":name": author["name"], ":author": author["userId"]},
            )

    async def _write(self, table: str, requests: Iterable[Item]) -> None:
        async def send(batch: list[Item]) -> None:
            left = {table: batch}
            while left:
                left = (await self._call(self._dynamo.batch_write_item, RequestItems=left))[
                    "UnprocessedItems"
                ]

        listed = list(requests)
        await _in_a_pool(send, [listed[at : at + _BATCH] for at in range(0, len(listed), _BATCH)])

    def _indexed(self, table: str, attribute: str, value: Item) -> AsyncIterator[list[Item]]:
        return self._pages(
            TableName=table,
            IndexName=attribute,
            KeyConditionExpression=f"{attribute} = :value",
            ExpressionAttributeValues={":value": value},
        )

    async def _pages(self, **query: Any) -> AsyncIterator[list[Item]]:
        while True:
            page = await self._call(self._dynamo.query, **query)
            yield page["Items"]
            if "LastEvaluatedKey" not in page:
                return
            query["ExclusiveStartKey"] = page["LastEvaluatedKey"]

    async def _call(self, method: Callable[..., Item], **request: Any) -> Item:
        await anyio.sleep(self._call_seconds / 2)
        reply = method(**request)
        await anyio.sleep(self._call_seconds / 2)
        return reply

    # Lambda's part.

    async def _poll(self, arn: str, shard: str, handler: Handler, until_caught_up: bool) -> None:
        start = {"ShardIteratorType": "TRIM_HORIZON"}
        if checkpoint := self._checkpoints.get((arn, shard)):
            start = {"ShardIteratorType": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": checkpoint}
        opened = await self._call(self._streams.get_shard_iterator, StreamArn=arn, ShardId=shard, **start)
        iterator = opened["ShardIterator"]
        while True:
            page = await self._call(self._streams.get_records, ShardIterator=iterator)
            iterator = page["NextShardIterator"]
            if changes := [record["dynamodb"] for record in page["Records"]]:
                await self._handle(changes, handler)
                self._checkpoints[arn, shard] = changes[-1]["SequenceNumber"]
            elif until_caught_up:
                return
            else:
                await anyio.sleep(_POLL_SECONDS)

    async def _handle(self, changes: list[Item], handler: Handler) -> None:
        """The records of one item go in order."""
        queues: dict[int, list[Item]] = {}
        for change in changes:
            key = repr(sorted(change["Keys"].items())).encode()
            queues.setdefault(crc32(key) % _RECORDS_AT_ONCE, []).append(change)

        async def invoke(queue: list[Item]) -> None:
            for change in queue:
                await handler(change.get("OldImage"), change.get("NewImage"))

        await _in_a_pool(invoke, list(queues.values()))


if __name__ == "__main__":
    by_hand = ByHand(boto3.client("dynamodb"), boto3.client("dynamodbstreams"), call_seconds=0)
    anyio.run(by_hand.run, {"posts": by_hand.handlers("join")["posts"]}, True)
