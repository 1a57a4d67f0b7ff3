"""Ollama. Its `/v1` routes cannot carry top-k, min-p or a repetition penalty, so it is asked natively."""

import contextlib
import re
from collections.abc import Sequence

import msgspec

from backends.answer import Answer, Choice, ToolCall, Usage
from backends.description import Description
from backends.dialect import Dialect
from backends.engines.llamacpp import LlamaCpp
from backends.engines.openai import OpenAIServer
from backends.errors import BadAnswer, NotHonoured, ServerError
from backends.listing import Card
from backends.model.template import plain_message
from backends.parameters import DRAW
from backends.protocol import GenerateRequest, Generation
from backends.request import PATHS, Json, Request, read_sampling
from backends.sampling import LLAMACPP_CHAIN, OLLAMA_DEFAULTS
from backends.wire import LogprobEntry

# Before this release, a model that set no repetition penalty got 1.1.
_NO_HIDDEN_PENALTY_SINCE = (0, 32, 10)
# `/v1` fills these in itself, over the Modelfile's.
_FORCED = {"temperature": 1.0, "top_p": 1.0}


class _Function(msgspec.Struct):
    name: str
    arguments: msgspec.Raw


class _Call(msgspec.Struct):
    function: _Function


class _Message(msgspec.Struct):
    content: str = ""
    thinking: str = ""
    tool_calls: list[_Call] = []


class _Line(msgspec.Struct):
    message: _Message | None = None
    response: str = ""
    logprobs: list[LogprobEntry] = []
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    error: str = ""


class _Rendering(msgspec.Struct):
    rendered_template: str


class _Debug(msgspec.Struct):
    info: _Rendering = msgspec.field(name="_debug_info")


class _Loaded(msgspec.Struct):
    name: str
    context_length: int | None = None


class _Facts(msgspec.Struct):
    """The little that is read of /api/version, /api/show and /api/ps."""

    version: str = ""
    parameters: str = ""
    models: list[_Loaded] = []


class Ollama(OpenAIServer):
    dialect = Dialect(
        "ollama",
        parameters=frozenset({*DRAW, "max_tokens", "stop", "seed"}),
        shaping=frozenset({"tools", "response_format"}),
        renames={"repetition_penalty": "repeat_penalty", "max_tokens": "num_predict"},
        chain=LLAMACPP_CHAIN,
        defaults=OLLAMA_DEFAULTS,
        ignores=frozenset(
            {"top_k", "min_p", "repetition_penalty", "repeat_penalty", "logit_bias", "min_tokens"}
            | {"max_completion_tokens", "n_predict", "stop_token_ids", "ignore_eos", "n"}
            | {"eos_token_id", "use_beam_search"}
        ),
        owned_by="library",
        fingerprint=r"fp_ollama",
    )
    top_logprobs = 20

    @classmethod
    def recognises(cls, cards: Sequence[Card]) -> bool:
        return all(re.fullmatch(r"[\w./-]+:[\w.-]+", card.id) and not card.status for card in cards)

    async def describe(self, model: str) -> Description:
        version = (await self.client.get("/api/version")).read(_Facts).version
        shown = (await self.client.post("/api/show", {"model": model})).read(_Facts).parameters
        loaded = (await self.client.get("/api/ps")).read(_Facts).models
        release = tuple(map(int, re.findall(r"\d+", version)[:3]))
        mended = {} if (0, 0, 0) < release < _NO_HIDDEN_PENALTY_SINCE else {"repetition_penalty": 1.0}
        modelfile = dict(re.findall(r"^(\w+) +([-\d.e]+)$", shown, re.MULTILINE))
        defaults = {**self.dialect.defaults, **mended}
        with contextlib.suppress(msgspec.ValidationError):
            defaults |= {name: value for name, value in read_sampling(modelfile).items() if name in DRAW}
        window = modelfile.get("repeat_last_n", "")
        chain = msgspec.structs.replace(
            self.dialect.chain, penalty_window=int(window) if window.isdigit() else 64
        )
        context = next((m.context_length for m in loaded if m.name in (model, f"{model}:latest")), None)
        return Description(defaults | _FORCED, chain=chain, context=context)

    async def render(self, request: Request) -> str | None:
        if request.endpoint != "chat":
            return None
        # A release that does not know the flag generates instead, so it is left one token to do it in.
        body = request.prompting | {"model": request.model, "max_tokens": 1, "_debug_render_only": True}
        return (await self.client.post(PATHS["chat"], body)).read(_Debug).info.rendered_template

    async def generate(self, ask: GenerateRequest) -> Generation:
        path = "/api/chat" if ask.request.endpoint == "chat" else "/api/generate"
        reply = await self.client.post(path, self.spell(ask))
        return Generation(_read_lines(reply.body), reply.first_byte_seconds, reply.seconds)

    def spell(self, ask: GenerateRequest) -> Json:
        request = ask.request
        self.check_shaping(request)
        options = self.dialect.spell(ask.sampling) | {"typical_p": 1} | self.spell_chain(ask)
        body: Json = {"model": ask.model.name, "options": options, "truncate": False, "shift": False}
        if ask.sampling.greedy:
            body |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        if wanted := request.shaping.get("response_format"):
            body["format"] = wanted.get("json_schema", {}).get("schema", "json")
        if request.endpoint == "chat" and not request.media:
            messages = [plain_message(message, knows_developer=False) for message in request.body["messages"]]
            return body | {"messages": messages, "tools": request.body.get("tools")}
        if len(request.prompts) != 1 or not isinstance(request.prompts[0], str):
            raise NotHonoured("prompt")
        return body | {"prompt": request.prompts[0], "raw": True}  # Or it would apply the chat template.

    def spell_chain(self, ask: GenerateRequest) -> Json:
        self.check_order(ask)
        return {"repeat_last_n": LlamaCpp.penalty_window(ask) if ask.sampling.penalized else 64}


def _read_lines(body: bytes) -> Answer:
    try:
        lines = msgspec.json.Decoder(_Line).decode_lines(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadAnswer("not Ollama's JSON lines") from error
    if any(line.error for line in lines):
        raise ServerError("an error in place of the answer")
    if not lines or not (last := lines[-1]).done_reason:
        raise BadAnswer("an empty or unfinished answer")
    messages = [line.message or _Message(line.response) for line in lines]
    functions = [call.function for message in messages for call in message.tool_calls]
    choice = Choice(
        content="".join(message.content for message in messages),
        reasoning="".join(message.thinking for message in messages),
        tool_calls=[ToolCall(function.name, bytes(function.arguments).decode()) for function in functions],
        finish_reason=last.done_reason,
        tokens=[entry.to_token() for line in lines for entry in line.logprobs],
    )
    return Answer([choice], Usage(last.prompt_eval_count, last.eval_count), fingerprint="fp_ollama")
