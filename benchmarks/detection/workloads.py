"""Traffic that a fault can show in. Each function gives `count` request bodies."""

import itertools
import random

from tests.support import traffic
from tests.support.traffic import SUBJECTS

LOGPROBS = {"logprobs": True, "top_logprobs": 5}
LEAVES = "the client leaves after the first chunk"
SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "summary": {"type": "string"}},
    "required": ["title", "summary"],
    "additionalProperties": False,
}
AS_JSON = {"response_format": {"type": "json_schema", "json_schema": {"name": "note", "schema": SCHEMA}}}
_PLACE = {"type": "object", "properties": {"size": {"enum": ["small", "large"]}}, "required": ["size"]}
_ARGUMENTS = {
    "type": "object",
    "properties": {"room": _PLACE},
    "required": ["room"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "book", "description": "Book a room", "parameters": _ARGUMENTS}}
]
_EMOJI = "😀🎉🚀🌍🔥🌊🐝🌙"


def chats(temperatures=(0,), rewrite=None, **fields):
    """`rewrite(prompt, subject, number)` gives another user text, or a list of turns."""

    def workload(count, seed):
        bodies = traffic.requests(count, seed, temperatures, **fields)
        subjects = itertools.cycle(random.Random(seed).sample(SUBJECTS, len(SUBJECTS)))
        for number, (body, subject) in enumerate(zip(bodies, subjects, strict=False)) if rewrite else ():
            said = rewrite(body["messages"][0]["content"], subject, number)
            turns = zip(itertools.cycle(["user", "assistant"]), [said] if isinstance(said, str) else said)
            body["messages"] = [{"role": role, "content": text} for role, text in turns]
        return bodies

    return workload


def varying(workload, *variants):
    """The workload with each set of fields in turn."""
    return lambda count, seed: [
        body | each for body, each in zip(workload(count, seed), itertools.cycle(variants))
    ]


def with_digits(prompt, subject, number):
    return f"{prompt} Steps:\n\n{number % 9 + 1}. mix  2 ideas"


def long(prompt, subject, number):
    notes = itertools.islice(traffic.prompts(number), 55)
    return f"Notes: {' '.join(notes)}\nNow: {prompt}"


def briefly(prompt, subject, number):
    return [f"Name a word for {subject}. Be brief.", "Nature.", f"Thank you for that word on {subject}!"]


def with_emoji(prompt, subject, number):
    marks = _EMOJI[number % len(_EMOJI)] * 2
    examples = [
        text for word in ("cats", "rain") for text in (f"Cheer for {word}.", f"Hooray {marks} for {word}!")
    ]
    return [*examples, f"Cheer for {subject}."]


def in_many_scripts(prompt, subject, number):
    return [
        f"用中文写一段关于 {subject} 的话。",
        f"Напиши по-русски несколько слов о {subject}.",
        f"Write a Python class that models {subject}, with comments.",
        with_emoji(prompt, subject, number),
        [f"Tell me about {subject}.", f"There is much to say about {subject}.", prompt],
        f"Écris en français un petit texte sur {subject}.",
        f"{subject} について日本語で説明してください。",
    ][number % 7]


def the_same(prompt, subject, number):
    return "Explain how a suspension bridge carries its load."
