"""LightLLM. It scores through its native `/generate`, if it was started with --enable_prompt_logprobs."""

import contextlib

import msgspec

from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.errors import BackendError, BadAnswer, NotHonoured
from backends.protocol import GenerateRequest
from backends.request import Json
from backends.sampling import SGLANG_CHAIN, Count
from backends.scores import ScoreRequest, Scores


class _Flags(msgspec.Struct):
    enable_prompt_logprobs: bool = False


class _Entry(msgspec.Struct):
    logprob: float


class _Reply(msgspec.Struct):
    prompt_logprobs: list[dict[Count, _Entry] | None]


class LightLLM(OpenAIServer):
    dialect = Dialect(
        "lightllm",
        parameters=frozenset(
            {"temperature", "top_p", "top_k", "repetition_penalty", "frequency_penalty", "presence_penalty"}
            | {"max_tokens", "stop", "ignore_eos", "seed"}
        ),
        shaping=frozenset({"tools", "tool_choice", "response_format", "chat_template_kwargs"}),
        off={"top_k": -1},
        chain=SGLANG_CHAIN,
        ignores=frozenset(
            {"min_p", "min_tokens", "stop_token_ids", "eos_token_id"}
            | {"repeat_penalty", "n_predict", "use_beam_search"}
        ),
        raw_logprobs=False,
        owned_by="lightllm",
    )
    streams = False  # Older streams have neither usage nor logprobs.

    async def settle_in(self) -> "LightLLM":
        with contextlib.suppress(BackendError):
            if (await self.client.get("/get_server_info")).read(_Flags).enable_prompt_logprobs:
                return ScoringLightLLM(self.client, self.models)
        return self

    def spell(self, ask: GenerateRequest) -> Json:
        sampling = ask.sampling
        if min(sampling.frequency_penalty, sampling.presence_penalty, sampling.repetition_penalty - 1) < 0:
            raise NotHonoured("a reward for repeats")
        return super().spell(ask) | {"do_sample": True}  # Or a temperature may count for nothing.


class ScoringLightLLM(LightLLM):
    scores_in_full = False
    _best = 20

    async def score(self, ask: ScoreRequest) -> Scores:
        """It gives the best tokens or the served one, so one outside the best takes a second pass."""
        own = best = await self._rows(ask, 0 if ask.served_only else self._best)
        if any(token not in row for token, row in zip(ask.answer, best, strict=False)):
            own = await self._rows(ask, 0)
        try:
            served = [row[token] for token, row in zip(ask.answer, own, strict=True)]
        except (KeyError, ValueError) as error:
            raise BadAnswer("prompt_logprobs do not match the tokens that were sent") from error
        return Scores.from_rows(served, best, self._best).checked(ask)

    async def _rows(self, ask: ScoreRequest, count: int) -> list[dict[int, float]]:
        # Positions that come from its cache would get no logprobs.
        parameters = {"max_new_tokens": 1, "prompt_logprobs": count, "disable_prompt_cache": True}
        body = {"inputs": ask.prompt + ask.answer, "parameters": parameters}
        rows = (await self.client.post("/generate", body)).read(_Reply).prompt_logprobs[len(ask.prompt) :]
        return [{token: entry.logprob for token, entry in (row or {}).items()} for row in rows]
