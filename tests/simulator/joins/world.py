"""The tables, the application and the faults of one run."""

import random
from collections import defaultdict
from functools import partial
from typing import NamedTuple

from tailrace import backoff
from tailrace.app import App
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.tables import create_table
from tailrace.settings import Settings
from tailrace.state.cursors import CURSORS
from tailrace.state.table import state_schema
from tests.simulator.application import wire
from tests.simulator.joins import models
from tests.simulator.joins.application import Application, ClientApplication
from tests.simulator.joins.definitions import table_of
from tests.simulator.joins.monitor import Tables, WriteMonitor
from tests.simulator.joins.oracle import Oracle
from tests.simulator.joins.store import ContendedStore, FanOutFaults, SmallTransactions
from tests.simulator.link import Link
from tests.simulator.stream_faults import StreamFaults
from tests.simulator.world import SETTLE_SECONDS, STATE_TABLE, World
from tests.support.virtual_time import wall_clock


class Cast(NamedTuple):
    """The projections of a run, and the entities that it writes: one that is named twice, twice as often."""

    projections: str
    entities: str
    weight: int


CASTS = {
    "join": Cast("timeline", "Follow Post", 10),
    "join with a changing key": Cast("shelf", "Follow Post", 5),
    "self-join": Cast("peers", "Post", 4),
    "derived field as a side": Cast("ranked user", "User Follow Post Post", 2),
    "view as a side": Cast("digest output", "Follow Post", 2),
    "view of a join": Cast("inbox timeline", "Follow Post", 2),
    "lookup": Cast("note", "User Note", 6),
    "lookup beside a count": Cast("post", "User User Post Post Like", 2),
    "lookup of a lookup": Cast("like post", "User Post Like", 2),
    "lookup of a view": Cast("mention output", "Mention Post", 2),
    "lookups in a view": Cast("card", "User Zone Post Post", 4),
    "cascade": Cast("user_posts", "User Post Post Post", 5),
    "chain of cascades": Cast("post_likes user_posts", "User Post Post Like Like", 2),
    "tree": Cast("tree", "Node", 3),
    "cascade that clears": Cast("user_notes", "User Note Note", 2),
    "cascade that ignores TTL": Cast("user_follows", "User Follow Follow", 2),
    "cascade under a lookup": Cast("note user_notes", "User Note Note", 1),
    "cascade under a join": Cast("timeline user_posts", "User Follow Post Post", 1),
}


class JoinWorld(World):
    """It starts processes and reshapes streams as any world does."""

    def __init__(self, seed):
        backoff.chance.seed(seed)
        self.seed = seed
        rng = random.Random(f"joins {seed}")
        self.rng = rng
        (self.cast,) = rng.choices(list(CASTS), weights=[cast.weight for cast in CASTS.values()])
        cast = CASTS[self.cast]
        self.names = tuple(cast.projections.split())
        self.source = (
            "outbox" if cast.projections in models.OUTBOX_JOINS and rng.random() < 0.2 else "streams"
        )
        self.layout_name = rng.choice(list(models.LAYOUTS))
        self.layout = models.LAYOUTS[self.layout_name]
        self.plan = models.plan_of(self.layout, self.source)
        self.settings = self._draw_settings()
        self.cursors = rng.choice(
            [1, 2, CURSORS, CURSORS]
        )  # with few, items share one as they do in a large table
        self._transaction_rows = rng.choice([1, 1, 2, 99])
        shards = rng.choice([1, 2]) if len(self.streamed_tables) < 2 else 1
        self.store = ContendedStore(
            wall_clock(), shards=shards, seed=seed, hold_seconds=rng.choice([0, 0.01, 0.03])
        )
        self.faults = FanOutFaults(rng, self.store)
        self.stream_faults = StreamFaults(self.faults)
        self.tables = Tables()
        self.monitor = WriteMonitor(self)
        self.oracle = Oracle(self.tables, self.monitor.gone, self.monitor.deleted_malformed)
        self.application = self._draw_application(cast.entities.split())
        self._prepare_for_processes()

    def _draw_settings(self):
        rng = self.rng
        return Settings(
            source=self.source,
            state_table=STATE_TABLE,
            lease_seconds=6,
            settle_seconds=SETTLE_SECONDS,
            shutdown_seconds=3,
            poll_seconds=rng.choice([0.5, 1, 1, 1, 1]),
            idle_poll_seconds=2,
            empty_pages=2,
            flush_seconds=0,
            checkpoint_seconds=rng.choice([0, 3, 3]),
            batch_records=rng.choice([1, 3, 100, 100]),
            scan_segments=1,
            outbox_buckets=rng.choice([1, 2]),
            rebuild_on_gap=rng.random() < 0.5,
            buffer_megabytes=rng.choice([1, 100]),
        )

    def _draw_application(self, kinds):
        if self.source == "streams":
            return Application(self, kinds)
        return ClientApplication(self, kinds, self._new_client(), models.outbox_entities_in(self.layout))

    async def create_tables(self):
        """Its streams have no past, which the other seeds cover."""
        dynamo = Dynamo(self.store)
        for table in self.plan.tables:
            await create_table(dynamo, table, stream=table.name in self.streamed_tables)
        await create_table(dynamo, state_schema(STATE_TABLE))

    def new_app(self, mortal=False):
        link = Link(self.faults, self.rng.uniform(-self.max_skew, self.max_skew), mortal)
        sizes = defaultdict(partial(SmallTransactions, self._transaction_rows))
        return App(self.plan, self.settings, Dynamo(link, sizes=sizes), self.names, {})

    def freeze_workers(self):
        """They wake when all else is over, unless the end of an earlier, short freeze thaws one."""
        for started in self.awake_workers():
            started.process.freeze()
            self.faults.frozen.append(started.process)

    def item(self, kind, key):
        return self.store.get(table_of(kind, self.layout), _address(key))

    def change(self, kind, key, item, by_ttl=False):
        """Puts an item or a row, or deletes it, as someone other than tailrace."""
        table = table_of(kind, self.layout)
        self.monitor.writer = "ttl" if by_ttl else "application"
        if item:
            self.store.put(table, item)
        elif by_ttl:
            self.store.expire(table, _address(key))
        else:
            self.store.delete(table, _address(key))
        self.monitor.writer = "tailrace"

    def wrong(self):
        """Returns the rows and the entries that differ from what they should be."""
        return self.oracle.wrong_rows(self.names) | self.oracle.wrong_entries(self.names)


def _address(key):
    return wire({"PK": key[0], "SK": key[1]})
