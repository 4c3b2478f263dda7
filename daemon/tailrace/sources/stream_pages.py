"""Getting the pages of one stream shard, whatever becomes of its iterators."""

from tailrace import backoff
from tailrace.dynamo.errors import ServiceError
from tailrace.errors import SetupError, Transient
from tailrace.sources.log import ShardGone
from tailrace.sources.stream_shards import NOT_FOUND, TRIMMED, StreamShards
from tailrace.tasks import monotonic
from tailrace.telemetry.retries import Retries
from tailrace.turns import stand_aside

_QUICK_RETRY_SECONDS = 2  # a shard that is not found for longer than this is looked for in a listing
_PATIENCE_SECONDS = 60


class _NoIterator(Transient):
    """A reply to GetShardIterator that holds none. That is no proof that the shard has been read."""


class ShardPages:
    """Calls GetRecords on one shard, and gets a new iterator whenever it has none."""

    def __init__(self, shards: StreamShards, shard: str) -> None:
        self.iterator: str | None = None  # the reader sets it from each reply
        self.renewed = False  # the last page was the first of a new iterator
        self.trimmed = False  # it had to begin at the oldest record left
        self._shards = shards
        self._shard = shard

    async def fetch(self, after: str) -> bytes:
        """Returns the body of GetRecords. It may begin with the record at `after` itself."""
        self.renewed = False
        self.trimmed = False
        started = monotonic()
        failures = 0
        missing_since = None
        with Retries(started) as attempts:
            while True:
                try:
                    return await self._attempt(after)
                except _NoIterator as error:
                    failure: Exception = error
                except ServiceError as error:
                    if error.code != NOT_FOUND:
                        raise
                    failure = error
                self.iterator = None
                if missing_since is None:
                    missing_since = monotonic()
                await self._give_up_if_due(failure, missing_since)
                attempts.failed(failure)
                await stand_aside(backoff.delay(failures))
                failures += 1

    async def _attempt(self, after: str) -> bytes:
        while True:
            try:
                if not self.iterator:
                    self.iterator = await self._new_iterator(after)
                    self.renewed = True
                return await self._shards.dynamo.call_raw("GetRecords", {"ShardIterator": self.iterator})
            except ServiceError as error:
                self.iterator = None
                if error.code == TRIMMED and self.trimmed:
                    raise self._gone() from None
                if error.code == TRIMMED:
                    self.trimmed = True
                elif error.code != "ExpiredIteratorException":
                    raise

    async def _new_iterator(self, after: str) -> str:
        shards = self._shards
        if self.trimmed or not after:
            iterator = await shards.iterator(self._shard, "TRIM_HORIZON")
        else:
            iterator = await shards.iterator(self._shard, "AFTER_SEQUENCE_NUMBER", after)
            if iterator is None:
                # Nothing may follow that record. Reading from the record itself shows whether that is so.
                iterator = await shards.iterator(self._shard, "AT_SEQUENCE_NUMBER", after)
        if iterator is None:
            raise _NoIterator("GetShardIterator gave no iterator")
        return iterator

    async def _give_up_if_due(self, failure: Exception, since: float) -> None:
        """Raises `ShardGone` once a listing agrees, and `SetupError` for a listed shard that stays shut."""
        waited = monotonic() - since
        is_not_found = isinstance(failure, ServiceError)
        in_doubt = is_not_found and waited > _QUICK_RETRY_SECONDS
        if in_doubt and await self._shards.confirms_gone(self._shard, since):
            raise self._gone()
        if waited > _PATIENCE_SECONDS:
            answer = NOT_FOUND if is_not_found else "no iterator"
            raise SetupError(
                f"shard {self._shard} cannot be read, since Streams keeps answering with {answer}; "
                "check the endpoint and any proxy. If the shard is closed, `tailrace rebuild` passes it"
            )

    def _gone(self) -> ShardGone:
        return ShardGone(f"shard {self._shard} has left the stream")
