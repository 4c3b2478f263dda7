"""An IAM policy, gathered resource by resource."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

# DynamoDB has one key for a table, which it decrypts even to write, and EventBridge checks that a sender may
# decrypt. The others make data keys as they go.
_KEY_ACTIONS = {
    "dynamodb": ["kms:Decrypt"],
    "events": ["kms:Decrypt"],
    "s3": ["kms:Decrypt", "kms:GenerateDataKey"],
    "s3express": ["kms:Decrypt", "kms:GenerateDataKey"],
    "sns": ["kms:Decrypt", "kms:GenerateDataKey"],
    "sqs": ["kms:Decrypt", "kms:GenerateDataKey"],
}
_S3_READS = {"s3:GetObject", "s3:ListBucket"}
_VIA = {"s3express": "s3*"}  # under whichever of S3's two names a directory bucket calls KMS


def literal(name: str) -> str:
    """Returns a name as part of a resource, with what IAM would take for wildcards and variables escaped."""
    return re.sub(r"[*?$]", r"${\g<0>}", name)


@dataclass
class Policy:
    """The actions that are allowed on each resource, by default in one partition, region and account."""

    partition: str = "aws"
    region: str = "*"
    account: str = "*"
    domains: tuple[str, ...] = ()  # under which AWS has its endpoints, in any partition
    kms_keys: tuple[str, ...] = ()  # the ARNs of customer-managed keys that the resources may be under
    _actions: dict[str, set[str]] = field(default_factory=dict)  # by ARN

    def allow(
        self,
        service: str,
        resource: str,
        *actions: str,
        partition: str | None = None,
        region: str | None = None,
        account: str | None = None,
    ) -> None:
        """Allows actions on a resource, which is the part of an ARN that follows the account."""
        if service == "s3":  # its ARNs name no region or account
            place = ":"
        else:
            place = f"{region or self.region}:{account or self.account}"
        arn = f"arn:{partition or self.partition}:{service}:{place}:{resource}"
        allowed = self._actions.setdefault(arn, set())
        allowed.update(f"{service}:{action}" for action in actions)

    def allow_on_table(self, table: str, *actions: str) -> None:
        self.allow("dynamodb", f"table/{table}", *actions)

    def document(self) -> dict[str, Any]:
        """Returns the policy in IAM's JSON form, with a statement for each resource."""
        statements = [
            {"Effect": "Allow", "Action": sorted(actions), "Resource": [arn]}
            for arn, actions in self._actions.items()
            if actions
        ]
        return {"Version": "2012-10-17", "Statement": [*statements, *self._key_statements()]}

    def _key_statements(self) -> Iterator[dict[str, Any]]:
        """Yields the use of the keys, which only a service that the policy names may make for the caller."""
        services = {arn.split(":")[2] for arn in self._actions}
        allowed_of_s3 = {
            one for actions in self._actions.values() for one in actions if one.startswith("s3:")
        }
        for service, actions in _KEY_ACTIONS.items():
            if self.kms_keys and service in services:
                only_reads = service == "s3" and allowed_of_s3 <= _S3_READS
                yield {
                    "Effect": "Allow",
                    "Action": ["kms:Decrypt"] if only_reads else actions,
                    "Resource": list(self.kms_keys),
                    "Condition": {"StringLike": {"kms:ViaService": _VIA.get(service, f"{service}.*")}},
                }
