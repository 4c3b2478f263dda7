"""What the contract suite does not cover of the BigQuery sink."""

import pytest
from google.api_core import exceptions

from tailrace.sinks import SetupError, Transient, UsageError
from tailrace.sinks.bigquery.sink import failure
from tests.integration.sinks.cases_bigquery import BigQueryCase
from tests.support.released_sinks import write_as_released
from tests.support.services import free_port
from tests.support.sinks import FIRST, Log, assert_holds, document


@pytest.fixture
async def case(start_case):
    return await start_case(BigQueryCase)


async def test_compaction_keeps_only_the_highest_rows_and_the_deletions(case):
    sink = await case.published()
    log = Log()
    for name, row in [("a", document("1")), ("b", document("1")), ("a", document("2")), ("b", None)]:
        log.add(name, row)
    await log.deliver(sink, page=1)
    count = f"SELECT COUNT(*) AS n FROM {case.dataset}.{case.projection}__{FIRST.label}"
    assert case.query(count) == [{"n": 4}]
    await log.deliver(await case.open(compact_hours="24"), last=1)
    assert case.query(count) == [{"n": 2}]
    await log.deliver(sink, last=2)
    await assert_holds(case, log.records)
    case.default_credentials.assert_not_called()


async def test_a_table_that_the_release_wrote_goes_on(case):
    case.columns = {}
    log = Log()
    for name, row in [("a", {"n": 1}), ("b", {"n": 1}), ("a", {"n": 2}), ("b", None)]:
        log.add(name, row)
    write_as_released(case, [log.batch("state", last=2)])
    await assert_holds(case, log.records[:2])
    await log.deliver(await case.open(), page=1, after=1)
    await assert_holds(case, log.records)


async def test_a_check_reaches_the_write_service_too(case):
    with pytest.raises(Transient, match="out of reach"):
        await (await case.open(grpc_endpoint=f"127.0.0.1:{free_port()}")).check()


async def test_a_missing_dataset_is_named(case):
    with pytest.raises(SetupError, match="no dataset absent"):
        await (await case.open(dataset="absent")).check()


async def test_a_dataset_name_cannot_hold_sql(case):
    with pytest.raises(UsageError, match="DATASET"):
        await case.open(dataset="a` b")


@pytest.mark.parametrize(("reason", "kind"), [("rateLimitExceeded", Transient), ("accessDenied", SetupError)])
def test_a_throttle_is_told_from_a_denial_and_neither_quotes_the_service(reason, kind):
    failed = failure("out", exceptions.Forbidden("a value", errors=[{"reason": reason}]))
    assert type(failed) is kind
    assert "a value" not in str(failed)
