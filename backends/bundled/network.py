"""The model's forward pass, a window of tokens at a time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
import transformers
from torch.func import functional_call

from backends.bundled.adapters import Adapter, Adapters
from backends.bundled.prefixes import Prefixes, can_be_cut
from backends.bundled.products import use_onednn
from backends.bundled.weights import loading_weights, placement

# Logits are positions x vocabulary floats: 4,000 by 150,000 is 2.4 GB. So they are made in slices. Each
# slice runs through the whole model, on its cache, so that whatever an architecture does after the output
# layer (soft-capping, scaling) is done too.
SLICE = 256
WINDOW = 1024
# What engines fall back on when a checkpoint's own base does not reach them.
DEFAULT_ROPE_BASE = 10_000


class Network:
    def __init__(
        self,
        model: str,
        revision: str | None,
        dtype: str,
        device: str,
        adapters: Mapping[str, str] | None = None,
    ) -> None:
        self.device, dtype = placement(device, dtype)
        with loading_weights(model):
            module: Any = transformers.AutoModelForCausalLM.from_pretrained(
                model, revision=revision, dtype=dtype, trust_remote_code=False
            )
        self.module = module.to(self.device).eval()
        self.adapters = Adapters(module, adapters or {})
        config = module.config.get_text_config()
        self.dtype = str(module.dtype).removeprefix("torch.")
        self.vocabulary_size: int = config.vocab_size
        self.context: int = getattr(config, "max_position_embeddings", None) or 2048
        self.default_rope = dict(_default_rope(self.module))
        """The buffers that would differ with no RoPE settings. None do in a model that needs none."""
        rope = str(getattr(config, "rope_parameters", None) or "")
        self.rescales = "dynamic" in rope or "longrope" in rope
        """Its frequencies change with the longest sequence in a pass, so keys from another do not fit."""
        self.prefixes = Prefixes()
        if self.device.type == "cpu":
            use_onednn(self.module)
        # ALiBi and local attention go by the place in the pass, and not by the position that is given.
        self.packs = bool(rope) and not (self.rescales or getattr(config, "alibi", False)) and _can_pack(self)
        """Whether several sequences can be read in one pass."""


class Reading:
    """One sequence that the network is reading, with its key-value cache."""

    def __init__(
        self, network: Network, adapter: Adapter | None = None, *, default_rope: bool = False
    ) -> None:
        self._network, self._adapter = network, adapter
        self._forward_pass = network.module
        if default_rope:
            self._forward_pass = lambda **inputs: functional_call(
                network.module, network.default_rope, (), inputs
            )
        self.cache: transformers.Cache | None = None

    def feed(self, tokens: Sequence[int], wanted: int) -> Iterator[torch.Tensor]:
        """Read on, and yield the float32 logits that follow the last `wanted` tokens.

        Each step is one bounded forward pass; those that only read the prompt yield no rows.
        """
        first_wanted = len(tokens) - wanted
        start, window = 0, len(tokens) if self._network.rescales else WINDOW
        while start < len(tokens):
            end = min(start + window, max(start, first_wanted) + SLICE, len(tokens))
            rows = max(end - max(start, first_wanted), 0)
            logits = self._forward([tokens[start:end]], logits_to_keep=max(rows, 1))[0]  # 0 would mean all.
            yield logits[len(logits) - rows :]
            start = end

    def feed_together(
        self, sequences: Sequence[Sequence[int]], seeing: Sequence[int], wanted: Sequence[int]
    ) -> Sequence[torch.Tensor]:
        """Read them end to end, with no padding. Each sees only itself, and so many tokens of the cache."""
        cached, lengths = self.cache.get_seq_length() if self.cache else 0, list(map(len, sequences))
        mask = torch.full((sum(lengths), cached + sum(lengths)), -torch.inf)
        positions: list[int] = []
        rows: list[int] = []
        for end, length, seen, count in zip(
            itertools.accumulate(lengths), lengths, seeing, wanted, strict=True
        ):
            own = mask[end - length : end]
            own[:, :seen] = 0
            own[:, cached + end - length : cached + end].triu_(1)
            positions += range(seen, seen + length)
            rows += range(end - count, end)
        device = self._network.device
        logits = self._forward(
            [list(itertools.chain(*sequences))],
            attention_mask=mask[None, None].to(device, self._network.module.dtype),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor(rows, device=device),
        )
        parts: Sequence[torch.Tensor] = logits[0].split(list(wanted))
        return parts

    @torch.inference_mode()
    def branch(self, parents: Sequence[int], tokens: Sequence[int]) -> torch.Tensor:
        """Go on with several sequences: each is one of the last step's, and a token. Gives their logits."""
        cache: Any = self.cache
        cache.reorder_cache(torch.tensor(parents, device=self._network.device))
        return self._forward([[token] for token in tokens], logits_to_keep=1)[:, -1]

    @torch.inference_mode()
    def _forward(self, batch: Sequence[Sequence[int]], **inputs: Any) -> torch.Tensor:
        self._network.adapters.use(self._adapter)
        output = self._forward_pass(
            input_ids=torch.tensor(batch, device=self._network.device),
            past_key_values=self.cache,
            use_cache=True,
            **inputs,
        )
        self.cache = output.past_key_values
        logits: torch.Tensor = output.logits.float()
        return logits


def _can_pack(network: Network) -> bool:
    """Tried, since some architectures take no mask or positions of ours, and not all of them say so."""
    alone, together = Reading(network), Reading(network)
    (expected,) = alone.feed([7, 8, 9], wanted=2)
    try:
        _, got = together.feed_together([[4, 5, 6, 5, 4], [7, 8, 9]], seeing=[0, 0], wanted=[1, 2])
    except (RuntimeError, TypeError, ValueError):
        return False
    rounding = 1e-4 if network.dtype == "float32" else 0.05
    return can_be_cut(alone.cache) and bool((got - expected).abs().max() <= rounding * expected.abs().max())


def _default_rope(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for name, own in module.named_buffers():
        if name.endswith("inv_freq") and own.ndim == 1:
            default = (DEFAULT_ROPE_BASE ** -(torch.arange(len(own)) / len(own))).to(own)
            if not torch.allclose(own, default, rtol=0.01):
                yield name, default
