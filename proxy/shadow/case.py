"""An exchange that has been read and normalized for one reference."""

from dataclasses import dataclass

from backends.answer import Answer
from backends.model.files import ModelFiles
from backends.protocol import ServedModel
from backends.request import Request
from backends.sampling import Chain, Sampling


@dataclass(frozen=True)
class Case:
    request: Request
    answer: Answer
    sampling: Sampling
    """The intended parameters."""
    chain: Chain
    """The primary's sampler order and penalty scope."""
    model: ServedModel
    """The reference's model."""
    files: ModelFiles | None
