"""The `Client` class, and `connect`, which makes one."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager
from typing import Any, TypeAlias

from tailrace.app import App, deployed_plan, select_projections, state_table_of
from tailrace.client.bucket_queues import PROCESS_QUEUES, BucketQueues
from tailrace.client.items import Fields
from tailrace.client.reader import Reader
from tailrace.client.searching import Found, Searcher
from tailrace.client.sending import LONGEST_PATIENCE, commit
from tailrace.client.transactions import Planner, Transaction
from tailrace.client.waiting import Position, wait_for
from tailrace.client.writes import Changes, Create, Delete, E, Put, Update, Write
from tailrace.compiler.loading import Models
from tailrace.dynamo import aws
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.transport import Transport
from tailrace.errors import UsageError
from tailrace.model.entities import Entity
from tailrace.model.lookup import projection_of
from tailrace.plan.projections import Plan, Projection
from tailrace.settings import Settings, load_settings

Opener: TypeAlias = Callable[[], AbstractAsyncContextManager["Client"]]

DEFAULT_PATIENCE = 30


class Client(Reader):
    """Reads and writes the entities of one set of models.

    Get one from `connect`. Any number of tasks on one event loop may share it.
    """

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        transport: Transport,
        patience: float = DEFAULT_PATIENCE,
        queues: BucketQueues = PROCESS_QUEUES,
    ) -> None:
        if not 0 < patience <= LONGEST_PATIENCE:
            raise UsageError(
                f"patience must be above 0 and at most {LONGEST_PATIENCE} s, so that DynamoDB still "
                "recognises a write that is sent again"
            )
        super().__init__(plan, Dynamo(transport, patience))
        self._state_table = state_table_of(plan, settings)
        self._planner = Planner(plan, settings, self._dynamo)
        self._queues = queues
        self._closing = AsyncExitStack()
        self._searcher = Searcher(App(plan, settings, self._dynamo), self._closing)

    async def create(self, row: Entity) -> Position:
        """Adds a row, or raises `AlreadyExists`."""
        return await self.transact(Create(row))

    async def put(self, row: Entity) -> Position:
        """Adds or replaces a row. Its derived fields stay."""
        return await self.transact(Put(row))

    async def update(self, model: type[E], key: Fields, changes: Changes[E]) -> Position:
        """Changes some fields, or raises `NotFound`. A function of the row runs again after each conflict."""
        return await self.transact(Update(model, key, changes))

    async def delete(self, model: type[Entity], key: Fields) -> Position:
        """Removes a row, if it is there."""
        return await self.transact(Delete(model, key))

    async def transact(self, *writes: Write) -> Position:
        """Makes all of the writes, or none."""
        return await commit(self._dynamo, self._planner, self._queues, writes)

    async def prepare(self, *writes: Write) -> Transaction:
        """Returns the transaction, unsent. If DynamoDB cancels it, prepare it again."""
        return await self._planner.prepare_for_later(writes)

    async def wait(self, position: Position | str, projection: object, *, timeout: float = 30) -> None:
        """Returns once the projection, given as declared or by name, has passed a write."""
        await wait_for(self._dynamo, self._state_table, self._projection(projection), position, timeout)

    async def search(self, projector: object, query: str, *, limit: int = 10) -> Found:
        """Returns the best matches whose documents are still those of their rows in the table."""
        return await self._searcher.search(self._projection(projector), query, limit)

    async def aclose(self) -> None:
        """Closes the sinks that searches have opened, and stores the searches' counts."""
        await self._closing.aclose()

    def _projection(self, given: object) -> Projection:
        if isinstance(given, str):
            return select_projections(self._plan, [given])[0]
        return projection_of(self._plan, given)


@asynccontextmanager
async def connect(
    models: Models | None = None,
    *,
    session: Any = None,
    patience: float = DEFAULT_PATIENCE,
    **settings: object,
) -> AsyncIterator[Client]:
    """Yields a client for the models that your code imports: their module, its name, or the declarations.

    Settings are the daemon's, read the same way; keywords override them. `session` is an aiobotocore
    session, and `patience` is how many seconds a call keeps retrying.
    """
    async with opener(models, session, patience, settings)() as client:
        yield client


def opener(models: Models | None, session: Any, patience: float, flags: Mapping[str, object]) -> Opener:
    """Reads the settings and the models now. Returns a function that opens a client of them."""
    settings = load_settings(flags=flags, as_keywords=True)
    models = models or settings.models
    if not models:
        raise UsageError("no models are set; pass their module to connect, or name it in TAILRACE_MODELS")
    plan = deployed_plan(models, settings)
    state_table_of(plan, settings)  # refuses at once if it is not named

    @asynccontextmanager
    async def open_client() -> AsyncIterator[Client]:
        async with (
            aws.connect(session) as transport,
            aclosing(Client(plan, settings, transport, patience)) as client,
        ):
            yield client

    return open_client
