"""Real clients, through the proxy to real vLLM, with only their base URL changed."""

import json
import os
import subprocess
from pathlib import Path

import openai
import pytest

from tests.engines.programs import HOME

pytestmark = pytest.mark.engines

OPENING = "The capital of France is Paris"


def assert_served(proxy, whole, streamed, legacy, response, refusal):
    assert (whole, streamed, legacy, refusal) == (OPENING, OPENING, " three", 404)
    assert response.startswith(OPENING)
    assert proxy.settled(5) == {"scored": 4, "primary_error": 1}


def test_the_official_python_client(rig, vllm):
    proxy = rig.serve(vllm)
    with openai.OpenAI(base_url=proxy.url + "/v1", api_key="unused") as client:
        messages = [{"role": "user", "content": "What is the capital of France?"}]
        shared = {"model": client.models.list().data[0].id, "temperature": 0}
        whole = client.chat.completions.create(messages=messages, max_tokens=6, **shared)
        with client.chat.completions.stream(messages=messages, max_tokens=6, **shared) as stream:
            streamed = "".join(each.delta for each in stream if each.type == "content.delta")
        legacy = client.completions.create(prompt="one, two,", max_tokens=1, **shared)
        response = client.responses.create(input=messages, max_output_tokens=16, **shared)
        with pytest.raises(openai.NotFoundError) as refusal:
            client.chat.completions.create(model="none", messages=messages)
    texts = (whole.choices[0].message.content, streamed, legacy.choices[0].text, response.output_text)
    assert_served(proxy, *texts, refusal.value.status_code)


def test_the_official_node_client(rig, vllm):
    proxy = rig.serve(vllm)
    environment = os.environ | {"OPENAI_BASE_URL": proxy.url + "/v1", "OPENAI_API_KEY": "unused"}
    command = [HOME / "node/bin/node", Path(__file__).with_name("clients.mjs")]
    assert_served(proxy, *json.loads(subprocess.check_output(command, cwd=HOME / "node", env=environment)))


@pytest.mark.slow
def test_guidellm(rig, vllm, tmp_path):
    proxy = rig.serve(vllm)
    arguments = [
        "run",
        f"--backend=kind=openai_http,target={proxy.url}",
        "--profile=kind=concurrent,streams=4",
        "--constraint=kind=max_requests,count=8",
        "--data=kind=synthetic_text,prompt_tokens=32,output_tokens=16",
        "--output=kind=json,path=benchmarks.json",
    ]
    subprocess.run([HOME / "guidellm/bin/guidellm", *arguments], cwd=tmp_path, check=True)
    (benchmark,) = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    totals = benchmark["metrics"]["request_totals"]
    assert (totals["successful"], totals["errored"]) == (8, 0)
    assert sum(proxy.settled(8).values()) >= 8
    assert proxy.status()["shadows"]["compared"] >= 8
    assert not proxy.status()["causes"]
