"""The figures of an answer beside the one that a reference generated."""

import itertools
import json
import re
from bisect import bisect_right
from collections.abc import Callable
from statistics import fmean

from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein, Prefix

from backends.answer import Answer, Choice, Token
from backends.model.vocabulary import Vocabulary
from backends.sampling import Sampling
from proxy.compare.logprobs import agreement, divergence
from proxy.messages import Comparison

# Edit distance is quadratic.
MAX_EDITED_CHARACTERS = 20_000
_LOOK_BACK = 2
# Engines list one with no text, or by its name.
_END_TOKEN = re.compile(rb"(<.+>)?")


def compare_generated(
    served: Answer, reference: Answer, sampling: Sampling, vocabulary: Vocabulary | None
) -> Comparison:
    pairs = [
        (_before_a_stop(ours, sampling), _before_a_stop(theirs, sampling))
        for ours, theirs in zip(served.choices, reference.choices, strict=False)
    ]
    texts = [(text_of(ours), text_of(theirs)) for ours, theirs in pairs]
    served_length, reference_length = (sum(len(pair[side]) for pair in texts) for side in (0, 1))
    comparison = Comparison(
        mode="generate",
        greedy=sampling.greedy,
        exact_match=all(ours == theirs for ours, theirs in texts),
        common_prefix=fmean(Prefix.normalized_similarity(*pair) for pair in texts),
        edit_similarity=fmean(_edit_similarity(*pair) for pair in texts),
        finish_mismatch=any(_ending(ours) != _ending(theirs) for ours, theirs in pairs),
        length_ratio=served_length / reference_length if reference_length else None,
        tool_mismatch=any(_tool_names(ours) != _tool_names(theirs) for ours, theirs in pairs),
    )
    if served.usage.prompt_tokens and reference.usage.prompt_tokens:
        comparison.prompt_mismatch = served.usage.prompt_tokens != reference.usage.prompt_tokens
    ours, theirs = next((pair for pair in pairs if text_of(pair[0]) != text_of(pair[1])), pairs[0])
    if sampling.greedy and not any(choice.reasoning or choice.tool_calls for choice in (ours, theirs)):
        _add_first_divergence(comparison, ours, theirs, sampling, vocabulary)
    return comparison


def _before_a_stop(choice: Choice, sampling: Sampling) -> Choice:
    """Some engines leave the stop string in."""
    found = [choice.content.find(stop) for stop in sampling.stop if stop and stop in choice.content]
    return replace(choice, content=choice.content[: min(found)]) if found else choice


def _add_first_divergence(
    comparison: Comparison, ours: Choice, theirs: Choice, sampling: Sampling, vocabulary: Vocabulary | None
) -> None:
    """Past the first token that differs, the two answers have different contexts and say nothing."""
    text, other = ours.content.encode(), theirs.content.encode()
    entries = _entries_of(theirs)
    pieces = [entry.piece for entry in entries]
    if not pieces and vocabulary:
        pieces = [vocabulary.piece(token) for token in vocabulary.encode_continuation(other)]
    if not pieces:
        return
    offsets = [0, *itertools.accumulate(map(len, pieces))]
    common = Prefix.similarity(text, other)
    shared = bisect_right(offsets, common) - 1
    same = itertools.takewhile(lambda p: p[0].piece == p[1].piece, zip(ours.tokens, entries, strict=False))
    logprobs = agreement(positions := list(same))
    comparison.logprob_divergence = divergence(positions) if positions else None
    comparison.logprob_difference, comparison.kl = logprobs.difference, logprobs.kl
    comparison.top1_agreed = shared
    comparison.tokens = comparison.top1_checked = shared + (text != other)
    if text != other:
        comparison.first_divergence = shared
        comparison.overran = common == len(other) and theirs.finish_reason == "stop" and not sampling.stop
        own_stop = sampling.stop or sampling.stop_token_ids
        comparison.ended_early = common == len(text) and ours.finish_reason == "stop" and not own_stop
        if sampling.reorders:  # Reported logprobs are from before any penalty.
            return
        if comparison.overran and len(theirs.tokens) == len(entries) + 1:
            rest = text[common:]
            comparison.divergence_gap = _gap_to(
                theirs.tokens[-1], lambda piece: piece and rest.startswith(piece)
            )
        elif comparison.ended_early and shared < len(entries) and offsets[shared] == common:
            comparison.divergence_gap = _gap_to(entries[shared], _END_TOKEN.fullmatch)
        else:
            nearby = list(zip(offsets, entries, strict=False))[max(shared - _LOOK_BACK, 0) : shared + 1]
            comparison.divergence_gap = _gap_at_parting(text, common, nearby)


def _gap_to(entry: Token, is_wanted: Callable[[bytes], object]) -> float | None:
    """How far its best wanted alternative lies behind a token. One that is not listed is behind the last."""
    others = entry.alternatives[1:]
    wanted = next((other for other in others if is_wanted(other.piece)), others[-1] if others else None)
    return max(entry.logprob - wanted.logprob, 0.0) if wanted else None


def _gap_at_parting(text: bytes, common: int, nearby: list[tuple[int, Token]]) -> float | None:
    """How much the reference preferred its token to the best one that goes on as the primary did.

    The tie may lie a token or two back, in how the shared text was split: one blank line, or two newlines.
    """
    gaps = [
        entry.logprob - other.logprob
        for offset, entry in nearby
        for other in entry.alternatives
        if other.piece and other.piece != entry.piece and text.startswith(other.piece, offset)
    ]
    if nearby and common < len(text):
        offset, entry = nearby[-1]
        if len(entry.alternatives) > 1 and offset + len(entry.piece) > common:
            gaps.append(entry.logprob - entry.alternatives[-1].logprob)  # If not listed, at least this.
    return max(min(gaps), 0.0) if gaps else None


def _entries_of(choice: Choice) -> list[Token]:
    """The logprobs that spell the content, without the end token or a stop string's."""
    text, offset, entries = choice.content.encode(), 0, []
    for entry in choice.tokens:
        if offset == len(text) or not text.startswith(entry.piece, offset):
            break
        entries.append(entry)
        offset += len(entry.piece)
    return entries


def text_of(choice: Choice) -> str:
    calls = "".join(call.name + _canonical(call.arguments) for call in choice.tool_calls)
    return choice.reasoning + choice.content + calls


def _canonical(arguments: str) -> str:
    """Parsers write the same arguments with different spacing."""
    try:
        return json.dumps(json.loads(arguments), ensure_ascii=False, sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def _edit_similarity(ours: str, theirs: str) -> float:
    return Levenshtein.normalized_similarity(ours[:MAX_EDITED_CHARACTERS], theirs[:MAX_EDITED_CHARACTERS])


def _ending(choice: Choice) -> str | None:
    # vLLM ends a call to a named tool with "stop".
    return "tool_calls" if choice.tool_calls and choice.finish_reason == "stop" else choice.finish_reason


def _tool_names(choice: Choice) -> list[str]:
    return sorted(call.name for call in choice.tool_calls)
