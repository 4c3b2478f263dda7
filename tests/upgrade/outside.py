"""A sink and a consumer's destination that any process can share: files of JSON lines in one folder."""

import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

FOLDER_VARIABLE = "UPGRADE_TEST_FOLDER"
SINKS = {"file": {"type": "tests.upgrade.outside:open_sink"}}


def _path(name):
    return Path(os.environ[FOLDER_VARIABLE], name)


def append(name, *lines):
    with _path(name).open("a") as file:
        file.write("".join(json.dumps(line) + "\n" for line in lines))


def read(name):
    if not _path(name).exists():
        return []
    return [json.loads(line) for line in _path(name).read_text().split("\n")[:-1]]


def live_documents(label):
    latest = {}
    for generation, name, _, document in sorted(read("documents"), key=lambda line: line[2]):
        if generation == label:
            latest[name] = document
    return {name: document for name, document in latest.items() if document is not None}


def published_documents():
    return live_documents(max(read("published"))[1])


class FileSink:
    keeps = "state"
    flush_seconds = 0

    async def check(self):
        pass

    async def create(self, generation):
        pass

    async def write(self, batch):
        label = batch.generation.label
        append("documents", *([label, r.id, r.version, r.document] for r in batch.records))
        return {}

    async def publish(self, generation):
        append("published", [generation.number, generation.label])

    def stored_form(self, document):
        return document

    async def documents(self, generation, ids=None):
        for name, document in live_documents(generation.label).items():
            if ids is None or name in ids:
                yield name, document


@asynccontextmanager
async def open_sink(destination):
    yield FileSink()
