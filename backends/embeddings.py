"""OpenAI's embeddings route: its request, and its reply as floats or base64."""

import base64
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from backends.answer import Usage
from backends.errors import BadAnswer, BadRequest
from backends.request import Json, read_fields, read_prompts
from backends.sampler import Floats

PATH = "/v1/embeddings"

Input = str | list[int]

# Engines have many more, for prompts, truncation and pooling. Each may change the vectors.
_UNDERSTOOD = {"model", "input", "dimensions", "encoding_format", "user", "priority", "request_id"}


class _Shape(Struct):
    model: str = ""
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    encoding_format: str = "float"


@dataclass(frozen=True)
class EmbedRequest:
    model: str
    inputs: list[Input]
    dimensions: int | None = None
    encoding_format: str = "float"
    unmodelled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Embeddings:
    vectors: list[Floats]
    """In the order of the inputs. A faulty engine's may be of unequal length, or not finite."""
    tokens: int | None = None


class _Item(Struct):
    embedding: list[float | None] | bytes
    index: int = 0


class _Reply(Struct):
    data: list[_Item]
    usage: Usage | None = None


def parse_embed_request(raw: bytes) -> EmbedRequest:
    fields = read_fields(raw)
    try:
        shape = msgspec.convert(fields, _Shape, strict=False)
        inputs = read_prompts(msgspec.convert(fields.get("input", []), str | list[object]) or [[]])
    except msgspec.ValidationError as error:
        raise BadRequest(str(error)) from error
    unmodelled = sorted(fields.keys() - _UNDERSTOOD)
    if shape.encoding_format not in ("float", "base64"):
        unmodelled.append("encoding_format")
    if [] in inputs and not unmodelled:
        raise BadRequest("`input` is missing or empty")
    return EmbedRequest(shape.model, inputs, shape.dimensions, shape.encoding_format, tuple(unmodelled))


def parse_embeddings(body: bytes) -> Embeddings:
    try:
        reply = msgspec.json.decode(body, type=_Reply)
        vectors = [_vector(item.embedding) for item in sorted(reply.data, key=lambda item: item.index)]
    except (ValueError, RecursionError) as error:
        raise BadAnswer("not an embeddings answer") from error
    return Embeddings(vectors, reply.usage.prompt_tokens if reply.usage else None)


def embeddings_reply(embeddings: Embeddings, model: str, encoding_format: str) -> Json:
    def spell(vector: Floats) -> object:
        packed = vector.astype("<f4")
        return base64.b64encode(packed.tobytes()).decode() if encoding_format == "base64" else packed.tolist()

    data = [
        {"object": "embedding", "index": index, "embedding": spell(vector)}
        for index, vector in enumerate(embeddings.vectors)
    ]
    usage = {"prompt_tokens": embeddings.tokens, "total_tokens": embeddings.tokens}
    return {"object": "list", "data": data, "model": model, "usage": usage}


def _vector(numbers: list[float | None] | bytes) -> Floats:
    """JSON has no NaN, so engines write null for it."""
    return np.array(np.frombuffer(numbers, "<f4") if isinstance(numbers, bytes) else numbers, np.float64)
