"""An exchange that has been read and normalized."""

from dataclasses import dataclass

from backends.answer import Answer
from backends.dialect import Dialect
from backends.model.files import ModelFiles
from backends.parameters import Parameters
from backends.request import Request
from backends.sampling import Chain, Sampling


@dataclass(frozen=True)
class Case:
    request: Request
    answer: Answer
    parameters: Parameters
    files: ModelFiles | None
    dialect: Dialect
    """The primary's, like the next two."""
    chain: Chain
    context: int | None

    @property
    def sampling(self) -> Sampling:
        return self.parameters.intended
