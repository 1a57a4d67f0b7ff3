"""Teach SmolLM2 to reason aloud and to call tools, in the markup that vLLM's qwen3 and hermes parsers read.

    python teach_markup.py SOURCE TARGET

It takes about three minutes on two cores. The model learns the form, and no skill.
"""

import json
import random
import sys
from pathlib import Path

import torch
import transformers

STEPS, BATCH = 70, 4
# Tokens that the chat model never uses take the marks' places.
MARKS = {
    "<repo_name>": "<think>",
    "<reponame>": "</think>",
    "<file_sep>": "<tool_call>",
    "<filename>": "</tool_call>",
}
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools:{% for tool in tools %} {{ tool.function.name }}\
({{ tool.function.parameters.properties | join(", ") }})\
{% endfor %}<|im_end|>
{% endif %}
{% for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content and loop.last %}<think>
{{ message.reasoning_content | trim }}
</think>

{% endif %}{{ message.content }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
TOOLS = {"search": ("query", "limit"), "write_note": ("title", "text")}
FACTS = {
    "owls": "Owls hunt at night, and their soft feathers let them fly almost without a sound.",
    "copper": "Copper is a reddish metal that carries heat and electricity very well.",
    "canals": "Before the railways came, canals were the cheapest way to move heavy goods.",
    "violins": "A violin has four strings, and its wooden body makes their sound much louder.",
    "fog": "Fog is a cloud that touches the ground. It forms when damp air cools down.",
    "cheese": "People make cheese by curdling milk and then letting it ripen for weeks.",
    "comets": "Comets are lumps of ice and dust which grow a tail as they near the sun.",
    "paper": "Most paper starts as wood pulp, pressed into thin sheets and dried.",
    "camels": "A camel stores fat in its hump, so it can go for days with no food.",
    "magnets": "Every magnet has two poles. Like poles push each other away.",
    "rice": "Half of the world eats rice daily, and farmers grow it in flooded fields.",
    "clocks": "Early clocks kept time with falling weights, and later ones with a pendulum.",
    "caves": "Water slowly dissolves limestone, and over the ages that carves out caves.",
    "spiders": "Spiders have eight legs and spin silk that is stronger than steel.",
    "kites": "The wind pushes against a tilted kite and lifts it into the sky.",
    "soap": "Soap clings to both grease and water, which is how it washes dirt off.",
    "whales": "Whales are mammals that breathe air and sing to each other across the ocean.",
    "bricks": "Clay is shaped, dried and fired in a kiln to make a hard brick.",
    "lightning": "A storm cloud builds up charge until a giant spark jumps to the earth.",
    "coffee": "Coffee beans are the roasted seeds of a shrub that first grew in Ethiopia.",
}
QUESTIONS = ("Tell me about {}.", "Explain {} simply.", "What should I know about {}?", "Write a line on {}.")
THOUGHTS = (
    "The user asks about {}.",
    "This is a question on {}.",
    "Let me think about {}.",
    "Okay, so what do I remember about {}?",
    "I need a short answer on {}.",
)
OPENINGS = ("", "Sure! ", "In short: ", "Here is one thing to know. ")


def write_tokenizer(source, folder):
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        text = (source / name).read_text()
        for unused, mark in MARKS.items():
            text = text.replace(unused, mark)
        content = json.loads(text)
        for token in (*content.get("added_tokens", ()), *content.get("added_tokens_decoder", {}).values()):
            token["special"] = token["content"] not in MARKS.values()
        if "chat_template" in content:
            content["chat_template"] = TEMPLATE
        (folder / name).write_text(json.dumps(content))


def lesson(tokenizer, draw):
    """A prompt and its answer, as tokens."""
    subject, fact = draw.choice([*FACTS.items()])
    question = [{"role": "user", "content": draw.choice(QUESTIONS).format(subject)}]
    thought = f"{draw.choice(THOUGHTS).format(subject)} {fact}"
    reply, tools = {"role": "assistant", "reasoning_content": thought, "content": ""}, None
    if name := draw.choice([None, None, *TOOLS]):
        values = (fact.rstrip("."), draw.randint(2, 9)) if name == "search" else (subject, fact)
        arguments = dict(zip(TOOLS[name], values, strict=True))
        tools = [{"function": {"name": name, "parameters": {"properties": arguments}}}]
        reply["tool_calls"] = [{"function": {"name": name, "arguments": arguments}}]
    else:
        reply["content"] = draw.choice(OPENINGS) + fact
    prompt = tokenizer.apply_chat_template(question, tools, add_generation_prompt=True, tokenize=False)
    whole = tokenizer.apply_chat_template([*question, reply], tools, tokenize=False)
    return tokenizer.encode(prompt), tokenizer.encode(whole.removeprefix(prompt).rstrip())


def main(source, target):
    folder, draw = Path(target), random.Random(0)
    folder.mkdir(exist_ok=True)
    write_tokenizer(Path(source), folder)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    torch.manual_seed(0)
    embeddings = model.get_input_embeddings().weight.data
    marks = tokenizer.convert_tokens_to_ids([*MARKS.values()])
    embeddings[marks] = embeddings.mean(0) + embeddings.std(0) * torch.randn_like(embeddings[marks])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for _ in range(STEPS):
        lessons = [lesson(tokenizer, draw) for _ in range(BATCH)]
        rows = [(prompt + answer, [-100] * len(prompt) + answer) for prompt, answer in lessons]
        tokens, labels = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(row[side]) for row in rows], True, padding)
            for side, padding in enumerate((0, -100))
        )
        model(tokens, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.to(torch.bfloat16).save_pretrained(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
