"""The Helm chart, as `helm` renders it."""

import base64
import json
import subprocess
from pathlib import Path

import pytest
import typer
import yaml

from proxy import cli
from proxy.config.sources import load_settings
from tests.engines.programs import HELM

pytestmark = pytest.mark.engines

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm/driftline"
OWN_REDIS = {
    "queue": {"url": "rediss://redis.internal:6380/2"},
    "secrets": {"extra": {"DRIFTLINE_QUEUE_PASSWORD": "p@ss: #1", "HOSTED_KEY": "sk-1"}},
    "config": {
        "routes": {"m": {"primary": "http://m:8000", "references": ["https://x.test key_env=HOSTED_KEY"]}}
    },
    "volumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "volumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
    "relay": {"drainSeconds": 20, "pod": {"nodeSelector": {"pool": "gpu"}}},
}


def rendered(values):
    command = [HELM, "template", "driftline", CHART, "--values", "-"]
    output = subprocess.run(
        command, input=json.dumps(values), text=True, capture_output=True, check=True
    ).stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(output) if each}


def settings_of(workload, objects, tmp_path, monkeypatch):
    """As the real command reads them from the container's arguments, variables and file."""
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    secret = objects["Secret", container["envFrom"][0]["secretRef"]["name"]]["data"]
    variables = {name: base64.b64decode(value).decode() for name, value in secret.items()}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    volume = next(each for each in pod["volumes"] if each["name"] == "config")
    for name, text in objects["ConfigMap", volume["configMap"]["name"]]["data"].items():
        (tmp_path / name).write_text(text)
    mount = next(each["mountPath"] for each in container["volumeMounts"] if each["name"] == "config")
    name, *arguments = (
        each.replace(mount, str(tmp_path)).replace("$(POD_IP)", "10.0.0.7") for each in container["args"]
    )
    flags = typer.main.get_command(cli.app).commands[name].make_context(name, arguments).params
    flags["references"] = flags.pop("reference")
    settings = load_settings(flags, variables)
    assert pod["terminationGracePeriodSeconds"] > settings.drain * settings.runs("relay")
    return settings


def test_helm_finds_nothing_to_complain_of():
    subprocess.run([HELM, "lint", "--strict", CHART], check=True)


@pytest.mark.parametrize("values", [{}, OWN_REDIS], ids=["defaults", "own redis"])
def test_the_real_settings_model_loads_what_each_role_is_given(values, tmp_path, monkeypatch):
    objects = rendered(values)
    for kind, role in (("Deployment", "relay"), ("Deployment", "worker"), ("StatefulSet", "monitor")):
        settings = settings_of(objects[kind, f"driftline-{role}"], objects, tmp_path, monkeypatch)
        assert (settings.role, bool(settings.admin_token), bool(settings.queue_password)) == (
            role,
            True,
            True,
        )
        assert [*settings.routes] == (["m"] if values else ["default"])
        assert settings.queue == (values["queue"]["url"] if values else "redis://driftline-queue:6379")
    assert (("Service", "driftline-queue") in objects) == (not values)


def test_the_sidecar_fits_the_chart(tmp_path, monkeypatch):
    objects, sidecar = rendered({}), yaml.safe_load((DEPLOY / "helm/vllm-sidecar.yaml").read_text())
    settings = settings_of(sidecar, objects, tmp_path, monkeypatch)
    assert settings.routes["default"].primary.spec == "http://10.0.0.7:8000"
    selector = objects["Service", "driftline-relay"]["spec"]["selector"]
    assert selector.items() <= sidecar["spec"]["template"]["metadata"]["labels"].items()


def test_rules_and_dashboards_are_those_of_their_one_source():
    objects = rendered({})
    rules = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())
    assert objects["PrometheusRule", "driftline-rules"]["spec"] == rules
    boards = objects["ConfigMap", "driftline-dashboards"]
    assert boards["data"] == {
        each.name: each.read_text() for each in (DEPLOY / "grafana/dashboards").iterdir()
    }
    assert boards["metadata"]["labels"]["grafana_dashboard"] == "1"
