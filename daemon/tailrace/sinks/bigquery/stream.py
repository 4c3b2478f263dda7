"""One open call to a table's default stream, which needs no job and no quota per table. It blocks.

A reply does not say which request it answers. So a call carries one request at a time, and is closed if that
gets no reply. Google's `AppendRowsStream` is not used: it has no timeout, and hides why a call did not open.
"""

import queue
import threading

import grpc  # type: ignore[import-untyped]
import pyarrow as pa
from google.api_core import exceptions
from google.cloud.bigquery_storage_v1 import BigQueryWriteClient, types

TIMEOUT_SECONDS = 60

_STATUSES = {status.value[0]: status for status in grpc.StatusCode}


class Stream:
    """An AppendRows call, for one thread at a time and one schema."""

    def __init__(self, client: BigQueryWriteClient, name: str) -> None:
        self.name = name
        self.is_open = True
        self._has_schema = False
        self._requests: queue.SimpleQueue[types.AppendRowsRequest | None] = queue.SimpleQueue()
        routing = [("x-goog-request-params", f"write_stream={name}")]  # takes the call to the table's region
        # The client's own method would wait for the first reply, and give no way to cancel that.
        start: grpc.StreamStreamMultiCallable = client.transport.append_rows
        self._call = start(iter(self._requests.get, None), metadata=routing)

    def send(self, rows: pa.RecordBatch) -> set[int]:
        """Returns the indexes of the rows that BigQuery refused. If there are any, it has stored no row."""
        response = self._exchange(self._request(rows))
        if response.row_errors:
            return {error.index for error in response.row_errors}
        if not response.error.code:
            return set()
        status = _STATUSES[response.error.code]
        if status != grpc.StatusCode.RESOURCE_EXHAUSTED:  # a new call would only use up more of the quota
            self.close()
        raise exceptions.from_grpc_status(status, "")  # type: ignore[no-untyped-call]

    def close(self) -> None:
        self.is_open = False
        self._requests.put(None)  # ends the thread in which gRPC reads them
        self._call.cancel()

    def _request(self, rows: pa.RecordBatch) -> types.AppendRowsRequest:
        arrow_rows = {"rows": {"serialized_record_batch": rows.serialize().to_pybytes()}}
        if not self._has_schema:
            arrow_rows["writer_schema"] = {"serialized_schema": rows.schema.serialize().to_pybytes()}
            self._has_schema = True
        return types.AppendRowsRequest(write_stream=self.name, arrow_rows=arrow_rows)

    def _exchange(self, request: types.AppendRowsRequest) -> types.AppendRowsResponse:
        timer = threading.Timer(TIMEOUT_SECONDS, self.close)  # gRPC's own timeout is for a whole call
        timer.daemon = True
        timer.start()
        self._requests.put(request)
        try:
            response: types.AppendRowsResponse = next(self._call)
        except StopIteration:
            self.close()
            raise exceptions.ServiceUnavailable("The call ended.") from None  # type: ignore[no-untyped-call]
        except grpc.RpcError as error:
            status = error.code() if self.is_open else grpc.StatusCode.DEADLINE_EXCEEDED
            self.close()
            raise exceptions.from_grpc_status(status, "") from None  # type: ignore[no-untyped-call]
        finally:
            timer.cancel()
        return response
