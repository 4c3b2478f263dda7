"""A Bolt server on loopback that holds no data, and fails when it is told to."""

import asyncio
from contextlib import asynccontextmanager, closing, suppress

NEPTUNE_CODE = "BoltProtocol.unexpectedException"

_HELLO, _GOODBYE, _RESET, _RUN = 0x01, 0x02, 0x0F, 0x10
_SUCCESS, _IGNORED, _FAILURE = b"\xb1\x70", b"\xb0\x7e", b"\xb1\x7f"


class FailingBolt:
    """Answers with each of `failures`, a code and a message, and after them with empty results."""

    def __init__(self):
        self.failures = []
        self.fails_at_login = False
        self.fails_on = b""  # only a statement that has this word fails
        self.logins = []
        self.version = (4, 2)

    @asynccontextmanager
    async def serving(self, tls=None):
        async with await asyncio.start_server(self._serve, "127.0.0.1", ssl=tls) as server:
            self.url = f"bolt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield self

    async def _serve(self, reader, writer):
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            await reader.readexactly(20)
            writer.write(bytes([0, 0, *reversed(self.version)]))
            has_failed = False
            while (message := await _read(reader))[1] != _GOODBYE:
                kind = message[1]
                if kind == _HELLO:
                    self.logins.append(message)
                has_failed = has_failed and kind != _RESET
                failing_kind = _HELLO if self.fails_at_login else _RUN
                if has_failed:
                    reply = _IGNORED
                elif self.failures and kind == failing_kind and self.fails_on in message:
                    code, text = self.failures.pop(0)
                    reply = _FAILURE + _map(code=code, message=text)
                    has_failed = True
                elif kind == _HELLO:
                    reply = _SUCCESS + _map(server="Neo4j/4.2.0")
                else:
                    reply = _SUCCESS + _map()
                writer.write(len(reply).to_bytes(2) + reply + b"\0\0")


async def _read(reader):
    message = b""
    while size := int.from_bytes(await reader.readexactly(2)):
        message += await reader.readexactly(size)
    return message


def _map(**fields):
    texts = [text.encode() for pair in fields.items() for text in pair]
    return bytes([0xA0 + len(fields)]) + b"".join(b"\xd1" + len(text).to_bytes(2) + text for text in texts)
