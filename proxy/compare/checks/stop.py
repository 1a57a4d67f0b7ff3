"""Did the answer end where it should have, as far as can be told without a reference?"""

from backends.answer import Choice
from proxy.compare.case import Case
from proxy.evidence import PASSED, Reading

# Engines differ in whether an end token, or a character that the limit cut in two, is counted.
COUNTING_SLACK = 4


def stop_string(case: Case, choice: Choice) -> Reading | None:
    sampling = case.sampling
    if not (sampling.stop or sampling.stop_token_ids) or sampling.min_tokens:
        return None
    for stop in filter(None, sampling.stop):
        # Some engines leave it in, and finish the token that it ends in.
        _, found, rest = choice.content.partition(stop)
        if found and (choice.finish_reason != "stop" or len(rest.split()) > 1):
            return Reading(1, f"{len(rest)} characters follow a stop string", confirmed=True)
    tokens = seen = choice.token_ids or [entry.id for entry in choice.tokens if entry.id is not None]
    if sampling.stop_token_ids and not tokens and case.files:
        tokens = case.files.vocabulary.encode_continuation(choice.content.encode())
    if not set(sampling.stop_token_ids).isdisjoint(tokens[:-1]):
        return Reading(1, "it goes on after one of `stop_token_ids`", confirmed=bool(seen))
    # An answer that ran to its limit without meeting a stop says nothing.
    return PASSED if choice.finish_reason == "stop" else None


def length_limit(case: Case, choice: Choice) -> Reading | None:
    limit, usage = case.request.sent.get("max_tokens"), case.answer.usage
    if not limit or not usage.completion_tokens or len(case.answer.choices) > 1 or case.answer.has_reasoning:
        return None
    count = usage.completion_tokens
    if count > limit + COUNTING_SLACK:
        return Reading(1, f"it wrote {count} tokens where {limit} were the limit", confirmed=True)
    # The context may end an answer too, so a short one is a fault only where there was room.
    room = case.context and (usage.prompt_tokens or case.context) + count + COUNTING_SLACK < case.context
    if choice.finish_reason == "length" and count < limit - COUNTING_SLACK and room:
        return Reading(1, f"it ended for length at {count} tokens where {limit} were allowed", confirmed=True)
    return PASSED


def empty(case: Case, choice: Choice) -> Reading | None:
    if case.request.endpoint != "chat" or choice.finish_reason != "stop":
        return None
    if case.sampling.stop or case.sampling.stop_token_ids or case.sampling.logit_bias:
        return None
    return Reading(not (choice.content.strip() or choice.reasoning or choice.tool_calls))
