"""`transformers serve`. It gives no logprobs, and takes most parameters in a string of JSON."""

import json
from collections.abc import Sequence
from typing import Self

from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.listing import Card
from backends.protocol import GenerateRequest, ServedModel
from backends.request import Json, Request
from backends.sampling import Chain

_IN_THE_CONFIG = ("top_k", "min_p", "repetition_penalty")


def _twists(request: Request) -> Json:
    penalty = request.sent.get("frequency_penalty")
    return {} if penalty is None else {"frequency_penalty": 0.0, "repetition_penalty": max(1 + penalty, 1e-6)}


class TransformersServe(OpenAIServer):
    dialect = Dialect(
        "transformers-serve",
        parameters=frozenset({"temperature", "top_p", "max_tokens", "stop", "seed", *_IN_THE_CONFIG}),
        shaping=frozenset({"tools", "chat_template_kwargs"}),
        chain=Chain(order=("temperature", "top_k", "top_p", "min_p")),
        ignores=frozenset({"presence_penalty", "n", *_IN_THE_CONFIG}),
        twists=_twists,
        seed_repeats_ranks=False,
    )

    @classmethod
    def recognises(cls, cards: Sequence[Card]) -> bool:
        return all(isinstance(card.status, dict) and "value" in card.status for card in cards)

    async def settle_in(self) -> Self:
        self.models = {name: ServedModel(name, root=name) for name in self.models}
        return self

    def spell(self, ask: GenerateRequest) -> Json:
        body = super().spell(ask)
        config = {name: body.pop(name) for name in _IN_THE_CONFIG} | {"do_sample": not ask.sampling.greedy}
        if body.get("seed", 0) < 0:
            del body["seed"]
        return body | {"generation_config": json.dumps(config)}
