"""How much better each hypothesis explains the served tokens than the intended sampler does."""

from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from backends.parameters import DRAW
from backends.request import Json
from backends.sampler import Candidates, Floats
from backends.sampling import (
    LLAMACPP_CHAIN,
    LLAMACPP_DEFAULTS,
    OLLAMA_DEFAULTS,
    SGLANG_CHAIN,
    Chain,
    Sampling,
)
from proxy.compare.case import Case
from proxy.compare.expectation import Expectation, Scored
from proxy.hypotheses import HYPOTHESES, Hypothesis

# Rounding blurs greedy decoding about as much as this temperature would. Anything colder counts as greedy.
SHARP = 0.07
# Every likelihood gets this much of the model's raw distribution, so that no one token can rule one out.
FLOOR = 0.002
UNEVENNESS = 1.5
_UNTRUNCATED = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}
_SWITCHED_OFF: dict[str, Json] = {
    "no_penalties": {"repetition_penalty": 1.0, "frequency_penalty": 0.0, "presence_penalty": 0.0},
    "no_truncation": _UNTRUNCATED,
    "no_bias": {"logit_bias": {}},
}
_BUILT_IN = {"llamacpp": LLAMACPP_DEFAULTS, "ollama": OLLAMA_DEFAULTS}

Rescored = Mapping[Hypothesis, Scored]
"""An answer's scores under the hypotheses that change the model."""


def is_sharp(sampling: Sampling) -> bool:
    return sampling.greedy or sampling.temperature <= SHARP


def untruncated(sampling: Sampling, temperature: float) -> Sampling:
    return replace(sampling, temperature=temperature, **_UNTRUNCATED)


def sharpened(sampling: Sampling) -> Sampling:
    """A sampler that has a likelihood, for one that may be greedy."""
    return untruncated(sampling, SHARP) if is_sharp(sampling) else sampling


def other_chain(chain: Chain) -> Chain:
    return LLAMACPP_CHAIN if chain == Chain() else Chain()


def likeliest_chain(scored: Scored, sampling: Sampling) -> Chain:
    """For a primary of no known dialect, which gets the benefit of the doubt."""
    if not (sampling.penalized or sampling.truncated):
        return Chain()

    def likelihood(chain: Chain) -> float:
        return float(np.log(Expectation(scored, sharpened(sampling), chain).chances + FLOOR**2).sum())

    return max(Chain(), LLAMACPP_CHAIN, SGLANG_CHAIN, key=likelihood)


class Trial:
    """One answer, to be tried under each hypothesis."""

    def __init__(self, scored: Scored, case: Case, rescored: Rescored | None = None) -> None:
        self._scored, self._case, self._rescored = scored, case, rescored or {}
        self._sampling = sharpened(case.sampling)
        self._tried: dict[str, Expectation] = {}
        self._raw = self._expect(untruncated(self._sampling, 1.0))
        self.intended = self._expect(self._sampling)
        self._whole = self._expect(untruncated(self._sampling, self._sampling.temperature))
        self._wide = self._expect(_widened(self._sampling))
        # Rounding moves the edge of a truncation, so tokens just beyond it must not be impossible.
        self._null = np.maximum.reduce(
            [self.intended.chances, 0.2 * self._wide.chances, 0.01 * self._whole.chances]
        )

    def run(self) -> tuple[list[float], list[float]]:
        """Each hypothesis's log likelihood ratio, and the divergence that is left under it."""
        fits, residuals = [], []
        for hypothesis in HYPOTHESES:
            expectation, sharp = self.intended, is_sharp(self._case.sampling)
            if altered := _alter(hypothesis, self._case):
                expectation, sharp = self._expect(sharpened(altered[0]), altered[1]), is_sharp(altered[0])
                chances = None if expectation is self.intended else expectation.chances
            elif hypothesis in self._rescored:
                expectation = Expectation(self._rescored[hypothesis], self._sampling, self._case.chain)
                chances = expectation.chances
            else:
                chances = self._under_model_fault(hypothesis)
            fits.append(0.0 if chances is None else self._log_ratio(chances))
            left = expectation.gaps[expectation.used] if sharp else expectation.excess
            residuals.append(float(left.mean()) if len(left) else 0.0)
        return fits, residuals

    def _under_model_fault(self, hypothesis: Hypothesis) -> Floats | None:
        kind, value, flattening = hypothesis
        if kind == "junk":
            junk: Floats = (1 - value) * self._null + value / self._scored.candidates.counts.sum(axis=1)
            return junk
        if kind in ("rope", "adapter") or is_sharp(self._case.sampling) == (kind == "noise"):
            return None
        if kind == "blur":
            return _flatten(self._raw, value, flattening)
        if kind == "uneven":
            return (
                _flatten(self._raw, value / UNEVENNESS, 0) + _flatten(self._raw, value * UNEVENNESS, 0)
            ) / 2
        if not self._sampling.truncated:
            return _flatten(self.intended, value, flattening)
        # Noise carries tokens over the edge of a truncation, most often those just beyond it.
        weights = np.array([1, 0, 0]) + min(flattening, 1.5) * np.array([-0.55, 0.35, 0.2])
        views = (self.intended, self._wide, self._whole)
        mixed: Floats = weights @ [_flatten(view, value, flattening) for view in views]
        return mixed

    def _log_ratio(self, chances: Floats) -> float:
        floor = FLOOR * self._raw.chances + 1e-9
        return float(np.log((chances + floor) / (self._null + floor))[self.intended.visible].sum())

    def _expect(self, sampling: Sampling, chain: Chain | None = None) -> Expectation:
        chain = chain or self._case.chain
        key = repr((sampling, chain.windows(sampling), chain.steps(sampling)))
        if key not in self._tried:
            self._tried[key] = Expectation(self._scored, sampling, chain)
        return self._tried[key]


def _flatten(view: Expectation, heat: float, flattening: float) -> Floats:
    """The served tokens' chances once the distribution is heated and flattened."""
    ids, counts = view.candidates.ids, view.candidates.counts
    logprobs = Candidates(ids, view.logprobs / heat, counts).logprobs()
    if flattening:
        logprobs = Candidates(ids, logprobs - flattening * np.exp(np.minimum(logprobs, 0)), counts).logprobs()
    chances: Floats = view.kept * np.exp(np.minimum(logprobs[:, -1], 0))
    return chances


def _widened(sampling: Sampling) -> Sampling:
    top_k = sampling.top_k and int(1.25 * sampling.top_k) + 1
    top_p = min(sampling.top_p + 0.06, (1 + sampling.top_p) / 2)
    return replace(sampling, top_k=top_k, top_p=top_p, min_p=0.7 * sampling.min_p)


def _alter(hypothesis: Hypothesis, case: Case) -> tuple[Sampling, Chain] | None:
    """The sampler that a hypothesis stands for, if it is about the sampler."""
    (kind, value, _), sampling, chain = hypothesis, case.sampling, case.chain
    omitted = {name: getattr(Sampling(), name) for name in DRAW if name not in case.request.sent}
    changes: Json
    if kind == "heat":
        changes = {} if is_sharp(sampling) else {"temperature": sampling.temperature * value}
    elif parameter := hypothesis.parameter:
        changes = {parameter: value if parameter != "top_k" else int(value)}
        if parameter == "repetition_penalty" and value != 1:
            window = LLAMACPP_CHAIN.penalty_window if kind.startswith("recent") else None
            chain = replace(chain, penalty_window=window)
    elif kind == "reported":
        return case.parameters.effective, chain
    elif defaults := _BUILT_IN.get(kind):
        changes, chain = {name: defaults.get(name, off) for name, off in omitted.items()}, LLAMACPP_CHAIN
    elif kind == "other_chain":
        changes, chain = {}, other_chain(chain)
    elif kind == "openai":
        changes = dict(omitted)
    elif kind in _SWITCHED_OFF:
        changes = _SWITCHED_OFF[kind]
    else:
        return None
    return replace(sampling, **changes), chain
