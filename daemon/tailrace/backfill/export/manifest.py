"""An export, as its two manifests describe it."""

from dataclasses import dataclass

from tailrace.errors import SetupError

# An export may be a minute off its time either way. The second minute is for the clocks.
OVERLAP_SECONDS = 120


class ExportRefused(SetupError):
    """An export that cannot give the table's items exactly."""


@dataclass(frozen=True)
class ExportFile:
    """One gzip file of items, as the manifest lists it."""

    key: str
    count: int
    md5: str  # of the stored bytes, in base64


@dataclass(frozen=True)
class Export:
    """A full export in DynamoDB's JSON, whose manifests have been checked. Its files have not."""

    table: str  # the real name
    time: float  # in epoch seconds
    bucket: str
    folder: str  # that of its manifests, with its last slash
    files: tuple[ExportFile, ...]
    stream: str = ""  # the ARN of the one that reaches back to it

    @property
    def uri(self) -> str:
        return f"s3://{self.bucket}/{self.folder}"

    @property
    def count(self) -> int:
        return sum(file.count for file in self.files)

    @property
    def complete_to(self) -> float:
        """The time before which it is sure to hold every write. The stream gives the rest."""
        return self.time - OVERLAP_SECONDS


def damaged(bucket: str, key: str, fault: str) -> ExportRefused:
    """Returns the refusal of an export for one of its objects. `fault` goes on from the object's name."""
    return ExportRefused(
        f"the export is damaged: s3://{bucket}/{key} {fault}; restore that file, or export the table again"
    )
