"""Current state as a typed relation in PostgreSQL."""

from collections.abc import Mapping

from tailrace.permissions import Policy, literal
from tailrace.sinks.descriptor import SinkDescriptor


def _grant_daemon(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    if settings.get("auth") != "iam":
        return []
    from tailrace.sinks.postgres.settings import Settings  # needs the extra

    valid = Settings.model_validate(settings)
    user = literal(valid.parameters()["user"])
    policy.allow("rds-db", f"dbuser:*/{user}", "connect", region=valid.aws_region())
    return ["its URL does not give the database's resource id, so put that in place of the * after dbuser:"]


DESCRIPTOR = SinkDescriptor(
    type_name="postgres",
    factory="tailrace.sinks.postgres.sink:open_sink",
    aliases=("postgresql",),
    extra="postgres",
    required_settings=("url",),
    grant_daemon=_grant_daemon,
)
