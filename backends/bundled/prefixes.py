"""Key-value caches of recent prompts, so that a shared beginning is computed once."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rapidfuzz.distance import Prefix
from transformers import Cache, DynamicLayer

MAX_BYTES = 512 * 1024 * 1024
MAX_ENTRIES = 64
# Fewer tokens are quicker to compute than to look after.
FEWEST_TOKENS = 32


@dataclass(frozen=True, eq=False)
class _Entry:
    tokens: Sequence[int]
    cache: Cache
    size: int


class Prefixes:
    """For the model's thread only. Least recently used first."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def resume(self, tokens: Sequence[int]) -> tuple[Cache | None, int]:
        """A cache of the longest known beginning of the tokens, and how many that holds."""
        entry, shared = self._closest(tokens)
        if entry is None or shared < FEWEST_TOKENS:
            return None, 0
        self._entries.remove(entry)
        self._entries.append(entry)
        return _first(entry.cache, shared), shared

    def keep(self, tokens: Sequence[int], cache: Cache | None) -> None:
        """`cache` begins with the tokens. A sliding window or a recurrent state cannot be wound back."""
        layers: list[Any] = getattr(cache, "layers", [])
        if cache is None or {type(layer) for layer in layers} != {DynamicLayer}:
            return
        entry, shared = self._closest(tokens)
        size = sum(layer.keys.nbytes + layer.values.nbytes for layer in layers if layer.keys is not None)
        if len(tokens) < FEWEST_TOKENS or shared == len(tokens) or size > MAX_BYTES:
            return
        if entry and shared == len(entry.tokens):
            self._entries.remove(entry)
        self._entries.append(_Entry(tokens, _first(cache, len(tokens)), size))
        while len(self._entries) > MAX_ENTRIES or sum(each.size for each in self._entries) > MAX_BYTES:
            del self._entries[0]

    def _closest(self, tokens: Sequence[int]) -> tuple[_Entry | None, int]:
        shared = ((entry, Prefix.similarity(entry.tokens, tokens)) for entry in self._entries)
        return max(shared, key=lambda pair: pair[1], default=(None, 0))


def _first(cache: Cache, count: int) -> Cache:
    """The tensors are shared, which is safe: a dynamic layer grows by making new ones."""
    cut = copy.copy(cache)
    cut.layers = [copy.copy(layer) for layer in cache.layers]
    if surplus := cut.get_seq_length() - count:
        cut.crop(-surplus)
    return cut
