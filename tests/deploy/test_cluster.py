"""The chart on a real Kubernetes API server. It has no nodes, so nothing that it accepts is run."""

import contextlib
import json
import os
import ssl
import subprocess

import httpx
import pytest
import trustme
import yaml

from proxy.launch.ports import LOOPBACK, free_port
from tests.deploy.test_chart import CHART, DEPLOY, OWN_REDIS
from tests.engines.programs import HELM, HOME, server
from tests.support.running import until

pytestmark = [pytest.mark.engines, pytest.mark.slow]

TOKEN = "for-this-test"
# These kinds are the Prometheus Operator's.
NO_OPERATOR = {"serviceMonitor": {"enabled": False}, "prometheusRule": {"enabled": False}}


class Cluster:
    def __init__(self, stack, folder):
        authority, port, store_port = trustme.CA(), free_port(), free_port()
        url, store = f"https://{LOOPBACK}:{port}", f"http://{LOOPBACK}:{store_port}"
        pem, ca, tokens = folder / "own.pem", folder / "ca.pem", folder / "tokens.csv"
        authority.cert_pem.write_to_path(ca)
        authority.issue_cert(LOOPBACK).private_key_and_cert_chain_pem.write_to_path(pem)
        tokens.write_text(f"{TOKEN},admin,1,system:masters\n")
        etcd = {
            "data-dir": folder / "etcd",
            "listen-client-urls": store,
            "advertise-client-urls": store,
            "listen-peer-urls": f"http://{LOOPBACK}:{free_port()}",
        }
        stack.enter_context(server([HOME / "etcd/bin/etcd", *_flags(etcd)], store_port, "/health"))
        api = {
            "etcd-servers": store,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": pem,
            "tls-private-key-file": pem,
            "token-auth-file": tokens,
            "service-account-issuer": url,
            "service-account-key-file": pem,
            "service-account-signing-key-file": pem,
        }
        command = [HOME / "kubernetes/bin/kube-apiserver", *_flags(api)]
        process = subprocess.Popen(command, stderr=stack.enter_context((folder / "log").open("w")))
        stack.enter_context(process)
        stack.callback(process.kill)
        trust, headers = ssl.create_default_context(cafile=ca), {"Authorization": f"Bearer {TOKEN}"}
        self.api = stack.enter_context(httpx.Client(base_url=url, verify=trust, headers=headers))
        self._for_helm = {"HELM_KUBEAPISERVER": url, "HELM_KUBETOKEN": TOKEN, "HELM_KUBECAFILE": str(ca)}
        self._for_helm["KUBECONFIG"] = os.devnull
        until(self._is_ready)

    def namespace(self, name):
        """One that warns of any pod that the strictest security standard would refuse."""
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        made = self.api.post("/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}})
        made.raise_for_status()
        return name

    def helm(self, verb, namespace, values):
        """Gives its errors, and what the API server warned of."""
        command = [HELM, verb, "driftline", CHART, "--namespace", namespace, "--values", "-"]
        given = json.dumps(values | NO_OPERATOR)
        done = subprocess.run(
            command, input=given, text=True, capture_output=True, env=os.environ | self._for_helm
        )
        return "".join(line for line in done.stderr.splitlines() if "symbolic link" not in line)

    def read(self, group, namespace, name):
        return self.api.get(f"/{group}/namespaces/{namespace}/{name}").raise_for_status().json()

    def _is_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.api.get("/readyz").status_code == 200


def _flags(values):
    return [f"--{name}={value}" for name, value in values.items()]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, tmp_path_factory.mktemp("cluster"))


@pytest.mark.parametrize(("name", "values"), [("defaults", {}), ("own-redis", OWN_REDIS)])
def test_it_installs_with_no_warning_under_the_restricted_standard(cluster, name, values):
    assert cluster.helm("install", cluster.namespace(name), values) == ""
    assert cluster.read("apis/apps/v1", name, "statefulsets/driftline-monitor")["spec"]["replicas"] == 1


@pytest.mark.parametrize(("field", "words"), [("hostNetwork", "PodSecurity"), ("hostnet", "hostnet")])
def test_an_unsafe_or_unknown_field_would_show(cluster, field, words):
    assert words in cluster.helm(
        "install", cluster.namespace(field.lower()), {"relay": {"pod": {field: True}}}
    )


def test_an_upgrade_keeps_the_secrets_and_restarts_the_roles_for_new_settings(cluster):
    def state():
        worker = cluster.read("apis/apps/v1", name, "deployments/driftline-worker")
        return cluster.read("api/v1", name, "secrets/driftline")["data"], worker["metadata"]["generation"]

    cluster.helm("install", name := cluster.namespace("upgraded"), {})
    secrets, generation = state()
    assert cluster.helm("upgrade", name, {}) == ""
    assert state() == (secrets, generation)
    cluster.helm("upgrade", name, {"config": {"sample": 0.5}})
    assert state() == (secrets, generation + 1)


def test_the_sidecar_has_no_unknown_or_invalid_field(cluster):
    sidecar = yaml.safe_load((DEPLOY / "helm/vllm-sidecar.yaml").read_text())
    path = f"/apis/apps/v1/namespaces/{cluster.namespace('sidecar')}/deployments?fieldValidation=Strict"
    reply = cluster.api.post(path, json=sidecar)
    assert reply.status_code == 201, reply.text
