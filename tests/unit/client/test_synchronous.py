"""The synchronous client, on the harness's table."""

import asyncio
import gc
import inspect
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar

import boto3
import pytest

import tailrace as tr
from model_defs import shop
from model_defs.shop import Customer, Line, OpenOrder, ProductSales, Spending
from tailrace.client import (
    AlreadyExists,
    Client,
    NotFound,
    OutcomeUnknown,
    SyncClient,
    connect_sync,
    loop_thread,
)
from tailrace.testing import Harness
from tests.support.clients import customer, line, order
from tests.support.world import World


@pytest.fixture
def client():
    with Harness(shop).connect_sync() as client:
        yield client


def client_threads():
    return {thread for thread in threading.enumerate() if thread.name == "tailrace-client"}


class Gate:
    """A transport that holds one operation's calls until it is opened."""

    def __init__(self, operation):
        self.world = World.in_real_time([Line])
        self.operation = operation
        self.reached = threading.Event()
        self.opened = threading.Event()
        self.cancelled = threading.Event()

    async def send(self, operation, body):
        try:
            while operation == self.operation and not self.opened.is_set():
                self.reached.set()
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return await self.world.store.send(operation, body)

    @asynccontextmanager
    async def connect(self):
        async with aclosing(Client(self.world.plan, self.world.app().settings, self)) as client:
            yield client


def test_it_has_every_call_of_the_async_client():
    calls = dict(inspect.getmembers(Client))
    for name in {name for name in calls if not name.startswith("_")} - {"aclose"}:
        assert inspect.iscoroutinefunction(calls[name]), "an iterator or a context needs its own wrapper"
        assert getattr(SyncClient, name).__wrapped__ is calls[name]


def test_the_harness_s_client_reads_views_that_are_current(client):
    client.put(customer())
    client.create(order("1", 5))
    client.create(order("2", 7))
    spending = client.get(Spending, customer())
    assert (spending.spent, spending.largestOrder) == (12, 7)
    page = client.query(OpenOrder, {"customerId": "c"}, between=("2", None), descending=True)
    assert [row.amount for row in page.rows] == [7]


def test_threads_share_it(client):
    client.put(customer())

    def buy(number):
        client.create(order(str(number)))
        client.create(line(number=number))
        return client.get(OpenOrder, order(str(number)))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(buy, range(24)))
    assert client.get(ProductSales, {"sku": "tea"}).lines == 24


def test_a_consumer_may_call_the_harness_s_client():
    @tr.consumer(Line, on="created")
    async def welcome(change: tr.Change[Line]) -> None:
        client.put(customer("direct"))
        await asyncio.to_thread(client.put, customer("threaded"))

    with Harness([Customer, welcome]).connect_sync() as client:
        client.put(line())
        assert client.get(Customer, customer("direct"))
        assert client.get(Customer, customer("threaded"))


def test_errors_keep_their_types_and_leave_it_usable(client):
    client.create(line())
    with pytest.raises(AlreadyExists):
        client.create(line())
    with pytest.raises(NotFound):
        client.update(Line, line(number=2), {"quantity": 2})
    with pytest.raises(TypeError):
        client.get(Line)
    with pytest.raises(SystemExit):
        client.update(Line, line(), lambda was: sys.exit(1))
    with pytest.raises(tr.UsageError, match="cannot call the client"):
        client.update(Line, line(), lambda was: client.get(Line, was))
    assert client.get(Line, line()) == line()


def test_an_update_s_function_sees_the_caller_s_context(client):
    quantity = ContextVar("quantity")
    quantity.set(7)
    client.create(line())
    client.update(Line, line(), lambda was: {"quantity": quantity.get()})
    assert client.get(Line, line()).quantity == 7


async def test_it_works_inside_a_running_event_loop():
    with Harness(shop).connect_sync() as client:
        client.put(line())
        assert client.get(Line, line()) == line()


def test_closing_ends_its_thread_and_later_calls_are_refused():
    before = client_threads()
    with Harness(shop).connect_sync() as client:
        assert client_threads() - before
    assert not client_threads() - before
    client.close()
    with pytest.raises(tr.UsageError, match="closed"):
        client.put(line())


def test_one_that_is_dropped_closes_itself():
    before = client_threads()
    client = connect_sync(shop)
    (thread,) = client_threads() - before
    del client
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_closing_lets_a_call_finish():
    gate = Gate("TransactWriteItems")
    with ThreadPoolExecutor() as pool, SyncClient(gate.connect) as client:
        writing = pool.submit(client.put, line())
        assert gate.reached.wait(30)
        pool.submit(lambda: gate.cancelled.wait(0.1) or gate.opened.set())
    writing.result()
    assert gate.world.rows(Line) == [line()]


def test_a_write_that_closing_cuts_off_has_an_unknown_outcome(monkeypatch):
    monkeypatch.setattr(loop_thread, "_GRACE_SECONDS", 0)
    gate = Gate("TransactWriteItems")
    with ThreadPoolExecutor() as pool, SyncClient(gate.connect) as client:
        writing = pool.submit(client.put, line())
        assert gate.reached.wait(30)
    assert isinstance(writing.exception(), OutcomeUnknown)


def test_ctrl_c_cancels_the_call_and_leaves_it_usable():
    gate = Gate("GetItem")
    main = threading.get_ident()

    def interrupt():
        gate.reached.wait(30)
        signal.pthread_kill(main, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as pool, SyncClient(gate.connect) as client:
            pool.submit(interrupt)
            with pytest.raises(KeyboardInterrupt):
                client.get(Line, line())
            assert gate.cancelled.wait(30)
            gate.opened.set()
            assert client.get(Line, line()) is None
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_failure_to_connect_is_raised_at_once():
    with pytest.raises(tr.UsageError, match="patience must be"):
        connect_sync(shop, patience=0)
    with pytest.raises(tr.UsageError, match="aiobotocore session"):
        connect_sync(shop, session=boto3.Session())
