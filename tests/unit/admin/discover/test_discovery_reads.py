"""What `discover` reads, and how it fails."""

import anyio
import pytest

from tailrace.dynamo.calls import Dynamo
from tailrace.errors import SetupError, UsageError
from tailrace.state.table import open_state
from tests.support.discovering import compiled, discover, store_with, table_of
from tests.support.world import refusal

USERS = [{"PK": f"USER#{n}", "SK": "PROFILE"} for n in range(300)]
ONE_COLLECTION = [
    {"PK": "TENANT#1", "SK": f"{word}#{n}", word.lower(): 1}
    for word in ("ACCOUNT", "INVOICE", "ORDER", "USER")
    for n in range(200)
]


class Denying:
    """A transport to a store, whose credentials lack some operations."""

    def __init__(self, store, *denied):
        self.store = store
        self.denied = denied

    async def send(self, operation, body):
        if operation in self.denied:
            return refusal("AccessDeniedException")
        return await self.store.send(operation, body)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_the_sample_is_bounded_and_only_read(size):
    store = store_with((table_of(), USERS))
    store.meter.calls.clear()
    assert f"From a sample of {size} item" in discover(store, "app", sample_size=size)
    assert set(store.meter.calls) <= {"DescribeTable", "GetItem", "Scan", "Query"}


def test_the_sample_reaches_past_one_large_item_collection():
    store = store_with((table_of(), USERS[:20] + ONE_COLLECTION))
    entities = compiled(discover(store, "app", sample_size=100)).entities
    assert set(entities) == {"UserProfile", "Account", "Invoice", "Order", "User"}


def test_it_does_without_query_and_get_item():
    store = store_with((table_of(), ONE_COLLECTION))
    source = discover(Denying(store, "Query", "GetItem"), "app", sample_size=100)
    assert "Query was denied" in source
    assert list(compiled(source).entities) == ["Account"]


@pytest.mark.parametrize("operation", ["DescribeTable", "Scan"])
def test_denied_access_names_the_permissions(operation):
    with pytest.raises(SetupError, match="needs dynamodb:DescribeTable and dynamodb:Scan"):
        discover(Denying(store_with((table_of(), USERS)), operation), "app")


def test_a_missing_table_is_found_before_any_is_scanned():
    store = store_with((table_of(), USERS))
    with pytest.raises(SetupError, match="table other does not exist"):
        discover(store, "app", "other")
    assert not store.meter.calls["Scan"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("arn:aws:dynamodb:us-east-1:1:table/app/stream/1", "not its ARN; give app,"),
        ("a\nb", "not a table name"),
    ],
)
def test_what_is_no_name_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        discover(store_with(), name)


def test_a_state_table_is_passed_over():
    store = store_with((table_of(), USERS), (table_of("state"), []))
    anyio.run(open_state, Dynamo(store), "state")

    source = discover(store, "app", "state")
    assert "Left out: state" in source
    assert "TAILRACE_STATE_TABLE" not in source
    with pytest.raises(UsageError, match="state is a state table"):
        discover(store, "state")


def test_several_tables_make_one_file():
    store = store_with((table_of("app-dev"), USERS), (table_of("app-prod"), USERS))
    source = discover(store, "app-dev", "app-prod", "app-dev")
    assert "set TAILRACE_STATE_TABLE" in source
    assert list(compiled(source).entities) == ["UserProfile", "UserProfile2"]


def test_tables_that_one_setting_would_name_are_refused():
    with pytest.raises(UsageError, match="TAILRACE_TABLES__APP_DEV"):
        discover(store_with(), "app-dev", "App_dev")
