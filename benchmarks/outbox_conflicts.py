"""How often outbox writers collide, by bucket count and write rate. See docs/outbox.md.

The real client writes to the in-memory store in virtual time, so the figures are the same on any machine.
"""

import random
from dataclasses import dataclass, field

import anyio
import click

import tailrace as tr
from tailrace import backoff
from tailrace.app import state_table_of
from tailrace.client import Client, Create
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.transport import Reply
from tailrace.settings import Settings
from tailrace.state.table import state_schema
from tailrace.testing.memory import MemoryDynamo
from tailrace.testing.tables import create_tables
from tests.support import virtual_time

BUCKETS = (1, 4, 16, 64, 256)
RATES = (10, 50, 200, 1000)
# Assumed round trips, each varied by half either way. A read acts midway, and a transaction at its end.
READ_SECONDS = 0.005
TRANSACTION_SECONDS = 0.015
ATTEMPT_SECONDS = 2 * READ_SECONDS + TRANSACTION_SECONDS


class Event(tr.Entity, table=tr.Table("events", pk="PK"), pk="EVENT#{id}"):
    """The entity that is written."""

    id: tr.Attr[int]


class Events(tr.View, pk="COUNT", source="outbox"):
    """A view that makes each write go through the outbox."""

    events = tr.count(Event)


@dataclass
class Network:
    """A transport that delays each call, and counts the transactions."""

    store: MemoryDynamo
    chance: random.Random
    sent: int = 0
    refused: int = 0

    async def send(self, operation: str, body: bytes) -> Reply:
        spread = self.chance.uniform(0.5, 1.5)
        if operation == "TransactWriteItems":
            await anyio.sleep(TRANSACTION_SECONDS * spread)
            reply = self.store.handle(operation, body)
            self.sent += 1
            if reply.status != 200:
                self.refused += 1
            return reply
        await anyio.sleep(READ_SECONDS * spread / 2)
        reply = self.store.handle(operation, body)
        await anyio.sleep(READ_SECONDS * spread / 2)
        return reply


@dataclass
class Outcome:
    """The figures for one bucket count and one rate."""

    conflicts: float = 0  # the share of transactions that were refused
    seconds: list[float] = field(default_factory=list)  # of each write that succeeded

    @property
    def p99(self) -> float:
        return sorted(self.seconds)[int(len(self.seconds) * 0.99)]


async def _measure(buckets: int, rate: float, writes: int) -> Outcome:
    """Creates distinct rows at random times, whether or not earlier writes have finished."""
    backoff.chance.seed(0)
    plan = load_plan([Events])
    settings = Settings(outbox_buckets=buckets)
    network = Network(MemoryDynamo(virtual_time.wall_clock()), random.Random(0))
    outcome = Outcome()
    create_tables(network.store, plan, state_schema(state_table_of(plan, settings)))
    client = Client(plan, settings, network)
    await client.prepare(Create(Event(id=0)))  # creates the outbox

    async def write(number: int) -> None:
        started = anyio.current_time()
        await client.create(Event(id=number))
        outcome.seconds.append(anyio.current_time() - started)

    async with anyio.create_task_group() as group:
        for number in range(writes):
            group.start_soon(write, number)
            await anyio.sleep(network.chance.expovariate(rate))
    outcome.conflicts = network.refused / network.sent
    return outcome


def measure(buckets: int, rate: float, writes: int) -> Outcome:
    return virtual_time.run(_measure, buckets, rate, writes)


def _cell(buckets: int, rate: float, writes: int) -> str:
    # A bucket takes one write for each attempt's time. Past that the queue only grows.
    if rate / buckets * ATTEMPT_SECONDS >= 1:
        return "overloaded"
    outcome = measure(buckets, rate, writes)
    return f"{outcome.conflicts:.1%}, {outcome.p99 * 1000:,.0f} ms"


@click.command()
@click.option("--writes", type=click.IntRange(100), default=5000, show_default=True, help="For each cell.")
def main(writes: int) -> None:
    """Prints the share of transactions refused and the 99th percentile of a write's time, as Markdown."""
    click.echo("| Buckets | " + " | ".join(f"{rate:,} writes/s" for rate in RATES) + " |")
    click.echo("|---" * (len(RATES) + 1) + "|")
    for buckets in BUCKETS:
        click.echo(f"| {buckets} | " + " | ".join(_cell(buckets, rate, writes) for rate in RATES) + " |")


if __name__ == "__main__":
    main()
