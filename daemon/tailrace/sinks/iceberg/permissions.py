"""What the sink needs of AWS, as far as its settings tell. Every command imports this, and not pyiceberg."""

import json
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from tailrace.permissions import Policy, literal
from tailrace.sinks.naming import table_name

DEFAULT_NAMESPACE = "tailrace"

_TABLE_BUCKET = re.compile(
    r"arn:(?P<partition>[a-z-]+):s3tables:(?P<region>[a-z0-9-]+):(?P<account>\d{12}):(?P<bucket>bucket/[a-z0-9-]+)"
)
_S3_FOLDER = re.compile(r"s3[an]?://(?P<bucket>[\w.-]+)(?P<path>/.*)?")
_FILE_ACTIONS = ("GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload")
_FILE_RIGHTS = f"s3:ListBucket, s3:{', s3:'.join(_FILE_ACTIONS)}"


def grant_daemon(policy: Policy, settings: Mapping[str, str], projection: str) -> list[str]:
    properties: dict[str, str] = json.loads(settings.get("properties", "{}"))
    properties |= {key: settings[key] for key in ("uri", "warehouse") if key in settings}
    namespace = settings.get("namespace", DEFAULT_NAMESPACE)
    name = table_name(settings.get("prefix", ""), projection)
    uri = properties.get("uri", "")
    warehouse = properties.get("warehouse", "")

    service, region = _aws_service(policy, uri)
    if service == "s3tables" and (bucket := _TABLE_BUCKET.fullmatch(warehouse)):
        _grant_table_bucket(policy, bucket)
        return ["S3 Tables names a table by an id, so the policy covers every table in the bucket"]
    if service == "glue" and re.fullmatch(r"(\d{12})?", warehouse):
        policy.allow("glue", "catalog", "GetCatalog", region=region, account=warehouse)
        _grant_glue(policy, namespace, name, region, warehouse)
        return [f"add {_FILE_RIGHTS} for the location of Glue database {namespace}"]
    if properties.get("type", "").lower() == "glue":
        region = properties.get("glue.region") or properties.get("client.region", "")
        _grant_glue(policy, namespace, name, region, properties.get("glue.id", ""))
        _grant_files(policy, properties, f"{namespace}.db/{name}")
        return [f"if Glue database {namespace} has a location of its own, add {_FILE_RIGHTS} for it"]
    if uri.startswith(("sqlite", "postgresql")) and warehouse:
        _grant_files(policy, properties, f"{namespace}/{name}")
        return []
    return ["if it uses AWS, add what it needs"]  # the catalog decides where the files go


def _aws_service(policy: Policy, uri: str) -> tuple[str, str]:
    """Returns the service and the region of one of AWS's endpoints, or else empty text."""
    host = re.match(r"https://(?P<service>\w+)(-fips)?\.(?P<region>[a-z0-9-]+)\.(?P<domain>[^/:]+)", uri)
    if host and host["domain"] in policy.domains:
        return host["service"], host["region"]
    return "", ""


def _grant_table_bucket(policy: Policy, arn: re.Match[str]) -> None:
    place = {part: arn[part] for part in ("partition", "region", "account")}
    on_bucket = ("GetTableBucket", "GetNamespace", "CreateNamespace", "ListTables", "CreateTable")
    on_tables = ("GetTableMetadataLocation", "UpdateTableMetadataLocation", "GetTableData", "PutTableData")
    policy.allow("s3tables", arn["bucket"], *on_bucket, **place)
    policy.allow("s3tables", f"{arn['bucket']}/table/*", *on_tables, "GetTable", "DeleteTable", **place)


def _grant_glue(policy: Policy, database: str, name: str, region: str, account: str) -> None:
    """Glue checks an action on a table against its database and the catalog too."""
    place = {"region": region, "account": account}
    database = database.lower()  # as Glue stores it
    on_tables = ("GetTable", "GetTables", "CreateTable", "UpdateTable")
    for resource in ("catalog", f"database/{database}"):
        policy.allow("glue", resource, "GetDatabase", "CreateDatabase", "DeleteTable", *on_tables, **place)
    policy.allow("glue", f"table/{database}/{name}", *on_tables, **place)
    policy.allow("glue", f"table/{database}/{name}__*", "DeleteTable", *on_tables, **place)


def _grant_files(policy: Policy, properties: Mapping[str, str], table_folder: str) -> None:
    """Grants the folders of the table and of its generations, if the warehouse is in AWS's S3."""
    warehouse = _S3_FOLDER.fullmatch(properties.get("warehouse", ""))
    host = urlsplit(properties.get("s3.endpoint", "")).hostname
    is_another_store = host and not any(host.endswith(f".{domain}") for domain in policy.domains)
    if not warehouse or is_another_store or "s3.access-key-id" in properties:
        return
    folder = f"{warehouse['bucket']}{(warehouse['path'] or '').rstrip('/')}/{table_folder}"
    escaped = literal(folder)
    # On the whole bucket: without it S3 answers 403, not 404, for a missing object.
    policy.allow("s3", warehouse["bucket"], "ListBucket")
    policy.allow("s3", f"{escaped}/*", *_FILE_ACTIONS)
    policy.allow("s3", f"{escaped}__*", *_FILE_ACTIONS)
