"""How `tailrace iam` names resources. It needs no credentials and no network."""

import json

import anyio
import pytest

from model_defs import forum
from tailrace.admin.iam import empty_policy, least_privilege_policy
from tailrace.compiler.loading import load_plan
from tailrace.dynamo.errors import ServiceError
from tailrace.settings import Settings
from tests.support.processes import Tailrace

KEY = "arn:aws:kms:eu-west-1:123456789012:key/1234abcd-12ab-34cd-56ef-1234567890ab"
DOMAIN = "https://vpc-my-posts-abcdefghijklmnopqrstuvwxyz.eu-west-1.es.amazonaws.com"


def iam(*arguments, expect=0, **sink):
    """Runs the command on the forum, with these settings for its search sink."""
    settings = {f"sinks__search__{key}": value for key, value in sink.items()}
    with Tailrace("http://127.0.0.1:1", "app", **settings) as tailrace:
        return tailrace.call("iam", *arguments, expect=expect, AWS_ACCESS_KEY_ID=None)


def resources(*arguments, **sink):
    """Returns the ARNs that the policy names, in order."""
    arns = []
    for statement in json.loads(iam(*arguments, **sink).stdout)["Statement"]:
        arns += statement["Resource"]
    return arns


def test_it_names_the_table_its_stream_and_the_state_table():
    tables = ("app", "app/stream/*", "app-tailrace")

    assert resources() == [f"arn:aws:dynamodb:*:*:table/{table}" for table in tables]


def test_the_region_gives_the_partition():
    arns = resources("--region=cn-north-1", "--account=123456789012", "--state-table=state")

    assert arns[-1] == "arn:aws-cn:dynamodb:cn-north-1:123456789012:table/state"


@pytest.mark.parametrize(
    ("region", "partition"),
    [
        ("cn-northwest-1", "aws-cn"),
        ("us-gov-west-1", "aws-us-gov"),
        ("eusc-de-east-1", "aws-eusc"),
        ("local", "aws"),
    ],
)
def test_with_no_flag_the_configured_region_gives_the_partition(region, partition, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", region)

    report = anyio.run(least_privilege_policy, load_plan(forum, table="app"), Settings())

    assert report.policy.document()["Statement"][0]["Resource"] == [f"arn:{partition}:dynamodb:*:*:table/app"]


@pytest.mark.parametrize(("region", "partition"), [("*", "aws"), ("cn-north-1", "aws-cn")])
def test_a_profile_that_does_not_exist_is_no_obstacle(region, partition, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "absent")
    monkeypatch.delenv("AWS_DEFAULT_REGION", raising=False)

    assert empty_policy(region, "*").partition == partition


def test_a_bucket_in_another_partition_is_known_by_its_endpoint():
    sink = {"type": "s3", "bucket": "logs", "endpoint_url": "https://s3.eusc-de-east-1.amazonaws.eu"}

    assert "arn:aws-eusc:s3:::logs" in resources("--region=eusc-de-east-1", **sink)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"dynamodb.*": ["kms:Decrypt"], "s3.*": ["kms:Decrypt", "kms:GenerateDataKey"]}),
        (["--client"], {"dynamodb.*": ["kms:Decrypt"]}),
    ],
)
def test_a_key_may_be_used_only_through_the_services_in_the_policy(flags, expected):
    statements = json.loads(iam(f"--kms-key={KEY}", *flags, type="s3", bucket="logs").stdout)["Statement"]

    on_the_key = [statement for statement in statements if statement["Resource"] == [KEY]]
    assert {s["Condition"]["StringLike"]["kms:ViaService"]: s["Action"] for s in on_the_key} == expected


def test_a_denial_by_kms_names_the_flag():
    denied = ServiceError("GetItem", "app", "AccessDeniedException", "KMS key access denied error")

    assert "--kms-key" in str(denied)
    assert "--kms-key" not in str(ServiceError("GetItem", "app", "AccessDeniedException", "not authorized"))


def test_only_narrows_the_grants():
    (table, *_) = json.loads(iam("--only=author_stats").stdout)["Statement"]

    reads = ("BatchGetItem", "DescribeTable", "DescribeTimeToLive", "GetItem", "Query", "Scan")
    writes = ("DeleteItem", "PutItem", "UpdateItem")
    assert table["Action"] == sorted(f"dynamodb:{action}" for action in reads + writes)


def test_derived_fields_need_no_right_to_delete():
    (table, *_) = json.loads(iam("--only=thread").stdout)["Statement"]

    assert "dynamodb:UpdateItem" in table["Action"]
    assert "dynamodb:DeleteItem" not in table["Action"]


def test_a_client_on_streams_only_reads_the_state_table():
    statements = json.loads(iam("--client").stdout)["Statement"]

    (state,) = [s["Action"] for s in statements if s["Resource"][0].endswith("/app-tailrace")]
    assert state == ["dynamodb:ConditionCheckItem", "dynamodb:GetItem", "dynamodb:Query"]


@pytest.mark.parametrize(
    "flag", ["--account=12", "--region=Ireland", "--region=eu-west-1:*", "--kms-key=alias/app"]
)
def test_a_wrong_place_is_refused(flag):
    assert flag.partition("=")[0] + " takes" in iam(flag, expect=2).stderr


@pytest.mark.parametrize(
    ("sink", "expected"),
    [
        ({"url": DOMAIN, "aws_region": "eu-west-1"}, ["arn:aws:es:eu-west-1:*:domain/my-posts/*"]),
        ({"url": DOMAIN, "username": "u", "password": "p"}, []),
        ({"type": "s3", "bucket": "logs"}, ["arn:aws:s3:::logs", "arn:aws:s3:::logs/post_search/*"]),
        (
            {"type": "s3", "bucket": "logs", "prefix": "a*/${x}"},
            ["arn:aws:s3:::logs", "arn:aws:s3:::logs/a${*}/${$}{x}/post_search/*"],
        ),
        ({"type": "s3", "bucket": "logs", "endpoint_url": "http://127.0.0.1:1"}, []),
        ({"type": "s3", "bucket": "logs", "access_key_id": "a", "secret_access_key": "b"}, []),
    ],
)
def test_a_sink_has_grants_only_if_it_signs_as_the_worker(sink, expected):
    assert [arn for arn in resources(**sink) if ":dynamodb:" not in arn] == expected


def test_what_the_settings_cannot_tell_is_a_note_beside_the_policy():
    result = iam(url="https://search.example", aws_region="eu-west-1")

    assert "put that in place of domain/*" in result.stderr
    assert json.loads(result.stdout)["Version"] == "2012-10-17"


@pytest.mark.parametrize(("for_client", "flags"), [(False, []), (True, ["--client"])])
def test_the_library_call_returns_the_policy_with_its_notes(for_client, flags, capsys):
    sink = {"url": "https://search.example", "aws_region": "eu-west-1"}
    plan = load_plan(forum, table="app")
    settings = Settings(sinks={"search": sink})

    report = anyio.run(lambda: least_privilege_policy(plan, settings, for_client=for_client))

    assert capsys.readouterr() == ("", "")
    (note,) = report.notes
    assert note.startswith("sink search: ")
    assert "put that in place of domain/*" in note
    printed = iam(*flags, **sink)
    assert report.policy.document() == json.loads(printed.stdout)


@pytest.mark.parametrize(
    ("uri", "objects"),
    [
        ("s3://dumps", "dumps/*"),
        ("s3://dumps/a*", "dumps/a${*}/*"),
        ("s3://dumps/daily/AWSDynamoDB/0123-abc/manifest-summary.json", "dumps/daily/AWSDynamoDB/*"),
    ],
)
def test_an_export_may_be_read_and_so_may_the_next_to_its_prefix(uri, objects):
    statements = json.loads(iam(f"--from-export={uri}", f"--kms-key={KEY}").stdout)["Statement"]

    granted = {statement["Resource"][0]: statement["Action"] for statement in statements}
    assert granted["arn:aws:s3:::dumps"] == ["s3:ListBucket"]
    assert granted[f"arn:aws:s3:::{objects}"] == ["s3:GetObject"]
    assert granted["arn:aws:dynamodb:*:*:table/app/export/*"] == ["dynamodb:DescribeExport"]
    on_the_key = [statement for statement in statements if statement["Resource"] == [KEY]]
    assert {s["Condition"]["StringLike"]["kms:ViaService"]: s["Action"] for s in on_the_key} == {
        "dynamodb.*": ["kms:Decrypt"],
        "s3.*": ["kms:Decrypt"],
    }
