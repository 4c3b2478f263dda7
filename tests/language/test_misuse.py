"""Mistakes that would otherwise store a wrong value without a word."""

import calendar
import time
import weakref
from datetime import UTC, datetime

import pytest

import tailrace as tr
from tailrace.client import InvalidWrite
from tailrace.compiler.loading import load_plan
from tailrace.testing import Harness
from tests.language.support import problem_of, table, view


class Text(tr.Entity, table=table, pk="TEXT#{id}", sk="TEXT", tag=("type", ("post", "reply"))):
    id: tr.Attr[str]
    kind: tr.Attr[str | None] = tr.attr("type", default=None)


def test_the_client_refuses_a_value_that_is_no_tag_of_the_entity():
    with Harness([Text]).connect_sync() as client:
        client.put(Text(id="1", kind="reply"))
        client.put(Text(id="2"))
        with pytest.raises(InvalidWrite, match="give it post or reply"):
            client.update(Text, {"id": "1"}, {"kind": "repyl"})
        assert [client.get(Text, {"id": name}).kind for name in "12"] == ["reply", "post"]


def in_a_day():
    return time.time() + 86_400


def tomorrow():
    return datetime.now(UTC).timestamp() + 86_400


@pytest.mark.parametrize("function", [in_a_day, tomorrow])
def test_an_expiry_may_not_read_the_clock(function):
    assert "reads the clock" in problem_of(view(texts=tr.count(Text), expiresAt=tr.expires(function)))


def new_year():
    return calendar.timegm(time.strptime("2100-01-01", "%Y-%m-%d"))


def test_an_expiry_may_parse_a_time():
    assert load_plan([view(texts=tr.count(Text), expiresAt=tr.expires(new_year))]).projections["v"].expiry


class Lazy:
    """As Django's settings are, before they are configured."""

    @property
    def __class__(self):
        raise RuntimeError("not configured")


def test_compiling_a_consumer_sets_no_lazy_object_going():
    settings = Lazy()
    gone = {"a": weakref.proxy(Lazy())}

    async def notify(change):
        return settings.URL, gone, notify.registry

    notify.dispatch = notify.registry = []
    assert not load_plan([tr.consumer(Text)(notify)]).projections["notify"].reads_raw
