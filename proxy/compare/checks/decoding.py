"""Did the right tokens become the right text?"""

import re
from itertools import pairwise

from backends.answer import Choice
from backends.model.vocabulary import Vocabulary
from proxy.compare.case import Case
from proxy.evidence import PASSED, Reading

REPLACEMENT_CHARACTER = "\ufffd"
# Any hotter, and healthy models draw bytes that make no character.
HOTTEST_FOR_CHARACTERS = 1.2
# Without a reference, this many words run together are taken for a fault.
JOINS_TO_SUSPECT = 8
_MARKED_TOKEN = re.compile(r"<\|\w{1,40}\|>")


def text(case: Case, choice: Choice) -> Reading | None:
    """The text against the ids or logprobs that came with it."""
    if not case.files or choice.reasoning or choice.tool_calls or case.request.constrained:
        return None
    vocabulary = case.files.vocabulary
    # Engines write parts of characters, and some all tokens, in notations of their own.
    pieces = [entry.piece for entry in choice.tokens if entry.piece.isascii()]
    known = choice.token_ids or [token for piece in pieces if (token := vocabulary.id_of(piece)) is not None]
    if not known or (not choice.token_ids and len(known) < len(choice.tokens)):
        return None
    spelled = _ascii(vocabulary.pieces(token for token in known if token not in vocabulary.special_ids))
    served = _ascii(choice.content.encode())
    # Stop strings trim one or the other. Characters of several tokens are `replacement`'s concern.
    if spelled.startswith(served) or served.startswith(spelled) or not choice.content.isascii():
        return PASSED
    return Reading(1, "the text is not what its own tokens spell", confirmed=True)


def replacement(case: Case, choice: Choice) -> Reading | None:
    """Decoding token by token turns every character of several tokens into as many U+FFFD."""
    if case.sampling.temperature > HOTTEST_FOR_CHARACTERS or _quotes(case, REPLACEMENT_CHARACTER):
        return None
    content = choice.content
    if content.isascii():
        return None
    if choice.finish_reason == "length":
        content = content.rstrip(REPLACEMENT_CHARACTER)
    vocabulary = case.files.vocabulary if case.files else None
    if any(_takes_several_tokens(character, vocabulary) for character in set(content)):
        return PASSED
    drawn = b"".join(entry.piece for entry in choice.tokens)
    if choice.token_ids and vocabulary:
        drawn = vocabulary.pieces(choice.token_ids)
    spelled = drawn.decode(errors="replace")
    if 2 * REPLACEMENT_CHARACTER not in content or (
        choice.token_ids and 2 * REPLACEMENT_CHARACTER in spelled
    ):
        return None  # The model itself may draw bytes that make no character.
    return Reading(1, confirmed=not spelled.isascii() and REPLACEMENT_CHARACTER not in spelled[:-1])


def special_token(case: Case, choice: Choice) -> Reading | None:
    if case.request.body.get("skip_special_tokens") is False or case.sampling.ignore_eos:
        return None
    if case.files:
        vocabulary = case.files.vocabulary
        # Only those that frame a chat. Engines keep the marks of reasoning and tool calls on purpose.
        pieces = map(vocabulary.piece, vocabulary.special_ids.intersection(case.files.end_ids))
        marks = [piece.decode(errors="replace") for piece in pieces]
    else:
        marks = []
    leaked = [mark for mark in (*marks, *_MARKED_TOKEN.findall(choice.content)) if mark in choice.content]
    unasked = [mark for mark in set(leaked) if not _quotes(case, mark)]
    # An answer may also talk about such tokens.
    return Reading(bool(unasked), confirmed=choice.content.rstrip().endswith(tuple(unasked)))


def spaces(case: Case, choice: Choice) -> Reading | None:
    if _has_spaces(choice):
        return PASSED
    parts = _parts(case, choice)
    joins = sum(_is_join(*pair) for pair in pairwise(parts))
    return Reading(1) if joins >= JOINS_TO_SUSPECT and not case.request.constrained else None


def with_spaces(case: Case, choice: Choice) -> str | None:
    """The content with a space wherever one may have been stripped, if it looks as if some were."""
    if _has_spaces(choice) or not (parts := _parts(case, choice)):
        return None
    mended = parts[0] + "".join(" " * _is_join(before, part) + part for before, part in pairwise(parts))
    return mended if mended != choice.content else None


def _has_spaces(choice: Choice) -> bool:
    """At the start of a part, which is where they get lost."""
    if len(choice.deltas) > 1:
        return any(part.startswith(" ") for part in choice.deltas)
    return bool(re.search(r" \S", choice.content))


def _parts(case: Case, choice: Choice) -> list[str]:
    if len(choice.deltas) > 1 or not case.files:
        return choice.deltas if len(choice.deltas) > 1 else []
    vocabulary = case.files.vocabulary
    tokens = vocabulary.encode_continuation(choice.content.encode()) if choice.content.isascii() else ()
    return [vocabulary.piece(token).decode(errors="replace") for token in tokens]


def _is_join(before: str, after: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z.,;:!?][A-Za-z]", before[-1:] + after[:1]))


def _takes_several_tokens(character: str, vocabulary: Vocabulary | None) -> bool:
    if character.isascii() or character == REPLACEMENT_CHARACTER:
        return False
    return vocabulary is None or vocabulary.id_of(character.encode()) is None


def _quotes(case: Case, mark: str) -> bool:
    return any(mark in said for _, said in case.request.texts)


def _ascii(data: bytes) -> str:
    return data.decode("ascii", errors="ignore").strip()
