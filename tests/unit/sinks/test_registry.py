"""The sinks' descriptors, and what opening a sink says of its settings."""

import pkgutil
import socket
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import pytest

from tailrace.permissions import Policy
from tailrace.sinks import Destination, UsageError
from tailrace.sinks.registry import BUILT_IN, descriptor_for, open_sink, sink_type
from tailrace.sinks.search import Searchable
from tests.support.sinks import MemoryReceipts

ROOT = Path(__file__).parents[3]
URL = "http://127.0.0.1:1"

every_built_in = pytest.mark.parametrize("descriptor", BUILT_IN, ids=lambda descriptor: descriptor.type_name)


def destination(sink, options=None, **settings):
    return Destination("posts", 1, sink, settings, MemoryReceipts(), options=options or {})


async def refusal(sink, options=None, **settings):
    """Returns the message with which opening the sink fails."""
    with pytest.raises(UsageError) as refused:
        async with open_sink(destination(sink, options, **settings)):
            pass
    return str(refused.value)


@pytest.mark.parametrize(
    ("name", "settings", "chosen"),
    [
        ("search", {}, "opensearch"),
        ("search", {"type": "Elasticsearch"}, "elasticsearch"),
        ("s3", {}, "s3"),
        ("neptune", {}, "graph"),
        ("out", {"type": "my.Module:Factory"}, "my.Module:Factory"),
    ],
)
def test_the_type_comes_from_the_setting_or_the_name(name, settings, chosen):
    assert sink_type(name, settings) == chosen


def own_sink(destination):
    return nullcontext(destination.projection)


async def test_a_users_own_factory_gets_the_destination():
    async with open_sink(destination("out", type=f"{__name__}:own_sink")) as sink:
        assert sink == "posts"


@pytest.mark.parametrize(
    ("sink", "settings", "message"),
    [
        ("lake", {}, "TAILRACE_SINKS__LAKE__TYPE"),
        ("out", {"type": "opensaerch"}, "Did you mean opensearch?"),
        ("out", {"type": "search"}, "no known type"),
        ("out", {"type": "no_such_module:factory"}, "cannot be imported"),
        ("out", {"type": "json:nothing"}, "no function called nothing"),
        ("out", {"type": "http://hunter2"}, "package.module:factory"),
        ("search", {}, "TAILRACE_SINKS__SEARCH__URL: must be set"),
        ("search", {"url": URL, "pasword": "hunter2"}, "Did you mean password?"),
        ("search", {"url": "hunter2"}, "must look like"),
        ("search", {"url": "http://127.0.0.1:hunter2"}, "must look like"),
        ("search", {"url": "http://me:hunter2@127.0.0.1"}, "no credentials"),
        ("search", {"url": URL, "password": "hunter2"}, "both USERNAME and PASSWORD"),
        ("search", {"url": URL, "username": "me:too", "password": "hunter2"}, "no colon"),
        ("search", {"url": URL, "username": "me", "password": "hunter2\udcff"}, "UTF-8"),
        ("search", {"url": URL, "api_key": "hunter2\n"}, "line break"),
        ("search", {"url": URL, "api_key": "hunter2", "aws_region": "us-east-1"}, "cannot be combined"),
        ("search", {"url": URL, "flush_seconds": "hunter2"}, "FLUSH_SECONDS"),
        ("search", {"url": URL, "flush_seconds": "nan"}, "FLUSH_SECONDS"),
        ("search", {"url": URL, "alias": "*,hunter2"}, "SEARCH__ALIAS"),
        ("search", {"url": "https://127.0.0.1:1", "ca_file": __file__}, "PEM"),
        ("s3", {"bucket": "s3://hunter2"}, "S3__BUCKET"),
        ("s3", {"bucket": "lake", "secret_access_key": "hunter2"}, "both ACCESS_KEY_ID"),
        ("ipfs", {"url": "/ip4/127.0.0.1/tcp/1"}, "must look like"),
    ],
)
async def test_a_mistake_is_named_and_its_value_is_not(sink, settings, message):
    said = await refusal(sink, **settings)
    assert message in said
    assert "hunter2" not in said


async def test_mappings_of_the_wrong_shape_are_refused_with_an_example():
    assert '{"properties"' in await refusal("search", {"mappings": {"day": {"type": "date"}}}, url=URL)


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "opensearchpy", None)
    monkeypatch.delitem(sys.modules, "tailrace.sinks.opensearch.sink", raising=False)
    assert 'pip install ".[opensearch]"' in await refusal("search", url=URL)


def test_no_client_is_imported_until_it_is_used():
    code = "import sys, tailrace.sinks.registry, tailrace.sinks.search; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "tailrace.sinks.search" in loaded
    assert not loaded & {"opensearchpy", "elasticsearch", "pyiceberg", "pyarrow", "neo4j", "google.auth"}
    assert not loaded & {"google.cloud.bigquery", "grpc", "psycopg"}


@every_built_in
def test_a_descriptor_names_a_real_factory_and_extra_and_is_in_the_manual(descriptor):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert callable(pkgutil.resolve_name(descriptor.factory))
    assert descriptor.extra is None or descriptor.extra in project["optional-dependencies"]
    assert descriptor.required_settings
    assert f"`{descriptor.type_name}`" in (ROOT / "docs/sinks.md").read_text()


@every_built_in
def test_no_other_sink_answers_to_a_descriptors_names(descriptor):
    for name in [descriptor.type_name, *descriptor.aliases]:
        assert descriptor_for("out", {"type": name}) is descriptor
    for name in [descriptor.type_name, *descriptor.aliases, *descriptor.default_for]:
        assert descriptor_for(name, {}) is descriptor


@pytest.mark.parametrize(
    ("settings", "note", "actions"),
    [
        ({"type": "my.module:factory"}, "if it uses AWS", []),
        ({"type": "iceberg"}, "if it uses AWS", []),
        (
            {"type": "neptune", "auth": "iam"},
            "resource id",
            ["neptune-db:DeleteDataViaQuery", "neptune-db:ReadDataViaQuery", "neptune-db:WriteDataViaQuery"],
        ),
    ],
)
def test_a_grant_that_the_settings_cannot_complete_has_a_note_for_the_daemon_alone(settings, note, actions):
    descriptor = descriptor_for("out", settings)
    policy = Policy()
    assert descriptor.grant_client(policy, settings, "posts") == []
    assert policy.document()["Statement"] == []

    (said,) = descriptor.grant_daemon(policy, settings, "posts")
    assert note in said
    granted = []
    for statement in policy.document()["Statement"]:
        granted += statement["Action"]
    assert granted == actions


@pytest.mark.parametrize(
    ("sink", "settings"),
    [
        ("search", {"url": URL, "aws_region": "us-east-1"}),
        ("elasticsearch", {"url": "https://127.0.0.1"}),
        ("s3", {"bucket": "lake", "endpoint_url": URL}),
        ("ipfs", {"url": URL}),
        ("sqs", {"queue_url": f"{URL}/000000000000/changes", "region": "us-east-1"}),
        ("sns", {"topic_arn": "arn:aws:sns:us-east-1:000000000000:changes", "endpoint_url": URL}),
        ("eventbridge", {"bus": "changes", "endpoint_url": URL}),
        ("http", {"url": URL}),
    ],
)
async def test_opening_uses_no_network(sink, settings, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    async with open_sink(destination(sink, **settings)) as opened:
        assert opened.keeps in ("state", "changes")
        assert isinstance(opened, Searchable) == descriptor_for(sink, settings).searchable
    assert not attempts
