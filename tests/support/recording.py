"""Every call that this process makes to AWS, and what IAM would be asked about each."""

import json
from fnmatch import fnmatchcase
from itertools import product

from aiobotocore.client import AioBaseClient

from tailrace.dynamo import aws
from tailrace.dynamo.transport import Reply
from tailrace.sinks.opensearch import sink as opensearch

# As the emulator spells them in a stream's ARN.
REGION = "us-east-1"
ACCOUNT = "000000000000"
# Where an operation's name is not that of its action.
_ACTIONS = {
    "ListObjectsV2": "ListBucket",
    "HeadObject": "GetObject",
    "SendMessageBatch": "SendMessage",
    "PublishBatch": "Publish",
}


class Recording:
    """Records the calls to DynamoDB and to the sinks' services for as long as the monkeypatch lasts.

    `needed` gathers (action, resource). `edit(operation, request, answer)` may change a reply.
    """

    def __init__(self, monkeypatch):
        self.needed = set()
        self.edit = None
        streams = {}  # by iterator
        send = aws._SignedHttp.send
        make_api_call = AioBaseClient._make_api_call
        search_request = opensearch._Connection.request

        async def recorded_send(transport, operation, body):
            request = json.loads(body)
            stream = request.get("StreamArn") or streams.get(request.get("ShardIterator"))
            for action, arn in needs(operation, request, stream):
                self.needed.add((f"dynamodb:{action}", arn))
            reply = await send(transport, operation, body)
            answer = json.loads(reply.body)
            iterator = answer.get("ShardIterator") or answer.get("NextShardIterator") or ""
            streams[iterator] = stream
            if self.edit is None:
                return reply
            status, answer = self.edit(operation, request, answer) or (reply.status, answer)
            return Reply(status, json.dumps(answer).encode(), reply.date)

        async def recorded_call(client, operation, parameters):
            if operation in ("ListTables", "ListStreams"):  # prepared to find an endpoint, and never sent
                return await make_api_call(client, operation, parameters)
            service = client.meta.service_model.service_name
            action = f"{service}:{_ACTIONS.get(operation, operation)}"
            self.needed.update((action, arn) for arn in _resources(service, parameters))
            return await make_api_call(client, operation, parameters)

        async def recorded_search(connection, method, target, body=None):
            self.needed.add((f"es:ESHttp{method.title()}", f"arn:aws:es:{REGION}:{ACCOUNT}:domain/d{target}"))
            return await search_request(connection, method, target, body)

        monkeypatch.setattr(opensearch._Connection, "request", recorded_search)
        monkeypatch.setattr(aws._SignedHttp, "send", recorded_send)
        monkeypatch.setattr(AioBaseClient, "_make_api_call", recorded_call)

    def denied_by(self, policy):
        """Returns what was needed and the policy does not allow."""
        grants = _grants(policy)
        return {need for need in self.needed if not any(_covers(grant, need) for grant in grants)}

    def unused_in(self, policy):
        """Returns what the policy allows and was never needed."""
        return {grant for grant in _grants(policy) if not any(_covers(grant, need) for need in self.needed)}


def denials(policy, operation, request):
    """Returns the actions and resources of one request to a table that the policy does not allow."""
    grants = _grants(policy)
    needed = {(f"dynamodb:{action}", arn) for action, arn in needs(operation, request, stream=None)}
    return {need for need in needed if not any(_covers(grant, need) for grant in grants)}


def table_arn(name):
    return f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/{name}"


def needs(operation, request, stream):
    """Yields the actions and resources that IAM checks for one DynamoDB request."""
    if stream:
        yield operation, stream
    elif operation in ("TransactWriteItems", "TransactGetItems"):
        for action in request["TransactItems"]:
            ((verb, inner),) = action.items()
            yield f"{verb}Item", table_arn(inner["TableName"])
    elif "ExportArn" in request:
        yield operation, request["ExportArn"]
    elif "IndexName" in request:
        yield operation, table_arn(f"{request['TableName']}/index/{request['IndexName']}")
    else:
        for name in request.get("RequestItems") or [request["TableName"]]:
            yield operation, table_arn(name)


def _resources(service, parameters):
    """Returns the ARNs that IAM checks for one request of a sink's."""
    if service == "s3":
        return ["arn:aws:s3:::" + "/".join(filter(None, [parameters["Bucket"], parameters.get("Key")]))]
    if service == "sns":
        return [parameters["TopicArn"]]
    if service == "sqs":
        return [f"arn:aws:sqs:{REGION}:{ACCOUNT}:{parameters['QueueUrl'].rsplit('/', 1)[1]}"]
    assert service == "events"
    buses = [entry["EventBusName"] for entry in parameters.get("Entries", [])] or [parameters["Name"]]
    return [f"arn:aws:events:{REGION}:{ACCOUNT}:event-bus/{bus}" for bus in buses]


def _grants(policy):
    """Returns each (action, resource pattern) that the policy allows."""
    assert {statement["Effect"] for statement in policy["Statement"]} == {"Allow"}
    grants = set()
    for statement in policy["Statement"]:
        grants.update(product(statement["Action"], statement["Resource"]))
    return grants


def _covers(grant, need):
    granted_action, pattern = grant
    action, arn = need
    return action == granted_action and fnmatchcase(arn, pattern)
