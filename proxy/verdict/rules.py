"""For each check: what it tolerates, which cause it points to, and what it makes other checks misread."""

from collections.abc import Mapping
from dataclasses import dataclass

from proxy.evidence import Cause, Check

PROMPT = frozenset({Check.TEMPLATE, Check.TOKENIZER, Check.TRUNCATION, Check.PROMPT_LENGTH})
FORWARD = frozenset({Check.LOGPROBS, Check.GAP, Check.NOISE, Check.SAMPLER})
"""These measure the draw itself. Which stage is behind them is worked out from all of them together."""
MEANS = FORWARD | {Check.COSINE}
"""Their tolerance is a mean over exchanges. That of the others is a share of them."""
NEED_THE_REFERENCE = MEANS | {Check.CORRUPTION, Check.MISSED_END, Check.EARLY_END, Check.VECTORS}
# A model that is off also loops, stops oddly and writes broken bytes.
_SYMPTOMS = frozenset(
    {
        Check.CORRUPTION,
        Check.MISSED_END,
        Check.EARLY_END,
        Check.EMPTY,
        Check.LOOP,
        Check.REPLACEMENT,
        Check.SPECIAL_TOKEN,
        Check.OPENING,
    }
)
_LATER = frozenset(Check) - PROMPT
_GAP = frozenset({Check.GAP})


@dataclass(frozen=True)
class Rule:
    cause: Cause
    tolerance: float
    claim: str
    """What the primary does when it fails the check."""
    masks: frozenset[Check] = frozenset()
    """While it fails, these take evidence only from exchanges that have passed it."""
    certain: bool = False
    """A failure is a fact and no matter of luck, so repeats of it count in full, as confirmed ones do."""

    @property
    def decisive(self) -> bool:
        """A healthy primary never fails it, so where requests are few, one confirmed failure is enough."""
        return self.certain and self.tolerance <= 0.005


RULES: Mapping[Check, Rule] = {
    Check.TEMPLATE: Rule("template", 0.001, "renders another prompt than the model's template", _LATER, True),
    Check.TOKENIZER: Rule("tokenizer", 0.001, "splits prompts otherwise than tokenizer.json", _LATER, True),
    Check.TRUNCATION: Rule("truncation", 0.001, "silently drops part of the prompt", _LATER, True),
    Check.PROMPT_LENGTH: Rule("template", 0.005, "reads another prompt than the model's", _LATER, True),
    # Midway, as ratios go, between the 0.005 that is healthy and the 0.03 that is a fault.
    Check.GAP: Rule("model", 0.012, "picks tokens that the reference would not", _SYMPTOMS),
    Check.LOGPROBS: Rule("model", 0.01, "reports other probabilities than the reference", _SYMPTOMS),
    Check.NOISE: Rule("model", 0.002, "passes over likely tokens too often", _SYMPTOMS),
    Check.SAMPLER: Rule("sampling", 0.1, "draws from another distribution than intended", _SYMPTOMS),
    Check.CORRUPTION: Rule("unexplained", 0.001, "now and then serves tokens that the model cannot produce"),
    Check.PARAMETERS: Rule("sampling", 0.001, "draws with other parameters than intended", _GAP, True),
    Check.STOP_STRING: Rule("stop", 0.005, "runs past a stop that the request set", certain=True),
    Check.LENGTH_LIMIT: Rule("stop", 0.005, "does not keep to max_tokens", certain=True),
    Check.MISSED_END: Rule("stop", 0, "runs past the end of its turn"),
    Check.EARLY_END: Rule("stop", 0.01, "stops where no end token or stop string applies"),
    Check.EMPTY: Rule("stop", 0.1, "gives empty answers"),
    Check.TEXT: Rule("decoding", 0.005, "turns its tokens into the wrong text", NEED_THE_REFERENCE, True),
    Check.SPACES: Rule("decoding", 0.1, "loses the spaces between words", NEED_THE_REFERENCE),
    Check.REPLACEMENT: Rule("decoding", 0.15, "turns characters of several tokens into U+FFFD", certain=True),
    Check.SPECIAL_TOKEN: Rule("decoding", 0.01, "leaks special tokens into the text"),
    Check.TOOL_CALL: Rule("structure", 0.15, "breaks tool calls", certain=True),
    Check.FORCED_CALL: Rule("structure", 0.01, "breaks tool calls that it was to enforce", certain=True),
    Check.FORMAT: Rule("structure", 0.01, "does not keep to the requested JSON format", certain=True),
    Check.LOOP: Rule("unexplained", 0.5, "gets stuck in loops"),
    Check.COSINE: Rule("model", 0.005, "gives embeddings that point elsewhere than the reference's"),
    Check.VECTORS: Rule("model", 0.005, "gives vectors of the wrong form", certain=True),
    Check.EFFECT: Rule("sampling", 0.001, "accepts parameters that have no effect", certain=True),
    Check.REPEATABLE: Rule("model", 0.001, "gives other greedy answers to the same request", certain=True),
    # Rounding parts about 2% of greedy tokens, and so up to a quarter of openings.
    Check.OPENING: Rule("unexplained", 0.35, "opens its greedy answers otherwise than in the snapshot"),
}
