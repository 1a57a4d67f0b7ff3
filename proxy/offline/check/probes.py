"""The built-in requests. Each group aims at one way to go wrong, and can always give one more request."""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from backends.dialect import Dialect
from backends.model.files import ModelFiles
from backends.request import Json, Request, request_of

LOADED, ALONE, WARM = "under load", "when alone", "with a warm cache"

TOPICS = (
    "canals", "thunderstorms", "violins", "beekeeping", "comets", "paper", "harbours", "orchards", "clocks",
    "whales", "cheese", "telescopes", "railways", "forests", "magnets", "kites", "caves", "windmills", "ice",
    "spices", "bridges", "owls", "ink", "islands", "rice", "mirrors", "rivers", "camels", "soap", "chalk",
    "fog", "ladders", "pianos", "wolves", "candles", "glass", "horses",
)  # fmt: skip
_OPENINGS = (
    "Tell a tale about {}.",
    "Make up a riddle about {}, and explain it.",
    "Write a diary entry about a day spent with {}.",
    "What would a visitor from another planet make of {}?",
    "Give your own opinion of {}, at length.",
    "Write a toast in honour of {}.",
    "Describe {} to someone who has never heard of them.",
)
_SCRIPTS = (
    "请用中文简单介绍一下 {}。",
    "Расскажи по-русски про {}.",
    "{} について日本語で教えてください。",
    "Erzähl mir etwas Schönes über {}, auf Deutsch.",
    "اكتب جملة عن {}.",
)
_DIGITS = (
    "Plan for {}:\n\n1. buy  3 boxes\n\n2. wait   45 minutes\nWhat comes next?",
    "Invoice for {}\n\titem  12\t 3.50\n\titem  907\t19.99\n\n\n2031-04-05 is the due date. Sum it up.",
    "  Count on from here, for {}: 1000001,  1000002,\r\n1000003 ",
)
_CODE = (
    "Finish this function about {}:\n```python\ndef describe(items):\n    for item in items:\n",
    "Write a JavaScript class for {}, with comments.",
    "What does this do?\nSELECT name, COUNT(*) FROM {} GROUP BY name HAVING COUNT(*) > 1;",
)
_SETTINGS: tuple[Json, ...] = (
    {"temperature": 0.7},
    {"temperature": 0.7},
    {"temperature": 0.7, "top_p": 0.9},
    {"temperature": 1.0, "top_p": 1.0},
)
_TEXT = {"type": "string"}
_NOTE = {
    "type": "object",
    "properties": {"subject": _TEXT, "remark": _TEXT},
    "required": ["subject", "remark"],
    "additionalProperties": False,
}
_SEARCH = {
    "name": "search",
    "description": "Look a subject up",
    "parameters": {"type": "object", "properties": {"query": _NOTE}, "required": ["query"]},
}


@dataclass(frozen=True)
class Probe:
    request: Request
    group: "Group | None" = None
    evidence: bool = True
    """Whether to ask for logprobs and ids. Some faults show only on the path that has neither."""
    condition: str = ""


@dataclass
class Group:
    name: str
    count: int
    """How many of its requests a run sends at least."""
    body: Callable[[str, int], Json]
    """From a topic and a running number."""
    condition: str = ""
    """Set on the groups that differ only in how they are sent, so that a drift can be put down to that."""
    greedy: bool = True
    text_only: bool = False
    sent: int = field(default=0, init=False)

    def next(self, *, chat: bool = True) -> Probe:
        number, self.sent = self.sent, self.sent + 1
        topic = TOPICS[(sum(self.name.encode()) + number) % len(TOPICS)]
        usual: Json = {"temperature": 0, "max_tokens": 32} if self.greedy else {"max_tokens": 64}
        body = usual | {"stream": number % 2 == 1} | self.body(topic, number)
        if body["stream"]:
            body["stream_options"] = {"include_usage": True}
        return Probe(
            request_of(body if chat else as_completion(body)), self, not self.text_only, self.condition
        )


def groups(
    files: ModelFiles | None, dialect: Dialect, *, sampled: bool = True
) -> tuple[list[Group], list[str]]:
    """The groups that suit a model and its engine, and the names of those that do not."""
    every = [
        Group("plain chats", 4, prose, LOADED),
        Group("digits and whitespace", 3, _each_of(_DIGITS)),
        Group("other scripts", 2, _each_of(_SCRIPTS)),
        Group("emoji", 2, _emoji, text_only=True),
        Group("code", 2, _each_of(_CODE)),
        Group("system messages and several turns", 2, _conversation),
        Group("end tokens", 3, _brief),
        Group("stop strings", 2, lambda *pair: prose(*pair) | {"stop": [" the", ",", "."]}),
        Group("streams", 2, lambda *pair: prose(*pair) | {"stream": True}, text_only=True),
        Group("omitted sampling parameters", 6, prose, greedy=False),
        Group("explicit sampling parameters", 8, _explicit, greedy=False),
        Group("penalties", 2, lambda *pair: prose(*pair) | {"frequency_penalty": 1.0, "max_tokens": 48}),
        Group("long prompts", 2, _long),
        Group("JSON formats", 2, _as_json),
        Group("tools", 4, _with_tools),
        Group("requests sent alone", 3, prose, ALONE),
        Group("a warm cache", 3, lambda topic, number: _long(topic, number, sentences=12), WARM),
    ]
    unsuited = {}
    if files and not any("tools" in template.source for template in files.templates.values()):
        unsuited["tools"] = "tool calls (the model's template has none)"
    for name, parameter in (("penalties", "frequency_penalty"), ("stop strings", "stop")):
        if parameter not in dialect.parameters:
            unsuited[name] = f"{name} ({dialect.name} has no `{parameter}`)"
    kept = [each for each in every if (sampled or each.greedy) and each.name not in unsuited]
    return kept, [*unsuited.values()]


def in_turn(some: list[Group], *, chat: bool) -> Iterator[Probe]:
    """One of each group, then a second of each, so that a run that ends early has seen a little of all."""
    for number, group in itertools.product(range(max(each.count for each in some)), some):
        if number < group.count:
            yield group.next(chat=chat)


def prose(topic: str, number: int) -> Json:
    return _chat(_OPENINGS[(number + len(topic)) % len(_OPENINGS)].format(topic))


def as_completion(body: Json) -> Json:
    """For a base model."""
    prompt = (
        "".join(f"{each['role'].title()}: {each['content']}\n" for each in body["messages"]) + "Assistant:"
    )
    others = {name: value for name, value in body.items() if name not in ("messages", "tools")}
    return others | {"prompt": prompt}


def _chat(*turns: str) -> Json:
    roles = itertools.cycle(["user", "assistant"])
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]}


def _each_of(forms: tuple[str, ...]) -> Callable[[str, int], Json]:
    return lambda topic, number: _chat(forms[number % len(forms)].format(topic))


def _explicit(topic: str, number: int) -> Json:
    return prose(topic, number + 3) | _SETTINGS[number // 2 % len(_SETTINGS)]


def _emoji(topic: str, number: int) -> Json:
    # Shown twice, so that even a small model writes one.
    mark = "🦉🧭🪁🐙🌋"[number % 5] * 2
    shown = (text for word in ("snow", "tea") for text in (f"Greet {word}.", f"Hello {mark} dear {word}!"))
    return _chat(*shown, f"Greet {topic}.") | {"max_tokens": 16}


def _conversation(topic: str, number: int) -> Json:
    chat = _chat(f"I am writing about {topic}.", "Good. How can I help?", "Suggest a first sentence.")
    system = {"role": "system", "content": "You are a patient editor. Answer in plain English."}
    return chat if number % 2 else {"messages": [system, *chat["messages"]]}


def _brief(topic: str, number: int) -> Json:
    shown = (text for word in ("snow", "tea") for text in (f"Say only this word: {word}", f"{word}."))
    return _chat(*shown, f"Say only this word: {topic}") | {"max_tokens": 16}


def _long(topic: str, number: int, sentences: int = 0) -> Json:
    """About 600 tokens, and every second time 1,500."""
    choose = random.Random(f"{topic}{number}")
    pairs = (choose.sample(TOPICS, 2) for _ in range(sentences or (40, 100)[number % 2]))
    log = " ".join(f"On the next day we spoke of {one}, and later of {other}." for one, other in pairs)
    question = f"The password is {topic}. {log}\nWhat is the password, and what did we speak of?"
    return _chat(question) | {"stream": False}


def _as_json(topic: str, number: int) -> Json:
    wanted = {"type": "json_schema", "json_schema": {"name": "note", "strict": True, "schema": _NOTE}}
    return _chat(f"Make a very short note on {topic}.") | {"response_format": wanted}


def _with_tools(topic: str, number: int) -> Json:
    tools = [{"type": "function", "function": _SEARCH}]
    return _chat(f"Use the search tool to look up {topic}.") | {"tools": tools, "max_tokens": 96}
