"""Where a queue, a topic or a bus is, from its URL, ARN or name. A mistake raises `ValueError`."""

import re
from typing import NamedTuple

from botocore.exceptions import UnknownRegionError
from botocore.loaders import create_loader
from botocore.regions import EndpointResolver

from tailrace.permissions import Policy

_REGION = r"[a-z]+(?:-[a-z]+)+-[0-9]+"
_ARN = rf"arn:(?P<partition>aws[a-z-]*):SERVICE:(?P<region>{_REGION}):(?P<account>[0-9]{{12}}):"
_TOPIC = re.compile(_ARN.replace("SERVICE", "sns") + r"(?P<name>[A-Za-z0-9_-]{1,256}(?:\.fifo)?)")
_BUS = re.compile(f"(?:{_ARN.replace('SERVICE', 'events')}event-bus/)?" + r"(?P<name>[A-Za-z0-9._-]{1,256})")
_QUEUE_URL = re.compile(
    r"https?://(?P<host>[^/]+)(?:/[^/]+)*"  # other servers than AWS's have paths of their own
    r"/(?:(?P<account>[0-9]{12})|[^/]+)/(?P<name>[A-Za-z0-9_-]{1,80}(?:\.fifo)?)"
)
# Today's hosts, with those of FIPS and of VPC endpoints, and the older ones.
_QUEUE_HOST = re.compile(rf"(?:^|\.)sqs(?:-fips)?\.({_REGION})\.|^({_REGION})\.queue\.")
_OLDEST_QUEUE_HOST = "queue.amazonaws.com"


class Address(NamedTuple):
    """A resource's name, and as much of its place as the setting tells."""

    name: str
    partition: str | None = None
    region: str | None = None
    account: str | None = None

    @property
    def is_fifo(self) -> bool:
        """AWS gives this ending to every FIFO queue and topic, and to no other."""
        return self.name.endswith(".fifo")

    def or_in(self, region: str | None) -> "Address":
        """Returns the address with this region, unless it names its own."""
        return self._replace(region=self.region or region)


def queue_address(url: str) -> Address:
    parts = _QUEUE_URL.fullmatch(url.rstrip("/"))
    if not parts:
        raise ValueError("must be a queue's URL, such as https://sqs.REGION.amazonaws.com/ACCOUNT/NAME")
    region = None
    if parts["host"] == _OLDEST_QUEUE_HOST:
        region = "us-east-1"
    elif host := _QUEUE_HOST.search(parts["host"]):
        region = host[1] or host[2]
    return Address(parts["name"], region=region, account=parts["account"])


def topic_address(arn: str) -> Address:
    topic = _TOPIC.fullmatch(arn)
    if not topic:
        raise ValueError("must be a topic's ARN, such as arn:aws:sns:REGION:ACCOUNT:NAME")
    return Address(**topic.groupdict())


def bus_address(name_or_arn: str) -> Address:
    if "event-busv2/" in name_or_arn:
        raise ValueError(
            "names an event-busv2, which has another API that this sink does not speak; "
            "give a classic bus, or use a FIFO queue or topic if you need order"
        )
    bus = _BUS.fullmatch(name_or_arn)
    if not bus:
        raise ValueError(
            "must be the name or the ARN of a bus that is not a partner's, "
            "such as arn:aws:events:REGION:ACCOUNT:event-bus/NAME"
        )
    return Address(**bus.groupdict())


def allow_at(policy: Policy, address: Address, service: str, resource: str, *actions: str) -> None:
    """Allows actions on a resource. What its address does not tell of its place is as in the policy."""
    partition = address.partition or _partition_of(address.region)
    policy.allow(
        service, resource, *actions, partition=partition, region=address.region, account=address.account
    )


def _partition_of(region: str | None) -> str | None:
    if region is None:
        return None
    try:
        return str(EndpointResolver(create_loader().load_data("endpoints")).get_partition_for_region(region))
    except UnknownRegionError:
        return None
