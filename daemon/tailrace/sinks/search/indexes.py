"""An index for each generation, and the alias that readers use."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import structlog

from tailrace.errors import SetupError, Superseded, TailraceError, Transient, UsageError
from tailrace.sinks.naming import is_newer, short_digest
from tailrace.sinks.protocol import Destination, Generation
from tailrace.sinks.search import mappings
from tailrace.sinks.search.connection import Connection, Reply
from tailrace.sinks.search.layout import Layout
from tailrace.sinks.settings import variable

_SWAP_ATTEMPTS = 5
_UNKNOWN_TYPE = re.compile(r"type \[(flat_object|flattened)\] declared")

log = structlog.get_logger()


@dataclass(frozen=True)
class _Index:
    """One generation's index, as the server lists it."""

    name: str
    generation: Generation
    created: int  # in epoch milliseconds
    published: bool
    mappings: Mapping[str, Any]

    def is_replaced_by(self, other: "_Index") -> bool:
        if self.generation.epoch == other.generation.epoch:
            return self.generation.number < other.generation.number
        return self.published or self.created < other.created


class Indexes:
    """One projection's indexes and its alias."""

    def __init__(self, connection: Connection, destination: Destination, alias: str) -> None:
        self._connection = connection
        self._projection = destination.projection
        self._destination = destination
        self._mappings = mappings.index_definition(destination, self._flat_mappings()[0])["mappings"]
        self._has_warned = False
        self._setting = variable(destination.sink, "alias")
        self.alias = alias.replace("{projection}", destination.projection)
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,159}", self.alias):
            raise UsageError(
                f"{destination.projection}: an alias is up to 160 letters, digits, '_', '.' and '-', and "
                f"starts with a letter or digit. Rename the projection or change {self._setting}."
            )
        self._stem = self.alias.lower()  # an index's name may hold no capitals
        if self._stem != self.alias:
            self._stem += "-" + short_digest(self.alias)

    def name(self, generation: Generation) -> str:
        return f"{self._stem}-{generation.label}"

    @property
    def unused_name(self) -> str:
        """A name like those of the indexes, and so under the same permissions, that nothing has."""
        return f"{self._stem}-g0-check"

    def declared_layout(self, generation: Generation) -> Layout:
        """Returns the layout that the generation's index has if it was made from today's declaration."""
        return Layout(self.name(generation), self._mappings)

    async def layout(self, generation: Generation) -> Layout:
        """Returns the layout that the generation's index has."""
        for index in await self.existing():
            if index.generation == generation:
                return Layout(index.name, index.mappings)
        raise await self.lost(generation)

    def warn_of_unindexed_fields(self, existing: Mapping[str, Any]) -> None:
        """Says once if an index, made by an earlier release or declaration, cannot search some fields."""
        if not self._has_warned and (fields := mappings.left_unindexed(existing, self._mappings)):
            self._has_warned = True
            log.warning(
                "the index does not search these fields until it is rebuilt",
                projection=self._projection,
                fields=", ".join(fields),
                fix=f"tailrace rebuild {self._projection}",
            )

    async def create(self, generation: Generation) -> None:
        if _is_superseded(generation, await self.existing()):
            return
        for flat in self._flat_mappings():
            reply = await self._put_index(generation, flat)
            if not _UNKNOWN_TYPE.search(reply.reason):
                break
        if reply.error_type == "resource_already_exists_exception":
            return
        if reply.status == 400 and not reply.is_throttled:
            # The request held no item, so the reason is safe to show.
            raise SetupError(
                f"The index for {self._projection} cannot be created: {reply.reason}. "
                "Check the projector's field names and its mappings and settings options."
            )
        reply.require("create an index")

    def _flat_mappings(self) -> list[Mapping[str, Any]]:
        """Returns the ways to map a flat field, the likeliest first. OpenSearch before 2.7 has none."""
        own = self._connection.flat_type
        names = sorted(mappings.FLAT_MAPPINGS, key=lambda name: name != own)
        return [*(mappings.FLAT_MAPPINGS[name] for name in names), mappings.STORED_ONLY]

    async def _put_index(self, generation: Generation, flat: Mapping[str, Any]) -> Reply:
        aliases: dict[str, Any] = {self.declared_layout(generation).write_alias: {}}
        body = mappings.index_definition(self._destination, flat) | {"aliases": aliases}
        return await self._connection.request("PUT", f"/{self.name(generation)}", msgspec.json.encode(body))

    async def publish(self, generation: Generation) -> None:
        for _ in range(_SWAP_ATTEMPTS):
            indexes = await self.existing()
            if _is_superseded(generation, indexes):
                return
            mine = next((index for index in indexes if index.generation == generation), None)
            if mine is None:
                raise await self.lost(generation)
            reply = await self._connection.request("POST", f"/{mine.name}/_refresh")
            reply.require("refresh an index")
            replaced = [index for index in indexes if index.is_replaced_by(mine)]
            if await self._swap_alias(mine, replaced):
                return
        raise Transient(f"The alias {self.alias} kept changing while it was being moved.")

    async def _swap_alias(self, new: _Index, replaced: list[_Index]) -> bool:
        """Points the alias at the new index and drops the replaced ones, in one atomic call.

        Returns False if a rival got in first: it dropped an index named here, or it added a second write
        index to the alias, which the server forbids.
        """
        alias = {"index": new.name, "alias": self.alias, "filter": mappings.LIVE, "is_write_index": True}
        removals = [{"remove_index": {"index": index.name}} for index in replaced]
        body = msgspec.json.encode({"actions": [{"add": alias}, *removals]})
        reply = await self._connection.request("POST", "/_aliases", body)
        if reply.ok:
            return True
        if reply.status == 404 or reply.error_type == "illegal_state_exception":
            return False
        raise reply.failure("move the alias")

    async def lost(self, generation: Generation) -> TailraceError:
        """Returns the error for a generation that has no index."""
        if _is_superseded(generation, await self.existing()):
            return Superseded(f"A newer generation of {self._projection} is published.")
        return SetupError(
            f"The index {self.name(generation)} is gone. Run `tailrace rebuild {self._projection}`."
        )

    async def existing(self) -> list[_Index]:
        """Returns this projection's indexes. Raises if anything else has taken their names."""
        target = f"/{self.alias},{self._stem}-g*?ignore_unavailable=true&expand_wildcards=all"
        reply = await self._connection.request("GET", target)
        indexes = [self._recognise(name, about) for name, about in reply.require("list indexes").items()]
        return [index for index in indexes if index is not None]

    def _recognise(self, name: str, about: Any) -> _Index | None:
        """Returns a listed index if it is this projection's, and None if it only has a similar name."""
        label = re.fullmatch(rf"{re.escape(self._stem)}-g(?P<number>\d+)_(?P<epoch>\w+)", name)
        meta = about["mappings"].get("_meta", {})
        published = self.alias in about["aliases"]
        if label and meta.get("projection") == self._projection and "tailrace" in meta:
            if meta["tailrace"] not in (1, mappings.FORMAT):
                raise SetupError(f"The index {name} was made by a newer tailrace. Upgrade this one.")
            created = int(about["settings"]["index"]["creation_date"])
            generation = Generation(label["epoch"], int(label["number"]))
            return _Index(name, generation, created, published, about["mappings"])
        if published or name == self.alias:
            raise SetupError(
                f"The name {self.alias} is taken by the index {name}, which {self._projection} did not make. "
                f"Remove it, or choose another name with {self._setting}."
            )
        return None


def _is_superseded(generation: Generation, indexes: list[_Index]) -> bool:
    return any(index.published and is_newer(index.generation, generation) for index in indexes)
