import re
from pathlib import Path

import pytest

from backends.spec import Child, Remote, parse_spec
from proxy.config.sources import ignored_variables, load_settings
from proxy.errors import StartError

CLEAN = "primary: http://a:8000\nreferences:\n  - spec: http://b/v1\n    sample: 0.5\nport: 1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, flags=None, environment=None):
        (tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings({"config": tmp_path / "c.yaml"} | (flags or {}), environment or {})

    return load


@pytest.mark.parametrize(
    ("spec", "target"),
    [
        ("http://h:1", Remote("http://h:1")),
        ("https://h/api/v1/", Remote("https://h/api")),
        ("llama.cpp=http://[::1]:2/v1", Remote("http://[::1]:2", "llamacpp")),
        ("transformers:org/model", Child("transformers", "org/model")),
        ("vllm:/models/a=b", Child("vllm", "/models/a=b")),
    ],
)
def test_each_form_of_spec_is_understood(spec, target):
    assert parse_spec(spec) == target


def test_flags_beat_variables_which_beat_the_file(load):
    variables = {"DRIFTLINE_PORT": "2", "DRIFTLINE_REFERENCE": "http://x;http://y"}
    assert load(CLEAN).port == 1
    assert load(CLEAN, {"port": None, "references": []}, variables).port == 2
    assert load(CLEAN, {"port": 3}, variables).port == 3
    assert [reference.name for _, reference in load(CLEAN, {}, variables).pairs()] == ["x", "y"]


def test_settings_and_engine_arguments_follow_a_spec(load):
    specs = ["vllm:m device=cuda:1 sample=0.1 --max-model-len 2048", "vllm:m"]
    first, second = load(CLEAN, {"references": specs}).routes["default"].references
    assert (first.device, first.sample, first.args) == ("cuda:1", 0.1, ["--max-model-len", "2048"])
    assert (first.name, second.name, second.device) == ("vllm", "vllm-2", "cpu")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n# note\n\n" + CLEAN.replace("0.5", '"0.5"  ').rstrip(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "sampel: 1", "sampel: unknown setting; did you mean sample?"),
        (CLEAN + "port: 2", "line 6: port is given twice"),
        (CLEAN + "\tport: 2", "line 6: "),
        (CLEAN + "deadline: 2", "deadline: this setting does not belong here"),
        (CLEAN + "defaults: {temprature: 1}", "defaults: temprature is not a sampling parameter"),
        (CLEAN + "defaults: {top_p: 2}", "top_p"),
        (CLEAN + "model: /no/such/folder", "model: /no/such/folder is neither a folder"),
        ("- a list", "expected settings"),
        ("routes: {m: {references: []}}", "routes.m.primary: missing"),
        ("routes: {m: {primary: 'http://a'}}\nreferences: ['http://b']", "references: has no primary"),
        ("primary: lmql:a/b python=sh", "lmql only chooses among endings"),
        ("primary: neural-speed:a/b", "python=PATH"),
        ("{primary: 'http://a', role: relay}", "queue: missing"),
        ("{role: worker, queue: 'localhost:6379'}", "queue: expected redis://"),
        ("primary: tpu=http://a", "unknown engine 'tpu'"),
        ("primary: http://a:port", "primary: "),
        ("primary: http://user:pass@a", "no credentials"),
        ("primary: http://a key_env=UNSET_VARIABLE", "UNSET_VARIABLE holds no key"),
        ("primary: http://a key_env=sk-123", "not the key itself"),
        ("primary: http://a --dtype half", "only for a child"),
        (f"primary: http://a ca_bundle={__file__}", "no readable PEM certificate"),
    ],
)
def test_a_wrong_setting_is_named(load, text, message):
    with pytest.raises(StartError, match=re.escape(message)):
        load(text)


def test_a_misspelt_variable_stops_the_start_and_a_foreign_one_does_not(load):
    with pytest.raises(StartError, match="DRIFTLINE_SAMPEL: unknown setting; did you mean DRIFTLINE_SAMPLE"):
        load(CLEAN, {}, {"DRIFTLINE_SAMPEL": "1"})
    foreign = {
        "DRIFTLINE_SERVICE_HOST": "h",
        "DRIFTLINE_SERVICE_PORT": "1",
        "DRIFTLINE_PORT_80_TCP": "tcp://h",
    }
    assert ignored_variables(foreign, load(CLEAN, {}, foreign)) == sorted(foreign)


def test_the_example_file_loads(monkeypatch):
    monkeypatch.setenv("REFERENCE_KEY", "key")
    example = Path(__file__).parents[2] / "deploy" / "driftline.yaml"
    assert len(load_settings({"config": example}, {}).routes) == 2
