"""The headers of Standard Webhooks, by which a receiver knows that a request is ours, and new."""

import base64
import hmac
import re
from collections.abc import Sequence

_PREFIX = "whsec_"
_FEWEST_BYTES = 16  # most words are base64 too, and one signed request lets anyone try them all
# openssl wraps a long secret after 64 digits, and base64 after 76.
_WRAP = re.compile(r"(?<![A-Za-z0-9+/])((?:[A-Za-z0-9+/]{12})?[A-Za-z0-9+/]{64})\r?\n")
_BREAK_AMID_DIGITS = re.compile(r"[A-Za-z0-9+/]\r?\n[A-Za-z0-9+/]")


def keys_in(secrets: str) -> list[bytes]:
    """Returns the keys of one secret, or of several during a rotation. Raises `ValueError` for a bad one."""
    unwrapped = _WRAP.sub(r"\1", secrets.replace(_PREFIX, f" {_PREFIX}"))
    if _BREAK_AMID_DIGITS.search(unwrapped):
        raise ValueError("has a line break that may end a secret or not; put a space there, or nothing")
    keys = [_key(secret) for secret in unwrapped.replace(",", " ").split()]
    if not keys or min(map(len, keys)) < _FEWEST_BYTES:
        raise ValueError(
            f"must be {_PREFIX} and then the base64 of {_FEWEST_BYTES} bytes or more, "
            "as from `openssl rand -base64 32`; "
            "put a space between several"
        )
    return keys


def _key(secret: str) -> bytes:
    """Returns nothing for what is not base64. Its padding may be left out."""
    digits = secret.removeprefix(_PREFIX).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return b""


def webhook_headers(keys: Sequence[bytes], event_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    """Returns the headers of one attempt, with a signature for each key."""
    headers = {"webhook-id": event_id, "webhook-timestamp": str(timestamp)}
    if keys:
        signed = f"{event_id}.{timestamp}.".encode() + body
        signatures = [base64.b64encode(hmac.digest(key, signed, "sha256")).decode() for key in keys]
        headers["webhook-signature"] = " ".join(f"v1,{signature}" for signature in signatures)
    return headers
