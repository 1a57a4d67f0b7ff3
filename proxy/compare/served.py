"""Which tokens the primary served: from its ids, else from its logprobs, else by encoding its text again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from backends.answer import Choice, Token
from backends.model.vocabulary import Vocabulary
from backends.sampling import Sampling


@dataclass(frozen=True)
class Served:
    prompt: list[int]
    tokens: list[int]
    reported: Sequence[Token | None] = ()
    """The primary's logprobs for the first tokens, where it gave some that belong to just that token."""
    exact: bool = False
    """The tokens are the primary's own ids."""
    assumed_end: bool = False
    """The last token stands for whichever end token the primary drew and did not show."""
    trimmed: bool = False
    """The answer went on past these tokens, and may have ended just after them."""
    verbatim: Sequence[tuple[int, int]] = ()
    """Of a text that was rebuilt from parsed fields: the ranges of its bytes that are the primary's own."""

    def first(self, count: int) -> "Served":
        if count >= len(self.tokens):
            return self
        tokens, reported = self.tokens[:count], self.reported[:count]
        return replace(self, tokens=tokens, reported=reported, assumed_end=False, trimmed=True)


def served_tokens(
    prompt: list[int], choice: Choice, sampling: Sampling, vocabulary: Vocabulary, end_ids: Sequence[int]
) -> Served:
    if choice.token_ids:
        aligned = len(choice.tokens) == len(choice.token_ids)
        return Served(prompt, choice.token_ids, choice.tokens if aligned else (), exact=True)

    # U+FFFD stands for bytes that are lost, and so for tokens that cannot be known.
    text, broken, _ = choice.content.partition("\ufffd")
    tokens, reported = _split(text.encode(), choice.tokens, vocabulary)
    if broken:
        # The last token may have run on into those bytes, as a space does.
        kept = len(tokens) - text.endswith(" ")
        return Served(prompt, tokens[:kept], reported[:kept], trimmed=True)
    if choice.finish_reason == "length":
        return Served(prompt, tokens, reported)
    if choice.finish_reason != "stop" or choice.tool_calls or sampling.stop or sampling.stop_token_ids:
        # The text was trimmed at a stop string or a tool call, perhaps in the middle of a token.
        return Served(prompt, tokens[:-1], reported[: len(tokens) - 1], trimmed=True)
    return Served(prompt, tokens + list(end_ids[:1]), reported, assumed_end=bool(end_ids))


def _split(
    text: bytes, entries: Sequence[Token], vocabulary: Vocabulary
) -> tuple[list[int], list[Token | None]]:
    tokens: list[int] = []
    reported: list[Token | None] = []
    offset, inside_character = 0, False
    for entry in entries:
        if not text.startswith(entry.piece, offset):
            break
        # For a character of several tokens, vLLM gives empty entries and then the whole character, and
        # llama.cpp gives one entry, with the whole character's bytes and the last token's id.
        token = None if inside_character else vocabulary.id_of(entry.piece)
        if token is not None and entry.id in (None, token):
            tokens.append(token)
            reported.append(entry)
        else:
            tokens += vocabulary.encode_continuation(entry.piece)
            reported += [None] * (len(tokens) - len(reported))
        offset += len(entry.piece)
        inside_character = not entry.piece
    return tokens + vocabulary.encode_continuation(text[offset:]), reported
