"""The reference pages and the generated files say what the code does."""

import re
from pathlib import Path

import yaml

from deploy.grafana.source.files import FOLDER, rendered
from proxy.config.settings import ReferenceSettings, Route, Settings
from proxy.messages import Reason

ROOT = Path(__file__).parents[2]


def first_cells(page):
    """The names in the first column of a page's tables. Outcomes and log events have other headings."""
    tables = re.findall(
        r"^\| (?:Name|Setting) \|.*?\n(?!\|)", (ROOT / "docs" / page).read_text(), re.M | re.S
    )
    cells = re.findall(r"^\| (.*?) \|", "".join(tables), re.MULTILINE)
    return {name for cell in cells for name in re.findall(r"`([\w:]+)`", cell)}


def test_the_docs_list_every_metric_and_no_other(scripted, serve):
    page = serve("--primary", scripted().url).admin.get("/metrics").text
    served = set(re.findall(r"^# TYPE driftline_(\w+)", page, re.MULTILINE))
    assert served == {name for name in first_cells("metrics.md") if ":" not in name}
    files = [*FOLDER.iterdir(), ROOT / "deploy/prometheus/rules.yaml"]
    used = {name for path in files for name in re.findall(r"driftline_(\w+)", path.read_text())}
    assert {name.removesuffix("_bucket") for name in used} <= served


def test_the_docs_explain_every_reason_and_setting():
    metrics = (ROOT / "docs/metrics.md").read_text()
    assert not [reason for reason in Reason if f"`{reason}`" not in metrics]
    settings = {*Settings.model_fields, *Route.model_fields, *ReferenceSettings.model_fields}
    assert settings - first_cells("configuration.md") == {"routes", "spec"}


def test_every_alert_has_its_runbook_section_and_its_tests_and_every_record_is_listed():
    groups = yaml.safe_load((ROOT / "deploy/prometheus/rules.yaml").read_text())["groups"]
    rules = [rule for group in groups for rule in group["rules"]]
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in rules if "alert" in rule}
    sections = re.findall(r"^## (Driftline\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert alerts == {name: f"docs/runbook.md#{name.lower()}" for name in sections}
    assert {rule["record"] for rule in rules if "record" in rule} <= first_cells("metrics.md")

    cases = yaml.safe_load((ROOT / "tests/deploy/rules.yaml").read_text())["tests"]
    tested = {(each["alertname"], "exp_alerts" in each) for case in cases for each in case["alert_rule_test"]}
    assert tested == {(name, fires) for name in alerts for fires in (True, False)}


def test_the_committed_dashboards_are_current():
    assert {path: path.read_text() for path in FOLDER.iterdir()} == rendered(), "run `make dashboards`"
