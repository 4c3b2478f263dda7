"""The synchronous client over HTTP: in a threaded Flask application, after forks, and at exit."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import boto3
import flask
import msgspec
import pytest
from werkzeug.serving import make_server

from model_defs.shop import Line, ProductSales
from tailrace.client import AlreadyExists, connect_sync
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.tables import table_specification
from tailrace.state.table import state_schema
from tests.support.clients import line
from tests.support.loopback import loopback


@pytest.fixture(scope="module")
def server():
    with loopback() as running:
        yield running


@pytest.fixture(autouse=True)
def table(server, table_name, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    monkeypatch.setenv("TAILRACE_TABLE", table_name)
    plan = load_plan([Line], table=table_name)
    with closing(boto3.client("dynamodb", endpoint_url=server.url)) as dynamodb:
        dynamodb.create_table(**table_specification(plan.entities["Line"].table, stream=False))
        dynamodb.create_table(**table_specification(state_schema(f"{table_name}-tailrace"), stream=False))


def shop_application(client):
    app = flask.Flask(__name__)
    app.register_error_handler(AlreadyExists, lambda error: {"exists": True})

    @app.post("/lines/<int:number>")
    def add(number):
        client.create(line(number=number))
        client.update(
            Line, line(number=number), lambda was: {"quantity": int(flask.request.args["quantity"])}
        )
        return {"quantity": client.get(Line, line(number=number)).quantity}

    return app


def test_the_threads_of_a_flask_application_share_it():
    with connect_sync([Line, ProductSales]) as client:
        web = make_server("127.0.0.1", 0, shop_application(client), threaded=True)

        def add(number):
            request = Request(f"http://127.0.0.1:{web.port}/lines/{number}?quantity={number}", method="POST")
            with build_opener(ProxyHandler({})).open(request) as reply:
                return msgspec.json.decode(reply.read())

        serving = threading.Thread(target=web.serve_forever)
        serving.start()
        try:
            with ThreadPoolExecutor(8) as pool:
                assert list(pool.map(add, range(24))) == [{"quantity": number} for number in range(24)]
            assert add(3) == {"exists": True}
        finally:
            web.shutdown()
            serving.join()
        sales = client.get(ProductSales, {"sku": "tea"})
        assert (sales.lines, sales.units) == (24, sum(range(24)))
        page = client.query(Line, {"orderId": "o"}, between=(9, 11), descending=True)
        assert [row.number for row in page.rows] == [11, 10, 9]


PRELUDE = """
import atexit, gc, os, sys, threading, time, warnings
from model_defs.shop import Line
from tailrace.client import connect_sync

warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning)

def line(number):
    return Line(orderId="o", number=number, sku="tea", quantity=1)

def numbers(client):
    return [row.number for row in client.query(Line, {"orderId": "o"}).rows]

def reap(child):
    assert os.waitpid(child, 0)[1] == 0
"""


def output_of(program):
    """Runs a program that must exit cleanly, with no warning of anything left open."""
    command = [sys.executable, "-W", "error", "-c", PRELUDE + program]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_children_use_it_and_leave_it_while_the_parent_s_threads_are_in_calls():
    program = """
with connect_sync([Line], patience=1) as client:
    client.put(line(0))
    stop = threading.Event()

    def read():
        while not stop.is_set():
            assert client.get(Line, line(0)) == line(0)

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    for number in (1, 2, 3):
        child = os.fork()
        if not child:
            if number == 2 and (grandchild := os.fork()):
                reap(grandchild)
            elif number != 3:  # which leaves without a call
                client.create(line(number))
            gc.collect()
            sys.exit()
        reap(child)
    stop.set()
    for reader in readers:
        reader.join()
    print(numbers(client))
"""
    assert output_of(program) == "[0, 1, 2]"


def test_a_fork_waits_for_the_client_s_thread_to_release_its_locks():
    program = """
client = connect_sync([Line])
client.put(line(0))
lock = threading.Lock()
locked = threading.Event()

def slowly(was):
    with lock:
        locked.set()
        time.sleep(0.2)
    return {}

threading.Thread(target=client.update, args=(Line, line(0), slowly)).start()
locked.wait()
if child := os.fork():
    reap(child)
else:
    print(lock.locked(), numbers(client))
"""
    assert output_of(program) == "False [0]"


def test_one_that_is_never_closed_serves_until_the_process_has_ended(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{server.port}")  # so that a name is looked up
    program = """
atexit.register(lambda: print(numbers(client)))
client = connect_sync([Line]).__enter__()

def outlive_main():
    threading.main_thread().join()
    client.put(line(1))

threading.Thread(target=outlive_main).start()
"""
    assert output_of(program) == "[1]"
