"""The few calls to Kubo's RPC that the IPFS sink needs. They raise `Transient` or `SetupError`."""

import io
import re
import secrets
from collections.abc import Mapping

import aiohttp

from tailrace.errors import SetupError, Transient
from tailrace.sinks import canonical_json
from tailrace.sinks.endpoint import is_transient
from tailrace.sinks.ipfs.cid import CHUNK_BYTES, LINKS_PER_NODE, cid_of

_OLDEST_VERSION = [0, 40]

# Everything that shapes a file's CID. Whatever is left out comes from the node's own settings.
_CID_OPTIONS = {
    "cid-version": "1",
    "hash": "sha2-256",
    "chunker": f"size-{CHUNK_BYTES}",
    "raw-leaves": "true",
    "max-file-links": str(LINKS_PER_NODE),
    "trickle": "false",
    "inline": "false",
    "nocopy": "false",
    "wrap-with-directory": "false",
    "preserve-mode": "false",
    "preserve-mtime": "false",
}
_NOT_KUBO = "The reply is not from Kubo's RPC. The sink's URL must name the API port, usually 5001."


class Kubo:
    """A client of one IPFS node."""

    def __init__(self, session: aiohttp.ClientSession, url: str) -> None:
        self._session = session
        self._url = url

    async def check(self) -> None:
        """Raises unless a Kubo node answers, and allows each call. It stores nothing."""
        version = _require_field(await self._call("version", {}), "Version")
        # An older node ignores the options that it does not know, such as a pin's name.
        if [int(number) for number in re.findall("[0-9]{1,9}", version)[:2]] < _OLDEST_VERSION:
            raise SetupError("The node is too old. Use Kubo 0.40 or later.")
        content = secrets.token_bytes(16)  # so that the node does not hold it
        cid = cid_of(content)
        _require_cid(await self._add(content, {"only-hash": "true", "pin": "false"}), cid)
        await self.cat(cid)
        await self._pin_name(cid)
        await self._unpin(cid)

    async def pin(self, content: bytes, cid: str, name: str) -> None:
        """Adds a file, which must get this CID, and pins it under the name."""
        added = await self._add(content, {"pin": "true", "pin-name": name})
        # An add can fail after its 200, and says so only in a trailer, which aiohttp does not show.
        await self._call("pin/ls", {"arg": added, "type": "recursive"})
        _require_cid(added, cid)

    async def unpin(self, cid: str, name: str) -> None:
        """Removes the pin if it has this name. A CID has one pin, so whoever pins it again takes it over."""
        if await self._pin_name(cid) == name:
            await self._unpin(cid)

    async def cat(self, cid: str) -> bytes | None:
        """Returns a file's content, or None if this node does not hold it."""
        return await self._call("cat", {"arg": cid, "offline": "true"}, expected_error=b"not found locally")

    async def _add(self, content: bytes, options: Mapping[str, str]) -> str:
        """Returns the CID that the node gives the file."""
        form = aiohttp.FormData()
        form.add_field(
            "file", io.BytesIO(content), filename="export", content_type="application/octet-stream"
        )
        reply = await self._call("add", {**_CID_OPTIONS, **options, "progress": "false"}, form)
        if not reply:
            raise Transient("Kubo broke off an add. See its log.")
        return _require_field(reply, "Hash")

    async def _pin_name(self, cid: str) -> str | None:
        """Returns the name of the CID's pin, or None if it has no pin."""
        options = {"arg": cid, "type": "recursive", "names": "true"}
        listed = await self._call("pin/ls", options, expected_error=b"not pinned")
        if listed is None:
            return None
        return _require_field(listed, "Keys", cid, "Name")

    async def _unpin(self, cid: str) -> None:
        await self._call("pin/rm", {"arg": cid}, expected_error=b"not pinned")

    async def _call(
        self,
        command: str,
        options: Mapping[str, str],
        form: aiohttp.FormData | None = None,
        expected_error: bytes | None = None,
    ) -> bytes | None:
        """Returns the reply, or None if the command failed with the words of `expected_error`."""
        url = f"{self._url}/api/v0/{command}"
        try:
            async with self._session.post(url, params=options, data=form, allow_redirects=False) as response:
                status = response.status
                body = await response.read()
        except aiohttp.ClientSSLError:
            raise SetupError("TLS to Kubo failed. Check the URL's scheme and the sink's CA_FILE.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Transient(
                f"Kubo does not answer ({type(error).__name__}). Is it up, at the sink's URL?"
            ) from None
        if status == 200:
            return body
        if expected_error and expected_error in body:
            return None
        problem = f"Kubo refused `{command}` (HTTP {status})."
        if is_transient(status):
            raise Transient(f"{problem} See its log.")
        if status in (401, 403):
            raise SetupError(f"{problem} Check the sink's credentials and the node's API.Authorizations.")
        raise SetupError(f"{problem} The sink's URL must name the API port of Kubo 0.40 or later.")


def _require_cid(added: str, wanted: str) -> None:
    if added != wanted:
        raise SetupError(f"The node ignored an option of `add`, and gave {added}. Use Kubo 0.40 or later.")


def _require_field(reply: bytes | None, *path: str) -> str:
    """Returns the field at a path in a JSON reply. Raises `SetupError` if there is none."""
    try:
        found = canonical_json.loads(reply or b"")
        for name in path:
            found = found[name]
    except (ValueError, LookupError, TypeError):
        raise SetupError(_NOT_KUBO) from None
    return str(found)
