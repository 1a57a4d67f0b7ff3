"""How engines lay out a request's tools before a template prints them. No layout is a fault."""

from collections.abc import Callable

from backends.request import Json, without_nulls

ToolLayout = Callable[[Json], list[Json]]
"""From a request's body."""


def as_sent(body: Json) -> list[Json]:
    return list(body["tools"])


def as_vllm(body: Json) -> list[Json]:
    always = {"name": "", "description": None, "parameters": None}
    return _each(body["tools"], lambda given: always | _among(given, *always, "strict"))


def as_llamacpp(body: Json) -> list[Json]:
    always = {"name": "", "description": "", "parameters": {}}
    return _each(body["tools"], lambda given: always | _among(given, *always))


def as_sglang(body: Json) -> list[Json]:
    """It prints only the tools that `tool_choice` leaves."""
    choice, tools = body.get("tool_choice"), body["tools"]
    if isinstance(choice, dict):
        tools = [tool for tool in tools if function_of(tool).get("name") == function_of(choice).get("name")]
    return _each([] if choice == "none" else tools, _with_nulls_last)


LAYOUTS: tuple[ToolLayout, ...] = (as_sent, as_vllm, as_llamacpp, as_sglang)


def _each(tools: list[Json], lay_out: Callable[[Json], Json]) -> list[Json]:
    return [{"type": "function", "function": lay_out(function_of(tool))} for tool in tools]


def _among(fields: Json, *names: str) -> Json:
    return without_nulls({name: fields.get(name) for name in names})


def _with_nulls_last(given: Json) -> Json:
    return given | {name: None for name in ("description", "parameters") if name not in given}


def function_of(tool: Json) -> Json:
    definition = tool.get("function")
    return definition if isinstance(definition, dict) else {}
