"""Real traffic through the proxy to real vLLM, with the figures read back from a real Prometheus."""

import shutil
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from tests.engines import programs
from tests.support import traffic
from tests.support.running import SMOL, until

pytestmark = pytest.mark.engines

ROOT = Path(__file__).parents[2]
BUNDLED = f"transformers:{SMOL}"
REQUESTS = 40


def figures_of(proxy, model=SMOL, key="unused"):
    """Send greedy and sampled requests, half streamed and none with logprobs, and query the result."""
    with programs.prometheus(proxy.admin_url) as query:
        traffic.send(proxy.url, traffic.requests(REQUESTS), model, key, at_once=10)
        reasons = proxy.settled(REQUESTS, 600)
        assert proxy.status()["shadows"]["compared"] == REQUESTS, reasons
        until(lambda: query('sum(driftline_shadows_total{outcome="compared"})') == REQUESTS)

        def ratio(part, whole):
            return query(
                f'sum(driftline_{part}{{decoding="greedy"}}) / sum(driftline_{whole}{{decoding="greedy"}})'
            )

        figures = {
            "identical": ratio("exact_matches_total", "comparisons_total"),
            "top1": ratio("top1_agreed_tokens_total", "top1_checked_tokens_total"),
            "gap": ratio("logprob_gap_sum", "logprob_gap_count"),
            "divergence_gap": ratio("first_divergence_gap_sum", "first_divergence_gap_count"),
            "excess": query("sum(driftline_excess_surprisal_sum) / sum(driftline_excess_surprisal_count)"),
            "streams": query('sum(driftline_time_to_first_token_seconds_count{backend="primary"})'),
        }
    lint = subprocess.run(
        [programs.PROMTOOL, "check", "metrics"],
        input=proxy.admin.get("/metrics").content,
        capture_output=True,
    )
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")
    assert figures["streams"] == REQUESTS / 2
    print(reasons, figures)
    return figures


def assert_healthy(figures):
    assert figures["gap"] < 0.005
    assert figures["top1"] > 0.95
    # Three standard errors, for 20 answers whose standard deviation is 0.2.
    assert abs(figures["excess"]) < 0.14


def test_vllm_in_bfloat16_is_close_to_the_bundled_engine_though_most_texts_differ(vllm, serve):
    figures = figures_of(serve("--primary", vllm, "--reference", BUNDLED))
    assert_healthy(figures)
    assert figures["identical"] < 0.8


def test_vllm_scores_as_a_reference(vllm, serve):
    assert_healthy(figures_of(serve("--primary", vllm, "--reference", vllm)))


def test_llamacpp_generates_as_a_reference_and_parts_from_vllm_only_at_near_ties(vllm, llamacpp, serve):
    figures = figures_of(serve("--primary", vllm, "--reference", f"{llamacpp} concurrency=4"))
    assert figures["gap"] is None
    assert figures["divergence_gap"] < 0.25
    assert figures["top1"] > 0.9


def test_vllm_is_started_as_a_child_and_compared_behind_a_key_and_an_alias(serve):
    flags = " ".join([*programs.VLLM_FLAGS, "--api-key sk-clients --served-model-name alias"])
    proxy = serve("--primary", f"vllm:{SMOL} {flags}", "--reference", BUNDLED, env=programs.VLLM_ENVIRONMENT)
    proxy.wait_until_ready()
    assert_healthy(figures_of(proxy, "alias", "sk-clients"))
    with pytest.raises(openai.AuthenticationError):
        traffic.send(proxy.url, traffic.requests(1), "alias", "sk-wrong")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository that holds the working tree's files."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("proxy", "backends"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        subprocess.run(["git", *arguments, *(["-q"] * (arguments[0] != "add"))], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_outside_the_checkout_does_the_job(origin, source, vllm, serve, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    if origin == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
    url = next(tmp_path.glob("*.whl")).as_uri() if origin == "wheel" else f"git+file://localhost{source}"
    run(sys.executable, "-m", "venv", "venv")
    pip = (tmp_path / "venv/bin/pip", "install", "-c", ROOT / "constraints.txt")
    run(*pip, f"driftline @ {url}")
    assert "torch" not in run(pip[0], "list")
    assert "serve" in run(tmp_path / "venv/bin/driftline", "--help")
    run(*pip, "--no-compile", f"driftline[transformers] @ {url}")
    proxy = serve("--primary", vllm, "--reference", BUNDLED, program=tmp_path / "venv/bin/driftline")
    assert_healthy(figures_of(proxy))
    shutil.rmtree(tmp_path / "venv")
