"""From the names of tables to a models file. It only reads."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tailrace.admin.discover.entities import DiscoveredTable, describe_sample
from tailrace.admin.discover.printing import models_file
from tailrace.admin.discover.sampling import read_sample
from tailrace.compiler.problems import DeclarationError
from tailrace.compiler.tables import table_name
from tailrace.dynamo.calls import Dynamo
from tailrace.dynamo.errors import ServiceError
from tailrace.dynamo.tables import describe_table, secondary_indexes, table_plan
from tailrace.errors import SetupError, UsageError
from tailrace.plan.entities import BOOKKEEPING_PREFIX, KeyAttribute, TablePlan, setting_name
from tailrace.state.table import find_state, state_schema

DEFAULT_SAMPLE_SIZE = 2000
LARGEST_SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class Discovery:
    """What the samples showed, and the models file that says so."""

    tables: list[DiscoveredTable]
    source: str


def require_table_names(names: Sequence[str]) -> None:
    """Raises `UsageError` for anything that the models could not name."""
    by_setting: dict[str, str] = {}
    for name in names:
        if name.startswith("arn:"):
            bare = name.partition(":table/")[2].partition("/")[0]
            raise UsageError(
                f"models name a table by its name, not its ARN; give {bare or 'the name'}, "
                "with credentials of its account, and its region in AWS_REGION"
            )
        try:
            table_name(name)
        except DeclarationError as error:
            raise UsageError(str(error)) from None
        first = by_setting.setdefault(setting_name(name), name)
        if first != name:
            raise UsageError(
                f"models cannot declare both {first} and {name}, since TAILRACE_TABLES__{setting_name(name)} "
                "would stand for either; discover each by itself, and declare one under another name"
            )


async def discover_models(
    dynamo: Dynamo, names: Sequence[str], sample_size: int = DEFAULT_SAMPLE_SIZE
) -> Discovery:
    """Samples up to `sample_size` items of each table. A state table of tailrace's is passed over."""
    require_table_names(names)
    try:
        # Every name is tried before any table is scanned.
        described = [await _describe(dynamo, name) for name in dict.fromkeys(names)]
        state_tables = [table.name for table in described if await _is_state_table(dynamo, table)]
        if len(state_tables) == len(described):
            raise UsageError(
                f"{state_tables[0]} is a state table of tailrace's; give your application's table"
            )
        tables = [
            await _discover(dynamo, table, sample_size)
            for table in described
            if table.name not in state_tables
        ]
    except ServiceError as error:
        if error.code != "AccessDeniedException":
            raise
        raise SetupError(
            f"access was denied: {error.detail}; discover needs dynamodb:DescribeTable and dynamodb:Scan "
            "on each table, and kms:Decrypt if a key of your own encrypts it"
        ) from None
    comments = [f"Left out: {name}, which is a state table of tailrace's." for name in state_tables]
    return Discovery(tables, models_file(tables, comments))


async def _describe(dynamo: Dynamo, name: str) -> TablePlan:
    description = await describe_table(dynamo, name)
    if description is None:
        raise SetupError(
            f"table {name} does not exist; check the region and the account, in which "
            "`aws dynamodb list-tables` gives the names"
        )
    indexes = {index.name: index.key for index in secondary_indexes(description).values()}
    table = replace(table_plan(description), indexes=indexes)
    if _has_reserved_name(table.key):
        raise SetupError(
            f"a key attribute of table {name} starts with {BOOKKEEPING_PREFIX}, as only tailrace's own "
            "attributes may, so no models can describe that table; leave it out"
        )
    return table


def _has_reserved_name(key: Sequence[KeyAttribute]) -> bool:
    return any(attribute.name.startswith(BOOKKEEPING_PREFIX) for attribute in key)


async def _is_state_table(dynamo: Dynamo, table: TablePlan) -> bool:
    if table.key == state_schema(table.name).key:
        # The read may be denied, or find an item of the application's.
        with suppress(SetupError):
            return await find_state(dynamo, table.name) is not None
    return False


async def _discover(dynamo: Dynamo, table: TablePlan, sample_size: int) -> DiscoveredTable:
    indexes = {name: key for name, key in table.indexes.items() if not _has_reserved_name(key.attributes)}
    found = describe_sample(await read_sample(dynamo, replace(table, indexes=indexes), sample_size))
    if len(indexes) < len(table.indexes):
        found.comments.append(
            f"Left out: indexes with a key attribute that starts with {BOOKKEEPING_PREFIX}."
        )
    return found
