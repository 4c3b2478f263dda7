"""Unpacking a file of lines as it arrives, in pieces of a bounded size."""

import zlib
from collections.abc import Iterator

_PIECE_BYTES = 256 << 10
_LONGEST_LINE = 8 << 20  # an item of 400 KB can take nine times that as JSON
_GZIP = 16 + zlib.MAX_WBITS


class Malformed(Exception):
    """What is wrong with a file. The text goes on from the file's name."""


class Gunzip:
    """Decompresses any number of gzip members. A file of no bytes has none."""

    def __init__(self) -> None:
        self._member: zlib._Decompress | None = None  # the one that has begun and not ended

    def pieces(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        # After a full piece, zlib may hold more output although it has taken all the input.
        while data or (self._member and len(piece) == _PIECE_BYTES):
            member = self._member or zlib.decompressobj(_GZIP)
            try:
                piece = member.decompress(data, _PIECE_BYTES)
            except zlib.error:
                raise Malformed("is not valid gzip") from None
            data = member.unused_data if member.eof else member.unconsumed_tail
            self._member = None if member.eof else member
            yield piece

    def finish(self) -> None:
        if self._member:
            raise Malformed("is cut short, in the middle of its gzip data")


class WholeLines:
    """Holds back the line that a piece leaves unfinished."""

    def __init__(self) -> None:
        self.rest = b""

    def take(self, piece: bytes) -> bytes:
        """Returns the lines that this piece completes."""
        lines, _, self.rest = (self.rest + piece).rpartition(b"\n")
        if len(self.rest) > _LONGEST_LINE:
            raise Malformed("has a line that is longer than any item")
        return lines
