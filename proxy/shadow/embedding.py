"""Asking a reference for the embeddings that the primary gave."""

import time
from dataclasses import dataclass, replace

import numpy as np

from backends.embeddings import Embeddings, EmbedRequest
from backends.errors import BadAnswer, NotHonoured
from backends.protocol import Backend, ServedModel
from backends.sampler import Floats
from proxy.compare.examine import BYTES_PER_TOKEN
from proxy.compare.vectors import embedding_problem, has_direction, read_vectors, wrong_form
from proxy.evidence import Check, Evidence, SelfTest
from proxy.messages import Call, Comparison, Exchange, Reason, Result
from proxy.shadow.reference import Reference
from proxy.shadow.selftest import is_doubtful
from proxy.shadow.skip import Skip

# Of a larger batch, so many are compared, evenly spread.
MOST_INPUTS = 16
_SENTENCES = ("The ferry leaves the harbour at nine.", "The boat departs from the port at 9.", "Sort a list.")


@dataclass(frozen=True)
class Embedding:
    """One exchange of embeddings on its way to one reference."""

    exchange: Exchange
    request: EmbedRequest
    served: Embeddings
    backend: Backend
    model: ServedModel

    async def fill(self, result: Result, reference: Reference) -> None:
        exchange, served, count = self.exchange, self.served.vectors, len(self.request.inputs)
        chosen = np.linspace(0, count - 1, min(count, MOST_INPUTS)).round().astype(int)
        ask = replace(self.request, model=self.model.name, inputs=[self.request.inputs[at] for at in chosen])
        tokens = (self.served.tokens or len(exchange.request.data) // BYTES_PER_TOKEN) // count
        started = time.perf_counter()
        async with reference.deadline():
            expected = await _vectors(self.backend, ask)
        result.reason, result.call = Reason.EMBEDDED, Call(time.perf_counter() - started)
        reference.tokens.charge(tokens * len(chosen))
        if len(served) == count:
            readings = read_vectors([served[at] for at in chosen], expected)
        else:
            readings = wrong_form(f"there are {len(served)} for {count} inputs")
        distance = readings[Check.COSINE].value if Check.COSINE in readings else None
        result.comparison = Comparison(
            mode="embed", greedy=True, tokens=tokens * len(chosen), cosine_distance=distance
        )
        result.evidence = Evidence(
            at=exchange.ended_at,
            replica=exchange.replica,
            prompt_tokens=tokens,
            traffic="embedding",
            identity=exchange.digest(ask.inputs, exchange.replica, [each.tobytes() for each in served[:1]]),
            source=exchange.digest(ask.inputs),
            readings=readings,
            self_test=await reference.tester.result(self.model, self._self_test, doubt=is_doubtful(readings)),
        )

    async def _self_test(self) -> SelfTest:
        ask = EmbedRequest(self.model.name, [*_SENTENCES])
        first, second = [await _vectors(self.backend, ask) for _ in range(2)]
        return SelfTest(self.backend.dialect.build(""), embedding_problem(first, second), self.model.name)


async def _vectors(backend: Backend, ask: EmbedRequest) -> list[Floats]:
    try:
        vectors = (await backend.embed(ask)).vectors
    except NotHonoured as error:
        raise Skip(Reason.UNSUPPORTED_CONTENT) from error
    if len(vectors) != len(ask.inputs) or not all(map(has_direction, vectors)):
        raise BadAnswer("vectors are missing or not finite")
    if len({*map(len, vectors)}) > 1:
        raise BadAnswer("vectors of unequal length")
    if ask.dimensions not in (None, len(vectors[0])):
        raise Skip(Reason.UNSUPPORTED_PARAMETER)
    return vectors
