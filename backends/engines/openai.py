"""Any OpenAI-compatible server, and the base of the engines that can do more."""

from collections.abc import Mapping

from backends import embeddings
from backends.answer import Answer
from backends.client import Client
from backends.description import Description
from backends.dialect import Dialect
from backends.errors import BadAnswer, NotHonoured, Rejected
from backends.protocol import GenerateRequest, Generation, ServedModel
from backends.request import PATHS, Json, Request, without_nulls
from backends.wire import parse_answer

STANDARD_PARAMETERS = frozenset(
    {"temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias"}
    | {"max_tokens", "stop", "n", "seed"}
)
STANDARD_SHAPING = frozenset(
    {"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}
)


class OpenAIServer:
    dialect = Dialect("openai", STANDARD_PARAMETERS, STANDARD_SHAPING)
    # The most that OpenAI's legacy completions and TGI allow.
    top_logprobs = 5
    returns_ids = False
    embeds_ids = True

    def __init__(self, client: Client, models: Mapping[str, ServedModel]) -> None:
        self.client = client
        self.models = models
        self._refuses_logprobs = False

    async def generate(self, ask: GenerateRequest) -> Generation:
        path, body = PATHS[ask.request.endpoint], self.spell(ask)
        if not ask.sampling.greedy or ask.sampling.use_beam_search or self._refuses_logprobs:
            return await self._complete(path, body)
        try:
            return await self._complete(path, body | self._spell_logprobs(ask.request))
        except Rejected:
            # Some servers refuse logprobs always, llama.cpp only beside tools. Text alone still compares.
            generation = await self._complete(path, body)
            self._refuses_logprobs = "tools" not in body
            return generation

    async def embed(self, ask: embeddings.EmbedRequest) -> embeddings.Embeddings:
        if not (self.embeds_ids or all(isinstance(each, str) for each in ask.inputs)):
            raise NotHonoured("token ids as input")
        body = without_nulls({"model": ask.model, "input": ask.inputs, "dimensions": ask.dimensions})
        return embeddings.parse_embeddings((await self.client.post(embeddings.PATH, body)).body)

    async def describe(self, model: str) -> Description:
        return Description()

    async def render(self, request: Request) -> list[int] | str | None:
        return None

    async def replay(self, request: Request) -> Answer:
        body = {name: value for name, value in request.body.items() if not name.startswith("stream")}
        return (await self._complete(PATHS[request.endpoint], body | self.ask_for_evidence(request))).answer

    def ask_for_evidence(self, request: Request) -> Json:
        ids = {"return_token_ids": True} if self.returns_ids else {}
        return ids if request.sent.get("use_beam_search") else ids | self._spell_logprobs(request)

    def spell(self, ask: GenerateRequest) -> Json:
        """The request in this dialect. Only named fields are copied, so nothing about the client travels."""
        self.check_shaping(ask.request)
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        return {
            "model": ask.model.name,
            **({} if ask.sampling.use_beam_search else streaming),  # vLLM refuses to stream beams.
            **ask.request.prompting,
            **self.dialect.spell(ask.sampling),
            **self.spell_chain(ask),
        }

    def spell_chain(self, ask: GenerateRequest) -> Json:
        """Ask for another engine's sampler order and penalty scope. Most engines have only their own."""
        if ask.sampling.penalized and ask.chain.penalty_window != self.dialect.chain.penalty_window:
            raise NotHonoured("penalty scope")
        self.check_order(ask)
        return {}

    def check_order(self, ask: GenerateRequest) -> None:
        if ask.sampling.truncated and not ask.sampling.greedy and ask.chain.order != self.dialect.chain.order:
            raise NotHonoured("sampler order")

    def check_shaping(self, request: Request) -> None:
        if foreign := request.shaping.keys() - self.dialect.shaping:
            raise NotHonoured(min(foreign))

    def _spell_logprobs(self, request: Request) -> Json:
        if request.endpoint == "chat":
            return {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {"logprobs": self.top_logprobs}

    async def _complete(self, path: str, body: Json) -> Generation:
        reply = await self.client.post(path, body)
        answer = parse_answer(reply.body, streamed=reply.streamed)
        if not answer.finished:
            raise BadAnswer("an empty or unfinished answer")
        return Generation(answer, reply.first_byte_seconds if reply.streamed else None, reply.seconds)
