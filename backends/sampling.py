"""The parameters that decide which tokens an engine draws, under one set of names."""

import itertools
from typing import Annotated, Literal

from msgspec import Meta, Struct

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Offset = Annotated[float, Meta(ge=-1e6, le=1e6)]
Step = Literal["temperature", "min_p", "top_k", "top_p"]

# vLLM treats anything colder as zero.
GREEDY_BELOW = 1e-5


class Sampling(Struct, frozen=True, kw_only=True):
    """Every parameter, spelled out. The defaults are the OpenAI API's, and change nothing."""

    temperature: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    top_p: Share = 1.0
    top_k: Count = 0
    min_p: Share = 0.0
    repetition_penalty: Annotated[float, Meta(gt=0, le=1e6)] = 1.0
    frequency_penalty: Offset = 0.0
    presence_penalty: Offset = 0.0
    logit_bias: dict[Count, Offset] = {}
    max_tokens: Count | None = None
    min_tokens: Count = 0
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[Count, ...] = ()
    ignore_eos: bool = False
    n: Annotated[int, Meta(ge=1, le=128)] = 1
    seed: int | None = None
    use_beam_search: bool = False
    """With `n` beams. The parameters that shape a draw then have no effect."""
    length_penalty: Annotated[float, Meta(ge=-50, le=50)] = 1.0

    @property
    def greedy(self) -> bool:
        """Whether nothing is left to chance."""
        return self.temperature < GREEDY_BELOW or self.top_k == 1 or self.use_beam_search

    @property
    def truncated(self) -> bool:
        return self.top_k > 0 or self.top_p < 1 or self.min_p > 0

    @property
    def counts_tokens(self) -> bool:
        return bool(self.frequency_penalty or self.presence_penalty)

    @property
    def penalized(self) -> bool:
        return self.repetition_penalty != 1 or self.counts_tokens

    @property
    def reorders(self) -> bool:
        """Whether the best token may be another than the model's own."""
        return self.penalized or bool(self.logit_bias or self.min_tokens or self.use_beam_search)


_NEUTRAL = Sampling()
EVERYTHING, THE_ANSWER = 2**31 - 1, -1


class Chain(Struct, frozen=True):
    """How an engine applies the parameters. Bias and penalties always come first. The defaults are vLLM's."""

    order: tuple[Step, ...] = ("temperature", "min_p", "top_k", "top_p")
    penalty_window: Count | None = None
    """All penalties look at this many last tokens, the prompt's included. With no window, repetition
    looks at prompt and answer, and frequency and presence at the answer alone."""
    repeats_prompt: bool = True
    """Otherwise repetition, too, looks at the answer alone."""

    def steps(self, sampling: Sampling) -> tuple[Step, ...]:
        """Those that do anything to this draw."""
        active = (step for step in self.order if getattr(sampling, step) != getattr(_NEUTRAL, step))
        return () if sampling.greedy else tuple(active)

    def windows(self, sampling: Sampling) -> set[int]:
        """How many last tokens each penalty that is in use looks at."""
        whole = (EVERYTHING if self.repeats_prompt else THE_ANSWER, THE_ANSWER)
        windows = whole if self.penalty_window is None else (self.penalty_window,) * 2
        return set(itertools.compress(windows, (sampling.repetition_penalty != 1, sampling.counts_tokens)))


# Here and not with their dialects, because a primary that does not say what it is may behave so too.
LLAMACPP_CHAIN = Chain(order=("top_k", "top_p", "min_p", "temperature"), penalty_window=64)
# top_k and top_p each look at the whole distribution, which is the same as top_p going first.
SGLANG_CHAIN = Chain(order=("temperature", "top_p", "top_k", "min_p"), repeats_prompt=False)
LLAMACPP_DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
OLLAMA_DEFAULTS = {"top_k": 40, "repetition_penalty": 1.1}
