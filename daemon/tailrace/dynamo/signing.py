"""Signature Version 4 for DynamoDB's one form of request: a POST with no query, and the same few headers.

botocore's signer takes any request, and costs about as much as the HTTP call itself.
"""

import hmac
import time
from hashlib import sha256
from urllib.parse import quote

from botocore.credentials import ReadOnlyCredentials
from botocore.utils import normalize_url_path
from yarl import URL

_ALGORITHM = "AWS4-HMAC-SHA256"
_CONTENT_TYPE = "application/x-amz-json-1.0"


class Signer:
    """Makes the headers of the requests to one endpoint."""

    def __init__(self, url: URL, service: str, region: str, target: str) -> None:
        self._service = service
        self._region = region
        self._target = target  # how the X-Amz-Target header begins
        self._host = url.host_port_subcomponent or ""
        self._path = quote(normalize_url_path(url.raw_path), safe="/~")
        self._key = b""
        self._key_is_for = ("", "")  # a secret and a scope

    def headers(self, operation: str, body: bytes, keys: ReadOnlyCredentials, now: float) -> dict[str, str]:
        """Returns every header that is signed, and the signature. `now` is in epoch seconds."""
        moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
        # They are signed in the order of their names.
        headers = {"Content-Type": _CONTENT_TYPE, "Host": self._host, "X-Amz-Date": moment}
        if keys.token:
            headers["X-Amz-Security-Token"] = keys.token
        headers["X-Amz-Target"] = f"{self._target}.{operation}"

        names = ";".join(headers).lower()
        lines = "".join([f"{name.lower()}:{' '.join(value.split())}\n" for name, value in headers.items()])
        request = f"POST\n{self._path}\n\n{lines}\n{names}\n{sha256(body).hexdigest()}"
        scope = f"{moment[:8]}/{self._region}/{self._service}/aws4_request"
        text = f"{_ALGORITHM}\n{moment}\n{scope}\n{sha256(request.encode()).hexdigest()}"
        signature = hmac.digest(self._key_for(keys.secret_key, scope), text.encode(), "sha256").hex()
        headers["Authorization"] = (
            f"{_ALGORITHM} Credential={keys.access_key}/{scope}, SignedHeaders={names}, Signature={signature}"
        )
        return headers

    def _key_for(self, secret: str, scope: str) -> bytes:
        """Returns the signing key, which changes only with the day and the credentials."""
        if self._key_is_for != (secret, scope):
            self._key = f"AWS4{secret}".encode()
            for part in scope.split("/"):
                self._key = hmac.digest(self._key, part.encode(), "sha256")
            self._key_is_for = (secret, scope)
        return self._key
