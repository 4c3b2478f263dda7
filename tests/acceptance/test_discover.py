"""`tailrace discover` on the emulator, with its output given to `check` and to mypy."""

import subprocess
import sys

import pytest

from tailrace.dynamo.codec import encode_item
from tailrace.dynamo.tables import table_specification
from tests.support.discovering import HOSTILE_NAMES, table_of
from tests.support.processes import ROOT, Tailrace

USERS = [{"PK": f"USER#secret{n}", "SK": "PROFILE", "age": n if n else "secret"} for n in range(8)]
ORDERS = [
    {"PK": "USER#secret0", "SK": f"ORDER#{n:03}", "total": n, "GSI1PK": "STATUS#secret", "status": "secret"}
    | ({"labels": {"secret"}, "lines": [{"secret": 1}]} if n % 2 else {})
    for n in range(40)
]


@pytest.fixture
def tailrace(endpoint):
    with Tailrace(endpoint, table="", models="") as commands:
        yield commands


def create(dynamodb, table, items):
    dynamodb.create_table(**table_specification(table, stream=True))
    for item in items:
        dynamodb.put_item(TableName=table.name, Item=encode_item(item))


def test_the_output_passes_check_and_mypy(tailrace, dynamodb, table_name, tmp_path):
    create(dynamodb, table_of(table_name, GSI1=["GSI1PK"]), USERS + ORDERS)
    amplify = f"Todo-{table_name}-dev"
    todos = [
        dict.fromkeys(HOSTILE_NAMES, "secret") | {"id": f"secret{n}", "__typename": "Todo"} for n in range(3)
    ]
    create(dynamodb, table_of(amplify, ["id"]), todos)
    create(dynamodb, table_of(f"{table_name}-empty", [("at", "N"), ("hash", "B")]), [])
    models = tmp_path / "models.py"

    models.write_bytes(tailrace.call("discover", table_name, amplify, f"{table_name}-empty").stdout_bytes)

    assert b"secret" not in models.read_bytes()
    settings = {"TAILRACE_MODELS": str(models), "TAILRACE_STATE_TABLE": f"{table_name}-state"}
    tailrace.call("check", **settings)
    command = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={tmp_path}/cache", models]
    typed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert typed.returncode == 0, typed.stdout

    models.write_bytes(tailrace.call("discover", table_name).stdout_bytes)
    tailrace.call("init", **settings)
    report = " ".join(tailrace.call("check", "--live", **settings).stdout.split())
    assert "40 Order 8 UserProfile 0 derived rows 0 match no model" in report

    assert "is a state table" in tailrace.call("discover", f"{table_name}-state", expect=2).stderr
    assert "From a sample of 20 items" in tailrace.call("discover", table_name, "--sample", "20").stdout


def test_a_failure_prints_no_models(tailrace, table_name):
    missing = tailrace.call("discover", table_name, expect=1)
    assert (missing.stdout, f"table {table_name} does not exist" in missing.stderr) == ("", True)
    assert (
        "not its ARN" in tailrace.call("discover", "arn:aws:dynamodb:us-east-1:1:table/app", expect=2).stderr
    )
