"""Varied, repeatable chat traffic, sent with the official client."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import openai

SUBJECTS = (
    "volcanoes", "the water cycle", "sourdough bread", "chess openings", "bicycle gears", "honey bees",
    "the Roman roads", "compound interest", "solar panels", "jazz", "coral reefs", "public libraries",
    "tides", "vaccines", "mountain weather", "sorting algorithms", "houseplants", "the printing press",
    "sleep", "lighthouses", "glaciers", "tea", "suspension bridges", "migrating birds", "recycling glass",
    "the moon", "marathon training", "map making", "earthquakes", "wool", "databases", "night trains",
    "rainbows", "pottery", "wind farms", "octopuses", "calendars", "salt", "radio", "deserts",
)  # fmt: skip
FORMS = (
    "Explain {} to a curious child.",
    "Write a short story that involves {}.",
    "What are the most common mistakes that people make about {}?",
    "Draft an email inviting my team to a talk on {}.",
    "Give me a few surprising facts about {}.",
    "Write a poem about {}.",
    "How would you plan a school lesson on {}?",
    "Describe the history of {} in a paragraph.",
    "I know nothing about {}. Where should I start?",
    "Write the opening of a newspaper article on {}.",
    "Why should anyone care about {}? Argue the case.",
    "Imagine a museum of {} and describe a visit.",
)


def prompts(seed=0):
    """Each pairing of a form and a subject once, in an order that the seed decides, and then again."""
    every = [form.format(subject) for form in FORMS for subject in SUBJECTS]
    random.Random(seed).shuffle(every)
    return itertools.cycle(every)


def requests(count, seed=0, temperatures=(0, 0.7), **fields):
    """The temperatures take turns, and half of the requests at each are streamed."""
    return [
        {
            "messages": [{"role": "user", "content": prompt}],
            "temperature": temperatures[index % len(temperatures)],
            "max_tokens": 64,
            "stream": index // len(temperatures) % 2 == 0,
            **fields,
        }
        for index, prompt in zip(range(count), prompts(seed), strict=False)
    ]


def send(url, bodies, model, key="unused", at_once=4):
    with openai.OpenAI(base_url=url + "/v1", api_key=key, max_retries=0) as client:

        def ask(body):
            reply = client.chat.completions.create(
                model=model, messages=body["messages"], stream=body.get("stream", False), extra_body=body
            )
            return list(reply) if body.get("stream") else reply

        with ThreadPoolExecutor(at_once) as pool:
            return list(pool.map(ask, bodies))
