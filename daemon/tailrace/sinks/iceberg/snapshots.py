"""Writing a snapshot's manifests, since pyiceberg's own snapshots cannot add or remove a delete file.

Everything here blocks.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, SnapshotSummaryCollector, Summary

from tailrace.sinks.iceberg.contents import Contents
from tailrace.sinks.iceberg.writing import NewFiles

MANIFEST_FILES = 64  # a manifest of this many files is left alone until one of them is removed


class _DeletesManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def write_snapshot(
    contents: Contents, new: NewFiles, removed: Collection[DataFile], properties: Mapping[str, str]
) -> Snapshot:
    """Returns the snapshot that follows the current one, with the new files and without the removed ones."""
    snapshot_id = new.metadata.new_snapshot_id()
    head = contents.table.current_snapshot()
    parent_id = head.snapshot_id if head else None
    sequence_number = new.metadata.next_sequence_number()
    manifests = list(_manifests(contents, new, removed, snapshot_id))
    output = new.metadata_file(f"snap-{snapshot_id}-0-{uuid.uuid4()}.avro")
    with write_manifest_list(2, output, snapshot_id, parent_id, sequence_number, "deflate") as writer:
        if manifests:
            writer.add_manifests(manifests)
    return Snapshot.model_validate(
        {
            "snapshot-id": snapshot_id,
            "parent-snapshot-id": parent_id,
            "sequence-number": sequence_number,
            "manifest-list": output.location,
            "summary": _summary(contents, new, removed, properties),
            "schema-id": new.metadata.current_schema_id,
        }
    )


def _manifests(
    contents: Contents, new: NewFiles, removed: Collection[DataFile], snapshot_id: int
) -> Iterator[ManifestFile]:
    """Yields the manifests that stay as they are, and new ones for all other entries."""
    changed_kinds = {_kind(file) for file in [*new.added, *removed]}
    pending: dict[tuple[bool, int], list[ManifestEntry]] = defaultdict(list)
    for file in new.added:
        added = ManifestEntry.from_args(
            status=ManifestEntryStatus.ADDED, snapshot_id=snapshot_id, data_file=file
        )
        pending[_kind(file)].append(added)
    for manifest, entries in contents.manifests.items():
        if not entries:
            continue
        kind = _kind(entries[0].data_file)
        takes_more = len(entries) < MANIFEST_FILES and kind in changed_kinds
        if takes_more or any(entry.data_file in removed for entry in entries):
            pending[kind] += entries
        else:
            yield manifest
    for kind, entries in pending.items():
        # Small files come and go, so they go last, and the full manifests hold the files that last.
        entries.sort(key=lambda entry: (entry.data_file in removed, -entry.data_file.file_size_in_bytes))
        for start in range(0, len(entries), MANIFEST_FILES):
            yield _write_manifest(new, kind, entries[start : start + MANIFEST_FILES], removed, snapshot_id)


def _kind(file: DataFile) -> tuple[bool, int]:
    """Returns what the files of one manifest share: whether they hold data, and their partition spec."""
    return file.content == DataFileContent.DATA, file.spec_id


def _write_manifest(
    new: NewFiles,
    kind: tuple[bool, int],
    entries: Sequence[ManifestEntry],
    removed: Collection[DataFile],
    snapshot_id: int,
) -> ManifestFile:
    holds_data, spec_id = kind
    writer_class = ManifestWriterV2 if holds_data else _DeletesManifestWriter
    output = new.metadata_file(f"{uuid.uuid4()}-m0.avro")
    spec = new.metadata.specs()[spec_id]
    with writer_class(spec, new.metadata.schema(), output, snapshot_id, "deflate") as writer:
        for entry in entries:
            if entry.data_file in removed:
                writer.delete(entry)
            elif entry.snapshot_id == snapshot_id:
                writer.add(entry)
            else:
                writer.existing(entry)
    return writer.to_manifest_file()


def _summary(
    contents: Contents, new: NewFiles, removed: Collection[DataFile], properties: Mapping[str, str]
) -> Summary:
    schema = new.metadata.schema()
    changes = SnapshotSummaryCollector()
    for file in new.added:
        changes.add_file(file, schema)
    for file in removed:
        changes.metrics.remove_file(file)
    files = [file for file in [*contents.files, *new.added] if file not in removed]
    rows = dict.fromkeys(DataFileContent, 0)
    for file in files:
        rows[file.content] += file.record_count
    data_files = sum(file.content == DataFileContent.DATA for file in files)
    totals = {
        "total-data-files": data_files,
        "total-delete-files": len(files) - data_files,
        "total-files-size": sum(file.file_size_in_bytes for file in files),
        "total-records": rows[DataFileContent.DATA],
        "total-position-deletes": rows[DataFileContent.POSITION_DELETES],
        "total-equality-deletes": rows[DataFileContent.EQUALITY_DELETES],
    }
    # Another engine's compaction looks for deletes that conflict with it only in snapshots that overwrite.
    only_adds = not removed and all(file.content == DataFileContent.DATA for file in new.added)
    return Summary(
        Operation.APPEND if only_adds else Operation.OVERWRITE,
        **changes.build(),
        **{name: str(total) for name, total in totals.items()},
        **properties,
    )
