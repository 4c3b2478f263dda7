"""What TTL would do to the projections."""

from collections.abc import Collection

from tailrace.cli.check.findings import Findings
from tailrace.dynamo.tables import ttl_attribute
from tailrace.lanes.deployment import Deployment


async def check_expiry(deployment: Deployment, existing: Collection[str], findings: Findings) -> None:
    name = deployment.plan.table.name
    if name not in existing or not any(p.streamed and p.source == "outbox" for p in deployment.projections):
        return
    with findings.refusal_as_problem():
        if attribute := await ttl_attribute(deployment.dynamo, name):
            findings.problems.append(
                f"table {name} has TTL on {attribute}, and the outbox cannot see what it deletes; turn TTL "
                'off, or give the projections of expiring rows source="streams"'
            )
