"""Operations on tables. A change takes effect at once: no table is ever CREATING."""

from uuid import NAMESPACE_URL, uuid5

from tailrace.testing.memory.database import Database
from tailrace.testing.memory.errors import Json, constraint_violated, invalid, invalid_parameter
from tailrace.testing.memory.limits import MAX_LISTING
from tailrace.testing.memory.parameters import choice, page_limit, required
from tailrace.testing.memory.table import ARN_PREFIX, INDEX_FIELDS, Table

_VIEW_TYPES = ("NEW_AND_OLD_IMAGES", "NEW_IMAGE", "OLD_IMAGE", "KEYS_ONLY")


def _description(database: Database, table: Table) -> Json:
    definition = table.definition
    arn = ARN_PREFIX + table.name
    description: Json = {
        "TableName": table.name,
        "TableArn": arn,
        "TableId": str(uuid5(NAMESPACE_URL, f"{arn} {table.created}")),
        "TableStatus": "ACTIVE",
        "CreationDateTime": table.created,
        "KeySchema": definition["KeySchema"],
        "AttributeDefinitions": definition["AttributeDefinitions"],
        **database.capacity.description(table),
        "ItemCount": len(table.rows),
        "TableSizeBytes": table.size,
    }
    for index in table.indexes:
        field = "GlobalSecondaryIndexes" if index.is_global else "LocalSecondaryIndexes"
        state = {"IndexArn": f"{arn}/index/{index.name}", "IndexStatus": "ACTIVE"}
        description.setdefault(field, []).append(index.definition | state)
    if table.consistency:
        replicas = [{"RegionName": "us-east-2", "ReplicaStatus": "ACTIVE"}]
        description |= {"Replicas": replicas, "MultiRegionConsistency": table.consistency}
    if stream := database.latest_streams.get(table.name):
        description |= {"LatestStreamArn": stream.arn, "LatestStreamLabel": stream.identity.label}
        if stream.status != "DISABLED":
            view_type = stream.identity.view_type
            description["StreamSpecification"] = {"StreamEnabled": True, "StreamViewType": view_type}
    return description


def _view_type(specification: Json) -> str | None:
    """Returns the view type that a StreamSpecification asks for, or None if it asks for no stream."""
    if not required(specification, "StreamEnabled"):
        return None
    required(specification, "StreamViewType")
    return choice(specification, "StreamViewType", _VIEW_TYPES)


def _throughput(request: Json) -> tuple[int, int] | None:
    """Returns the read and write units that a request provisions, or None if it asks for on-demand."""
    provisioned = choice(request, "BillingMode", ("PROVISIONED", "PAY_PER_REQUEST")) == "PROVISIONED"
    if provisioned != ("ProvisionedThroughput" in request):
        raise invalid_parameter(
            "ReadCapacityUnits and WriteCapacityUnits must be specified when, and only when, "
            "BillingMode is PROVISIONED"
        )
    if not provisioned:
        return None
    read = required(request["ProvisionedThroughput"], "ReadCapacityUnits")
    write = required(request["ProvisionedThroughput"], "WriteCapacityUnits")
    if min(read, write) < 1:
        raise constraint_violated("provisionedThroughput", "have value greater than or equal to 1")
    return read, write


def _set_throughput(database: Database, table: Table, throughput: tuple[int, int] | None) -> None:
    if throughput:
        database.capacity.provision(table, *throughput)
    else:
        database.capacity.on_demand(table)


def create_table(database: Database, request: Json) -> Json:
    throughput = _throughput(request)
    for field in INDEX_FIELDS:
        if request.get(field) == []:
            raise invalid_parameter(f"List of {field} is empty")
        for index in request.get(field, ()):
            required(index, "IndexName")
            required(required(index, "Projection"), "ProjectionType")
    view_type = _view_type(request.get("StreamSpecification", {"StreamEnabled": False}))
    table = database.add_table(request)
    _set_throughput(database, table, throughput)
    if view_type:
        database.add_stream(table, view_type)
    return {"TableDescription": _description(database, table)}


def describe_table(database: Database, request: Json) -> Json:
    return {"Table": _description(database, database.table(required(request, "TableName")))}


def update_table(database: Database, request: Json) -> Json:
    table = database.table(required(request, "TableName"))
    if request.keys() <= {"TableName", "BillingMode", "ProvisionedThroughput"}:
        _set_throughput(database, table, _throughput(request))
        return {"TableDescription": _description(database, table)}
    if request.keys() != {"TableName", "StreamSpecification"}:
        raise invalid(
            "The in-memory store's UpdateTable changes the stream or the capacity, and nothing else"
        )
    view_type = _view_type(request["StreamSpecification"])
    stream = database.latest_streams.get(table.name)
    if stream and stream.enabled:
        if view_type:
            raise invalid(f"Table already has an enabled stream: TableName: {table.name}")
        stream.disable(database.quirks.switch_seconds(table.name))
    elif view_type:
        database.add_stream(table, view_type)
    else:
        raise invalid(f"Table does not have an enabled stream: TableName: {table.name}")
    return {"TableDescription": _description(database, table)}


def delete_table(database: Database, request: Json) -> Json:
    table = database.table(required(request, "TableName"))
    description = _description(database, table) | {"TableStatus": "DELETING"}
    del database.tables[table.name]
    stream = database.latest_streams.pop(table.name, None)
    if stream and stream.enabled:
        stream.disable()
    return {"TableDescription": description}


def list_tables(database: Database, request: Json) -> Json:
    after = request.get("ExclusiveStartTableName", "")
    names = sorted(name for name in database.tables if name > after)
    page = names[: page_limit(request, MAX_LISTING)]
    reply: Json = {"TableNames": page}
    if len(page) < len(names):
        reply["LastEvaluatedTableName"] = page[-1]
    return reply


def describe_time_to_live(database: Database, request: Json) -> Json:
    attribute = database.table(required(request, "TableName")).ttl_attribute
    if not attribute:
        return {"TimeToLiveDescription": {"TimeToLiveStatus": "DISABLED"}}
    return {"TimeToLiveDescription": {"TimeToLiveStatus": "ENABLED", "AttributeName": attribute}}


def update_time_to_live(database: Database, request: Json) -> Json:
    table = database.table(required(request, "TableName"))
    specification = required(request, "TimeToLiveSpecification")
    enable = required(specification, "Enabled")
    attribute = required(specification, "AttributeName")
    if enable:
        if table.ttl_attribute:
            raise invalid("TimeToLive is already enabled")
        table.ttl_attribute = attribute
    else:
        if not table.ttl_attribute:
            raise invalid("TimeToLive is already disabled")
        table.ttl_attribute = None
    return {"TimeToLiveSpecification": specification}
