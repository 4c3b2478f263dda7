"""The S3_URI that names an export, or a prefix above some."""

import re
from typing import NamedTuple

from tailrace.errors import UsageError

EXPORTS_FOLDER = "AWSDynamoDB/"
SUMMARY = "manifest-summary.json"

_URI = re.compile(r"s3://([A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9])(?:/(.*))?", re.IGNORECASE)
_IN_AN_EXPORT = re.compile(rf"(?:.*/)?{EXPORTS_FOLDER}(?!data/)[^/]+/")


class Folder(NamedTuple):
    """A folder of a bucket."""

    bucket: str
    prefix: str  # with its last slash, or empty for the whole bucket

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"

    @property
    def is_an_export(self) -> bool:
        """Whether it is named as DynamoDB names the folder of one export."""
        return bool(_IN_AN_EXPORT.fullmatch(self.prefix))

    @property
    def name(self) -> str:
        return self.prefix.removesuffix("/").rpartition("/")[2]


def parse_uri(uri: str) -> Folder:
    """Returns the folder that a URI names. Any file of an export names that export's folder."""
    parts = _URI.fullmatch(uri)
    if parts is None or not uri.isprintable():
        # It is not quoted, since it may be a signed URL.
        raise UsageError(
            "--from-export takes s3://BUCKET/PREFIX/AWSDynamoDB/EXPORT_ID, or a prefix above that; "
            "`aws dynamodb describe-export` shows them as S3Bucket and ExportManifest"
        )
    prefix = (parts[2] or "").removesuffix(SUMMARY)
    if prefix and not prefix.endswith("/"):
        prefix += "/"
    in_an_export = _IN_AN_EXPORT.match(prefix)
    return Folder(parts[1], in_an_export[0] if in_an_export else prefix)
