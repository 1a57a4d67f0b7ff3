"""A cause, with what speaks for it, before it is put into a sentence."""

from dataclasses import dataclass

from proxy.evidence import Cause, Evidence, Readings

ADVICE: dict[Cause, str] = {
    "template": "Give the engine the model's chat template, or accept `template` if the change is intended.",
    "tokenizer": "Have the engine use the model's tokenizer.json as it is, or accept `tokenizer`.",
    "truncation": "Raise the engine's context length, or have it refuse prompts that do not fit.",
    "adapter": "Check that the engine has loaded the adapter, that requests select it, and its scale.",
    "model": "Check the weights, their quantization and the model's config. If intended, accept `model`.",
    "sampling": "Check the engine's sampler flags and whatever rewrites requests on their way to it.",
    "stop": "Check the engine's end tokens, and that `stop` and the length limit reach it.",
    "decoding": "Check the engine's detokenizer and whatever rewrites its answers or streams.",
    "structure": "Check the engine's tool parser and grammar support, and whatever rewrites its streams.",
    "unexplained": "More traffic may tell them apart, and logprobs (`evidence: replay`) will do so sooner.",
}


@dataclass(frozen=True)
class Record:
    """One exchange as a judge remembers it."""

    evidence: Evidence
    readings: Readings
    """Those that counted."""
    compared: bool

    @property
    def was_tried(self) -> bool:
        """Under every hypothesis. A busy worker has the time for a few exchanges only."""
        return bool(self.evidence.draws and self.evidence.draws.fits)


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    claim: str
    """Follows "The primary"."""
    affected: float
    """How many of the records, by estimate."""
    severe: bool
    confirmed: bool = False
    rivals: tuple[Cause, ...] = ()
    advice: str = ""

    @property
    def certainty(self) -> str:
        if self.rivals:
            return f"The cause is one of {', '.join(self.rivals)}"
        return f"The cause, {self.cause}, is {'confirmed' if self.confirmed else 'suspected'}"

    @property
    def next_step(self) -> str:
        return self.advice or ADVICE[self.cause]
