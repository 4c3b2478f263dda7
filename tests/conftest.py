"""Keeps every test away from real AWS, shares out the tests, and holds the fixtures for the emulator."""

import functools
import gc
import os
import uuid

import boto3
import botocore.session
import pytest

from tailrace.cli.emulator import DUMMY_ENVIRONMENT, emulator
from tailrace.runtime.hosting.garbage import relax_garbage_collector

# Nothing in a test may find real credentials or a real endpoint.
for name in [name for name in os.environ if name.startswith(("AWS_", "TAILRACE_"))]:
    del os.environ[name]
os.environ.update(DUMMY_ENVIRONMENT, AWS_ENDPOINT_URL="http://127.0.0.1:1")

# Each new AWS session would parse 10 MB of service models again, and every command makes one.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)

# These share servers that are slow to start, so one process runs them all.
_SINK_TESTS = ("integration/sinks/", "test_projectors", "test_confirmed_search", "acceptance/test_iam")


# Long groups start first, so that no process is left with one at the end. The rest are short.
_LONGEST_FIRST = ("sinks", "simulator/", "model_simulator/", "acceptance/", "upgrade/")


def _group(item):
    """Returns the name of the tests that one process runs together. A file's tests may share fixtures."""
    file = item.nodeid.partition(".py::")[0].removeprefix("tests/")
    return "sinks" if any(part in file for part in _SINK_TESTS) else file


def _turn(item):
    turns = (turn for turn, start in enumerate(_LONGEST_FIRST) if _group(item).startswith(start))
    return next(turns, len(_LONGEST_FIRST))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=_turn)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))


def pytest_sessionstart():
    relax_garbage_collector()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Frees earlier garbage and freezes the rest, so that a collection looks at one test's objects only.

    Modules and caches come to millions of objects, and every command that a test calls sets off collections.
    """
    relax_garbage_collector()
    return (yield)


def pytest_sessionfinish():
    gc.unfreeze()  # for pytest's last collection, which reports what shared fixtures left open


@pytest.fixture(scope="session")
def emulator_url():
    with emulator() as url:
        yield url


@pytest.fixture
def on_emulator(emulator_url, monkeypatch):
    """Points this process, and those that it starts, at the emulator."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", emulator_url)
    return emulator_url


@pytest.fixture
def dynamodb(on_emulator):
    client = boto3.client("dynamodb", endpoint_url=on_emulator)
    yield client
    client.close()


@pytest.fixture
def table_name():
    return f"t{uuid.uuid4().hex[:12]}"
