"""OpenLLM 0.4, through its native `/v1/generate`. Today's OpenLLM runs vLLM, and is recognised as that."""

import time

import msgspec

from backends.answer import Answer, Choice, Usage
from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.errors import NotHonoured
from backends.model.template import plain_message
from backends.protocol import GenerateRequest, Generation
from backends.request import Json, Request

# Its own limit is 20 tokens, or the model family's.
_NO_LIMIT = 4096


class _Output(msgspec.Struct):
    # Not its token_ids: on the PyTorch backend they have the prompt mixed in.
    text: str
    finish_reason: str


class _Reply(msgspec.Struct):
    outputs: tuple[_Output]
    prompt_token_ids: list[int] | None = None


class OpenLLM(OpenAIServer):
    dialect = Dialect(
        "openllm",
        parameters=frozenset(
            {"temperature", "top_p", "top_k", "repetition_penalty", "max_tokens", "stop", "seed"}
        ),
        shaping=frozenset(),
        renames={"max_tokens": "max_new_tokens"},
        off={"top_k": -1},
        owned_by="na",
        text_only=True,
    )

    async def generate(self, ask: GenerateRequest) -> Generation:
        started, body = time.perf_counter(), self.spell(ask)
        body["prompt"] = await self._prompt(ask.request)
        reply = (await self.client.post("/v1/generate", body)).read(_Reply)
        choice = Choice(content=reply.outputs[0].text, finish_reason=reply.outputs[0].finish_reason)
        usage = Usage(len(reply.prompt_token_ids or ()) or None)
        return Generation(Answer([choice], usage), None, time.perf_counter() - started)

    def spell(self, ask: GenerateRequest) -> Json:
        self.check_shaping(ask.request)
        config = self.dialect.spell(ask.sampling) | self.spell_chain(ask)
        if config["temperature"] > 1 or config["repetition_penalty"] < 1:
            raise NotHonoured("temperature" if config["temperature"] > 1 else "repetition_penalty")
        config.pop("seed", None)  # It has none, and no two engines draw alike from one.
        # A model family brings its own penalties, which only the vLLM backend applies.
        neutral = {"max_new_tokens": _NO_LIMIT, "presence_penalty": 0, "frequency_penalty": 0}
        return {"stop": config.pop("stop", []), "llm_config": neutral | config}

    async def _prompt(self, request: Request) -> str:
        if request.endpoint == "chat":
            messages = [plain_message(each, knows_developer=False) for each in request.body["messages"]]
            body = {"messages": messages, "add_generation_prompt": True}
            return (await self.client.post("/v1/helpers/messages", body)).body.decode(errors="replace")
        if len(request.prompts) != 1 or not isinstance(request.prompts[0], str):
            raise NotHonoured("prompt")
        return request.prompts[0]
