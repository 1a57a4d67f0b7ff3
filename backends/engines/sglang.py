"""SGLang, which scores through its native `/generate`."""

import msgspec

from backends.dialect import Dialect
from backends.engines.openai import STANDARD_PARAMETERS, STANDARD_SHAPING, OpenAIServer
from backends.engines.vllm import tokenize
from backends.model.tools import as_sglang
from backends.protocol import ServedModel
from backends.request import Json, Request
from backends.sampling import SGLANG_CHAIN, Count
from backends.scores import ScoreRequest, Scores
from backends.wire import LOWEST_LOGPROB

_Entry = tuple[float | None, Count, str | None]
"""A logprob, which is null for minus infinity, a token, and its text."""


class _Scored(msgspec.Struct):
    input_token_logprobs: list[_Entry]
    input_top_logprobs: list[list[_Entry] | None]


class _Reply(msgspec.Struct):
    meta_info: _Scored


class SGLang(OpenAIServer):
    dialect = Dialect(
        "sglang",
        parameters=STANDARD_PARAMETERS
        | {"top_k", "min_p", "repetition_penalty", "min_tokens", "stop_token_ids", "ignore_eos"},
        shaping=STANDARD_SHAPING | {"chat_template_kwargs", "continue_final_message"},
        off={"top_k": -1},
        chain=SGLANG_CHAIN,
        ignores=frozenset({"repeat_penalty", "n_predict", "eos_token_id", "use_beam_search"}),
        tool_layout=as_sglang,
        raw_logprobs=False,
        owned_by="sglang",
    )
    top_logprobs = 20
    returns_ids = True
    scores_in_full = False

    def adapter_of(self, request: Request) -> str:
        named = "" if request.model in self.models else request.model.partition(":")[2]
        return named or request.adapter

    def address(self, model: ServedModel) -> str:
        # An adapter's bare name, though it is listed, gets the base model.
        return f"{model.base.name}:{model.name}" if model.base else model.name

    def ask_for_evidence(self, request: Request) -> Json:
        refuses_ids = request.stream and request.endpoint == "chat"
        return super().ask_for_evidence(request) | {"return_token_ids": not refuses_ids}

    async def render(self, request: Request) -> list[int] | None:
        # Its chat route ignores these, and this one does not.
        unheard = request.shaping.keys() - self.dialect.shaping
        return None if unheard else await tokenize(self.client, request)

    async def score(self, ask: ScoreRequest) -> Scores:
        body = {
            "input_ids": ask.prompt + ask.answer,
            "sampling_params": {"max_new_tokens": 0},
            "return_logprob": True,
            "logprob_start_len": len(ask.prompt) - 1,  # The first entry is always null.
            "top_logprobs_num": 1 if ask.served_only else self.top_logprobs,
        }
        if ask.model in self.models and self.models[ask.model].base:
            body["lora_path"] = ask.model
        scored = (await self.client.post("/generate", body)).read(_Reply).meta_info
        served = [_finite(logprob) for logprob, *_ in scored.input_token_logprobs[1:]]
        best = [
            {token: _finite(logprob) for logprob, token, _ in row or ()}
            for row in scored.input_top_logprobs[1:]
        ]
        return Scores.from_rows(served, best, self.top_logprobs).checked(ask)


def _finite(logprob: float | None) -> float:
    return LOWEST_LOGPROB if logprob is None else logprob
