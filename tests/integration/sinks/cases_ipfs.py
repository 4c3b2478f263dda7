"""The IPFS sink, on a real Kubo that is offline."""

import json
from decimal import Decimal

from tests.support.services import fetch, kubo_server, shared
from tests.support.sinks import FIRST, Case


class Ipfs(Case):
    """Finds the exports by their receipts, and the new pins by leaving out those that were there before."""

    name = "ipfs"
    keeps = "changes"
    has_current = False
    generation = FIRST

    async def start(self):
        self.server = shared(kubo_server)
        self.url = self.server.url
        self.earlier_pins = self.pins()

    def settings(self):
        return {"url": self.url}

    def call(self, command):
        return fetch(f"{self.server.url}/api/v0/{command}", method="POST")

    def pins(self):
        return set(json.loads(self.call("pin/ls?type=recursive")).get("Keys", {}))

    async def read(self):
        cids = [receipt["cid"] for receipt in self.receipts.stored.values() if "void" not in receipt]
        assert sorted(self.pins() - self.earlier_pins) == sorted(cids), "one receipt for each pinned export"
        lines = []
        for (generation, _), receipt in self.receipts.stored.items():
            if generation == self.generation:
                lines += self.call(f"cat?arg={receipt['cid']}").splitlines()[1:]  # the first is the header
        changes = [json.loads(line, parse_float=Decimal) for line in lines]
        return [(change["id"], change["version"], change["document"]) for change in changes]


CASES = [Ipfs]
