"""Planting a fault in a copy of the source, and finding the seeds that catch it.

A fault is a list of edits: a file, a piece of it, and what to put there.
"""

import json
import multiprocessing
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

import tailrace
from tailrace.runtime.hosting.garbage import never_collected
from tests.support.seeds import relax_garbage_collector

SOURCE = Path(tailrace.__file__).parent
ROOT = Path(__file__).parents[2]


class PlantDoesNotRun(Exception):
    """The planted code ended the simulator's process, as when it cannot be imported."""


def plant(edits, folder):
    """Copies the source into the folder, and makes the edits there."""
    shutil.copytree(SOURCE, folder / "tailrace")
    for file, piece, fault in edits:
        path = folder / "tailrace" / file
        text = path.read_text()
        assert text.count(piece) == 1, f"the plant no longer fits {file}, which should hold {piece!r} once"
        path.write_text(text.replace(piece, fault))


def run_planted(edits, function, seeds):
    """Yields what "module:function" returns for each seed on the planted code, while the caller reads on.

    It runs in a process of its own, so the results travel as JSON. That process is sent one seed at a time,
    and so runs none that the caller does not read.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        plant(edits, Path(folder))
        command = [sys.executable, "-m", __name__, function]
        search_path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": search_path}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(command, env=environment, cwd=ROOT, **pipes) as child:
            try:
                for seed in seeds:
                    with suppress(BrokenPipeError):  # the missing result shows that as well
                        os.write(child.stdin.fileno(), b"%d\n" % seed)
                    result = child.stdout.readline()
                    if not result:
                        errors.seek(0)
                        raise PlantDoesNotRun(errors.read())
                    yield json.loads(result)
            finally:
                child.kill()


@dataclass(frozen=True)
class SeedFile:
    """The seeds that have caught each plant, by its name."""

    path: Path

    def read(self):
        return json.loads(self.path.read_text())

    def record(self, name, seeds, order):
        """Replaces one plant's seeds. `order` has the names of all plants, as the file should list them."""
        recorded = self.read() | {name: seeds}
        lines = [f"  {json.dumps(known)}: {recorded[known]}" for known in order if known in recorded]
        written = self.path.with_suffix(".new")  # other processes read the file meanwhile
        written.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        written.replace(self.path)

    def replay_then_search(self, name, catches, candidates, most):
        """Returns up to `most` trials that catch a plant, trying its recorded seeds before the candidates.

        `catches(seeds, most)` gives the first such trials among those seeds.
        """
        recorded = self.read().get(name, [])
        caught = []
        if recorded:
            caught += catches(recorded, most)
        if len(caught) < most:
            caught += catches((seed for seed in candidates if seed not in recorded), most - len(caught))
        return caught


def search_command(plants, catches_of, seed_file, searched, seeds_to_record):
    """Returns the click command that searches for a simulator's plants."""

    @click.command()
    @click.option("--seeds", default=searched, help="How many seeds to search for each fault.")
    @click.option("--jobs", default=1, help="How many faults to try at once.")
    @click.option(
        "--refresh", is_flag=True, help="Record the seeds that catch each fault, to be tried first."
    )
    @click.argument("names", nargs=-1, type=click.Choice(list(plants)))
    def main(seeds, jobs, refresh, names):
        names = names or list(plants)
        catches_wanted = seeds_to_record if refresh else 1
        search = partial(catches_of, searched=seeds, most=catches_wanted)
        missed = 0
        with multiprocessing.Pool(jobs) as pool:
            for name, caught in zip(names, pool.imap(search, names), strict=True):
                if not caught:
                    missed += 1
                    click.echo(f"{name}: NOT CAUGHT")
                    continue
                click.echo(f"{name}: seed {caught[0].seed}: {caught[0].failure}")
                if refresh:
                    seed_file.record(name, [trial.seed for trial in caught], order=plants)
        if missed:
            raise SystemExit(1)

    return main


def _print_results(function):
    """Runs in the process with the planted code, and prints a line of JSON for each seed that it reads."""
    with never_collected():
        run = pkgutil.resolve_name(function)
    relax_garbage_collector()
    for seed in map(int, sys.stdin):
        print(json.dumps(run(seed)), flush=True)


if __name__ == "__main__":
    _print_results(*sys.argv[1:])
