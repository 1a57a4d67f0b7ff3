"""Having a reference answer the same request anew."""

from msgspec.structs import replace

from backends.errors import NotHonoured
from backends.protocol import Backend, GenerateRequest, Generation
from proxy.messages import Reason
from proxy.shadow.case import Case
from proxy.shadow.skip import Skip

SPARE_TOKENS = 256


async def generate_case(case: Case, backend: Backend) -> Generation:
    answer, sampling = case.answer, case.sampling
    parsed = answer.has_reasoning or any(choice.tool_calls for choice in answer.choices)
    if backend.dialect.text_only and (parsed or case.request.media):
        raise Skip(Reason.UNSUPPORTED_CONTENT)
    if sampling.max_tokens is None:
        sampling = replace(sampling, max_tokens=_length_limit(case))
    try:
        return await backend.generate(GenerateRequest(case.model, case.request, sampling, case.chain))
    except NotHonoured as error:
        raise Skip(Reason.UNSUPPORTED_PARAMETER) from error


def _length_limit(case: Case) -> int | None:
    """Room for twice the served answer, so that a reference in a loop does not fill its whole context."""
    answer = case.answer
    # Where nothing counted the tokens, their bytes are an upper bound.
    served = (
        answer.longest
        if answer.usage.completion_tokens
        else max(
            len((choice.reasoning + choice.content).encode()) + choice.pieces for choice in answer.choices
        )
    )
    limit = 2 * served + SPARE_TOKENS
    prompt = answer.usage.prompt_tokens or len(str(case.request.body).encode())
    # vLLM refuses a limit that its context has no room for. Without one, that context is the limit.
    return (
        limit if case.model.context is None or prompt + limit + SPARE_TOKENS <= case.model.context else None
    )
