"""A worker's search for one log's new shards: the children of those that end, and whole listings."""

import math
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import structlog

from tailrace.app import App
from tailrace.errors import SetupError, Transient
from tailrace.runtime.attempts import PATIENCE_SECONDS, Attempts
from tailrace.sources.log import Log
from tailrace.state.pruning import prune
from tailrace.state.registry import ShardEntry, ShardRegistry
from tailrace.tasks import Signal, monotonic, task_group

_SHARDS_PER_PAGE = 100
_FILTERED_TRIES = 3  # for one shard's children, before whole listings take over
_FILTER_PATIENCE_SECONDS = 2
_FILTER_REST_SECONDS = 600


class _Needless(Exception):
    """The end of a listing whose work another worker has done, or taken over."""


class ShardFinder:
    """Registers a log's new shards. It calls `on_change` when it finds any, or its problems change."""

    def __init__(self, app: App, log: Log, registry: ShardRegistry, on_change: Callable[[], None]) -> None:
        self.finding = Attempts(on_change)
        self.listing = Attempts(on_change)
        self._app = app
        self._settings = app.settings
        self._log = log
        self._registry = registry
        self._on_change = on_change
        self._ended: Counter[int] = Counter()  # the shards that lack a child, and how often it was asked for
        self._shard_ended = Signal()
        self._filter_rests_until = -math.inf
        self._leading = False
        self._groups = 1
        self._has_listed = False  # since it began to lead
        self._took_the_lead = Signal()

    def shard_ended(self, shard: ShardEntry) -> None:
        """Starts looking for the shard's children."""
        if self._registry.tree.numbers.get(shard.id) == shard.number:  # or it is of an earlier log
            self._ended.setdefault(shard.number, 0)
            self._shard_ended.send()

    def set_role(self, leading: bool, groups: int) -> None:
        """Each group of workers has a leader, which lists the whole log again and again."""
        if leading and not self._leading:
            self._has_listed = False
            self._took_the_lead.send()
        self._leading = leading
        self._groups = groups

    async def run(self) -> None:
        async with task_group() as group:
            group.start_soon(self._keep_listing)
            await self._keep_finding_children()

    async def _keep_finding_children(self) -> None:
        settings = self._settings
        delay = settings.poll_seconds
        while True:
            before = set(self._ended)
            await self.finding.run(self._find_children)
            if self._ended.keys() - before:
                delay = settings.poll_seconds  # a shard ended meanwhile, so look again at once
            elif self._awaited():
                await self._shard_ended.wait(delay)
                delay = min(delay * 2, settings.lease_seconds)
            elif self.finding.is_failing:
                continue  # another worker has found them, so an attempt with nothing to do ends the failure
            else:
                await self._shard_ended.wait()
                delay = settings.poll_seconds

    def _awaited(self) -> list[int]:
        """Returns the ended shards that still lack a child, and forgets the others."""
        childless = self._registry.tree.childless
        self._ended = Counter({number: tries for number, tries in self._ended.items() if number in childless})
        return list(self._ended)

    async def _find_children(self) -> None:
        if not self._awaited():
            return
        await self._registry.catch_up()
        if self._filter_is_cheaper() and await self._ask_for_children():
            return
        with suppress(_Needless):
            await self._list(self._turn_while_awaited)

    def _filter_is_cheaper(self) -> bool:
        """Whether asking for each shard's children takes fewer calls than a listing, and may work."""
        awaited = self._awaited()
        pages = math.ceil(len(self._registry.shards) / _SHARDS_PER_PAGE)
        in_vain = any(self._ended[number] >= _FILTERED_TRIES for number in awaited)
        return len(awaited) < pages and not in_vain and monotonic() >= self._filter_rests_until

    async def _ask_for_children(self) -> bool:
        """Asks with `ShardFilter`. Returns False if that does not work."""
        log = self._log.for_listing(_FILTER_PATIENCE_SECONDS)
        for number in self._awaited():
            if number not in self._registry.tree.childless:
                continue
            self._ended[number] += 1
            parent = self._registry.shards[number].id
            try:
                listing = await self._registry.discover(log, parent)
            except (SetupError, Transient) as error:
                self._rest_the_filter(str(error))
                return False
            self._on_change()
            if any(shard.parent != parent for shard in listing.shards):
                self._rest_the_filter("it is ignored")
                return False
        return True

    def _rest_the_filter(self, reason: str) -> None:
        structlog.get_logger().info("listing all shards in place of ShardFilter", reason=reason)
        self._filter_rests_until = monotonic() + _FILTER_REST_SECONDS

    async def _turn_while_awaited(self) -> None:
        if not self._awaited():
            raise _Needless
        await self._app.take_listing_turn()

    async def _keep_listing(self) -> None:
        lease = self._settings.lease_seconds
        while True:
            started = monotonic()
            await self.listing.run(self._list_if_leading)
            if not self._leading:
                await self._took_the_lead.wait(lease)
            elif self.listing.is_failing:
                await anyio.sleep(self.listing.seconds_to_retry(lease))
            else:
                # The leaders of all groups together ask for about one page a second.
                interval = max(lease, self._groups * len(self._registry.shards) / _SHARDS_PER_PAGE)
                await self._took_the_lead.wait(started + interval - monotonic())

    async def _list_if_leading(self) -> None:
        if not self._leading:
            return
        with suppress(_Needless):
            await self._list(self._turn_while_leading, pruning=True)
            self._has_listed = True

    async def _turn_while_leading(self) -> None:
        if not self._leading:
            raise _Needless
        # Workers that start together all lead at first, until they have seen each other.
        if self._has_listed and self._groups == 1:
            await self._app.take_sole_listing_turn()
        else:
            await self._app.take_listing_turn()

    async def _list(self, take_turn: Callable[[], Awaitable[None]], pruning: bool = False) -> None:
        registry = self._registry
        log = self._log.for_listing(PATIENCE_SECONDS, take_turn)
        before = registry.head
        listing = await registry.discover(log)
        if pruning:
            await prune(registry, log, listing)
        if registry.head != before:
            self._on_change()
