"""Text Generation Inference. It reads the two OpenAI penalties in ways of its own."""

from collections.abc import Sequence
from typing import Self

import msgspec

from backends.answer import Token
from backends.description import Description
from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.errors import NotHonoured
from backends.listing import Card
from backends.protocol import GenerateRequest, ServedModel
from backends.request import Json, Request
from backends.sampling import Chain, Count

# Its chat route has no repetition penalty. It makes one by adding this to the presence penalty.
_PRESENCE_OFFSET = 2.0


class _Token(msgspec.Struct):
    id: Count
    text: str = ""
    logprob: float | None = None


class _Chat(msgspec.Struct):
    tokenize_response: list[_Token]


class _Info(msgspec.Struct):
    max_total_tokens: int


class _Details(msgspec.Struct):
    prefill: list[_Token]


class _Generated(msgspec.Struct):
    details: _Details


def _twists(request: Request) -> Json:
    sent, used = request.sent, dict[str, float]()
    if "presence_penalty" in sent:
        used["presence_penalty"] = 0.0
    if request.endpoint == "chat" and sent.keys() & {"presence_penalty", "repetition_penalty"}:
        used["repetition_penalty"] = max(sent.get("presence_penalty", -1) + _PRESENCE_OFFSET, 1e-6)
    if sent.get("temperature") == 0 and "top_p" in sent:
        used["temperature"] = 1.0
    return used


class Tgi(OpenAIServer):
    dialect = Dialect(
        "tgi",
        parameters=frozenset({"temperature", "top_p", "repetition_penalty", "max_tokens", "stop", "seed"}),
        shaping=frozenset({"response_format"}),  # Not tools: it adds a prompt and a grammar to them.
        off={"top_p": None, "repetition_penalty": None},
        chain=Chain(order=("temperature", "top_k", "top_p", "min_p")),
        defaults={"temperature": 1.0},
        # The frequency penalty is divided by the length of the batch's longest sequence, to almost nothing.
        ignores=frozenset(
            {"top_k", "min_p", "frequency_penalty", "repeat_penalty", "min_tokens", "n", "n_predict"}
            | {"stop_token_ids", "eos_token_id", "ignore_eos", "use_beam_search"}
        ),
        twists=_twists,
        lists_all_models=False,
        raw_logprobs=False,
        seed_repeats_ranks=False,
        fingerprint=r"(\d+\.\d+\.\d+)(?:-dev\d*)?-(?:native|sha-[0-9a-f]+)",
    )
    streams = False  # In a stream, a refusal is a 200, and a completion has the end token's text.

    @classmethod
    def recognises(cls, cards: Sequence[Card]) -> bool:
        return len(cards) == 1 and cards[0].owned_by == cards[0].id

    async def settle_in(self) -> Self:
        self.models = {name: ServedModel(name, root=name) for name in self.models}
        return self

    async def describe(self, model: str) -> Description:
        return Description(context=(await self.client.get("/info")).read(_Info).max_total_tokens)

    async def render(self, request: Request) -> list[int] | None:
        if request.endpoint == "chat":
            reply = await self.client.post("/chat_tokenize", request.prompting)
            return [token.id for token in reply.read(_Chat).tokenize_response]
        if not isinstance(text := request.body["prompt"], str):
            return None
        reply = await self.client.post("/tokenize", {"inputs": text})
        return [token.id for token in reply.read(list[_Token])]

    def spell(self, ask: GenerateRequest) -> Json:
        body = super().spell(ask)
        if body.get("seed", 0) < 0:
            del body["seed"]
        if ask.request.endpoint == "chat" and "repetition_penalty" in body:
            body["presence_penalty"] = body.pop("repetition_penalty") - _PRESENCE_OFFSET
        return body

    async def score_text(self, model: str, text: str) -> list[Token]:
        parameters: Json = {"max_new_tokens": 1, "decoder_input_details": True}
        parameters |= {} if model in self.models else {"adapter_id": model}
        reply = await self.client.post("/generate", {"inputs": text, "parameters": parameters})
        if not (tokens := reply.read(_Generated).details.prefill):
            raise NotHonoured("it gives no prompt logprobs; start it with --enable-prefill-logprobs")
        return [Token(token.text.encode(), token.logprob or 0.0, token.id) for token in tokens]
