"""Judging an answer whose reasoning and tool calls a parser has taken apart.

Only what the parser passed on unchanged is judged. The frame around that comes from the chat template, and
the reference says how far it can be believed: after a frame that the model would not have written, the
context is no longer the primary's.
"""

import re

import numpy as np

from backends.answer import Choice
from backends.model.files import ModelFiles
from backends.model.reply import closes_reasoning, opens_reasoning
from backends.model.vocabulary import Vocabulary
from proxy.compare.expectation import Expectation, Mask, Scored
from proxy.compare.resplit import GREEDY_OUTLIER_NATS
from proxy.compare.served import Served

# A field ends at one of these. That draw is not judged, so the others are judged given that they are not it.
_MAY_END_A_FIELD = re.compile(rb'["\\<\x00-\x1f]|^$')
_BEGINS_REASONING = re.compile(rb"<(seed:)?think>|\[THINK\]|<\|channel\|?>")


def believed_length(expectation: Expectation, frame: Mask) -> int:
    doubted = np.flatnonzero(frame & (expectation.gaps > GREEDY_OUTLIER_NATS))
    return int(doubted[0]) if len(doubted) else len(frame)


def frame_of(served: Served, vocabulary: Vocabulary) -> Mask:
    """The tokens that have a byte of the frame in them, and an end token that was not seen."""
    ends = np.cumsum([len(vocabulary.piece(token)) for token in served.tokens])
    framing = np.ones(ends[-1], dtype=np.bool_)
    for start, end in served.verbatim:
        framing[start:end] = False
    so_far = np.concatenate([[0], framing.cumsum()])[ends]
    frame: Mask = np.diff(so_far, prepend=0) > 0
    return frame


def first_argument(served: Served, choice: Choice, vocabulary: Vocabulary) -> int | None:
    """The position after the first tool's name, if the answer was rebuilt and is judged that far."""
    if not choice.tool_calls:
        return None
    pieces = [*map(vocabulary.piece, served.tokens)]
    text, name = b"".join(pieces), choice.tool_calls[0].name.encode(errors="replace")
    after = next((end for start, end in served.verbatim if text[start:end] == name), None)
    return after and int(np.searchsorted(np.cumsum([*map(len, pieces)]), after)) + 1


def within_fields(scored: Scored, vocabulary: Vocabulary, *, greedy: bool) -> Scored:
    allowed = greedy or scored.spelled_without(_MAY_END_A_FIELD, vocabulary)
    return scored.restricted(allowed, ~frame_of(scored.served, vocabulary))


def hides_reasoning(scored: Scored, choice: Choice, files: ModelFiles) -> bool:
    """Whether the model reasons here, though the answer has no trace of that."""
    served, scores, vocabulary = scored.served, scored.scores, files.vocabulary
    if served.exact or choice.reasoning or closes_reasoning(choice.content):
        return False
    if opens_reasoning(vocabulary.pieces(served.prompt[-4:]).decode(errors="replace")):
        return True
    best = int(scores.ids[0, scores.logprobs[0].argmax()])
    if best == served.tokens[0]:
        return False
    if vocabulary.piece(best).isspace():  # Some models put a line break before the mark.
        return any(closes_reasoning(template.source) for template in files.templates.values())
    return bool(_BEGINS_REASONING.fullmatch(vocabulary.piece(best)))
