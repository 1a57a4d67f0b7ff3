"""What a running engine reports of itself."""

from dataclasses import dataclass, field

from backends.request import Json
from backends.sampling import Chain


@dataclass(frozen=True)
class Description:
    defaults: Json = field(default_factory=dict)
    """What it uses for a parameter that a request omits, under the names of `Sampling`."""
    disabled: frozenset[str] = frozenset()
    """Parameters whose sampler is switched off, whatever a request says."""
    chain: Chain | None = None
    context: int | None = None
    """The most tokens that it reads of a prompt."""
