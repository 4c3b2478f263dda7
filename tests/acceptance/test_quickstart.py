"""The quickstart, typed as it stands, on a table that already holds orders."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.docs.test_manual import blocks

PAGE = "docs/quickstart.md"


def test_the_quickstart_works_on_a_full_table(dynamodb, tmp_path):
    dynamodb.create_table(
        TableName="orders",
        KeySchema=[{"AttributeName": "PK", "KeyType": "HASH"}, {"AttributeName": "SK", "KeyType": "RANGE"}],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("PK", "SK")],
        BillingMode="PAY_PER_REQUEST",
        StreamSpecification={"StreamEnabled": True, "StreamViewType": "NEW_AND_OLD_IMAGES"},
    )
    for number, status in enumerate(["open", "paid", "paid"]):
        texts = {"PK": f"ORDER#{number}", "SK": "ORDER", "orderId": str(number), "customerId": "7"}
        item = {name: {"S": text} for name, text in (texts | {"status": status}).items()}
        dynamodb.put_item(TableName="orders", Item=item | {"amount": {"N": "2.5"}})
    entities, views = blocks(PAGE, "python")
    (tmp_path / "views.txt").write_text(views)
    _install, _install_with_boto3, discover, *later, read = blocks(PAGE, "sh")
    steps = [discover, "cat views.txt >> models.py\n", *later]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    result = subprocess.run(
        ["bash", "-e", "-c", "".join(steps)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "TAILRACE_SETTLE_SECONDS": "0.5"},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr
    printed = (tmp_path / "models.py").read_text().split("\n")
    assert [line for line in entities.split("\n") if line not in printed] == []
    totals = dynamodb.get_item(TableName="orders", Key=json.loads(read.split("'")[1]))["Item"]
    assert (totals["orders"], totals["spent"]) == ({"N": "3"}, {"N": "7.5"})
