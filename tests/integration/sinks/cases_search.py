"""The search sinks, on a real OpenSearch."""

import json
from dataclasses import replace
from decimal import Decimal

from tests.support.elastic_front import Elastic8, Elastic9
from tests.support.relay import Relay
from tests.support.services import fetch, opensearch_server, shared
from tests.support.sinks import Case, without_bookkeeping


class OpenSearch(Case):
    """opensearch-py, on OpenSearch."""

    name = "opensearch"
    relay_class = Relay
    key_attributes = (("PK", "S"), ("SK", "S"))

    async def start(self):
        self.server = shared(opensearch_server)
        self.url = self.server.url
        self.cleanup.callback(self.call, "DELETE", f"/{self.projection}*")

    async def relayed(self, **options):
        """Puts a relay between the server and the sinks that are opened after this, and returns it."""
        self.relay = await self.relay_class(self.server.url).start(self.cleanup, **options)
        self.url = self.relay.url
        return self.relay

    def settings(self):
        return {"url": self.url}

    def destination(self, **settings):
        return replace(super().destination(**settings), key_attributes=dict(self.key_attributes))

    def call(self, method, path, body=None):
        return json.loads(fetch(self.server.url + path, body, method), parse_float=Decimal)

    def query(self, query, index=None):
        """Returns the `_source` of each document that matches, by id."""
        self.call("POST", f"/{self.projection}*/_refresh")
        path = f"/{index or self.projection}/_search?ignore_unavailable=true"
        hits = self.call("POST", path, {"query": query, "size": 5000})["hits"]["hits"]
        return {hit["_id"]: hit["_source"] for hit in hits}

    async def read(self):
        return {id: without_bookkeeping(source) for id, source in self.query({"match_all": {}}).items()}

    async def generations(self):
        return {name.split("-")[1] for name in self.call("GET", f"/{self.projection}-*")}


class Elasticsearch(OpenSearch):
    """Elastic's real client, on OpenSearch behind a front that answers as version 8."""

    name = "elasticsearch"
    relay_class = Elastic8

    async def start(self):
        await super().start()
        await self.relayed()


class Elasticsearch9(Elasticsearch):
    relay_class = Elastic9


CASES = [OpenSearch, Elasticsearch]
