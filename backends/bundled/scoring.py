"""Scoring given tokens: each position's distribution, boiled down to its top and a histogram of the rest."""

from collections.abc import Iterator

import torch

from backends.bundled.network import Network, Reading
from backends.engines.transformers import ScoreReply
from backends.scores import ScoreRequest
from backends.wire import LOWEST_LOGPROB

TOP_K = 64
# The tail is binned by its distance below the last of the top tokens.
TAIL_BINS = 40
BIN_NATS = 0.5


def score_slices(network: Network, ask: ScoreRequest) -> Iterator[ScoreReply]:
    """One forward pass a step, each yielding the scores of the positions that it covered."""
    served = torch.tensor(ask.answer, device=network.device)
    extra = torch.tensor(sorted(set(ask.extra_ids)), dtype=torch.long, device=network.device)
    reading, known, done = Reading(network, default_rope=ask.default_rope), 0, 0
    # The prompt's last token is always read, for the logits that follow it.
    if not ask.default_rope:
        reading.cache, known = network.prefixes.resume(ask.prompt[:-1])
    for logits in reading.feed(ask.prompt[known:] + ask.answer[:-1], wanted=len(ask.answer)):
        tokens = served[done : done + len(logits), None]
        yield _served_only(logits, tokens) if ask.served_only else _summarize(logits, tokens, extra)
        done += len(logits)
    if not ask.default_rope:
        network.prefixes.keep(ask.prompt[:-1], reading.cache)


@torch.inference_mode()
def _served_only(logits: torch.Tensor, served: torch.Tensor) -> ScoreReply:
    logprobs = logits.log_softmax(dim=1).gather(1, served).clamp_(min=LOWEST_LOGPROB)
    ranks = (logits > logits.gather(1, served)).sum(dim=1) + 1
    return ScoreReply(logprobs[:, 0].tolist(), ranks.tolist(), served.tolist(), logprobs.tolist())


@torch.inference_mode()
def _summarize(logits: torch.Tensor, served: torch.Tensor, extra: torch.Tensor) -> ScoreReply:
    normalizers = logits.logsumexp(dim=1, keepdim=True)
    rest = (logits - normalizers).clamp_(min=LOWEST_LOGPROB)
    served_logprobs = rest.gather(1, served)
    ranks = (rest > served_logprobs).sum(dim=1) + 1

    extra_logprobs = rest[:, extra]
    rest[:, extra] = -torch.inf
    top = rest.topk(min(TOP_K, rest.shape[1] - len(extra)))
    rest.scatter_(1, top.indices, -torch.inf)
    counts, logprobs = _histogram(rest, ceiling=top.values[:, -1:])
    return ScoreReply(
        served=served_logprobs[:, 0].tolist(),
        ranks=ranks.tolist(),
        ids=torch.cat([top.indices, extra.expand(len(rest), -1)], dim=1).tolist(),
        logprobs=torch.cat([top.values, extra_logprobs], dim=1).tolist(),
        tail_counts=counts.tolist(),
        tail_logprobs=logprobs.tolist(),
        log_normalizers=normalizers[:, 0].tolist(),
    )


def _histogram(tail: torch.Tensor, ceiling: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """How many tokens fall in each bin, and the log of their mean probability. Overwrites `tail`."""
    below = tail.sub_(ceiling)
    bins = (below / -BIN_NATS).clamp_(max=TAIL_BINS - 1).long()
    empty = tail.new_zeros(len(tail), TAIL_BINS)
    counts = empty.scatter_add(1, bins, below.isfinite().float())
    mass = empty.scatter_add(1, bins, below.exp_())
    return counts, ((mass / counts.clamp(min=1)).log() + ceiling).clamp(min=LOWEST_LOGPROB)
