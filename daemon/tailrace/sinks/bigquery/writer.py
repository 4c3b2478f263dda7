"""Appending rows over streams that stay open, since BigQuery has a quota on opening them. It blocks."""

import threading
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
from google.api_core import exceptions
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import BigQueryWriteClient

from tailrace.sinks.arrow import to_arrow
from tailrace.sinks.bigquery.stream import TIMEOUT_SECONDS, Stream
from tailrace.sinks.bigquery.tables import DELETED
from tailrace.sinks.columns import Row, chunks

REQUEST_BYTES = 2 << 20  # BigQuery takes 10 MB, but gRPC keeps each open call's last request in memory
_NULL_BYTES = 8  # in Arrow a null takes up room too, which a deletion's size leaves out


class Writer:
    """One projector's streams, which threads share. It opens another only when all are busy."""

    def __init__(self, client: BigQueryWriteClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._idle: list[Stream] = []  # the last used is at the end
        self._is_closed = False

    def check(self, table: bigquery.TableReference) -> None:
        """Raises unless the write service answers. The table need not exist."""
        with suppress(exceptions.NotFound, exceptions.PermissionDenied, exceptions.InvalidArgument):
            self._client.get_write_stream(name=self._stream_name(table), retry=None, timeout=TIMEOUT_SECONDS)

    def append(self, table: bigquery.TableReference, schema: pa.Schema, rows: Sequence[Row]) -> set[str]:
        """Returns once the rows are durable, with the ids of those that BigQuery refused."""
        name = self._stream_name(table)
        refused = set()
        max_rows = max(1, REQUEST_BYTES // (_NULL_BYTES * len(schema)))
        for chunk in chunks(rows, REQUEST_BYTES, max_rows):
            # One bad row fails its whole request.
            while chunk and (indexes := self._send(name, _record_batch(chunk, schema))):
                refused |= {chunk[index].id for index in indexes}
                chunk = [row for row in chunk if row.id not in refused]
        return refused

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            while self._idle:
                self._idle.pop().close()
        self._client.transport.close()  # type: ignore[no-untyped-call]  # which ends the busy streams

    def _send(self, name: str, rows: pa.RecordBatch) -> set[int]:
        if stream := self._take_idle(name):
            try:
                return self._send_on(stream, rows)
            except exceptions.GoogleAPICallError:
                # BigQuery ends a call that idles, among other reasons, so only a new one's failure counts.
                # The rows may then arrive twice, which the view hides.
                if stream.is_open:
                    raise
        return self._send_on(Stream(self._client, name), rows)

    def _send_on(self, stream: Stream, rows: pa.RecordBatch) -> set[int]:
        try:
            return stream.send(rows)
        finally:
            with self._lock:
                if self._is_closed:
                    stream.close()
                elif stream.is_open:
                    self._idle.append(stream)

    def _take_idle(self, name: str) -> Stream | None:
        """Returns an idle stream of this name, and closes those of other generations."""
        with self._lock:
            for stream in self._idle:
                if stream.name != name:
                    stream.close()
            self._idle = [stream for stream in self._idle if stream.is_open]
            return self._idle.pop() if self._idle else None

    def _stream_name(self, table: bigquery.TableReference) -> str:
        return self._client.write_stream_path(table.project, table.dataset_id, table.table_id, "_default")


def _record_batch(rows: Sequence[Row], schema: pa.Schema) -> pa.RecordBatch:
    is_deleted = pa.array([row.cells is None for row in rows])
    (batch,) = to_arrow(rows, schema).append_column(DELETED, is_deleted).combine_chunks().to_batches()
    return batch
