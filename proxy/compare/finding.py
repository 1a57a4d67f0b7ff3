"""Laying an exchange out for people to read."""

import codecs
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from rapidfuzz.distance import Indel

from backends.answer import Choice, Token
from backends.model.vocabulary import Vocabulary
from proxy.compare.case import Case
from proxy.compare.checks.decoding import REPLACEMENT_CHARACTER
from proxy.compare.expectation import Expectation, Scored
from proxy.compare.generated import text_of
from proxy.compare.served import served_tokens
from proxy.finding import Finding, Parting, Span
from proxy.messages import Comparison

CANDIDATES = 5
SHARED_CHARACTERS = 40
LONGEST_CHARACTER_BYTES = 4


def lay_out(case: Case) -> Finding:
    choice = case.answer.choices[0]
    return Finding(
        request=case.request.body,
        answer=text_of(choice),
        finish_reason=choice.finish_reason,
        parameters=case.parameters.table + case.parameters.others,
        counted_prompt_tokens=case.answer.usage.prompt_tokens,
        cut_character=_is_cut(case, choice),
    )


def add_prompts(finding: Finding, own: list[int], shown: list[int] | None, vocabulary: Vocabulary) -> None:
    sides = [own, own if shown is None else shown]
    differs = [[True] * len(side) for side in sides]
    for block in Indel.opcodes(*sides).as_matching_blocks():
        for marks, start in zip(differs, (block.a, block.b), strict=True):
            marks[start : start + block.size] = [False] * block.size
    ours, theirs = (
        [
            Span(text, tuple(side[at]), differs=any(marks[at]))
            for text, at in _characters(map(vocabulary.piece, side))
        ]
        for side, marks in zip(sides, differs, strict=True)
    )
    finding.model_prompt, finding.primary_prompt = ours, [] if shown is None else theirs


def add_scored(finding: Finding, scored: Scored, case: Case, vocabulary: Vocabulary) -> None:
    view, tokens = Expectation(scored, case.sampling, case.chain), scored.tokens.tolist()
    logprobs = scored.candidates.logprobs()[:, -1]
    finding.spans = [
        Span(
            text,
            tuple(tokens[at]),
            math.exp(min(logprobs[at].sum(), 0)) if view.used[at].all() else None,
            float(view.gaps[at].max()) if view.greedy else None,
        )
        for text, at in _characters(map(vocabulary.piece, tokens))
    ]
    if view.greedy and view.gaps.any():
        at, reported = int(np.flatnonzero(view.gaps)[0]), scored.served.reported
        entry = reported[at] if at < len(reported) else None
        ids, known = scored.scores.ids[at].tolist(), scored.scores.logprobs[at].tolist()
        best = sorted(zip(known, ids, strict=True), reverse=True)
        finding.parting = Parting(
            position=at,
            after=_tail(map(vocabulary.piece, tokens[:at])),
            served=_spelled(vocabulary.piece(tokens[at])),
            gap=float(view.gaps[at]),
            primary=_candidates(entry.alternatives if entry else ()),
            reference=_candidates([Token(vocabulary.piece(token), value, token) for value, token in best]),
        )


def add_generated(finding: Finding, served: Choice, generated: Choice, comparison: Comparison) -> None:
    finding.reference_answer, finding.reference_finish_reason = text_of(generated), generated.finish_reason
    finding.cut_character |= generated.finish_reason == "length" and generated.content.endswith(
        REPLACEMENT_CHARACTER
    )
    shared = generated.tokens[: comparison.top1_agreed]
    finding.spans = [
        Span(text, probability=math.exp(sum(entry.logprob for entry in shared[at])))
        for text, at in _characters(entry.piece for entry in shared)
    ]
    rest = finding.answer[sum(len(span.text) for span in finding.spans) :]
    finding.spans += [Span(rest)] if rest else []
    if (at := comparison.first_divergence) is not None and at < len(generated.tokens):
        entry = served.tokens[at] if at < len(served.tokens) else None
        finding.parting = Parting(
            position=at,
            after=_tail(entry.piece for entry in shared),
            served=_spelled(entry.piece) if entry else rest[:12],
            gap=comparison.divergence_gap,
            primary=_candidates(entry.alternatives if entry else ()),
            reference=_candidates(generated.tokens[at].alternatives),
        )


def _is_cut(case: Case, choice: Choice) -> bool:
    if choice.finish_reason != "length":
        return False
    if choice.content.endswith(REPLACEMENT_CHARACTER):
        return True
    if not case.files or not (choice.token_ids or choice.tokens) or choice.reasoning or choice.tool_calls:
        return False
    # Some engines leave half a character out. It then shows in the ids, or as tokens that left no text.
    vocabulary = case.files.vocabulary
    tokens = served_tokens([], choice, case.sampling, vocabulary, ()).tokens
    unseen = (case.answer.usage.completion_tokens or 0) - len(tokens) if len(case.answer.choices) == 1 else 0
    ends_inside = vocabulary.pieces(tokens).decode(errors="replace").endswith(REPLACEMENT_CHARACTER)
    return ends_inside or (0 < unseen < LONGEST_CHARACTER_BYTES and not case.request.constrained)


def _characters(pieces: Iterable[bytes]) -> Iterator[tuple[str, slice]]:
    """Runs of tokens that end between two characters: their text, and where they are."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    text, start, end = "", 0, 0
    for end, piece in enumerate(pieces, 1):
        text += decoder.decode(piece)
        if not decoder.getstate()[0]:
            yield text, slice(start, end)
            text, start = "", end
    if start < end:
        yield text + decoder.decode(b"", final=True), slice(start, end)


def _candidates(tokens: Sequence[Token]) -> list[Span]:
    return [
        Span(_spelled(token.piece), () if token.id is None else (token.id,), math.exp(token.logprob))
        for token in itertools.islice(tokens, CANDIDATES)
    ]


def _spelled(piece: bytes) -> str:
    return piece.decode(errors="backslashreplace")


def _tail(pieces: Iterable[bytes]) -> str:
    return b"".join(pieces).decode(errors="replace")[-SHARED_CHARACTERS:]
