"""The client of the bundled engine, whose server is in `backends.bundled`."""

import msgspec
import numpy as np

from backends.dialect import Dialect
from backends.engines.openai import OpenAIServer
from backends.engines.vllm import tokenize
from backends.errors import BadAnswer, NotHonoured
from backends.model.files import ModelFiles
from backends.model.template import TEMPLATE_FIELDS
from backends.protocol import GenerateRequest
from backends.request import Json, Request
from backends.sampling import Sampling
from backends.scores import ScoreRequest, Scores

SCORE_PATH = "/v1/driftline/score"
CHAIN_FIELD = "driftline_chain"

_PACKED = msgspec.msgpack.Decoder(dict[str, tuple[list[int], memoryview]])
_LIBRARY_DEFAULTS: Json = {"top_k": 50, "max_tokens": 20}


def as_plain_library(request: Request, files: ModelFiles) -> Sampling:
    """What `model.generate()` makes of these parameters. Without `do_sample` it ignores a temperature."""
    sampling = Sampling(**_LIBRARY_DEFAULTS | files.defaults | request.sent)
    return sampling if files.do_sample else msgspec.structs.replace(sampling, temperature=0)


def pack_scores(scores: Scores) -> bytes:
    """MessagePack: each field's shape, and its numbers as bytes. Reading JSON is ten times slower."""
    arrays = {name: rows for name, rows in vars(scores).items() if rows is not None}
    return msgspec.msgpack.encode(
        {name: (rows.shape, rows.astype(_types(name)[0]).tobytes()) for name, rows in arrays.items()}
    )


def unpack_scores(data: bytes) -> Scores:
    arrays = {}
    for name, (shape, numbers) in _PACKED.decode(data).items():
        sent, used = _types(name)
        arrays[name] = np.frombuffer(numbers, sent).reshape(shape).astype(used)
    return Scores(**arrays)


def _types(field: str) -> tuple[str, str]:
    return ("<i4", "i8") if field in ("ids", "ranks") else ("<f4", "f8")


class Transformers(OpenAIServer):
    dialect = Dialect(
        "transformers",
        parameters=frozenset(Sampling.__struct_fields__),
        shaping=TEMPLATE_FIELDS | {"tools", "tool_choice", "parallel_tool_calls", "reasoning_effort"},
        owned_by="driftline",
        fingerprint=r"driftline-transformers-([^-]*).*",
        text_only=True,
    )
    top_logprobs = 20
    returns_ids = True
    scores_in_full = True
    embeds_ids = False

    async def render(self, request: Request) -> list[int] | None:
        return await tokenize(self.client, request)

    def spell_chain(self, ask: GenerateRequest) -> Json:
        if ask.request.constrained:
            raise NotHonoured("tool_choice")
        return {CHAIN_FIELD: ask.chain}

    async def score(self, ask: ScoreRequest) -> Scores:
        reply = await self.client.post(SCORE_PATH, ask)
        try:
            return unpack_scores(reply.body).checked(ask)
        except (TypeError, ValueError, IndexError) as error:
            raise BadAnswer("rows are missing or of unequal length") from error
