"""`driftline explain` on the bundled engine. tests/engines/test_troubleshooting.py has it on others."""

import contextlib
import subprocess
import sys

import pytest

from tests.support.running import SMOL
from tests.support.shim import Shim

GREEDY = ("Tell me about tides.", "--set", "temperature=0", "--set", "max_tokens=24")


@pytest.fixture
def altered(smol, stack):
    return lambda edit: stack.enter_context(contextlib.closing(Shim(smol.url, edit))).url + f" model={SMOL}"


@pytest.mark.engines
def test_every_stage_is_shown_in_order(driftline, smol):
    done = driftline("explain", *GREEDY, "--primary", smol.url, "--reference", smol.url)
    stages = [
        "Parameters",
        "Prompt",
        "Token ids",
        "Answer",
        "First divergence",
        "Stop",
        "Each on its own defaults",
    ]
    assert [line for line in done.out.splitlines() if line[:1].isupper()] == [*stages, "Conclusion  ok"]
    assert "the same answer, token for token" in done.out
    assert done.status == 0


@pytest.mark.engines
def test_a_hidden_penalty_is_told_from_other_weights_and_its_script_runs_alone(
    driftline, smol, altered, tmp_path
):
    primary = altered(lambda body: body.update(repetition_penalty=1.3))
    done = driftline(
        "explain", *GREEDY, "--primary", primary, "--reference", smol.url, "--json", "--repro", "r.py"
    )
    assert done.result == (1, "drift", ["sampling"])
    assert "repetition_penalty is about 1.3, not 1" in done.json["summary"]
    parting = done.json["findings"][0]["parting"]
    assert parting["primary"][0]["text"] == parting["reference"][0]["text"] != parting["served"]

    script = (tmp_path / "r.py").read_text()
    assert not any(name in script for name in ("import proxy", "from proxy", "backends"))
    shown = subprocess.run(
        [sys.executable, tmp_path / "r.py"], capture_output=True, text=True, check=True
    ).stdout
    assert f"{parting['position']}: {parting['served']!r} is {parting['gap']:.2f} nats behind" in shown


@pytest.mark.engines
def test_another_prompt_is_shown_where_it_parts(driftline, smol, altered):
    primary = altered(lambda body: body["messages"].insert(0, {"role": "system", "content": "Be brief."}))
    done = driftline("explain", *GREEDY, "--primary", f"vllm={primary}", "--reference", smol.url, "--json")
    assert done.result == (1, "drift", ["template"])
    spans = done.json["findings"][0]["primary_prompt"]
    assert "".join(span["text"] for span in spans if span.get("differs")) == "Be brief."


@pytest.mark.engines
def test_what_cannot_be_compared_says_why(driftline, smol, altered):
    primary = altered(lambda body: body.pop("mirostat", None))
    done = driftline(
        "explain", *GREEDY, "--set", "mirostat=2", "--primary", primary, "--reference", smol.url, "--json"
    )
    assert done.result == (3, "inconclusive", [])
    assert done.json["summary"].startswith("Not comparable, because `mirostat`")
