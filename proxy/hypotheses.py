"""The faults that every scored answer is tried under. Nearly all reuse its one forward pass."""

from typing import NamedTuple


class Hypothesis(NamedTuple):
    kind: str
    value: float = 0
    flattening: float = 0
    """Noise in the logits takes from each token in proportion to its probability p: exp(-flattening * p)."""

    @property
    def parameter(self) -> str | None:
        """The one sampling parameter that it changes."""
        return _CHANGES.get(self.kind, self.kind if self.kind in _VALUES else None)

    @property
    def meaning(self) -> str:
        return _MEANINGS[self.kind]


_CHANGES = {"heat": "temperature", "recent_repetition_penalty": "repetition_penalty"}
_REPETITION = (1.0, 1.02, 1.05, 1.075, 1.1, 1.15, 1.2, 1.3, 1.5)
_VALUES = {
    "heat": (0.3, 0.45, 0.6, 0.72, 0.82, 0.91, 1.06, 1.13, 1.22, 1.32, 1.45, 1.65, 2, 2.6, 3.5),
    "temperature": (0, 0.6, 0.7, 0.8, 1, 1.3),
    "top_k": (0, 3, 5, 10, 20, 40, 64),
    "top_p": (1, 0.95, 0.9, 0.8, 0.7, 0.5),
    "min_p": (0, 0.02, 0.05, 0.1, 0.2),
    "repetition_penalty": _REPETITION,
    "recent_repetition_penalty": _REPETITION[1:],
    "frequency_penalty": (0, 0.1, 0.2, 0.35, 0.5, 0.75, 1, 1.5),
    "presence_penalty": (0, 0.25, 0.5, 0.75, 1, 1.5, 2),
}
_MEANINGS = {
    "reported": "it uses the defaults that it reports",
    "llamacpp": "omitted parameters get llama.cpp's built-in defaults",
    "ollama": "omitted parameters get Ollama's built-in defaults",
    "openai": "omitted parameters get the API's defaults, not the model's",
    "no_penalties": "the requested penalties have no effect",
    "no_truncation": "top_k, top_p and min_p have no effect",
    "no_bias": "logit_bias has no effect",
    "other_chain": "it applies the parameters in another order, or its penalties to other tokens",
}

_SAMPLERS = [Hypothesis(kind, value) for kind, values in _VALUES.items() for value in values]
_SAMPLERS += map(Hypothesis, _MEANINGS)
# Under sampling, noise heats a little and flattens much. A sampler that is too hot does not flatten.
_NOISES = [
    Hypothesis("noise", heat, flattening)
    for heat, flattenings in {
        1: (0.2, 0.4, 0.8, 1.4), 1.05: (0.4, 0.8, 1.2), 1.12: (0.7, 1.1), 1.2: (0.9, 1.4), 1.35: (1.4,),
        1.6: (2,), 2: (3,),
    }.items()
    for flattening in flattenings
]  # fmt: skip
# Under greedy decoding, it acts much like a temperature: the same at every position, or uneven.
_BLURS = [Hypothesis("blur", width) for width in (0.13, 0.17, 0.22, 0.28, 0.35, 0.42, 0.5)]
_BLURS += [
    Hypothesis("blur", *pair) for pair in ((0.4, 1), (0.5, 1), (0.62, 1.2), (0.78, 1.5), (1, 2), (1.3, 2.5))
]
_BLURS += [Hypothesis("uneven", width) for width in (0.15, 0.22, 0.3, 0.4, 0.55, 0.8, 1.2)]

_STRENGTHS = [Hypothesis("adapter", strength) for strength in (0, 0.25, 0.5, 0.75, 2)]

HYPOTHESES = (*_SAMPLERS, *_NOISES, *_BLURS, Hypothesis("junk", 0.1), Hypothesis("rope"), *_STRENGTHS)
SAMPLERS = slice(0, len(_SAMPLERS))
NOISES = slice(SAMPLERS.stop, SAMPLERS.stop + len(_NOISES))
BLURS = slice(NOISES.stop, NOISES.stop + len(_BLURS))
JUNK = BLURS.stop
ROPE = JUNK + 1
"""This and each strength of an adapter need a forward pass of their own, so few answers are tried so."""
STRENGTHS = slice(ROPE + 1, len(HYPOTHESES))
