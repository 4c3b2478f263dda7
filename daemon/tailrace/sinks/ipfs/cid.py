"""The CID that Kubo will give a file. It is needed before the file is pinned, to record the intent."""

import base64
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

CHUNK_BYTES = 1 << 20
LINKS_PER_NODE = 1024

# What precedes the digest: version 1, the block's codec, and SHA-256 with its length.
_RAW = b"\x01\x55\x12\x20"
_DAG_PB = b"\x01\x70\x12\x20"
_UNIXFS_FILE = 2


class _Block(NamedTuple):
    cid: bytes
    file_bytes: int  # of the file, in and below this block
    tree_bytes: int  # of this block and all below it


def cid_of(content: bytes) -> str:
    """Returns the CID of a file that is not empty, as a balanced UnixFS tree with raw leaves."""
    whole = memoryview(content)
    level = [_leaf(whole[start : start + CHUNK_BYTES]) for start in range(0, len(whole), CHUNK_BYTES)]
    while len(level) > 1:
        starts = range(0, len(level), LINKS_PER_NODE)
        level = [_parent(level[start : start + LINKS_PER_NODE]) for start in starts]
    return "b" + base64.b32encode(level[0].cid).decode().lower().rstrip("=")


def _leaf(chunk: memoryview) -> _Block:
    return _Block(_RAW + hashlib.sha256(chunk).digest(), len(chunk), len(chunk))


def _parent(children: Sequence[_Block]) -> _Block:
    """Returns the DAG-PB node over these blocks. The numbers are its protobuf fields."""
    file_bytes = sum(child.file_bytes for child in children)
    node = b""
    unixfs = _number(1, _UNIXFS_FILE) + _number(3, file_bytes)
    for child in children:
        link = _bytes(1, child.cid) + _bytes(2, b"") + _number(3, child.tree_bytes)  # it has an empty name
        node += _bytes(2, link)
        unixfs += _number(4, child.file_bytes)
    node += _bytes(1, unixfs)
    tree_bytes = len(node) + sum(child.tree_bytes for child in children)
    return _Block(_DAG_PB + hashlib.sha256(node).digest(), file_bytes, tree_bytes)


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _bytes(field: int, value: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
