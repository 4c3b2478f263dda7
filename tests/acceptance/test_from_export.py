"""`--from-export` with real processes, on the emulator's DynamoDB and S3."""

import json
import time
from contextlib import closing

import boto3
import pytest

from tests.support.exports import WrittenExport, dealt
from tests.support.forum import VIEWS
from tests.support.recording import ACCOUNT, REGION, Recording, table_arn


@pytest.fixture
def s3(on_emulator, table_name):
    with closing(boto3.client("s3", endpoint_url=on_emulator)) as client:
        client.create_bucket(Bucket=table_name)
        yield client


@pytest.fixture
def take_export(dynamodb, s3, table_name):
    def take():
        table = dynamodb.describe_table(TableName=table_name)["Table"]
        pages = dynamodb.get_paginator("scan").paginate(TableName=table_name, ConsistentRead=True)
        items = [item for page in pages for item in page["Items"]]
        started = dynamodb.export_table_to_point_in_time(TableArn=table["TableArn"], S3Bucket=table_name)
        arn = started["ExportDescription"]["ExportArn"]
        export = WrittenExport(table, dealt(items), time.time(), "daily/", table_name, exportArn=arn)
        export.files[f"{export.folder}data/nothing.json.gz"] = (b"", 0)
        export.upload(s3)
        return export

    return take


def test_a_rebuild_from_an_export_beside_a_worker_and_a_writer_ends_exact(tailrace, forum, take_export):
    forum.write(100)
    export = take_export()
    forum.write(50)
    daemon = tailrace.start("run")
    tailrace.built()

    with forum.busy():
        rebuild = tailrace.start("rebuild", "--from-export", export.uri.removesuffix("/"))
        assert rebuild.wait() == 0
    daemon.stop()
    tailrace.catch_up()

    assert rebuild.stdout.splitlines() == [f"{view}: rebuilt" for view in VIEWS]
    assert f"from the export in {export.uri}" in rebuild.stderr
    assert forum.assert_exact(whole_history=False) > 50
    assert tailrace.projections()["thread_stats"]["generation"] == 2


def test_the_commands_make_no_scan_and_only_calls_that_the_policy_allows(
    tailrace, forum, take_export, dynamodb, s3, table_name, monkeypatch
):
    forum.write(40)
    tailrace.catch_up()
    export = take_export()
    stats = next(item for (pk, _), item in forum.items().items() if pk.startswith("STATS#"))
    forum.put(stats | {"postCount": 99})
    flag = f"--from-export=s3://{table_name}/daily"
    assert "0 read units" in tailrace.call("rebuild", "--dry-run", flag).stdout
    recording = Recording(monkeypatch)

    assert "thread_stats: 1 wrong" in tailrace.call("verify", flag, expect=1).stdout
    assert tailrace.json("verify", "thread_stats", "--repair", flag)["projections"][0]["repaired"]

    assert ("dynamodb:Scan", table_arn(table_name)) not in recording.needed
    place = ("--region", REGION, "--account", ACCOUNT)
    plain, granted = (json.loads(tailrace.call("iam", *place, *more).stdout) for more in ([], [flag]))
    assert recording.denied_by(granted) == set()
    added = {action for action, _ in recording.denied_by(plain)}
    assert added == {"dynamodb:DescribeExport", "s3:GetObject", "s3:ListBucket"}
    forum.assert_exact(whole_history=False)

    def everything():
        return forum.items(), dynamodb.scan(TableName=f"{table_name}-tailrace")["Items"]

    before = everything()
    damaged = next(iter(export.files))
    s3.put_object(Bucket=table_name, Key=damaged, Body=export.files[damaged][0][:-20])
    refusal = tailrace.call("rebuild", flag, expect=1).stderr
    assert f"error: the export is damaged: s3://{table_name}/{damaged} is cut short" in refusal
    assert everything() == before


def test_an_export_with_the_least_of_summaries_is_enough(tailrace, forum, take_export, s3):
    forum.write(20)
    export = take_export()
    export.summary = {name: export.summary[name] for name in ("tableId", "exportTime", "manifestFilesS3Key")}
    export.upload(s3)
    forum.write(10)

    tailrace.call("rebuild", "--from-export", export.uri + "manifest-summary.json")

    assert forum.assert_exact(whole_history=False)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("rebuild --from-export bucket/key", "--from-export takes s3://BUCKET"),
        ("verify author_stats --key authorId=a --from-export s3://bucket", "leave out --from-export"),
        ("iam --client --from-export s3://bucket", "leave out --client"),
    ],
)
def test_mistakes_in_usage(tailrace, arguments, advice):
    assert advice in tailrace.call(*arguments.split(), expect=2).stderr
