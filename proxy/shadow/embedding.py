"""Asking a reference for the embeddings that the primary gave."""

import time
from dataclasses import replace

import msgspec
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
from proxy.shadow.skip import Skip

# Of a larger batch, so many are compared, evenly spread.
MOST_INPUTS = 16
DOUBTFUL_DISTANCE = 0.005
_SENTENCES = ("The ferry leaves the harbour at nine.", "The boat departs from the port at 9.", "Sort a list.")


async def compare_embeddings(
    result: Result,
    exchange: Exchange,
    request: EmbedRequest,
    served: Embeddings,
    reference: Reference,
    match: tuple[Backend, ServedModel],
) -> Evidence:
    backend, model = match
    count = len(request.inputs)
    chosen = np.linspace(0, count - 1, min(count, MOST_INPUTS)).round().astype(int)
    ask = replace(request, model=model.name, inputs=[request.inputs[index] for index in chosen])
    tokens = (served.tokens or len(exchange.request.data) // BYTES_PER_TOKEN) // count
    started = time.perf_counter()
    async with reference.deadline():
        expected = await _vectors(backend, ask)
    result.call = Call(time.perf_counter() - started)
    reference.tokens.charge(tokens * len(chosen))
    if len(served.vectors) == count:
        readings = read_vectors([served.vectors[index] for index in chosen], expected)
    else:
        readings = wrong_form(f"there are {len(served.vectors)} for {count} inputs")
    distance = readings[Check.COSINE].value if Check.COSINE in readings else None
    result.reason = Reason.EMBEDDED
    result.comparison = Comparison(
        mode="embed", greedy=True, tokens=tokens * len(chosen), cosine_distance=distance
    )
    inputs = msgspec.json.encode(ask.inputs)
    doubt = distance is None or distance > DOUBTFUL_DISTANCE
    return Evidence(
        at=exchange.ended_at,
        replica=exchange.replica,
        prompt_tokens=tokens,
        traffic="embedding",
        identity=hash((inputs, exchange.replica, *(each.tobytes() for each in served.vectors[:1]))),
        source=hash(inputs),
        readings=readings,
        self_test=await reference.tester.result(model, lambda: _self_test(backend, model), doubt=doubt),
    )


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


async def _self_test(backend: Backend, model: ServedModel) -> SelfTest:
    first, second = [await _vectors(backend, EmbedRequest(model.name, [*_SENTENCES])) for _ in range(2)]
    return SelfTest(backend.dialect.build(""), embedding_problem(first, second), model.name)
