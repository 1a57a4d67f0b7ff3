"""Having a reference answer the same request anew."""

from msgspec.structs import replace

from backends.answer import Answer
from backends.errors import NotHonoured
from backends.protocol import Backend, GenerateRequest, Generation, ServedModel
from proxy.compare.case import Case
from proxy.messages import Reason
from proxy.shadow.skip import Skip

SPARE_TOKENS = 256


async def generate_case(case: Case, backend: Backend, model: ServedModel) -> Generation:
    answer, sampling = case.answer, case.sampling
    parsed = answer.has_reasoning or any(choice.tool_calls for choice in answer.choices)
    if backend.dialect.text_only and (parsed or case.request.media):
        raise Skip(Reason.UNSUPPORTED_CONTENT)
    if sampling.max_tokens is None:
        sampling = replace(sampling, max_tokens=_length_limit(case, model))
    try:
        return await backend.generate(GenerateRequest(model, case.request, sampling, case.chain))
    except NotHonoured as error:
        raise Skip(Reason.UNSUPPORTED_PARAMETER) from error


def per_token(streaming_seconds: float | None, answer: Answer) -> float | None:
    return streaming_seconds / (answer.longest - 1) if streaming_seconds and answer.longest > 1 else None


def _length_limit(case: Case, model: ServedModel) -> int | None:
    """Room for twice the served answer, so that a reference in a loop does not fill its whole context."""
    answer = case.answer
    # Where nothing counted the tokens, their bytes are an upper bound.
    sizes = (len((choice.reasoning + choice.content).encode()) + choice.pieces for choice in answer.choices)
    served = answer.longest if answer.usage.completion_tokens else max(sizes)
    limit = 2 * served + SPARE_TOKENS
    prompt = answer.usage.prompt_tokens or len(str(case.request.body).encode())
    # vLLM refuses a limit that its context has no room for. Without one, that context is the limit.
    return limit if model.context is None or prompt + limit + SPARE_TOKENS <= model.context else None
