"""Did the primary read the prompt that the model's own files make of the request?"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from rapidfuzz.distance import Postfix, Prefix

from backends.model.files import ModelFiles
from backends.request import Request
from proxy.evidence import PASSED, SHORTEST_CONTEXT, Check, Reading, Readings

SEEN = (Check.TEMPLATE, Check.TOKENIZER, Check.TRUNCATION)
EXCERPT_CHARACTERS = 40
_INSTRUCTIONS = ("system", "developer")
_DATE = re.compile(
    r"\d+|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*"
)


@dataclass(frozen=True)
class Prompt:
    """The model's prompt for a request, to hold the primary's against."""

    request: Request
    files: ModelFiles
    tokens: list[int]
    context: int | None
    """The primary's."""
    quoting: bool = False

    def check(self, shown: list[int] | None, counted: int | None) -> Readings:
        """`shown` is the primary's prompt and `counted` its length, each where the primary gave it."""
        readings: Readings = {}
        if shown is not None:
            readings = dict.fromkeys(SEEN, PASSED) | self.compare(shown)
        read = len(self.tokens if shown is None else shown)
        if self.context and read > self.context and (counted or 0) < read:
            detail = f"it answered a prompt of {read} tokens from a context of {self.context}"
            return readings | {Check.TRUNCATION: Reading(1, detail, confirmed=counted is not None)}
        if self.context:
            readings.setdefault(Check.TRUNCATION, PASSED)
        if counted:
            detail = f"it counts {counted} tokens in a prompt of {read}" if counted != read else ""
            readings[Check.PROMPT_LENGTH] = Reading(counted != read, detail, lengths=(read, counted))
        return readings

    def compare(self, theirs: list[int]) -> Readings:
        """The one stage at which another prompt differs from this, if any does."""
        if theirs == self.tokens:
            return {}
        our_text, their_text = self._text(self.tokens), self._text(theirs)
        if our_text == their_text:
            return {Check.TOKENIZER: Reading(1, self._where(theirs), confirmed=True)}
        dated = any(template.tells_the_date for template in self.files.templates.values())
        if dated and _DATE.sub("#", our_text) == _DATE.sub("#", their_text):
            return {}  # The two are in different time zones, or midnight came between them.
        if self._is_cut(theirs, our_text, their_text):
            return {Check.TRUNCATION: Reading(1, self._where(theirs), confirmed=True)}
        frames = zip_longest(self._frame(our_text), self._frame(their_text))
        differing = {repr(pair) for pair in frames if pair[0] != pair[1]}
        signatures = sorted(hashlib.sha256(pair.encode()).hexdigest()[:16] for pair in differing)
        return {Check.TEMPLATE: Reading(1, self._where(theirs), True, signatures=tuple(signatures[:16]))}

    def guesses(self, counted: int) -> Iterator[list[int]]:
        """Prompts of the counted length that common faults would make of this one."""
        tokens, missing = self.tokens, len(self.tokens) - counted
        if -2 <= missing < 0:
            yield tokens[:1] * -missing + tokens
            yield tokens + self.files.vocabulary.encode_continuation(b"\n")[:1] * -missing
        elif missing > 0:
            yield tokens[:counted]
            yield tokens[missing:]
            if counted > SHORTEST_CONTEXT:
                yield tokens[:4] + tokens[4 + missing :]  # llama.cpp's context shift keeps the first few.
                closing = len(self.files.vocabulary.encode(self._frame(self._text(tokens))[-1]))
                if 0 < closing < counted:
                    yield tokens[: counted - closing] + tokens[-closing:]

    def _is_cut(self, theirs: list[int], our_text: str, their_text: str) -> bool:
        too_long = len(self.tokens) > self.context if self.context else len(theirs) >= SHORTEST_CONTEXT
        said = [text.strip() for role, text in self.request.texts if role not in _INSTRUCTIONS]
        lost = too_long and any(text in our_text and text not in their_text for text in said)
        return lost and len(theirs) < len(self.tokens)

    def _frame(self, prompt: str) -> list[str]:
        """What the template wrote around the messages."""
        parts, offset = [], 0
        for _, text in self.request.texts:
            if (said := text.strip()) and (start := prompt.find(said, offset)) >= 0:
                parts.append(prompt[offset:start])
                offset = start + len(said)
        return [*parts, prompt[offset:]]

    def _where(self, theirs: list[int]) -> str:
        ours = self.tokens
        start = Prefix.similarity(ours, theirs)
        same_end = Postfix.similarity(ours[start:], theirs[start:])
        our_part, their_part = (tokens[start : len(tokens) - same_end] for tokens in (ours, theirs))
        place = self._place(len(self._text(ours[:start])))
        where = (
            f"the prompts part after token {start} of {len(ours)}, {place}, "
            f"where the model has {_tokens(len(our_part))} and the primary {len(their_part)}"
        )
        return where + f" ({self._excerpt(our_part)} against {self._excerpt(their_part)})" * self.quoting

    def _place(self, offset: int) -> str:
        prompt, end = self._text(self.tokens), 0
        for number, (role, text) in enumerate(self.request.texts, 1):
            if (start := prompt.find(text.strip(), end)) >= 0:
                end = start + len(text.strip())
                if offset < end:
                    name = "the text" if role == "prompt" else f"message {number}"
                    return f"{'before' if offset < start else 'inside'} {name}"
        return "after the last message"

    def _excerpt(self, tokens: list[int]) -> str:
        return repr(
            "|".join(self._text([token]) for token in tokens[:EXCERPT_CHARACTERS])[:EXCERPT_CHARACTERS]
        )

    def _text(self, tokens: list[int]) -> str:
        return self.files.vocabulary.pieces(tokens).decode(errors="replace")


def _tokens(count: int) -> str:
    return f"{count} token" + "s" * (count != 1)
