"""llama.cpp's llama-server. It cannot score, but takes any sampler order."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec

from backends.description import Description
from backends.dialect import Dialect
from backends.engines.openai import STANDARD_PARAMETERS, STANDARD_SHAPING, OpenAIServer
from backends.errors import BackendError, BadAnswer, NotHonoured
from backends.model.tools import as_llamacpp
from backends.parameters import DRAW
from backends.protocol import GenerateRequest, ServedModel
from backends.request import Json, Request, read_sampling
from backends.sampling import LLAMACPP_CHAIN, LLAMACPP_DEFAULTS, THE_ANSWER, Chain, Step
from backends.wire import Tokenized

# The penalty window is allocated in full, so "everything" needs a number where the server gives none.
_LONG_CONTEXT = 131_072
_RANDOM_SEED = 2**32 - 1
_PENALTIES = ("repetition_penalty", "frequency_penalty", "presence_penalty")
_STEPS: dict[str, Step] = {step: step for step in Chain().order}


class _Samplers(msgspec.Struct):
    samplers: list[str]
    repeat_last_n: int
    seed: int = -1


class _Defaults(msgspec.Struct):
    params: Json
    n_ctx: int | None = None


class _Props(msgspec.Struct):
    default_generation_settings: _Defaults


class _Prompt(msgspec.Struct):
    prompt: str


class _Adapter(msgspec.Struct):
    id: int
    path: str

    @property
    def name(self) -> str:
        """It has none of its own."""
        return Path(self.path).stem


class LlamaCpp(OpenAIServer):
    dialect = Dialect(
        "llamacpp",
        # Not ignore_eos: here it bans the end tokens, elsewhere it runs past them.
        parameters=STANDARD_PARAMETERS | {"top_k", "min_p", "repetition_penalty"},
        shaping=STANDARD_SHAPING | {"chat_template_kwargs", "grammar", "json_schema"},
        renames={"repetition_penalty": "repeat_penalty"},
        chain=LLAMACPP_CHAIN,
        defaults=LLAMACPP_DEFAULTS,
        ignores=frozenset(
            {"repetition_penalty", "min_tokens", "stop_token_ids", "eos_token_id", "use_beam_search"}
        ),
        tool_layout=as_llamacpp,
        takes_any_name=True,
        owned_by="llamacpp",
        fingerprint=r"(b\d+-[0-9a-f]+)",
    )
    top_logprobs = 20

    _adapters: Sequence[_Adapter] = ()

    async def settle_in(self) -> Self:
        if len(self.models) == 1:
            (base,) = self.models.values()
            with contextlib.suppress(BackendError):
                self._adapters = (await self.client.get("/lora-adapters")).read(list[_Adapter])
            adapters = (ServedModel(a.name, a.path, base.context, base) for a in self._adapters)
            self.models = {each.name: each for each in (*adapters, base)}
        return self

    def adapter_of(self, request: Request) -> str:
        names = {f"#{each.id}": each.name for each in self._adapters}
        return names.get(request.adapter, request.adapter)

    def spell_model(self, model: ServedModel) -> Json:
        scales = [{"id": each.id, "scale": float(each.path == model.root)} for each in self._adapters]
        return super().spell_model(model.base or model) | ({"lora": scales} if scales else {})

    async def describe(self, model: str) -> Description:
        reported = (await self.client.get("/props")).read(_Props).default_generation_settings
        try:
            values, set_up = read_sampling(reported.params), msgspec.convert(reported.params, _Samplers)
        except msgspec.ValidationError as error:
            raise BadAnswer("/props holds no sampler settings") from error
        # They are kept as float32, so 0.95 comes back as 0.949999988.
        defaults = {name: round(values[name], 6) for name in DRAW if name in values}
        defaults["max_tokens"] = values.get("max_tokens") or None
        if 0 <= set_up.seed < _RANDOM_SEED:
            defaults["seed"] = set_up.seed
        disabled = _STEPS.keys() - set_up.samplers
        if "penalties" not in set_up.samplers or not set_up.repeat_last_n:
            disabled |= set(_PENALTIES)
        # What is switched off keeps a place, since the intended chain has it.
        steps = dict.fromkeys([*set_up.samplers, *self.dialect.chain.order])
        window = set_up.repeat_last_n or self.dialect.chain.penalty_window or 0
        chain = Chain(tuple(_STEPS[s] for s in steps if s in _STEPS), window if window > 0 else _LONG_CONTEXT)
        return Description(defaults, frozenset(disabled), chain, reported.n_ctx)

    async def render(self, request: Request) -> list[int] | None:
        text = request.body.get("prompt")
        if request.endpoint == "chat":
            text = (await self.client.post("/apply-template", request.prompting)).read(_Prompt).prompt
        if not isinstance(text, str):
            return None
        reply = await self.client.post("/tokenize", {"content": text, "add_special": True})
        return reply.read(Tokenized).tokens

    def spell(self, ask: GenerateRequest) -> Json:
        if isinstance(ask.request.body.get("tool_choice"), dict):
            raise NotHonoured("tool_choice")  # It reads a string, and takes a named tool for "auto".
        return super().spell(ask) | {"ignore_eos": False}

    def spell_chain(self, ask: GenerateRequest) -> Json:
        # Listing the samplers also switches off the others: DRY, XTC, typical and top-n-sigma.
        samplers = ["penalties", *ask.chain.order]
        return {"samplers": samplers, "repeat_last_n": self.penalty_window(ask), "mirostat": 0}

    @staticmethod
    def penalty_window(ask: GenerateRequest) -> int:
        windows = ask.chain.windows(ask.sampling)
        if THE_ANSWER in windows:
            raise NotHonoured("penalty scope")  # Its window cannot leave the prompt out.
        return min([*windows, ask.model.context or _LONG_CONTEXT])
