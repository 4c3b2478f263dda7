"""The peer's DynamoDB client: botocore's signer on urllib3, which leaves each reply as bytes.

It does not retry. A failure ends the process, which then resumes from its last snapshot.
"""

import os
from typing import Any
from zlib import crc32

import msgspec
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

TABLES = "DynamoDB_20120810"
STREAMS = "DynamoDBStreams_20120810"


class CallFailed(RuntimeError):
    """A reply that is an error, or was changed on its way."""


class Client:
    """Calls one service, at the endpoint and with the keys that the environment names."""

    def __init__(self, service: str) -> None:
        keys = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
        self._service = service
        self._url = os.environ["AWS_ENDPOINT_URL"]
        self._signer = SigV4Auth(keys, "dynamodb", os.environ["AWS_DEFAULT_REGION"])
        self._http = urllib3.PoolManager(retries=False)

    def call(self, operation: str, **request: Any) -> Any:
        return msgspec.json.decode(self.call_raw(operation, **request))

    def call_raw(self, operation: str, **request: Any) -> bytes:
        body = msgspec.json.encode(request)
        headers = {
            "Content-Type": "application/x-amz-json-1.0",
            "X-Amz-Target": f"{self._service}.{operation}",
        }
        signed = AWSRequest("POST", self._url, headers, body)
        self._signer.add_auth(signed)
        reply = self._http.request("POST", self._url, body=body, headers=dict(signed.headers.items()))
        if reply.status != 200:
            raise CallFailed(f"{operation} got status {reply.status}: {reply.data.decode()}")
        if reply.headers["x-amz-crc32"] != str(crc32(reply.data)):
            raise CallFailed(f"the reply to {operation} does not match its CRC32")
        return reply.data
