"""Any OpenAI-compatible server, and the base of the engines that can do more."""

from collections.abc import Mapping, Sequence

from backends import embeddings
from backends.answer import Answer
from backends.client import Client
from backends.description import Description
from backends.dialect import Dialect
from backends.errors import BadAnswer, NotHonoured, Rejected
from backends.listing import Card
from backends.protocol import GenerateRequest, Generation, ServedModel
from backends.request import PATHS, Endpoint, Json, Request, without_nulls
from backends.wire import parse_answer

STANDARD_PARAMETERS = frozenset(
    {"temperature", "top_p", "frequency_penalty", "presence_penalty", "logit_bias"}
    | {"max_tokens", "stop", "n", "seed"}
)
STANDARD_SHAPING = frozenset(
    {"tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort"}
)


class OpenAIServer:
    dialect = Dialect("openai", STANDARD_PARAMETERS, STANDARD_SHAPING, lists_all_models=False)
    # The most that OpenAI's legacy completions and TGI allow.
    top_logprobs = 5
    returns_ids = False
    embeds_ids = True
    streams = True

    def __init__(self, client: Client, models: Mapping[str, ServedModel]) -> None:
        self.client = client
        self.models = models
        self._gives_no_logprobs: set[Endpoint] = set()

    @classmethod
    def recognises(cls, cards: Sequence[Card]) -> bool:
        """For an engine that leaves no mark of its own in `/v1/models`."""
        return False

    async def settle_in(self) -> "OpenAIServer":
        """Learn what the list of models does not say, and give the backend to use."""
        return self

    def address(self, model: ServedModel) -> str:
        return model.name

    def adapter_of(self, request: Request) -> str:
        return request.adapter

    async def generate(self, ask: GenerateRequest) -> Generation:
        endpoint, body = ask.request.endpoint, self.spell(ask)
        if not ask.sampling.greedy or ask.sampling.use_beam_search or endpoint in self._gives_no_logprobs:
            return await self._complete(endpoint, body)
        try:
            return await self._complete(endpoint, body | self._spell_logprobs(ask.request))
        except Rejected:
            # Some servers refuse logprobs always, llama.cpp only beside tools. Text alone still compares.
            generation = await self._complete(endpoint, body)
            if "tools" not in body:
                self._gives_no_logprobs.add(endpoint)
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
        return (await self._complete(request.endpoint, body | self.ask_for_evidence(request))).answer

    def ask_for_evidence(self, request: Request) -> Json:
        ids = {"return_token_ids": True} if self.returns_ids else {}
        return ids if request.sent.get("use_beam_search") else ids | self._spell_logprobs(request)

    def spell(self, ask: GenerateRequest) -> Json:
        """The request in this dialect. Only named fields are copied, so nothing about the client travels."""
        self.check_shaping(ask.request)
        streaming = {"stream": True, "stream_options": {"include_usage": True}}
        streams = self.streams and not ask.sampling.use_beam_search  # vLLM refuses to stream beams.
        return {
            **self.spell_model(ask.model),
            **(streaming if streams else {}),
            **ask.request.prompting,
            **self.dialect.spell(ask.sampling),
            **self.spell_chain(ask),
        }

    def spell_model(self, model: ServedModel) -> Json:
        return {"model": self.address(model)}

    def spell_chain(self, ask: GenerateRequest) -> Json:
        """Ask for another engine's sampler order and penalty scope. Most engines have only their own."""
        if ask.chain.windows(ask.sampling) != self.dialect.chain.windows(ask.sampling):
            raise NotHonoured("penalty scope")
        self.check_order(ask)
        return {}

    def check_order(self, ask: GenerateRequest) -> None:
        if ask.chain.steps(ask.sampling) != self.dialect.chain.steps(ask.sampling):
            raise NotHonoured("sampler order")

    def check_shaping(self, request: Request) -> None:
        if foreign := request.shaping.keys() - self.dialect.shaping:
            raise NotHonoured(min(foreign))

    def _spell_logprobs(self, request: Request) -> Json:
        if request.endpoint == "chat":
            return {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {"logprobs": self.top_logprobs}

    async def _complete(self, endpoint: Endpoint, body: Json) -> Generation:
        reply = await self.client.post(PATHS[endpoint], body)
        answer = parse_answer(reply.body, streamed=reply.streamed)
        if not answer.finished:
            raise BadAnswer("an empty or unfinished answer")
        return Generation(answer, reply.first_byte_seconds if reply.streamed else None, reply.seconds)
