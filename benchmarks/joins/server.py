"""The loopback server for one post's fan-out."""

import time
from functools import partial

import click

from benchmarks.joins.application import Application
from benchmarks.joins.fan_out import gather
from benchmarks.joins.store import Store
from tests.support import loopback


@click.command()
@click.option("--port", default=0)
@click.option("--shards", default=1)
def main(port: int, shards: int) -> None:
    store = Store(time.time, indexed=True, shards=shards)
    application = Application(store)
    controls = {
        "gather": partial(gather, application),
        "post": partial(application.post, author="star", text="to all"),
        "wrong_rows": partial(application.wrong_rows, "join"),
    }
    loopback.serve(loopback.application(store, controls), port)


if __name__ == "__main__":
    main()
