import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from backends.engines.llamacpp import LlamaCpp
from backends.sampler import NO_TOKEN, Candidates, History, run_chain
from backends.sampling import Chain, Sampling

NO_HISTORY = History([], [], [])


def chances(logits, sampling, chain=Chain(), history=NO_HISTORY):  # noqa: B008
    logits = np.atleast_2d(np.array(logits, dtype=float))
    everything = Candidates(
        np.broadcast_to(np.arange(logits.shape[1]), logits.shape), logits, np.ones_like(logits)
    )
    return run_chain(everything, sampling, chain, history).probabilities()


@given(
    seed=st.integers(0, 1000),
    temperature=st.floats(0.2, 2),
    top_k=st.integers(2, 60),
    top_p=st.floats(0.1, 0.99),
    min_p=st.floats(0, 0.3),
    penalty=st.floats(0.8, 1.5),
)
def test_the_chain_agrees_with_transformers_own_processors(seed, temperature, top_k, top_p, min_p, penalty):
    logits, prompt = np.random.default_rng(seed).normal(0, 3, 50), [3, 9, 9, 20]
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(penalty),
            transformers.TemperatureLogitsWarper(temperature),
            transformers.MinPLogitsWarper(min_p),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
        ]
    )
    expected = processors(torch.tensor([prompt]), torch.tensor(logits[None])).softmax(-1).numpy()
    sampling = Sampling(
        temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, repetition_penalty=penalty
    )
    assert chances(logits, sampling, history=History(prompt, [], [])) == pytest.approx(expected, abs=1e-9)


def test_llamacpp_truncates_before_temperature_and_vllm_after():
    logits, sampling = np.log([0.6, 0.3, 0.1]), Sampling(temperature=0.5, top_p=0.7)
    assert chances(logits, sampling)[0] == pytest.approx([1, 0, 0])
    assert chances(logits, sampling, LlamaCpp.dialect.chain)[0] == pytest.approx([0.8, 0.2, 0])


@pytest.mark.parametrize(
    ("window", "penalties"),
    [(None, [[0, 0, 0], [0, 3, 0], [0, 4, 0]]), (2, [[3, 0, 3], [0, 3, 3], [0, 4, 0]])],
)
def test_each_position_is_penalized_by_what_came_before_it_within_the_scope(window, penalties):
    sampling = Sampling(frequency_penalty=1, presence_penalty=2)
    got = chances(np.zeros((3, 3)), sampling, Chain(penalty_window=window), History([0, 2], [1, 1], []))
    assert got == pytest.approx(chances(-np.array(penalties), Sampling()))


def test_end_tokens_are_banned_until_min_tokens():
    got = chances(np.zeros((3, 2)), Sampling(min_tokens=2), history=History([0], [0, 0], [1]))
    assert got[:, 1] == pytest.approx([0, 0, 0.5])


@pytest.mark.parametrize("sampling", [Sampling(temperature=1.4), Sampling(top_k=7), Sampling(top_p=0.9)])
def test_a_bin_of_the_tail_behaves_like_its_tokens(sampling):
    spread = chances([2, 1] + [0] * 20, sampling)[0]
    binned = Candidates(np.array([[0, 1, NO_TOKEN]]), np.array([[2.0, 1, 0]]), np.array([[1.0, 1, 20]]))
    got = run_chain(binned, sampling, Chain(), NO_HISTORY).probabilities()[0]
    assert got == pytest.approx([*spread[:2], spread[2:].sum()])
