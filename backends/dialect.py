"""An engine's names, abilities and sampler order."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from backends.errors import NotHonoured
from backends.model.tools import ToolLayout, as_sent
from backends.request import Json, Request
from backends.sampling import Chain, Sampling

_NEUTRAL = Sampling()
_TRUNCATION = ("top_p", "top_k", "min_p")
_BEAMS = ("use_beam_search", "length_penalty")


@dataclass(frozen=True)
class Dialect:
    name: str
    parameters: frozenset[str]
    """The fields of `Sampling` that the engine honours."""
    shaping: frozenset[str]
    """The prompt and format fields that it takes as they are."""
    renames: Mapping[str, str] = field(default_factory=dict)
    off: Json = field(default_factory=dict)
    """Its own values for switching a parameter off. None leaves the field out."""
    chain: Chain = field(default_factory=Chain)
    defaults: Json = field(default_factory=dict)
    """Its built-in values for omitted parameters. An engine with none reads the model's."""
    ignores: frozenset[str] = frozenset()
    """Fields that it accepts from a client and does nothing with."""
    twists: Callable[[Request], Json] = lambda _: {}
    """The parameters that it makes something else of than a request says, with the values that it uses."""
    tool_layout: ToolLayout = as_sent
    raw_logprobs: bool = True
    """Those that it reports are from before any penalty."""
    seed_repeats_ranks: bool = True
    """It draws one number a position, so answers with one seed are lucky in the same places."""
    owned_by: str | None = None
    """Its mark in `/v1/models`."""
    fingerprint: str | None = None
    """A pattern for the `system_fingerprint` in its answers. A group, if it has one, is the build."""
    lists_all_models: bool = True
    """Hosted APIs also take aliases, and TGI adapters, that they do not list."""
    takes_any_name: bool = False
    """With one model loaded, it answers whatever name a request gives."""
    text_only: bool = False
    """It takes no media, and parses no reasoning or tool calls out of an answer."""

    def build(self, fingerprint: str) -> str:
        """The engine and its version, without the settings that a fingerprint may also cover."""
        match = re.fullmatch(self.fingerprint or "", fingerprint)
        return " ".join([self.name, *(match.groups() if match else ())])[:80]

    def spell(self, sampling: Sampling) -> Json:
        """Every parameter in this dialect, so that none is left to the engine's own default."""
        values = msgspec.structs.asdict(sampling)
        if sampling.greedy:
            values |= {name: getattr(_NEUTRAL, name) for name in _TRUNCATION} | {"temperature": 0.0}
        spelled = {}
        for name, value in values.items():
            neutral = value == getattr(_NEUTRAL, name)
            value = self.off.get(name, value) if neutral else value
            if name not in self.parameters:
                if not neutral and name != "length_penalty":
                    raise NotHonoured(name)
            elif value not in (None, (), {}) and (sampling.use_beam_search or name not in _BEAMS):
                spelled[self.renames.get(name, name)] = value
        return spelled
