"""Each position's distribution, boiled down to its top and a histogram of the rest."""

from collections.abc import Sequence

import torch

from backends.scores import ScoreRequest, Scores
from backends.wire import LOWEST_LOGPROB

TOP_K = 64
# The tail is binned by its distance below the last of the top tokens.
TAIL_BINS = 40
BIN_NATS = 0.5
# On a CPU, so many logits at a time stay in its cache through all the passes over them.
CACHED_LOGITS = 500_000


@torch.inference_mode()
def summarize(logits: torch.Tensor, served: Sequence[int], ask: ScoreRequest) -> Scores:
    tokens = torch.tensor(served, device=logits.device)[:, None]
    extra = torch.tensor(sorted(set(ask.extra_ids)), dtype=torch.long, device=logits.device)
    rows = max(CACHED_LOGITS // logits.shape[1], 2) if logits.is_cpu else len(logits)
    blocks = [
        _served_only(*block) if ask.served_only else _in_full(*block, extra)
        for block in zip(logits.split(rows), tokens.split(rows), strict=True)
    ]
    return Scores(*(torch.cat(column).cpu().numpy() for column in zip(*blocks, strict=True)))


def _served_only(logits: torch.Tensor, served: torch.Tensor) -> list[torch.Tensor]:
    logprobs = logits.log_softmax(dim=1).gather(1, served).clamp_(min=LOWEST_LOGPROB)
    ranks = (logits > logits.gather(1, served)).sum(dim=1) + 1
    return [logprobs[:, 0], ranks, served, logprobs]


def _in_full(logits: torch.Tensor, served: torch.Tensor, extra: torch.Tensor) -> list[torch.Tensor]:
    rest = logits.log_softmax(dim=1).clamp_(min=LOWEST_LOGPROB)
    served_logprobs, extra_logprobs = rest.gather(1, served), rest[:, extra]
    rest[:, extra] = -torch.inf
    top = rest.topk(min(TOP_K, rest.shape[1] - len(extra)))
    rest.scatter_(1, top.indices, -torch.inf)
    ids = torch.cat([top.indices, extra.expand(len(rest), -1)], dim=1)
    logprobs, ceiling = torch.cat([top.values, extra_logprobs], dim=1), top.values[:, -1:]

    ranks = (logprobs > served_logprobs).sum(dim=1) + 1
    if (served_logprobs < ceiling).any():
        ranks += (rest > served_logprobs).sum(dim=1)
    normalizers = logits.gather(1, top.indices[:, :1]) - top.values[:, :1]
    tail = _histogram(rest, ceiling, left_out=ids.shape[1])
    return [served_logprobs[:, 0], ranks, ids, logprobs, *tail, normalizers[:, 0]]


def _histogram(tail: torch.Tensor, ceiling: torch.Tensor, left_out: int) -> tuple[torch.Tensor, torch.Tensor]:
    """How many tokens fall in each bin, and the log of their mean probability. Overwrites `tail`."""
    below = tail.sub_(ceiling)
    bins = (below / -BIN_NATS).clamp_(max=TAIL_BINS - 1).long()
    empty = tail.new_zeros(len(tail), TAIL_BINS)
    counts = empty.scatter_add(1, bins, tail.new_ones(1).expand_as(bins))
    counts[:, -1] -= left_out
    mass = empty.scatter_add(1, bins, below.exp_())
    return counts, ((mass / counts.clamp(min=1)).log() + ceiling).clamp(min=LOWEST_LOGPROB)
