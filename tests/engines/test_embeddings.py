"""Real embedding models behind the proxy, called with the official client."""

import contextlib

import numpy as np
import openai
import pytest

from tests.support import traffic
from tests.support.openapi import validate
from tests.support.running import Command

pytestmark = pytest.mark.engines

L6, L12 = (f"sentence-transformers/all-MiniLM-{layers}-v2" for layers in ("L6", "L12"))


@pytest.fixture(scope="module")
def l6(tmp_path_factory):
    with contextlib.closing(Command(tmp_path_factory.mktemp("l6"), "engine", L6, "--port", 0)) as engine:
        yield engine


def client_of(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="unused", max_retries=3)


def status_after(proxy, model, count):
    """One input or a batch, as floats or base64."""
    proxy.wait_until_ready()
    prompts = traffic.prompts()
    with client_of(proxy) as client:
        for number in range(count):
            inputs = [next(prompts) for _ in range(20)] if number % 3 == 0 else next(prompts)
            client.embeddings.create(
                model=model, input=inputs, encoding_format=("float", "base64")[number % 2]
            )
    assert proxy.settled(count, 300) == {"embedded": count}
    return proxy.status()


def test_a_model_against_itself_is_ok(l6, serve):
    status = status_after(serve("--primary", f"transformers:{L6}", "--reference", l6.url), L6, 24)
    (pair,) = status["pairs"]
    assert (status["verdict"], [*pair["ruled_out"]], pair["unverified"]) == ("ok", ["cosine_distance"], [])


def test_a_sibling_with_the_same_dimensions_in_its_place_is_drift(l6, serve):
    proxy = serve("--primary", f"transformers:{L12}", "--reference", l6.url)
    status = status_after(proxy, L12, 16)
    assert (status["verdict"], status["causes"]) == ("drift", ["model"])
    assert proxy.metric("drift_share_ratio", severity="severe") == 1
    assert "Embeddings: cosine distance" in proxy.admin.get("/").text
    print(status["pairs"][0]["summary"])


def test_the_bundled_engine_pools_as_the_model_says(l6):
    import torch
    import transformers

    text = "The ferry leaves at nine."
    tokens = transformers.AutoTokenizer.from_pretrained(L6)(text, return_tensors="pt")
    with torch.inference_mode():
        mean = transformers.AutoModel.from_pretrained(L6)(**tokens).last_hidden_state[0].mean(0).numpy()
    with client_of(l6) as client:
        reply = client.embeddings.create(model=L6, input=[text, "word " * 1000])
        short = client.embeddings.create(model=L6, input=text, dimensions=8).data[0].embedding
    assert reply.data[0].embedding == pytest.approx(mean / np.linalg.norm(mean), abs=1e-5)
    assert short == pytest.approx(mean[:8] / np.linalg.norm(mean[:8]), abs=1e-4)
    assert reply.usage.prompt_tokens == tokens.input_ids.numel() + 256


def test_the_reply_is_what_openais_description_says(l6):
    reply = client_of(l6).embeddings.with_raw_response.create(
        model=L6, input=["a", "b"], encoding_format="float"
    )
    validate("CreateEmbeddingResponse", reply.http_response.json())
