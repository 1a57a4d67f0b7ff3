"""LMQL, through the bridge. It takes the ending with the largest sum of logprobs."""

from backends.dialect import Dialect
from backends.engines.guidance import Guidance


class Lmql(Guidance):
    dialect = Dialect("lmql", frozenset(), frozenset(), owned_by="lmql")
