"""How often outbox writers in separate processes collide, by bucket count and write rate. See docs/outbox.md.

The real client writes to the in-memory store in virtual time, so the figures are the same on any machine.
"""

from dataclasses import dataclass, field

import anyio
import click

from benchmarks.versus_release.outbox_writers import SPREAD, Event, Events
from benchmarks.versus_release.stage import CALL_SECONDS, TRANSACTION_SECONDS, Stage
from tailrace.client import Client, Create
from tests.support import virtual_time
from tests.support.unqueued import Unqueued

BUCKETS = (1, 4, 16, 64, 256)
RATES = (10, 50, 200, 1000)
ATTEMPT_SECONDS = 2 * CALL_SECONDS + TRANSACTION_SECONDS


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
    stage = Stage([Events], SPREAD, outbox_buckets=buckets)
    outcome = Outcome()
    client = Client(stage.plan, stage.settings, stage, queues=Unqueued())
    await client.prepare(Create(Event(id=0)))  # creates the outbox

    async def write(number: int) -> None:
        started = anyio.current_time()
        await client.create(Event(id=number))
        outcome.seconds.append(anyio.current_time() - started)

    async with anyio.create_task_group() as group:
        for number in range(writes):
            group.start_soon(write, number)
            await anyio.sleep(stage.chance.expovariate(rate))
    outcome.conflicts = stage.refused / stage.transactions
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
