"""The image and the compose file, with no container engine: the Dockerfile's steps are run in a folder."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import pytest
import yaml

from tests.support.installs import clean_environment, run
from tests.support.processes import ROOT, eventually
from tests.support.services import fetch, free_port, installed

_IMAGE_PATH = re.compile(r"(?<![\w/.])/(?=(opt|src|app)\b)")


class Image:
    """Each stage starts from an empty root, with a new Python environment in place of the base image."""

    def __init__(self, folder):
        self.root = folder / "root"
        self.declared = {}
        self._stages = {}
        self._folder = folder
        run(sys.executable, "-m", "venv", folder / "base")
        for line in (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines():
            if line and not line.startswith("#"):
                verb, rest = line.split(" ", 1)
                if verb in ("USER", "VOLUME", "EXPOSE", "HEALTHCHECK", "ENTRYPOINT", "CMD"):
                    self.declared[verb] = rest
                else:
                    getattr(self, f"_{verb.lower()}")(_IMAGE_PATH.sub(f"{self.root}/", rest))

    def _from(self, rest):
        assert rest.startswith("python:3.11-")
        if self._stages:
            self.root.rename(list(self._stages.values())[-1])
        self.root.mkdir()
        self._stages[rest.split()[-1]] = self._folder / f"stage-{len(self._stages)}"
        self.cwd = self.root
        self.env = clean_environment() | {"PATH": f"{self._folder}/base/bin:/usr/bin:/bin"}

    def _env(self, rest):
        for name, value in (pair.split("=", 1) for pair in shlex.split(rest)):
            self.env[name] = Template(value).substitute(self.env)

    _arg = _env

    def _workdir(self, rest):
        self.cwd = self.cwd / rest
        assert self.cwd.is_relative_to(self.root)
        self.cwd.mkdir(parents=True)

    def _run(self, rest):
        if rest.startswith("useradd"):  # it would change this machine
            self.declared["useradd"] = rest
        else:
            assert rest.startswith(("pip install ", "uv sync ")), "see that this step stays in the folder"
            run("sh", "-c", rest, cwd=self.cwd, env=self.env)

    def _copy(self, rest):
        *sources, target = rest.split()
        if sources[0].startswith("--from="):
            stage = self._stages[sources.pop(0).removeprefix("--from=")]
            paths = [stage / Path(source).relative_to(self.root) for source in sources]
        else:
            assert {f"!{source}" for source in sources} <= set((ROOT / ".dockerignore").read_text().split())
            paths = [ROOT / source for source in sources]
        assert (self.cwd / target).is_relative_to(self.root)
        for path in paths:
            if path.is_dir():
                shutil.copytree(path, self.cwd / target, symlinks=True)
            else:
                shutil.copy(path, self.cwd / target)

    def command(self, arguments=None):
        return json.loads(self.declared["ENTRYPOINT"]) + (arguments or json.loads(self.declared["CMD"]))

    def finish(self, command, **env):
        return subprocess.run(command, cwd=self.cwd, env=self.env | env, capture_output=True, text=True)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return Image(tmp_path_factory.mktemp("image"))


@pytest.fixture(scope="module")
def services():
    compose = next(installed("packaging").rglob("docker-compose"))
    return json.loads(run(compose, "config", "--format=json", cwd=ROOT))["services"]


def test_the_image_runs_as_a_user_other_than_root(image):
    assert int(image.declared["USER"]) > 0
    assert f"--uid {image.declared['USER']} " in image.declared["useradd"]
    assert image.env["TAILRACE_HTTP_HOST"] == "0.0.0.0"


def test_the_image_has_the_search_sink_and_no_test_tools(image):
    search = {"TAILRACE_SINKS__SEARCH__URL": "http://127.0.0.1:1"}
    state = {"TAILRACE_STATE_TABLE": "chirp-state"}

    assert image.finish(image.command(["check", "--models=model_defs/forum.py"]), **search).returncode == 0
    assert (
        "user_posts" in image.finish(image.command(["check", "--models=model_defs/chirp.py"]), **state).stdout
    )
    assert "No module named 'pytest'" in image.finish(["python", "-c", "import pytest"]).stderr


def test_without_its_extra_the_demo_says_how_to_install_it(image):
    result = image.finish(image.command(["demo"]))

    assert result.returncode == 2
    assert result.stdout == ""
    assert "uv run --extra demo tailrace demo" in result.stderr


def test_the_compose_file_s_commands_give_a_healthy_worker(image, services, emulator_url, table_name):
    port = free_port()
    here = {"AWS_ENDPOINT_URL": emulator_url, "TAILRACE_TABLE": table_name}
    here |= {"TAILRACE_HTTP_HOST": "127.0.0.1", "TAILRACE_HTTP_PORT": str(port)}
    init = services["init"]
    worker = services["worker-1"]
    probe = json.loads(image.declared["HEALTHCHECK"].removeprefix("CMD"))

    created = image.finish(image.command(init["command"]), **init["environment"] | here)

    assert created.returncode == 0
    assert created.stderr == ""
    assert image.finish(probe, **here).returncode == 1
    environment = image.env | worker["environment"] | here
    with subprocess.Popen(image.command(worker["command"]), cwd=image.cwd, env=environment) as process:
        try:
            eventually(lambda: image.finish(probe, **here).returncode == 0)
            eventually(lambda: page_shows(f"http://127.0.0.1:{port}/status", "thread_stats"))
        finally:
            process.terminate()
    assert process.returncode == 0


def page_shows(url, text):
    try:
        return text in fetch(url).decode()
    except OSError:
        return False


def test_compose_publishes_on_loopback_only(services):
    addresses = set()
    for service in services.values():
        addresses.update(port["host_ip"] for port in service.get("ports", []))
    assert addresses == {"127.0.0.1"}


def test_compose_gives_prometheus_both_workers_and_the_rules(services, image, tmp_path):
    for volume in services["prometheus"]["volumes"]:
        shutil.copy(volume["source"], tmp_path / Path(volume["target"]).name)
    config = tmp_path / "prometheus.yml"

    assert "1 rule files found" in run(installed("prometheus/usr/bin/promtool"), "check", "config", config)
    (job,) = yaml.safe_load(config.read_text())["scrape_configs"]
    workers = [name for name, service in services.items() if service["command"] == ["run"]]
    assert job["static_configs"] == [{"targets": [f"{name}:{image.declared['EXPOSE']}" for name in workers]}]
    assert len(workers) == 2
