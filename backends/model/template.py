"""Rendering a chat with the model's Jinja template, in the environment that such templates expect."""

import contextlib
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from backends.errors import BadRequest
from backends.request import Json

# vLLM's request fields that steer rendering and tokenizing.
TEMPLATE_FIELDS = frozenset(
    {"chat_template_kwargs", "add_generation_prompt", "continue_final_message", "add_special_tokens"}
)


class ChatTemplate:
    def __init__(self, source: str, variables: Mapping[str, Any]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        self._template = environment.from_string(source)
        self._template.globals = dict(self._template.globals)  # Quicker to copy than a chain of maps.
        self._variables = variables
        self.source = source
        self.tells_the_date = "strftime_now" in source
        self._knows_developer = "'developer'" in source or '"developer"' in source

    def render(self, body: Json) -> str:
        continuing = body.get("continue_final_message", False)
        try:
            messages = [
                plain_message(each, knows_developer=self._knows_developer) for each in body["messages"]
            ]
            prompt = self._template.render(
                {
                    **self._variables,
                    **template_arguments(body),
                    "messages": messages,
                    "tools": body.get("tools") or None,
                    "add_generation_prompt": body.get("add_generation_prompt", not continuing),
                }
            )
            return _cut_after(prompt, messages[-1]["content"]) if continuing else prompt
        except Exception as error:  # A template is a program, and may raise anything.
            raise BadRequest(f"the chat template cannot render these messages: {error}") from error


def template_arguments(body: Json) -> Json:
    """As vLLM's chat route makes them, where an effort also switches thinking on or off."""
    effort = body.get("reasoning_effort")
    derived = {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
    return {**derived, **body.get("chat_template_kwargs", {})}


def plain_message(message: Json, *, knows_developer: bool) -> Json:
    """A message as vLLM hands it to a text template."""
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "\n".join(part if isinstance(part, str) else part["text"] for part in content)
    plain = {name: value for name, value in message.items() if value is not None}
    plain["content"] = content
    if plain["role"] == "developer" and not knows_developer:
        plain["role"] = "system"
    if reasoning := plain.get("reasoning") or plain.get("reasoning_content"):
        plain |= {"reasoning": reasoning, "reasoning_content": reasoning}
    if calls := plain.pop("tool_calls", None):
        plain["tool_calls"] = [call | {"function": _with_parsed_arguments(call)} for call in calls]
    return plain


def parsed_arguments(arguments: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        return json.loads(arguments or "{}")
    return arguments


class _GenerationTag(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012  (Jinja declares it so)

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _with_parsed_arguments(call: Json) -> Json:
    function: Json = call["function"]
    return function | {"arguments": parsed_arguments(function.get("arguments"))}


def _cut_after(prompt: str, content: str) -> str:
    """Drop what closes the last message, so that the model goes on with it."""
    start = prompt.rindex(content.strip())
    kept = content.lstrip()
    return prompt[:start] + (kept if prompt.startswith(kept, start) else content.strip())


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter sorts keys and escapes HTML.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
