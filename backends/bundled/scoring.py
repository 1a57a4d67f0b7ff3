"""Scoring given tokens: a long request a slice at a time, and short ones several to a pass."""

import itertools
from collections.abc import Iterator, Sequence

from backends.bundled.network import SLICE, WINDOW, Network, Reading
from backends.bundled.prefixes import FEWEST_TOKENS, parts_of
from backends.bundled.summary import summarize
from backends.scores import ScoreRequest, Scores


def score_slices(network: Network, ask: ScoreRequest) -> Iterator[Scores | None]:
    """One forward pass a step, each yielding the scores of the positions that it covered, if any."""
    adapter = network.adapters.named(ask.model, ask.strength)
    reading, known, done = Reading(network, adapter, default_rope=ask.default_rope), 0, 0
    cached = _is_plain(network, ask) and not network.rescales
    # The prompt's last token is always read, for the logits that follow it.
    if cached:
        reading.cache, known = network.prefixes.resume(ask.prompt[:-1])
    for logits in reading.feed(ask.prompt[known:] + ask.answer[:-1], wanted=len(ask.answer)):
        yield summarize(logits, ask.answer[done : done + len(logits)], ask) if len(logits) else None
        done += len(logits)
    if cached and _is_worth_keeping(ask, known):
        network.prefixes.keep(ask.prompt[:-1], reading.cache)


def batch_of(network: Network, waiting: Sequence[ScoreRequest]) -> list[int]:
    """Which can share one pass with the first: they go on from the same cached prompt, and fit."""
    first = network.prefixes.closest(waiting[0].prompt[:-1])[0]
    chosen, tokens, rows = [], 0, 0
    for index, ask in enumerate(waiting if network.packs else ()):
        known = network.prefixes.shared(first, ask.prompt[:-1])
        size = len(ask.prompt) - known + len(ask.answer) - 1
        # With nothing cached, the first goes alone: the others may well begin as it does.
        suits = first and network.prefixes.closest(ask.prompt[:-1])[1] < known + FEWEST_TOKENS
        if suits and _is_plain(network, ask) and tokens + size <= WINDOW and rows + len(ask.answer) <= SLICE:
            chosen.append(index)
            tokens, rows = tokens + size, rows + len(ask.answer)
        elif not chosen:
            break
    return chosen


def score_together(network: Network, asks: Sequence[ScoreRequest]) -> list[Scores]:
    prefixes, reading = network.prefixes, Reading(network)
    entry = prefixes.closest(asks[0].prompt[:-1])[0]
    known = [prefixes.shared(entry, ask.prompt[:-1]) for ask in asks]
    reading.cache, cached = prefixes.resume(asks[known.index(max(known))].prompt[: max(known)], entry)
    sequences = [ask.prompt[start:] + ask.answer[:-1] for ask, start in zip(asks, known, strict=True)]
    logits = reading.feed_together(sequences, known, [len(ask.answer) for ask in asks])
    starts = itertools.accumulate(map(len, sequences), initial=cached)
    for ask, shared, start in zip(asks, known, starts, strict=False):
        if _is_worth_keeping(ask, shared):
            own = slice(start, start + len(ask.prompt) - 1 - shared)
            prefixes.keep(ask.prompt[:-1], parts_of(reading.cache, slice(shared), own))
    return [summarize(rows, ask.answer, ask) for rows, ask in zip(logits, asks, strict=True)]


def _is_plain(network: Network, ask: ScoreRequest) -> bool:
    """The cache holds keys of the base model as it is."""
    return not (ask.default_rope or network.adapters.named(ask.model))


def _is_worth_keeping(ask: ScoreRequest, known: int) -> bool:
    """A copy of a long system prompt for each short question would push everything else out."""
    return len(ask.prompt) - known > max(FEWEST_TOKENS, 0 if ask.served_only else known // 20)
