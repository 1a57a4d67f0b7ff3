"""Reading a chat or legacy completion request, whichever engine it was written for."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec

from backends.errors import BadRequest
from backends.sampling import Count, Sampling

Endpoint = Literal["chat", "completions"]
Api = Endpoint | Literal["responses", "embeddings"]
"""What a client may speak. A Responses call is read as a chat."""
Json = dict[str, Any]

PATHS: dict[Endpoint, str] = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}

MAX_DEPTH = 128
UNTRANSLATED = "untranslated"
"""A field for what a call in another API has, and a chat cannot say."""

# Later names win.
_ALIASES = {
    "n_predict": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "repeat_penalty": "repetition_penalty",
}
_NEGATIVE_MEANS: Json = {"top_k": 0, "max_tokens": None}

# Fields that shape the prompt or force a format. A reference must be able to take them as they are.
_GRAMMARS = {"response_format", "structured_outputs", "grammar", "json_schema"}
_SHAPING = _GRAMMARS | {
    "tools", "tool_choice", "parallel_tool_calls", "reasoning_effort", "chat_template_kwargs",
    "add_generation_prompt", "continue_final_message", "add_special_tokens",
}  # fmt: skip

# Fields that change an answer in ways that Driftline does not model, each with its harmless value.
_UNMODELLED: Json = {
    "echo": False, "suffix": "", "best_of": 1, "include_reasoning": True,
    "thinking_token_budget": None, "allowed_token_ids": None, "bad_words": [], "logits_processors": [],
    "truncate_prompt_tokens": None, "chat_template": None, "documents": [], "prompt_embeds": None,
    "guided_json": None, "guided_regex": None, "guided_choice": None, "guided_grammar": None,
    "functions": [], "typical_p": 1, "mirostat": 0, "dry_multiplier": 0, "xtc_probability": 0,
    "dynatemp_range": 0, "top_n_sigma": -1, "samplers": None, "repeat_last_n": 64,
    "post_sampling_probs": False, "watermarking": False, "vllm_xargs": {},
    "regex": None, "ebnf": None, "stop_regex": None, "no_stop_trim": False, "custom_logit_processor": None,
    "input_ids": None, "prompt_token_ids": None, "reasoning": None, "thinking": None, "tool_prompt": None,
    "generation_config": None, "do_sample": True, "top_p_min": 0, "prompt_ignore_length": 0,
    UNTRANSLATED: [], "truncation": "disabled",
}  # fmt: skip

# Fields that make a server keep, fetch or run something.
_SIDE_EFFECTS = (
    "store", "web_search_options", "mcp_servers", "kv_transfer_params", "ec_transfer_params",
    "session_params", "disaggregated_params",
)  # fmt: skip
_SOURCES = ("input_audio", "image_url", "audio_url", "video_url")


class _Message(msgspec.Struct):
    role: str
    content: str | list[Json | str] | None = None
    tool_calls: list[Json] | None = None


class _Scale(msgspec.Struct):
    id: Count
    scale: float = 0


class _Shape(msgspec.Struct):
    """The fields that Driftline reads, checked once so that the rest of the code can trust them."""

    model: str | None = None
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)] | None = None
    prompt: str | list[Any] | None = None
    tools: list[Json] | None = None
    response_format: Json | None = None
    chat_template_kwargs: Json | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    logprobs: bool | Count | None = None
    top_logprobs: Count | None = None
    lora_path: str | None = None
    lora_request: Json | None = None


@dataclass(frozen=True)
class Request:
    endpoint: Endpoint
    body: Json
    """As it was sent, less the fields that were null."""
    sent: Json
    """The sampling parameters that the client wrote, under the names of `Sampling`."""
    prompts: list[str | list[int]]
    """A legacy completion's prompts, as text or token ids."""
    stream: bool
    top_logprobs: int | None
    """How many alternatives were asked for at each token; None if logprobs were not."""

    @property
    def model(self) -> str:
        return str(self.body.get("model", ""))

    @property
    def adapter(self) -> str:
        """One that is chosen beside the model: by its name, or as `#N` by llama.cpp's number for it."""
        named = self.body.get("lora_path") or self.body.get("lora_request", {}).get("lora_name")
        return str(named or _numbered_adapter(self.body.get("lora", [])) or "")

    @cached_property
    def shaping(self) -> Json:
        fields = {name: value for name, value in self.body.items() if name in _SHAPING}
        if fields.get("response_format", {}).get("type", "text") == "text":
            fields.pop("response_format", None)
        return fields

    @property
    def prompting(self) -> Json:
        """The fields that make the prompt, and none that says who asks."""
        prompt = "messages" if self.endpoint == "chat" else "prompt"
        return {prompt: self.body[prompt], **self.shaping}

    @cached_property
    def constrained(self) -> bool:
        """Whether a grammar masks the model's choices."""
        forced_tool = self.body.get("tool_choice", "auto") not in ("auto", "none")
        return forced_tool or not _GRAMMARS.isdisjoint(self.shaping)

    @property
    def unmodelled(self) -> list[str]:
        names = [name for name, value in self.body.items() if _UNMODELLED.get(name, value) != value]
        return names + ["lora"] * ("lora" in self.body and _numbered_adapter(self.body["lora"]) is None)

    @cached_property
    def texts(self) -> list[tuple[str, str]]:
        """Each text in the request, with the role that says it."""
        found = [("prompt", prompt) for prompt in self.prompts if isinstance(prompt, str)]
        for message in self.body.get("messages", ()) if self.endpoint == "chat" else ():
            parts = message.get("content") or ()
            for part in [parts] if isinstance(parts, str) else parts:
                if isinstance(text := part if isinstance(part, str) else part.get("text"), str):
                    found.append((message["role"], text))
        return found

    @cached_property
    def media(self) -> list[Json]:
        contents = (message.get("content") for message in self.body.get("messages", ()))
        parts = (part for content in contents if isinstance(content, list) for part in content)
        given = (without_nulls(part) for part in parts if isinstance(part, dict))
        return [part for part in given if "text" not in part or any(name in _SOURCES for name in part)]

    @property
    def has_side_effects(self) -> bool:
        tool_types = (tool.get("type", "function") for tool in self.body.get("tools", ()))
        return (
            any(self.body.get(name, False) is not False for name in _SIDE_EFFECTS)
            or any(kind not in ("function", "custom") for kind in tool_types)
            or not all(map(_is_inline, self.media))
        )


def parse_request(endpoint: Endpoint, raw: bytes) -> Request:
    return request_from(endpoint, read_fields(raw))


def read_fields(raw: bytes) -> Json:
    """Those that are not null."""
    try:
        fields = msgspec.json.decode(raw, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(str(error)) from error
    if raw.count(b"{") + raw.count(b"[") > MAX_DEPTH and _depth(fields) > MAX_DEPTH:
        raise BadRequest(f"it is nested more than {MAX_DEPTH} deep")
    return without_nulls(fields)


def request_from(endpoint: Endpoint, body: Json) -> Request:
    required = "messages" if endpoint == "chat" else "prompt"
    try:
        shape = msgspec.convert(body, _Shape, strict=False)
        if required not in body:
            raise BadRequest(f"`{required}` is required")
        prompts = [] if endpoint == "chat" else read_prompts(body["prompt"])
        sent = read_sampling(body)
    except msgspec.ValidationError as error:
        raise BadRequest(str(error)) from error
    return Request(endpoint, body, sent, prompts, bool(shape.stream), _top_logprobs(endpoint, shape))


def request_of(body: Json) -> Request:
    """For a body that came with no path, and has `messages` or else a `prompt`."""
    try:
        raw = json.dumps(body, allow_nan=False).encode()
    except ValueError as error:
        raise BadRequest("NaN and Infinity are not JSON") from error
    return parse_request("chat" if body.get("messages") is not None else "completions", raw)


def read_sampling(fields: Json) -> Json:
    """The sampling parameters among `fields`, validated and under the names of `Sampling`."""
    found = {name: fields[name] for name in Sampling.__struct_fields__ if fields.get(name) is not None}
    found |= {name: fields[alias] for alias, name in _ALIASES.items() if fields.get(alias) is not None}
    for name, off in _NEGATIVE_MEANS.items():
        if isinstance(found.get(name), int) and found[name] < 0:
            found[name] = off
    # transformers' name for end tokens of the caller's own.
    if (ends := fields.get("eos_token_id")) is not None:
        found.setdefault("stop_token_ids", ends if isinstance(ends, list) else [ends])
    if isinstance(found.get("stop"), str):
        found["stop"] = [found["stop"]]
    sampling = msgspec.convert(found, Sampling, strict=False, str_keys=True)
    return {name: getattr(sampling, name) for name in found}


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return depth


def without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def read_prompts(prompt: str | list[Any]) -> list[str | list[int]]:
    single = isinstance(prompt, str) or all(isinstance(token, int) for token in prompt)
    return msgspec.convert([prompt] if single else prompt, list[str | list[Count]])


def _numbered_adapter(scales: Any) -> str | None:
    """Empty for the base model, and None for what no reference serves: a blend, or another scale."""
    try:
        applied = [each for each in msgspec.convert(scales, list[_Scale]) if each.scale]
    except msgspec.ValidationError:
        return None
    if len(applied) == 1 and applied[0].scale == 1:
        return f"#{applied[0].id}"
    return None if applied else ""


def _top_logprobs(endpoint: Endpoint, shape: _Shape) -> int | None:
    if endpoint == "chat":
        return (shape.top_logprobs or 0) if shape.logprobs else None
    return None if shape.logprobs is None or shape.logprobs is False else int(shape.logprobs)


def _is_inline(part: Json) -> bool:
    """Whether a media part carries its own data, so that a server fetches nothing for it."""
    for name, value in part.items():
        source = value.get("url", value.get("data")) if isinstance(value, dict) else value
        if name in _SOURCES and isinstance(source, str):
            if not source.startswith("data:") and (name != "input_audio" or ":" in source):
                return False
        elif name not in ("type", "uuid", "cache_control"):
            return False
    return True
