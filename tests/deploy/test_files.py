"""deploy/ and the Dockerfile, as far as they can be run without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.config.sources import load_settings
from tests.engines.programs import COMPOSE, PROMTOOL

pytestmark = pytest.mark.engines

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_each_alert_stays_silent_and_fires_when_it_should():
    run(PROMTOOL, "check", "config", "--lint-fatal", "deploy/prometheus/prometheus.yaml")
    run(PROMTOOL, "test", "rules", "tests/deploy/rules.yaml")


@pytest.mark.parametrize(
    "files", [["compose.yaml"], ["compose.yaml", "compose.gpu.yaml"]], ids=["cpu", "gpu"]
)
def test_compose_accepts_the_files_and_driftline_their_settings(files):
    flags = [f"--file=deploy/{name}" for name in files]
    config = run(COMPOSE, *flags, "config", "--format=json", env=os.environ | {"DRIFTLINE_ADMIN_TOKEN": "t"})
    services = json.loads(config)["services"]
    stages = re.findall(r"^FROM \S+ AS (\S+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    for service in services.values():
        assert (
            service["build"]["target"] in stages
            if "build" in service
            else re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        )
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(each["source"]).exists() for each in service["volumes"] if each["type"] == "bind")
    (route,) = load_settings({}, services["driftline"]["environment"]).routes.values()
    assert {
        re.search(r"//(\w+)", each.spec)[1] for each in (route.primary, *route.references)
    } <= services.keys()
    assert ("vllm" in services["primary"].get("image", "")) == (len(files) == 2)


@pytest.mark.parametrize("last", ["proxy-build", pytest.param("engine-build", marks=pytest.mark.slow)])
def test_the_dockerfiles_install_steps_give_a_driftline_that_serves(last, tmp_path, scripted, serve):
    stages = re.split(r"^FROM \S+ AS ", (ROOT / "Dockerfile").read_text(), flags=re.MULTILINE)[1:]
    names = [stage.partition("\n")[0] for stage in stages]
    source, venv = tmp_path / "source", tmp_path / "venv"
    source.mkdir()
    for verb, rest in re.findall(r"^(COPY|RUN) (.*)", "".join(stages[: names.index(last) + 1]), re.MULTILINE):
        if verb == "RUN":
            line = rest.replace("/opt/driftline", str(venv)).replace("python -m", f"{sys.executable} -m")
            run("sh", "-c", line, cwd=source)
            continue
        for name in rest.split()[:-1]:
            assert f"!{name}\n" in (ROOT / ".dockerignore").read_text()
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    shutil.rmtree(source)

    assert ("torch" in run(venv / "bin/pip", "list")) == (last == "engine-build")
    proxy = serve("--primary", scripted().url, "--reference", scripted().url, program=venv / "bin/driftline")
    assert proxy.send(1)["shadows"]["compared"] == 1
    assert "<svg" in proxy.admin.get("/").text
    shutil.rmtree(venv)
