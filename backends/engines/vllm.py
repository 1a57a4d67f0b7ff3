"""vLLM, which scores through `prompt_logprobs`."""

from dataclasses import replace

import msgspec
import numpy as np

from backends.client import Client
from backends.dialect import Dialect
from backends.engines.openai import STANDARD_SHAPING, OpenAIServer
from backends.errors import BadAnswer
from backends.model.template import TEMPLATE_FIELDS, template_arguments
from backends.model.tools import as_vllm
from backends.request import PATHS, Json, Request
from backends.sampling import Count, Sampling
from backends.scores import ScoreRequest, Scores
from backends.wire import Tokenized


class _Entry(msgspec.Struct, gc=False):
    logprob: float
    rank: int


_ROWS = msgspec.json.Decoder(dict[Count, _Entry])


class _Choice(msgspec.Struct):
    # Left undecoded, since the prompt's own positions are most of the reply and of no use.
    prompt_logprobs: list[msgspec.Raw]


class _Reply(msgspec.Struct):
    choices: tuple[_Choice]


async def tokenize(client: Client, request: Request) -> list[int] | None:
    if request.endpoint != "chat" and not isinstance(request.body["prompt"], str):
        return None
    body: Json = request.prompting | ({"model": request.model} if request.model else {})
    if arguments := template_arguments(body):  # This route does not derive them itself.
        body["chat_template_kwargs"] = arguments
    return (await client.post("/tokenize", body)).read(Tokenized).tokens


class Vllm(OpenAIServer):
    dialect = Dialect(
        "vllm",
        parameters=frozenset(Sampling.__struct_fields__),
        shaping=STANDARD_SHAPING | TEMPLATE_FIELDS | {"structured_outputs"},
        ignores=frozenset({"repeat_penalty", "n_predict", "eos_token_id"}),
        tool_layout=as_vllm,
        seed_repeats_ranks=False,  # It draws noise for every token of the vocabulary.
        owned_by="vllm",
        fingerprint=r"vllm-([^-]*).*",
    )
    # The default of --max-logprobs.
    top_logprobs = 20
    returns_ids = True
    scores_in_full = False

    async def render(self, request: Request) -> list[int] | None:
        return await tokenize(self.client, request)

    async def score(self, ask: ScoreRequest) -> Scores:
        body = {
            "model": ask.model,
            "prompt": ask.prompt + ask.answer,
            "prompt_logprobs": 0 if ask.served_only else self.top_logprobs,
            "max_tokens": 1,
            "temperature": 0,
        }
        reply = (await self.client.post(PATHS["completions"], body)).read(_Reply)
        try:
            positions = reply.choices[0].prompt_logprobs[len(ask.prompt) :]
            rows = _ROWS.decode_lines(b" ".join(positions))
            served = [row[token] for row, token in zip(rows, ask.answer, strict=True)]
        except (KeyError, ValueError) as error:
            raise BadAnswer("prompt_logprobs do not match the tokens that were sent") from error
        best = [{token: entry.logprob for token, entry in row.items()} for row in rows]
        scores = Scores.from_rows([entry.logprob for entry in served], best, self.top_logprobs)
        return replace(scores, ranks=np.array([entry.rank for entry in served])).checked(ask)
