"""Makes OpenSearch answer as Elasticsearch does, in all that the sink can tell them apart by."""

import re

from aiohttp import web

from tests.support.relay import Relay

_MEDIA_TYPE = re.compile(
    r"application/(?:(?P<plain>json|x-ndjson)"
    r"|vnd\.elasticsearch\+(?P<versioned>json|x-ndjson); ?compatible-with=(?P<version>\d+))"
)


class Elastic8(Relay):
    """Takes plain JSON, or the API of its major version or the one before. Its flat type is `flattened`."""

    major = 8

    def __init__(self, upstream):
        super().__init__(upstream)
        self.refusals = []

    def upstream_headers(self, request):
        if "ndjson" in request.content_type:
            return {"Content-Type": "application/x-ndjson"}
        return {"Content-Type": "application/json"}

    async def handle(self, request):
        response = await super().handle(request)
        response.headers["X-Elastic-Product"] = "Elasticsearch"
        if response.content_type == "application/json" and "compatible-with" in request.headers["Accept"]:
            response.headers["Content-Type"] = request.headers["Accept"]
        return response

    async def forward(self, request, body):
        if not self._takes_media_types(request, body):
            return self._refuse("media_type_header_exception", "Invalid media-type value on headers")
        if request.method == "PUT":
            if b'"flat_object"' in body:
                reason = "No handler for type [flat_object] declared on field [a]"
                return self._refuse("mapper_parsing_exception", reason)
            body = re.sub(rb'\{"type":"flattened"[^}]*\}', b'{"type":"flat_object"}', body)
        response = await super().forward(request, body)
        if request.method == "GET":
            response.body = response.body.replace(b'"type":"flat_object"', b'"type":"flattened"')
        return response

    def _takes_media_types(self, request, body):
        names = ["Accept", "Content-Type"] if body else ["Accept"]
        types = [_MEDIA_TYPE.fullmatch(request.headers.get(name, "")) for name in names]
        if not all(types):
            return False
        versions = {found["version"] for found in types}
        return len(versions) == 1 and versions <= {None, str(self.major), str(self.major - 1)}

    def _refuse(self, kind, reason):
        self.refusals.append(reason)
        return web.json_response({"error": {"type": kind, "reason": reason}, "status": 400}, status=400)


class Elastic9(Elastic8):
    major = 9
