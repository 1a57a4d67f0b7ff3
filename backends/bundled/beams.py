"""Beam search, as vLLM does it: on the model's own logprobs, with no sampler and no penalties."""

from collections.abc import Collection, Generator
from dataclasses import dataclass

import torch

from backends.answer import Token
from backends.bundled.network import Reading
from backends.bundled.tokens import describe
from backends.model.vocabulary import Vocabulary
from backends.sampling import Sampling

MAX_WIDTH = 10


@dataclass(frozen=True)
class Beam:
    tokens: tuple[Token, ...] = ()
    logprob: float = 0.0
    ended: bool = False
    """Its last token is an end token."""
    row: int = 0
    """Of the cache that it goes on from."""


def search(
    reading: Reading,
    vocabulary: Vocabulary,
    prompt: list[int],
    limit: int,
    sampling: Sampling,
    end_ids: Collection[int],
    alternatives: int,
) -> Generator[None, None, list[Beam]]:
    """Yields after each forward pass, and returns the `n` best beams."""
    width = sampling.n
    for logits in reading.feed(prompt, wanted=1):  # noqa: B007  (only the last pass has any)
        yield None
    live: list[Beam] = [Beam()]
    ended: list[Beam] = []
    for length in range(limit):
        if length:
            logits = reading.branch([beam.row for beam in live], [beam.tokens[-1].id or 0 for beam in live])
            yield None
        best = torch.topk(logits, min(2 * width, logits.shape[1])).indices.tolist()
        grown = []
        for row, beam in enumerate(live):
            for token in describe(best[row], logits[row], alternatives, vocabulary):
                grown.append(
                    Beam((*beam.tokens, token), beam.logprob + token.logprob, token.id in end_ids, row)
                )
        ended += (beam for beam in grown if beam.ended)
        live = sorted((beam for beam in grown if not beam.ended), key=lambda beam: -beam.logprob)[:width]
        if not live:
            break

    def score(beam: Beam) -> float:
        # vLLM counts the prompt in the length.
        return float(beam.logprob / (len(prompt) + len(beam.tokens) - beam.ended) ** sampling.length_penalty)

    return sorted(ended + live, key=score, reverse=True)[:width]
