"""The official client's Responses calls, through the proxy to real engines."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support import traffic
from tests.support.running import SMOL

pytestmark = pytest.mark.engines


def status_after(proxy, count, **fields):
    """Greedy calls of several shapes, half of them streamed."""
    shapes = [
        lambda text: {"input": text},
        lambda text: {"input": text, "instructions": "Answer in one sentence."},
        lambda text: {"input": [{"role": "user", "content": [{"type": "input_text", "text": text}]}]},
    ]
    with openai.OpenAI(base_url=proxy.url + "/v1", api_key="unused", max_retries=0) as client:

        def ask(number, text):
            options = shapes[number % len(shapes)](text) | {"temperature": 0, "stream": number % 2 == 0}
            return list(client.responses.create(model=SMOL, max_output_tokens=48, **options, **fields))

        with ThreadPoolExecutor(12) as pool:
            list(pool.map(ask, range(count), traffic.prompts(3)))
    assert proxy.settled(count, 600) == {"scored": count}
    return proxy.status()


@pytest.mark.parametrize("engine", ["vllm", pytest.param("llama", marks=pytest.mark.slow)])
def test_a_healthy_engine_is_ok(rig, engine):
    status = status_after(rig.serve(getattr(rig, engine)()), 36)
    assert status["verdict"] == "ok", status


@pytest.mark.slow
def test_logprobs_are_read_where_the_client_asks_for_them(rig):
    proxy = rig.serve(rig.vllm())
    status = status_after(proxy, 12, include=["message.output_text.logprobs"], top_logprobs=5)
    assert not status["causes"]
    assert all(0 < each["logprob_difference"] < 0.1 for each in proxy.comparisons(12))


def test_a_hidden_penalty_is_caught(rig):
    primary = rig.shim(rig.vllm(), lambda body: body.update(repetition_penalty=1.1))
    assert status_after(rig.serve(primary), 18)["causes"] == ["sampling"]
