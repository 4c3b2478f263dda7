"""What `tailrace iam` grants the Iceberg sink, for each kind of catalog."""

import json

import pytest

from tailrace.admin.iam import empty_policy
from tailrace.sinks.iceberg import DESCRIPTOR

ACCOUNT = "111122223333"
FILES = {"s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"}


def granted(properties=None, **settings):
    """Returns the actions by resource, and the notes."""
    policy = empty_policy("us-east-1", "*")
    notes = DESCRIPTOR.grant_daemon(policy, {"properties": json.dumps(properties or {}), **settings}, "posts")
    return {one["Resource"][0]: set(one["Action"]) for one in policy.document()["Statement"]}, notes


def test_s3_tables_gets_the_bucket_that_the_warehouse_names():
    bucket = f"arn:aws:s3tables:eu-west-1:{ACCOUNT}:bucket/lake"
    actions, (note,) = granted(uri="https://s3tables.eu-west-1.amazonaws.com/iceberg", warehouse=bucket)
    assert actions.keys() == {bucket, f"{bucket}/table/*"}
    assert {"s3tables:GetTableBucket", "s3tables:CreateTable"} < actions[bucket]
    assert {"s3tables:PutTableData", "s3tables:UpdateTableMetadataLocation"} < actions[f"{bucket}/table/*"]
    assert "every table" in note


def test_glues_endpoint_gets_the_projectors_tables_and_may_not_drop_the_main_one():
    uri = "https://glue.eu-west-1.amazonaws.com/iceberg"
    actions, (note,) = granted(uri=uri, warehouse=ACCOUNT, namespace="lake", prefix="app_")
    glue = f"arn:aws:glue:eu-west-1:{ACCOUNT}:"
    resources = ["catalog", "database/lake", "table/lake/app_posts", "table/lake/app_posts__*"]
    assert list(actions) == [glue + resource for resource in resources]
    assert "glue:GetCatalog" in actions[glue + "catalog"]
    assert actions[glue + resources[3]] - actions[glue + resources[2]] == {"glue:DeleteTable"}
    assert "s3:DeleteObject" in note


@pytest.mark.parametrize(
    ("properties", "folder"),
    [({"type": "glue"}, "tailrace.db"), ({"uri": "postgresql://me:hunter2@db/catalog"}, "tailrace")],
)
def test_a_warehouse_in_s3_gets_the_tables_folders_with_their_names_as_text(properties, folder):
    actions, notes = granted(properties, warehouse="s3://lake/a*b/")
    assert {arn: allowed for arn, allowed in actions.items() if ":s3:" in arn} == {
        "arn:aws:s3:::lake": {"s3:ListBucket"},
        f"arn:aws:s3:::lake/a${{*}}b/{folder}/posts/*": FILES,
        f"arn:aws:s3:::lake/a${{*}}b/{folder}/posts__*": FILES,
    }
    assert "hunter2" not in str([actions, notes])


@pytest.mark.parametrize(
    ("properties", "warehouse"),
    [
        ({}, "file:///lake"),
        ({"s3.endpoint": "http://127.0.0.1:1"}, "s3://lake"),
        ({"s3.access-key-id": "own"}, "s3://lake"),
    ],
)
def test_a_warehouse_that_the_role_never_reaches_gets_nothing(properties, warehouse):
    assert granted(properties, uri="sqlite:///catalog.db", warehouse=warehouse) == ({}, [])


@pytest.mark.parametrize(
    ("uri", "warehouse"),
    [
        ("https://glue.eu-west-1.example.org/iceberg", ACCOUNT),
        ("https://glue.eu-west-1.amazonaws.com/iceberg", f"{ACCOUNT}:s3tablescatalog/lake"),
        ("https://polaris.example.org/api/catalog", "lake"),
    ],
)
def test_any_other_catalog_is_left_to_the_user(uri, warehouse):
    assert granted(uri=uri, warehouse=warehouse) == ({}, ["if it uses AWS, add what it needs"])
