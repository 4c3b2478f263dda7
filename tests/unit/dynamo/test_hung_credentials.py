"""A source of credentials that does not answer holds up no call for long."""

import anyio
import pytest
from aiobotocore.session import get_session
from botocore.credentials import ReadOnlyCredentials

from tailrace.dynamo.credentials import Credentials, FetchFailed
from tests.support.world import DAY, until, virtual

OLD = ReadOnlyCredentials("OLD", "s", None)
NEW = ReadOnlyCredentials("NEW", "s", None)


class Source:
    """Gives the new keys, after as long as a test says."""

    def __init__(self, seconds):
        self.seconds = seconds
        self.asked = 0

    async def get_frozen_credentials(self):
        self.asked += 1
        await anyio.sleep(self.seconds)
        return NEW


async def due_for_a_refresh(source):
    credentials = Credentials(get_session(), source, OLD)
    await anyio.sleep(1)
    return credentials


@virtual
async def test_calls_go_on_with_the_last_keys_and_a_slow_refresh_still_counts():
    source = Source(seconds=50)
    credentials = await due_for_a_refresh(source)
    with anyio.fail_after(3):
        assert [await credentials.current() for _ in range(5)] == [OLD] * 5
    assert source.asked == 1
    await anyio.sleep(50)
    assert await credentials.current() == NEW


@virtual
async def test_a_refused_call_is_retried_and_says_why_until_the_source_answers():
    source = Source(seconds=DAY)
    credentials = await due_for_a_refresh(source)
    for _ in range(2):
        with anyio.fail_after(3):
            assert await credentials.may_retry(OLD, expired=False)
        assert "has not answered" in credentials.failure

    async def are_new():
        return await credentials.current() == NEW

    source.seconds = 0
    await until(are_new, within=130, every=1)
    assert credentials.failure == ""


@virtual
async def test_a_source_that_stays_silent_is_asked_about_every_quarter_of_an_hour():
    source = Source(seconds=2 * DAY)
    credentials = await due_for_a_refresh(source)
    for _ in range(10 * 60):
        assert await credentials.current() == OLD
        await anyio.sleep(60)
    assert 35 <= source.asked <= 45


@pytest.mark.parametrize("silent", ["the chain", "the source"])
@virtual
async def test_a_source_that_never_answers_at_the_start_is_named(silent, monkeypatch):
    async def get_credentials():
        await anyio.sleep(DAY if silent == "the chain" else 0)
        return Source(seconds=DAY)

    session = get_session()
    monkeypatch.setattr(session, "get_credentials", get_credentials)
    with anyio.fail_after(130), pytest.raises(FetchFailed, match="has not answered"):
        await Credentials.find(session)
