"""The released code, taken from git. `python -m tests.upgrade.release` has it write the fixtures again."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE = "2c60ee3"
ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "fixtures"


def unpack(folder):
    """Puts the release in a folder, and gives the environment under which Python imports it."""
    archive = subprocess.run(["git", "archive", RELEASE, "daemon"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise RuntimeError(
            f"the upgrade tests need commit {RELEASE}, so they need a clone with its history; "
            f"run `git fetch --unshallow`. git says: {archive.stderr.decode().strip()}"
        )
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    # The release spells a set in the order of its hashes, so its workers must all have one seed.
    environment = {"PYTHONPATH": f"{folder}/daemon{os.pathsep}{ROOT}", "PYTHONHASHSEED": "0"}
    imported = python(environment, "-c", "import tailrace; print(tailrace.__file__)")
    assert imported.startswith(str(folder)), f"Python imports {imported} instead of the release"
    return environment


def python(environment, *arguments):
    command = [sys.executable, *arguments]
    result = subprocess.run(command, env=os.environ | environment, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def record(environment, folder):
    python(environment, "-m", "tests.upgrade.recorder", str(folder))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as unpacked:
        record(unpack(unpacked), FIXTURES)
