"""Every query of the dashboards and the drift alert, on a real Prometheus, with a real fault."""

import contextlib
import json
import math
import re
import time
from pathlib import Path

import pytest

from benchmarks.detection.workloads import chats
from deploy.grafana.source.parts import OR_ZERO
from tests.engines import programs
from tests.support.running import CHAT, SMOL, chat, until
from tests.support.shim import Shim

pytestmark = pytest.mark.engines

DEPLOY = Path(__file__).parents[2] / "deploy"
VARIABLES = {"$model": SMOL, "$reference": "exact", "$__rate_interval": "20s", "$__interval": "1s"}


def queries():
    for path in (DEPLOY / "grafana/dashboards").iterdir():
        board = json.loads(path.read_text())
        for panel in board["panels"]:
            assert panel.get("targets") or panel["type"] in ("row", "text")
            yield from (
                (f"{panel['title']}, {each['refId']}", each["expr"]) for each in panel.get("targets", ())
            )
        yield from ((each["name"], each["expr"]) for each in board["annotations"].get("list", ()))
        for variable in board["templating"]["list"]:
            if asked := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
                yield variable["name"], f"count by ({asked[2]}) ({asked[1]})"


def test_every_panel_has_data_and_the_drift_alert_fires(rig):
    primary = rig.row.enter_context(contextlib.closing(Shim(rig.llama(weights="Q4_0"))))
    proxy = rig.serve(primary.url, references=[f"{rig.reference} name=exact"])
    started = time.time()
    with programs.prometheus(proxy.admin_url, [DEPLOY / "prometheus/rules.yaml"]) as prometheus:

        def trouble():
            """One of each thing that a panel counts: an error, a refusal, and a shadow that is lost."""
            relay, primary.script = primary.script, lambda seen, wire: wire.reply({}, 500)
            proxy.post(chat(model=SMOL))
            primary.script = relay
            with proxy.connect() as raw:
                raw.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {2**40}\r\n\r\n".encode())
                raw.recv(1)
            worker = proxy.child("worker")
            worker.suspend()
            proxy.post(chat(model=SMOL, max_tokens=1))
            until(lambda: proxy.status()["shadows"]["pending"])
            worker.kill()

        until(lambda: prometheus("up"))
        assert not [each for each in prometheus.ask("alerts")["alerts"] if each["state"] == "firing"]
        rig.send(proxy, chats((0, 0, 0.7), max_tokens=24)(6, 0))
        trouble()
        primary.answer = lambda chunks: [chunk.update(system_fingerprint="b9999-abc") for chunk in chunks]
        rig.send(proxy, chats((0, 0, 0.7), max_tokens=24)(12, 1))
        trouble()

        def without_data():
            missing = []
            for name, expression in queries():
                for variable, value in (VARIABLES | {OR_ZERO: ""}).items():
                    expression = expression.replace(variable, value)
                rows = prometheus.ask(
                    "query_range", query=expression, start=started, end=time.time(), step=0.5
                )
                if not any(
                    math.isfinite(float(value)) for row in rows["result"] for _, value in row["values"]
                ):
                    missing.append(name)
            return missing

        with contextlib.suppress(AssertionError):
            until(lambda: not without_data(), 15, pause=1)
        assert without_data() == []
        (alert,) = [each for each in prometheus.ask("alerts")["alerts"] if each["state"] == "firing"]
        assert (alert["labels"]["alertname"], alert["labels"]["model"]) == ("DriftlineSevereDrift", SMOL)
        (cause,) = proxy.status()["causes"]
        assert f"Cause: {cause}, since" in alert["annotations"]["description"]
        assert {rule["health"] for group in prometheus.ask("rules")["groups"] for rule in group["rules"]} == {
            "ok"
        }
    print(len(list(queries())), "queries;", alert["annotations"])
