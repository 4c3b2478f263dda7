"""What the application and its people do, as plain data."""

from dataclasses import dataclass
from functools import cached_property

from tests.model_simulator.models import Models


@dataclass(frozen=True)
class Put:
    """The application writes an item."""

    entity: str
    values: dict
    update: bool = False  # like UpdateItem, it keeps the derived attributes
    flaw: str | None = None  # see oracle/application.py
    flawed_field: str | None = None


@dataclass(frozen=True)
class Delete:
    """The application deletes an item, or TTL does."""

    entity: str
    values: dict
    ttl: bool = False


@dataclass(frozen=True)
class Clear:
    """The application deletes every item that it has written."""


@dataclass(frozen=True)
class Neighbour:
    """The application writes an item that fits a view's key, or nearly does."""

    view: str
    values: dict
    old_handler: bool = False  # it holds the view's attributes too
    near_miss: bool = False


@dataclass(frozen=True)
class Evict:
    """The application deletes its neighbours."""


@dataclass(frozen=True)
class Tamper:
    """Something other than tailrace changes a derived row."""

    projection: str
    row: int
    how: str  # "delete", "expire", "edit", "unstamp" or "replace"
    member: int = 0
    verify: bool = False  # before any worker can see it


@dataclass(frozen=True)
class Work:
    """A worker runs for a while, and goes on running beside the next steps."""

    seconds: float


@dataclass(frozen=True)
class Reshard:
    """A shard of some table's stream rolls over, or splits."""

    shard: int
    split: bool = False


@dataclass(frozen=True)
class Downtime:
    """No worker runs. Past 24 hours, the stream forgets the writes."""

    hours: int
    writes: tuple = ()


@dataclass(frozen=True)
class Lapse:
    """The clock passes the next time at which rows expire."""

    writes: tuple = ()  # made around that time, beside a worker


@dataclass(frozen=True)
class Sweep:
    """TTL removes rows whose time has passed."""

    stride: int = 1  # it takes every so many


@dataclass(frozen=True)
class Deploy:
    """Other models are deployed."""

    models: Models
    versions: str = "raised"  # or "kept", or "as before" for a rollback
    by_rebuild: bool = False  # `tailrace rebuild` comes before the new workers
    purge: bool = True  # for the projections that it retires
    writes: tuple = ()  # made meanwhile
    stock: tuple = ()  # written to a new table before any worker reads it
    killed_after: int = 0  # the first new worker is killed after so many writes of its own


@dataclass(frozen=True)
class Rebuild:
    """`tailrace rebuild`, of one projection or of all."""

    projection: str | None = None
    reset: bool = False
    writes: tuple = ()


@dataclass(frozen=True)
class Kill:
    """A worker, or a rebuild of everything, is killed after so many writes of its own."""

    after: int
    rebuild: bool = False


@dataclass(frozen=True)
class Drop:
    """`tailrace drop`, of a projection that the models still declare."""

    projection: str
    purge: bool = False


@dataclass(frozen=True)
class Redrive:
    """`tailrace dlq redrive --all`."""


@dataclass(frozen=True)
class Rival:
    """A second deployment starts on the same rows, with a state table of its own."""


@dataclass(frozen=True)
class LoseState:
    """Someone deletes the state table."""


@dataclass(frozen=True)
class Check:
    """The log is drained, and everything is compared with the oracle."""

    verify: bool = False
    writes: tuple = ()


@dataclass(frozen=True)
class Scenario:
    """The first models, the steps that follow, and the settings of the run."""

    models: Models
    steps: tuple
    shards: int = 1
    client: bool = False  # the application writes through tailrace.client
    log: str = "streams"
    adopts: bool = True  # when tailrace refuses neighbours; otherwise the application deletes them
    batch_records: int = 1000
    real_names: bool = False  # the settings give each table another name than the declared one

    @cached_property
    def all_models(self):
        """Each version of the models, in the order of their deploys."""
        return [self.models, *(step.models for step in self.steps if isinstance(step, Deploy))]
