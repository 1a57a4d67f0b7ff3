"""Any OpenAI-compatible server, and the base of the engines that can do more."""

from collections.abc import Mapping

from backends.client import Client
from backends.dialect import Dialect
from backends.errors import BadAnswer, NotHonoured, Rejected
from backends.protocol import GenerateRequest, Generation, ServedModel
from backends.request import PATHS, Json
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

    def __init__(self, client: Client, models: Mapping[str, ServedModel]) -> None:
        self.client = client
        self.models = models
        self._refuses_logprobs = False

    async def generate(self, ask: GenerateRequest) -> Generation:
        path, body = PATHS[ask.request.endpoint], self.spell(ask)
        if not ask.sampling.greedy or self._refuses_logprobs:
            return await self._complete(path, body)
        try:
            return await self._complete(path, body | self._spell_logprobs(ask))
        except Rejected:
            # Some servers refuse logprobs always, llama.cpp only beside tools. Text alone still compares.
            generation = await self._complete(path, body)
            self._refuses_logprobs = "tools" not in body
            return generation

    def spell(self, ask: GenerateRequest) -> Json:
        """The request in this dialect. Only named fields are copied, so nothing about the client travels."""
        request = ask.request
        if foreign := request.shaping.keys() - self.dialect.shaping:
            raise NotHonoured(min(foreign))
        prompt = "messages" if request.endpoint == "chat" else "prompt"
        return {
            "model": ask.model.name,
            prompt: request.body[prompt],
            "stream": True,
            "stream_options": {"include_usage": True},
            **request.shaping,
            **self.dialect.spell(ask.sampling),
            **self.spell_chain(ask),
        }

    def spell_chain(self, ask: GenerateRequest) -> Json:
        """Ask for another engine's sampler order and penalty scope. Most engines have only their own."""
        own, sampling = self.dialect.chain, ask.sampling
        if sampling.penalized and ask.chain.penalty_window != own.penalty_window:
            raise NotHonoured("penalty scope")
        if sampling.truncated and not sampling.greedy and ask.chain.order != own.order:
            raise NotHonoured("sampler order")
        return {}

    def _spell_logprobs(self, ask: GenerateRequest) -> Json:
        if ask.request.endpoint == "chat":
            return {"logprobs": True, "top_logprobs": self.top_logprobs}
        return {"logprobs": self.top_logprobs}

    async def _complete(self, path: str, body: Json) -> Generation:
        reply = await self.client.post(path, body)
        answer = parse_answer(reply.body, streamed=reply.streamed)
        if not answer.finished:
            raise BadAnswer("an empty or unfinished answer")
        return Generation(answer, reply.first_byte_seconds if reply.streamed else None, reply.seconds)
