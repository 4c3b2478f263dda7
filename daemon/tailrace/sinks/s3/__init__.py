"""A compressed change log in S3, or in any store that has its conditional writes."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from tailrace.permissions import Policy, literal
from tailrace.sinks.descriptor import SinkDescriptor


def projection_folder(prefix: str, projection: str) -> str:
    """Returns the folder that holds all of a projection's objects, with no slash at either end."""
    return f"{prefix.strip('/')}/{projection}".lstrip("/")


def is_directory_bucket(bucket: str) -> bool:
    """Returns whether the name is a directory bucket's, or that of an access point to one."""
    return bucket.endswith(("--x-s3", "--xa-s3"))


def _grant_daemon(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    host = urlsplit(settings.get("endpoint_url", "")).hostname
    is_another_store = host and not any(host.endswith(f".{domain}") for domain in policy.domains)
    if is_another_store or settings.get("access_key_id"):
        return []
    bucket = settings["bucket"]
    if is_directory_bucket(bucket):
        return _allow_sessions(policy, bucket, settings.get("region"))
    folder = projection_folder(settings.get("prefix", ""), projection)
    escaped = literal(folder)
    # On the whole bucket: without it S3 answers 403, not 404, for a missing object.
    policy.allow("s3", bucket, "ListBucket")
    policy.allow("s3", f"{bucket}/{escaped}/*", "GetObject", "PutObject")
    return []


def _allow_sessions(policy: Policy, bucket: str, region: str | None) -> list[str]:
    """A directory bucket checks one action, when a session begins, and that covers all its objects."""
    if bucket.endswith("--xa-s3"):
        policy.allow("s3express", f"accesspoint/{bucket}", "CreateSession", region=region)
        return ["allow s3express:CreateSession on the bucket behind its access point too"]
    policy.allow("s3express", f"bucket/{bucket}", "CreateSession", region=region)
    return []


DESCRIPTOR = SinkDescriptor(
    type_name="s3",
    factory="tailrace.sinks.s3.sink:open_sink",
    required_settings=("bucket",),
    grant_daemon=_grant_daemon,
)
