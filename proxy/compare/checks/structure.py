"""Are tool calls and requested formats well formed?"""

import itertools
import json
import re
from typing import Any

import jsonschema
import pydantic_core
import referencing

from backends.answer import Choice
from backends.model.tools import function_of
from backends.request import Json
from proxy.compare.case import Case
from proxy.compare.checks.stop import COUNTING_SLACK
from proxy.evidence import PASSED, Reading

MAX_SCHEMA_CHARACTERS = 50_000
# Keywords through which a client's schema could cost more than linear time.
_COSTLY = re.compile(r'"(pattern|patternProperties|uniqueItems|\$dynamicRef|unevaluated\w+)":')
MAX_REFERENCES_FOLLOWED = 2000
_CALL_MARKUP = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>")
_LOOP = re.compile(r"(.{1,24}?)\1{7,}", re.DOTALL)
LOOP_CHARACTERS = 200


def tool_call(case: Case, choice: Choice) -> Reading | None:
    """A call that the model wrote freely, and may get wrong by itself."""
    return None if case.request.constrained else _read_calls(case, choice)


def forced_call(case: Case, choice: Choice) -> Reading | None:
    return _read_calls(case, choice) if case.request.constrained else None


def _read_calls(case: Case, choice: Choice) -> Reading | None:
    body = case.request.body
    declared = {str(each.get("name")): each for each in map(function_of, body.get("tools", ())) if each}
    if not declared or body.get("tool_choice") == "none" or _is_cut_short(case, choice):
        return None
    if not choice.tool_calls:
        leaked = _CALL_MARKUP.search(choice.content)
        return Reading(1, "a call's markup is left in the content", confirmed=True) if leaked else None
    for call in choice.tool_calls:
        if call.name not in declared:
            return Reading(1, "a call names a tool that the request does not have", confirmed=True)
        function = declared[call.name]
        # Unless the engine is to enforce it, keeping to the schema is up to the model.
        enforced = function.get("strict") or body.get("tool_choice", "auto") != "auto"
        if problem := _problem(call.arguments or "{}", function.get("parameters") if enforced else None):
            return Reading(1, f"the arguments {problem}", confirmed=True)
    return PASSED


def json_format(case: Case, choice: Choice) -> Reading | None:
    wanted = case.request.shaping.get("response_format", {})
    if wanted.get("type") not in ("json_object", "json_schema") or choice.tool_calls:
        return None
    if not choice.content.strip():
        return None
    if _is_cut_short(case, choice) or case.sampling.stop:
        problem = None if is_json_prefix(choice.content) else "do not begin as JSON"
    else:
        problem = _problem(choice.content, schema_of(case))
    return Reading(1, f"the answers {problem}", confirmed=True) if problem else PASSED


def loop(case: Case, choice: Choice) -> Reading | None:
    """An answer that ends stuck on a few characters."""
    sampling = case.sampling
    if sampling.logit_bias or sampling.ignore_eos or sampling.min_tokens or case.request.constrained:
        return None
    repeated = _LOOP.match((choice.reasoning + choice.content)[: -LOOP_CHARACTERS - 1 : -1])
    return Reading(choice.finish_reason == "length" and bool(repeated and len(repeated[0]) >= 24))


def schema_of(case: Case) -> Json | None:
    wrapper = case.request.shaping.get("response_format", {}).get("json_schema")
    schema = wrapper.get("schema") if isinstance(wrapper, dict) else None
    return schema if isinstance(schema, dict) else None


def is_json_prefix(text: str) -> bool:
    if not re.match(r'\s*([\[{"\d-]|true|false|null)', text):
        return False
    try:
        pydantic_core.from_json(text)
    except ValueError as error:
        return "EOF" in str(error)
    return True


def _is_cut_short(case: Case, choice: Choice) -> bool:
    # Some engines say "tool_calls" or "stop" for a call that the limit cut off.
    limit = case.sampling.max_tokens
    return choice.finish_reason == "length" or bool(limit and case.answer.longest > limit - COUNTING_SLACK)


def _problem(text: str, schema: Any) -> str | None:
    try:
        value = json.loads(text, strict=False)
    except ValueError:
        return "are not valid JSON"
    except RecursionError:
        return None
    return None if _fits(value, schema) else "do not fit their schema"


def _fits(value: Any, schema: Any) -> bool:
    """True also where the schema cannot be applied, or not cheaply."""
    if not isinstance(schema, dict):
        return True
    # Without `$schema`, which would swap the bounded validator below for a standard one.
    written = json.dumps(schema).replace('"$schema":', '"$comment":')
    if len(written) > MAX_SCHEMA_CHARACTERS or _COSTLY.search(written):
        return True
    standard, followed = jsonschema.Draft202012Validator, itertools.count()

    def follow(*arguments: Any) -> Any:
        if next(followed) > MAX_REFERENCES_FOLLOWED:
            raise RecursionError
        return standard.VALIDATORS["$ref"](*arguments)

    bounded = jsonschema.validators.extend(standard, {"$ref": follow})  # type: ignore[no-untyped-call]
    try:
        # An empty registry, so that a `$ref` is never fetched.
        return bool(bounded(json.loads(written), registry=referencing.Registry()).is_valid(value))
    except Exception:  # A schema that is itself wrong can raise anything.
        return True
