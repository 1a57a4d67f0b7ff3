"""Is the reference fit to judge? Each function gives its problem, or None."""

import numpy as np

from backends.answer import Choice
from backends.sampler import Ints
from backends.scores import Scores

# Half precision on another batch moves a logprob by up to about 0.1.
REPEATABLE_NATS = 0.25
# Any language model copies a sentence that it has just read twice. A blind guess costs about 10 nats.
COPYING_NATS = 1.5
_UNREPEATABLE = "it gives different numbers for the same input"


def scoring_problem(first: Scores, second: Scores, tokens: Ints) -> str | None:
    """From two scorings of the same two repeats of a sentence."""
    if np.abs(first.served - second.served).mean() > REPEATABLE_NATS / 5:
        return _UNREPEATABLE
    if -first.served[len(tokens) // 2 :].mean() > COPYING_NATS:
        return "it cannot predict a sentence that it has just read"
    listed = first.ids == tokens[:, None]
    if np.abs(first.logprobs - first.served[:, None])[listed].max(initial=0) > 1e-3:
        return "its logprobs contradict each other"
    if np.exp(first.logprobs).sum(axis=1).mean() < 0.5 or first.logprobs.max(axis=1).min() > -1e-6:
        return "its logprobs are not the model's own probabilities"
    return None


def generation_problem(one: Choice, other: Choice) -> str | None:
    """From two greedy answers to one simple question."""
    text = one.reasoning + one.content
    if (one.finish_reason != "length" and not text.strip()) or "\ufffd" in text[:-1] or len(set(text)) == 1:
        return "it gives no sane answer to a simple question"
    for ours, theirs in zip(one.tokens, other.tokens, strict=False):
        if ours.alternatives and ours.alternatives[0].logprob - ours.logprob > REPEATABLE_NATS:
            return "it does not pick its own best token when asked to be greedy"
        if abs(ours.logprob - theirs.logprob) > REPEATABLE_NATS:
            return _UNREPEATABLE
        if ours.piece != theirs.piece:
            break
    if len(one.tokens) > 3 and not any(token.logprob for token in one.tokens):
        return "its logprobs come from after the sampler, so they cannot tell a near-tie from a fault"
    return None
