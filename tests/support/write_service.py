"""BigQuery's write service on loopback, which keeps what it gets and misbehaves when it is told to."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
import pyarrow as pa
from google.cloud.bigquery_storage_v1.types import AppendRowsRequest, AppendRowsResponse


@dataclass
class Call:
    """One AppendRows call."""

    context: grpc.ServicerContext
    routing: str
    ended: threading.Event = field(default_factory=threading.Event)


class WriteService:
    """Refuses each row whose title is "bad", and with it the request.

    Each of `faults` meets one request. It takes the call's context, and may return a reply to send instead.
    """

    def __init__(self):
        self.calls = []
        self.faults = []
        self.stored = []  # (stream, title)

    @contextmanager
    def serving(self):
        append = grpc.stream_stream_rpc_method_handler(
            self._append, AppendRowsRequest.deserialize, AppendRowsResponse.serialize
        )
        service = "google.cloud.bigquery.storage.v1.BigQueryWrite"
        with ThreadPoolExecutor(16) as threads:
            server = grpc.server(
                threads, [grpc.method_handlers_generic_handler(service, {"AppendRows": append})]
            )
            self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            server.start()
            try:
                yield self
            finally:
                server.stop(None).wait()

    def titles(self):
        return [title for _, title in self.stored]

    def _append(self, requests, context):
        call = Call(context, dict(context.invocation_metadata())["x-goog-request-params"])
        context.add_callback(call.ended.set)
        self.calls.append(call)
        schema = None
        for request in requests:
            if schema is None:
                schema = pa.ipc.read_schema(pa.py_buffer(request.arrow_rows.writer_schema.serialized_schema))
            rows = pa.ipc.read_record_batch(
                pa.py_buffer(request.arrow_rows.rows.serialized_record_batch), schema
            )
            titles = rows["title"].to_pylist()
            reply = self.faults.pop(0)(context) if self.faults else None
            if reply is END:
                return
            if reply is not None:
                yield reply
            elif "bad" in titles:
                errors = [{"index": index} for index, title in enumerate(titles) if title == "bad"]
                yield error_reply(grpc.StatusCode.INVALID_ARGUMENT, row_errors=errors)
            else:
                self.stored += [(request.write_stream, title) for title in titles]
                yield AppendRowsResponse(append_result={})


END = object()  # a fault's way to end the call with no error and no reply


def error_reply(status, **fields):
    return AppendRowsResponse(error={"code": status.value[0], "message": "ann@example.org"}, **fields)
