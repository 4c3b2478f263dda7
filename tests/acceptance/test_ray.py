"""Backfill, rebuild and verify on a real Ray cluster. tests/scenarios/test_slices.py has the rarer paths."""

import json
import subprocess
import sys
import time
from contextlib import closing

import boto3
import pytest

from tests.support.exports import WrittenExport, dealt
from tests.support.forum import VIEWS, Forum, key_of, post
from tests.support.loopback import loopback
from tests.support.processes import ROOT, Tailrace, eventually
from tests.support.ray_cluster import ray_cluster, ray_environment

SLOW = 280

# Added to the models, this makes one of Ray's workers kill itself in each stage.
SABOTAGE = """
import os, signal, sys
from contextlib import suppress
from tailrace.backfill.staged_rows import Stagings
from tailrace.dynamo.calls import Dynamo

def die_once_after(kind, method, stage_of):
    original = getattr(kind, method)

    async def call(self, *arguments, **options):
        result = await original(self, *arguments, **options)
        if stage := stage_of(*arguments):
            with suppress(FileExistsError):
                os.mkdir(os.path.join({folder!r}, stage))
                os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(kind, method, call)

if "ray" in sys.modules:
    stages = {{"Scan": "scanning", "TransactWriteItems": "creating", "UpdateItem": "updating"}}
    die_once_after(Dynamo, "call_raw", lambda operation, *_: stages.get(operation))
    die_once_after(Stagings, "add_items", lambda table, page: "deriving")
"""


@pytest.fixture(scope="module")
def on_ray():
    with ray_cluster() as environment:
        yield environment


@pytest.fixture
def endpoint():
    with loopback(shards=2) as server:
        yield server.url


def finished(process, expect=0):
    assert process.wait(SLOW) == expect, process.stderr
    return process


def test_a_backfill_under_traffic_is_exact_though_a_worker_of_rays_dies_in_each_stage(
    tailrace, forum, edit_models, on_ray, tmp_path
):
    deaths = tmp_path / "deaths"
    deaths.mkdir()
    edit_models(added=SABOTAGE.format(folder=str(deaths)))
    forum.write(400)

    with forum.busy():
        daemon = tailrace.start("run", **on_ray)
        eventually(
            lambda: daemon.logged("projection paused") or len(daemon.logged("projection built")) == 9, SLOW
        )
    assert not daemon.logged("projection paused")
    assert daemon.stop() == 0
    tailrace.catch_up()

    assert {stage.name for stage in deaths.iterdir()} == {"scanning", "deriving", "creating", "updating"}
    assert forum.assert_exact(whole_history=False) > 100
    assert {
        projection["generation"] for name, projection in tailrace.projections().items() if name in VIEWS
    } == {1}
    assert all(line.startswith("{") for line in daemon.stderr.splitlines())


def test_verify_finds_what_one_process_finds_and_its_repair_is_exact(tailrace, forum, on_ray):
    forum.write(200)
    forum.put(post("a", 1), post("b", 2), post("c", 3) | {"score": "high"})
    tailrace.catch_up()
    rows = forum.items()
    forum.put(rows["STATS#a", "STATS"] | {"postCount": 99}, rows["STATS#a", "STATS"] | {"PK": "STATS#none"})
    forum.delete(key_of(rows["STATS#b", "STATS"]))
    (here,) = tailrace.json("verify", "thread_stats", expect=1)["projections"]

    repair = finished(tailrace.start("verify", "thread_stats", "--repair", "--json", **on_ray))

    (there,) = json.loads(repair.stdout)["projections"]
    assert sorted(difference["kind"] for difference in there["differences"]) == ["extra", "missing", "wrong"]
    for report in (here, there):
        report["differences"].sort(key=str)
    assert {name: there[name] for name in here if "repair" not in name} == {
        name: value for name, value in here.items() if "repair" not in name
    }
    forum.delete(post("c", 3))
    tailrace.catch_up()
    forum.assert_exact(whole_history=False)


def test_a_rebuild_from_an_export_on_a_cluster_of_its_own_is_exact(on_emulator, dynamodb, table_name):
    forum = Forum(on_emulator, table_name)
    with (
        Tailrace(on_emulator, table_name) as tailrace,
        closing(forum.client),
        closing(boto3.client("s3")) as s3,
        ray_environment() as environment,
    ):
        tailrace.call("init", "--create-table")
        forum.write(100)
        tailrace.catch_up()
        table = dynamodb.describe_table(TableName=table_name)["Table"]
        export = WrittenExport(
            table, dealt(dynamodb.scan(TableName=table_name)["Items"]), time.time(), "", table_name
        )
        s3.create_bucket(Bucket=table_name)
        export.upload(s3)
        forum.write(50)

        flags = ["--from-export", export.uri, "--ray-address", "local"]
        rebuild = finished(tailrace.start("rebuild", "thread_stats", "user_feed", *flags, **environment))
        tailrace.catch_up()

        assert rebuild.stdout.splitlines() == ["thread_stats: rebuilt", "user_feed: rebuilt"]
        assert "Traceback" not in rebuild.stderr
        forum.assert_exact(whole_history=False)


def test_a_node_with_other_models_is_refused_before_anything_is_written(tailrace, forum, edit_models, on_ray):
    length = '(5 if "ray" in __import__("sys").modules else 40)'
    edit_models([("tr.preview(User.bio, 40)", f"tr.preview(User.bio, {length})")])
    forum.write(30)
    before = forum.items()

    rebuild = finished(tailrace.start("rebuild", "profile_card", **on_ray), expect=1)

    assert "a node of Ray's has another definition of profile_card" in rebuild.stdout + rebuild.stderr
    assert "Traceback" not in rebuild.stderr
    assert forum.items() == before


@pytest.mark.parametrize("address", ["ray://head:10001", "http://head:8265", "head", "head:99999"])
def test_an_address_that_cannot_work_is_refused_with_the_forms_that_do(tailrace, address):
    refusal = tailrace.call("rebuild", expect=2, TAILRACE_RAY_ADDRESS=address).stderr
    assert "TAILRACE_RAY_ADDRESS: give local, auto, or the head's HOST:PORT" in refusal


def test_a_cluster_that_is_not_there_fails_at_once(tailrace, forum, on_ray):
    rebuild = tailrace.start("rebuild", "thread", **on_ray | {"TAILRACE_RAY_ADDRESS": "127.0.0.1:1"})
    finished(rebuild, expect=1)
    assert "Ray does not answer at 127.0.0.1:1" in rebuild.stdout + rebuild.stderr


def test_without_the_setting_ray_is_never_imported(tailrace, forum, monkeypatch):
    forum.write(30)
    for name, value in tailrace.environment.items():
        monkeypatch.setenv(name, value)
    script = (
        "import sys; from tailrace.cli.main import main\n"
        "main.main(['rebuild'], standalone_mode=False); main.main(['verify'], standalone_mode=False)\n"
        "print('imported:', [name for name in ('ray', 'pyarrow', 'numpy') if name in sys.modules])"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout
    assert "thread_stats: exact" in printed
    assert printed.endswith("imported: []\n")


def test_a_call_that_outlasts_its_connection_starts_no_other_ray():
    script = (
        "from tailrace.backfill.cluster import _import_ray; _import_ray('auto'); import ray\n"
        "ray.init = lambda *arguments, **options: print('started')\n"
        "ray.put(1)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Ray has not been started" in ended.stderr
    assert not ended.stdout
