"""What a request's parameters were meant to be."""

from backends.request import Json, Request
from backends.sampling import Sampling

LEGACY_MAX_TOKENS = 16


def intended(request: Request, operator_defaults: Json, model_defaults: Json) -> Sampling:
    """What was sent, else the operator's default, else the model's, else the OpenAI API's."""
    api_defaults: Json = {"max_tokens": LEGACY_MAX_TOKENS} if request.endpoint == "completions" else {}
    return Sampling(**(api_defaults | model_defaults | operator_defaults | request.sent))
