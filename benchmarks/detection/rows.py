"""The faults and the healthy controls. A row starts its primary on the `Rig` that it is given."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.detection import workloads as w
from benchmarks.detection.workloads import chats
from tests.support.shim import dropping, each_text, messages


@dataclass(frozen=True)
class Row:
    name: str
    causes: tuple[str, ...]
    """Any one of these is right. A healthy control has none."""
    requests: int
    primary: Callable
    workload: Callable
    route: Callable = lambda rig: {}
    at_once: int = 8
    baseline_from: Callable | None = None
    """A healthy primary to save a baseline on first."""


GREEDY, SAMPLED, MIXED = chats(), chats((0.7,)), chats((0, 0.7))
WITH_LOGPROBS = chats((0, 0.7), **w.LOGPROBS)
_ASSISTANT = "'<|im_start|>assistant\n'"
_TOOLS = "{% for t in tools or [] %}{{ t.function.name }}: {{ FIELDS }}\n{% endfor %}"
_DEEP = "t.function.parameters.properties.room.properties.size.enum | join(' or ')"
_SHALLOW = "t.function.parameters.properties.room.type"
_OLLAMA_TEMPLATE = (
    'TEMPLATE """<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face'
    "<|im_end|>\n{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    '<|im_start|>assistant\n"""'
)
_OLLAMA_NEUTRAL = (_OLLAMA_TEMPLATE, "PARAMETER top_k 0", "PARAMETER repeat_penalty 1")


def healthy(rig):
    return rig.llama()


def no_newline(rig):
    return rig.llama_with(lambda source: source.replace(_ASSISTANT, _ASSISTANT.replace("\n", "")))


def with_tools(fields):
    return lambda source: _TOOLS.replace("FIELDS", fields) + source


def deep_tools(rig):
    return {"chat_template": str(rig.template(with_tools(_DEEP)))}


def q4(rig):
    return rig.llama(weights="Q4_0")


def rope(rig):
    return rig.llama("--rope-freq-base", 10000)


def hotter(rig):
    def request(body):
        body["temperature"] = 0.9 if body["temperature"] == 0.7 else body["temperature"]

    return rig.shim(rig.llama(), request, hide=True)


def hidden_penalty(rig):
    return rig.shim(rig.llama("--repeat-penalty", 1.1), hide=True)


def junk(rig):
    turn, choose = itertools.count(1), random.Random(0)

    def answer(chunks):
        parts = [message for message in messages(chunks) if message.get("content")]
        if next(turn) % 20 == 0 and parts:
            message = parts[len(parts) // 2]
            tokens = rig.files.vocabulary.pieces(choose.sample(range(1000, 40_000), 6)).decode(
                errors="ignore"
            )
            middle = message["content"].find(" ", len(message["content"]) // 2) + 1
            message["content"] = message["content"][:middle] + tokens + message["content"][middle:]

    return rig.shim(rig.llama(), answer=answer)


def token_by_token(rig):
    vocabulary = rig.files.vocabulary

    def decode(text):
        return "".join(vocabulary.piece(token).decode(errors="replace") for token in vocabulary.encode(text))

    return rig.shim(rig.llama(), answer=each_text(decode))


def unclosed_arguments(rig):
    """The model cannot call tools, so the shim is its tool parser: it streams schema-bound JSON as a call."""

    def request(body):
        schema = body.pop("tools")[0]["function"]["parameters"]
        body["response_format"] = {"type": "json_schema", "json_schema": {"name": "call", "schema": schema}}

    def answer(chunks):
        parts = [message for message in messages(chunks) if message.get("content")]
        fragments = [message.pop("content") for message in parts]
        closing = max(index for index, fragment in enumerate(fragments) if "}" in fragment)
        for message, fragment in zip(parts, fragments[:closing], strict=False):
            message["tool_calls"] = [{"index": 0, "function": {"name": "book", "arguments": fragment}}]

    return rig.shim(rig.llama(), request, answer)


_NO_PENALTIES = ("--samplers", "top_k;top_p;min_p;temperature")
_ASKED = (
    {"temperature": 1.0, "top_p": 0.9},
    {"temperature": 1.4, "top_k": 20},
    {"temperature": 0.3, "min_p": 0.1},
    {"temperature": 0, "frequency_penalty": 0.8, "presence_penalty": 0.4},
    {"temperature": 0.8, "presence_penalty": 1.2, "repetition_penalty": 1.2, "repeat_penalty": 1.2},
    {"temperature": 0, "stop": [".", "\n"]},
    {"temperature": 0.7, "n": 2, "max_tokens": 24},
    {"temperature": 0, "logit_bias": {"260": -5, "284": 3}},
    {"temperature": 1.0, "max_tokens": 5},
    {"temperature": 0, **w.AS_JSON},
    {"temperature": 0, "repetition_penalty": 1.3, "repeat_penalty": 1.3, **w.LOGPROBS},
)

FAULTS = (
    Row("newline missing", ("template",), 30, no_newline, GREEDY),
    Row(
        "newline missing, counts only", ("template",), 30, lambda r: r.shim(no_newline(r), hide=True), GREEDY
    ),
    Row(
        "two BOS",
        ("template",),
        60,
        lambda r: r.llama_with(lambda s: "{{ bos_token + bos_token }}" + s),
        SAMPLED,
    ),
    Row("template replaced on import", ("template",), 30, lambda r: r.ollama(), GREEDY, at_once=2),
    Row(
        "nested tool fields lost",
        ("template",),
        30,
        lambda r: r.llama_with(with_tools(_SHALLOW)),
        chats(tools=w.TOOLS),
        deep_tools,
    ),
    Row("tokenizer differs", ("tokenizer",), 30, lambda r: r.vllm(), chats(rewrite=w.with_digits)),
    Row(
        "long prompt cut",
        ("truncation",),
        30,
        lambda r: r.ollama(*_OLLAMA_NEUTRAL, "PARAMETER num_ctx 256"),
        chats(rewrite=w.long),
        at_once=2,
    ),
    Row("4-bit, greedy", ("model",), 30, q4, GREEDY),
    Row("4-bit, sampled", ("model",), 60, q4, SAMPLED),
    Row("4-bit, sampled with top_p", ("model",), 60, q4, chats((0.7,), top_p=0.9)),
    Row("4-bit, logprobs", ("model",), 15, q4, WITH_LOGPROBS),
    Row("RoPE base, greedy", ("model",), 30, rope, GREEDY),
    Row("RoPE base, sampled", ("model",), 60, rope, SAMPLED),
    Row("RoPE base, logprobs", ("model",), 15, rope, WITH_LOGPROBS),
    Row("faint noise, greedy", ("model",), 60, lambda r: r.llama(weights="disturbed-F32"), GREEDY),
    Row("rare junk", ("model", "unexplained"), 300, junk, MIXED),
    Row("engine's defaults", ("sampling",), 60, lambda r: r.llama(sampler=()), SAMPLED),
    Row(
        "engine's defaults, hidden",
        ("sampling",),
        60,
        lambda r: r.shim(r.llama(sampler=()), hide=True),
        SAMPLED,
    ),
    Row("hidden penalty, greedy", ("sampling",), 30, hidden_penalty, GREEDY),
    Row("hidden penalty, sampled", ("sampling",), 60, hidden_penalty, SAMPLED),
    Row("temperature altered", ("sampling",), 60, hotter, SAMPLED),
    Row("temperature altered, logprobs", ("sampling",), 15, hotter, chats((0.7,), **w.LOGPROBS)),
    Row(
        "penalty ignored",
        ("sampling",),
        60,  # A faint fault: its mean gap is about 0.035.
        lambda r: r.shim(r.llama(*_NO_PENALTIES), hide=True),
        chats(frequency_penalty=0.5),
    ),
    Row(
        "custom stop ignored",
        ("stop",),
        30,
        lambda r: r.shim(r.llama(), dropping("stop", "stop_token_ids")),
        chats(stop=[",", "."]),
    ),
    Row("end of turn ignored", ("stop",), 30, lambda r: r.llama("--ignore-eos"), chats((0, 0.7), w.briefly)),
    Row(
        "spaces lost",
        ("decoding",),
        30,
        lambda r: r.shim(r.llama(), answer=each_text(lambda t: t.lstrip(" "))),
        chats(stream=True),
    ),
    Row("emoji broken", ("decoding",), 30, token_by_token, chats(rewrite=w.with_emoji)),
    Row("tool arguments broken", ("structure",), 30, unclosed_arguments, chats(stream=True, tools=w.TOOLS)),
    Row(
        "JSON format ignored",
        ("structure",),
        30,
        lambda r: r.shim(r.llama(), dropping("response_format")),
        chats(**w.AS_JSON),
    ),
    Row(
        "subtle change",
        ("model",),
        2000,
        lambda r: r.llama(weights="disturbed-F32"),
        chats((0.6,)),
        baseline_from=healthy,
    ),
)

CONTROLS = (
    Row("vLLM, alone", (), 80, lambda r: r.vllm(), MIXED, at_once=1),
    Row("vLLM, 16 at once", (), 80, lambda r: r.vllm(), MIXED, at_once=16),
    Row("vLLM, logprobs", (), 80, lambda r: r.vllm(), WITH_LOGPROBS, at_once=16),
    Row("vLLM, parameters", (), 80, lambda r: r.vllm(), w.varying(GREEDY, *_ASKED), at_once=16),
    Row("vLLM, JSON", (), 80, lambda r: r.vllm(), chats((0, 0.7), **w.AS_JSON), at_once=16),
    Row("vLLM, other scripts", (), 80, lambda r: r.vllm(), chats((0, 0.7), w.in_many_scripts), at_once=16),
    Row("vLLM, one prompt", (), 1000, lambda r: r.vllm(), chats((0, 0.7), w.the_same), at_once=16),
    Row("llama.cpp F32, temperature 1", (), 80, healthy, chats((1,))),
    Row("llama.cpp F16", (), 80, lambda r: r.llama(weights="F16"), MIXED),
    Row("llama.cpp, one seed", (), 80, lambda r: r.llama("--seed", 7), chats((0.7,), top_p=0.9)),
    Row("llama.cpp, parameters", (), 80, healthy, w.varying(GREEDY, *_ASKED)),
    Row(
        "llama.cpp unnamed, parameters",
        (),
        80,
        lambda r: r.shim(healthy(r), hide=True),
        w.varying(GREEDY, *_ASKED),
    ),
    Row("llama.cpp, JSON", (), 80, healthy, chats((0, 0.7), **w.AS_JSON)),
    Row("llama.cpp, other scripts", (), 80, healthy, chats((0, 0.7), w.in_many_scripts)),
    Row("llama.cpp, short answers", (), 80, healthy, chats((0, 0.7), w.briefly)),
    Row(
        "llama.cpp, tools",
        (),
        80,
        lambda r: r.llama_with(with_tools(_DEEP)),
        chats(tools=w.TOOLS),
        deep_tools,
    ),
    Row("llama.cpp, some errors", (), 80, healthy, w.varying(MIXED, {}, {}, {}, {}, {"top_logprobs": 3})),
    Row(
        "llama.cpp, clients leave",
        (),
        80,
        healthy,
        w.varying(MIXED, {}, {}, {w.LEAVES: True, "stream": True}),
    ),
    Row("llama.cpp against a copy", (), 80, healthy, MIXED, lambda r: {"references": [r.llama("--seed", 2)]}),
    Row("Ollama, set up rightly", (), 80, lambda r: r.ollama(*_OLLAMA_NEUTRAL), MIXED, at_once=2),
)
