"""Key-value caches of recent prompts, so that a shared beginning is computed once."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from rapidfuzz.distance import Prefix
from transformers import Cache, DynamicLayer

MAX_BYTES = 512 * 1024 * 1024
MAX_ENTRIES = 64
# Fewer tokens are quicker to compute than to look after.
FEWEST_TOKENS = 8


@dataclass(frozen=True, eq=False)
class Entry:
    tokens: Sequence[int]
    cache: Cache
    size: int


class Prefixes:
    """For the model's thread only. Least recently used first."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def resume(self, tokens: Sequence[int], entry: Entry | None = None) -> tuple[Cache | None, int]:
        """A cache of the longest known beginning of the tokens, and how many that holds."""
        entry = entry or self.closest(tokens)[0]
        if entry is None:
            return None, 0
        self._entries.remove(entry)
        self._entries.append(entry)
        shared = self.shared(entry, tokens)
        return parts_of(entry.cache, slice(shared)), shared

    def keep(self, tokens: Sequence[int], cache: Cache | None) -> None:
        """`cache` begins with the tokens."""
        if cache is None or not can_be_cut(cache):
            return
        layers: list[Any] = cache.layers
        entry, shared = self.closest(tokens)
        size = sum(layer.keys.nbytes + layer.values.nbytes for layer in layers if layer.keys is not None)
        if len(tokens) < FEWEST_TOKENS or shared == len(tokens) or size > MAX_BYTES:
            return
        if entry and shared == len(entry.tokens):
            self._entries.remove(entry)
        self._entries.append(Entry(tokens, parts_of(cache, slice(len(tokens))), size))
        while len(self._entries) > MAX_ENTRIES or sum(each.size for each in self._entries) > MAX_BYTES:
            del self._entries[0]

    def closest(self, tokens: Sequence[int]) -> tuple[Entry | None, int]:
        found = ((entry, self.shared(entry, tokens)) for entry in self._entries)
        entry, shared = max(found, key=lambda pair: pair[1], default=(None, 0))
        return (entry, shared) if shared >= FEWEST_TOKENS else (None, 0)

    @staticmethod
    def shared(entry: Entry | None, tokens: Sequence[int]) -> int:
        return Prefix.similarity(entry.tokens, tokens) if entry else 0


def can_be_cut(cache: Cache | None) -> bool:
    """A sliding window or a recurrent state cannot be wound back."""
    return {type(layer) for layer in getattr(cache, "layers", ())} == {DynamicLayer}


@torch.inference_mode()
def parts_of(cache: Any, *spans: slice) -> Cache:
    """With one span the tensors are shared, which is safe: a dynamic layer grows by making new ones."""

    def cut(tensor: torch.Tensor) -> torch.Tensor:
        parts = [tensor[:, :, span] for span in spans]
        return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]

    shorter: Cache = copy.copy(cache)
    shorter.layers = [copy.copy(layer) for layer in cache.layers]
    for layer in (layer for layer in list[Any](shorter.layers) if layer.keys is not None):
        layer.keys, layer.values = cut(layer.keys), cut(layer.values)
    return shorter
