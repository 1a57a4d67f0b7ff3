import math

import numpy as np
import pytest
from msgspec.structs import replace

from backends.answer import Answer, Choice, Token
from backends.sampler import Candidates, History, run_chain
from backends.sampling import Chain, Sampling
from backends.scores import Scores
from proxy.compare.expectation import combine
from proxy.compare.generated import compare_generated
from proxy.compare.logprobs import agreement
from proxy.compare.scored import compare_scored
from proxy.compare.served import Served, served_tokens

GREEDY = Sampling(temperature=0)


def scores_of(logprobs, tokens, known=None):
    ids = np.argsort(-logprobs, axis=1)[:, :known]
    served = logprobs[np.arange(len(tokens)), tokens]
    return Scores(served, np.ones(len(tokens), int), ids, np.take_along_axis(logprobs, ids, axis=1))


def compare(logprobs, served, sampling, known=None, end_ids=()):
    scored = combine(served, scores_of(logprobs, served.tokens, known), end_ids)
    return compare_scored([scored], sampling, Chain(), None)


def entry(piece, logprob, **others):
    return Token(
        piece.encode(), logprob, None, tuple(Token(name.encode(), value) for name, value in others.items())
    )


def test_the_gap_is_the_mean_shortfall_from_the_references_best():
    comparison = compare(np.log([[0.8, 0.2], [0.6, 0.4], [0.5, 0.5]]), Served([0], [0, 1, 1]), GREEDY)
    assert comparison.gap == pytest.approx(math.log(1.5) / 3)
    assert (comparison.top1_agreed, comparison.first_divergence, comparison.exact_match) == (2, 1, False)


def test_a_penalty_that_was_asked_for_is_no_gap():
    logprobs, served = np.log([[0.6, 0.4], [0.6, 0.4]]), Served([0], [0, 1])
    assert compare(logprobs, served, GREEDY).gap > 0
    assert compare(logprobs, served, replace(GREEDY, presence_penalty=1)).gap == 0


def test_an_unseen_end_token_is_taken_to_be_the_likeliest_one():
    served = Served([0], [1], assumed_end=True)
    assert compare(np.log([[0.2, 0.1, 0.7]]), served, GREEDY, end_ids=(1, 2)).gap == 0


@pytest.mark.parametrize("known", [None, 20])
@pytest.mark.parametrize(
    ("asked", "drawn", "low", "high"),
    [
        ({"temperature": 0.7}, {}, -0.05, 0.05),
        ({"top_p": 0.9}, {}, -0.05, 0.05),
        ({"temperature": 1.3, "top_k": 10}, {}, -0.05, 0.05),
        ({"temperature": 0.7}, {"temperature": 0.9}, 0.2, 1),
        ({}, {"top_k": 5}, -1, -0.2),
    ],
)
def test_excess_surprisal_is_zero_for_the_sampler_that_was_asked_for(asked, drawn, low, high, known):
    random = np.random.default_rng(0)
    logits = random.gumbel(0, 1.5, (10_000, 100))  # The mean's standard error is about 0.015.
    everything = Candidates(np.zeros_like(logits, int), logits, np.ones_like(logits))
    chances = run_chain(everything, Sampling(**asked | drawn), Chain(), History([], [], [])).probabilities()
    tokens = (chances.cumsum(axis=1) > random.random((len(logits), 1))).argmax(axis=1).tolist()
    assert (
        low
        < compare(everything.logprobs(), Served([0], tokens), Sampling(**asked), known).excess_surprisal
        < high
    )


def test_kl_is_over_the_tokens_that_both_list_and_the_rest():
    ours = entry("a", math.log(0.5), a=math.log(0.5), b=math.log(0.3), c=math.log(0.1))
    theirs = entry("a", math.log(0.25), b=math.log(0.6), a=math.log(0.25))
    figures = agreement([(ours, theirs)])
    assert figures.kl == pytest.approx(0.5 * math.log(2) + 0.3 * math.log(0.5) + 0.2 * math.log(0.2 / 0.15))
    assert (figures.difference, figures.top1_checked, figures.top1_agreed) == (
        pytest.approx(math.log(2)),
        1,
        0,
    )


@pytest.mark.parametrize(
    ("served", "position", "gap"),
    [("Thecat", 1, 0.1), ("Thedoge", 2, 0.3), ("Thedoe", 1, 0.5), ("Thezzz", 1, 2.9), ("Thedog", None, None)],
)
def test_generated_answers_part_at_a_token_with_the_references_gap_there(served, position, gap):
    tokens = [
        entry("The", -0.1, The=-0.1, A=-3),
        entry("dog", -1.1, dog=-1.1, cat=-1.2, doge=-1.4, d=-1.6, x=-4),
    ]
    reference = Answer([Choice(content="Thedog", tokens=tokens)])
    comparison = compare_generated(Answer([Choice(content=served)]), reference, GREEDY, None)
    assert (comparison.first_divergence, comparison.divergence_gap) == (position, gap and pytest.approx(gap))


@pytest.mark.parametrize(
    ("choice", "sampling", "text"),
    [
        (Choice(content="Hi there", finish_reason="stop"), GREEDY, "Hi there<|im_end|>"),
        (Choice(content="", finish_reason="stop"), GREEDY, "<|im_end|>"),
        (Choice(content="Hi\ufffd", finish_reason="length"), GREEDY, "Hi"),
        (Choice(content="Hi there ", finish_reason="stop"), replace(GREEDY, stop=("you",)), "Hi there"),
    ],
)
def test_only_tokens_that_were_surely_drawn_are_scored(smol_files, choice, sampling, text):
    served = served_tokens([0], choice, sampling, smol_files.vocabulary, smol_files.end_ids)
    assert smol_files.vocabulary.pieces(served.tokens) == text.encode()


def test_logprobs_give_the_split_and_those_of_a_character_in_parts_are_left_out(smol_files):
    vocabulary = smol_files.vocabulary
    entries = [
        entry("H", -1),
        entry("ello", -2),
        entry("", -3),
        entry("", -4),
        entry("😀", -5),
        entry("!", -6),
    ]
    choice = Choice(content="Hello😀!", finish_reason="length", tokens=entries)
    served = served_tokens([0], choice, GREEDY, vocabulary, ())
    assert served.tokens == [token for text in ("H", "ello", "😀", "!") for token in vocabulary.encode(text)]
    assert [token.logprob for token in served.reported if token] == [-1, -2, -6]


def test_a_near_tie_in_how_the_shared_text_was_split_explains_a_later_parting():
    tokens = [entry("\n\n", -0.67, **{"\n\n": -0.67, "\n": -0.74}), entry("1", 0, **{"1": 0, "Go": -11})]
    served, generated = (
        Answer([Choice(content="\n\nFirst")]),
        Answer([Choice(content="\n\n1", tokens=tokens)]),
    )
    assert compare_generated(served, generated, GREEDY, None).divergence_gap == pytest.approx(0.07)
