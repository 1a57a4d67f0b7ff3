"""Tokens with the model's own logprobs, before any sampler, as vLLM and llama.cpp report them."""

from collections.abc import Iterable

import torch

from backends.answer import Token
from backends.model.vocabulary import Vocabulary
from backends.wire import LOWEST_LOGPROB


def describe(
    ids: Iterable[int], logits: torch.Tensor, alternatives: int, vocabulary: Vocabulary
) -> list[Token]:
    """`logits` are those of one position."""
    logprobs = logits.log_softmax(dim=0).clamp(min=LOWEST_LOGPROB)
    top = logprobs.topk(alternatives)
    pairs = zip(top.indices.tolist(), top.values.tolist(), strict=True)
    others = tuple(Token(vocabulary.piece(token), logprob, token) for token, logprob in pairs)
    return [Token(vocabulary.piece(token), logprobs[token].item(), token, others) for token in ids]
