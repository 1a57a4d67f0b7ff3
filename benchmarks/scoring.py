"""What a shadow costs the bundled engine, beside plain transformers: `python -m benchmarks.scoring`

Ours is asked over HTTP. The plain pass takes one request at a time, in float32.
"""

import asyncio
import contextlib
import tempfile
import threading
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers

from backends.client import Client
from backends.lookup import recognise
from backends.model.loading import load_model_files
from backends.request import request_of
from backends.scores import ScoreRequest
from benchmarks.spread import ratios, spread
from tests.support import traffic
from tests.support.running import SMOL, Command

ROUNDS, CHATS, ANSWER_TOKENS = 3, 8, 64
LONG_TOKENS = 8000


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


@torch.inference_mode()
def plainly(model, asks):
    served = []
    for ask in asks:
        logits = model(torch.tensor([ask.prompt + ask.answer])).logits[0, len(ask.prompt) - 1 : -1]
        served.append(logits.log_softmax(-1)[range(len(ask.answer)), ask.answer].numpy())
    return served


def ours(url, asks, at_once):
    async def run():
        client, turn = Client(url), asyncio.Semaphore(at_once)
        backend = await recognise(client)

        async def score(ask):
            async with turn:
                return (await backend.score(ask)).served

        served = await asyncio.gather(*map(score, asks))
        await client.close()
        return served

    return asyncio.run(run())


def peak_growth(process, work):
    """In bytes, over what it held before."""
    before, peak, done = process.memory_info().rss, [0], threading.Event()

    def watch():
        while not done.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        work()
    finally:
        done.set()
    return peak[0] - before


class Bench:
    def __init__(self, url):
        self.url, self.files, self.prompts = url, load_model_files(SMOL), traffic.prompts(5)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32).eval()

    def text(self, tokens):
        return self.files.vocabulary.encode(" ".join(next(self.prompts) for _ in range(tokens // 5)))[:tokens]

    def prompt(self, system):
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": next(self.prompts)})
        return self.files.prompt_ids(request_of({"messages": messages}))[0]

    def generate(self, prompt):
        lengths = {"min_new_tokens": ANSWER_TOKENS, "max_new_tokens": ANSWER_TOKENS}
        return self.model.generate(torch.tensor([prompt]), do_sample=False, **lengths)[
            0, len(prompt) :
        ].tolist()

    def compare(self, name, system, chats):
        answers, generating = zip(*(timed(self.generate, self.prompt(system)) for _ in range(2)), strict=True)
        ours(self.url, [ScoreRequest(SMOL, self.prompt(system), answers[0])], 1)
        seconds, error = defaultdict(list), 0
        for _ in range(ROUNDS):
            for at_once in (1, chats):
                asks = [ScoreRequest(SMOL, self.prompt(system), answers[n % 2]) for n in range(chats)]
                served, took = timed(ours, self.url, asks, at_once)
                seconds[f"ours, {at_once} at once"].append(took / chats)
            expected, took = timed(plainly, self.model, asks)
            seconds["the plain pass"].append(took / chats)
            error = max(error, np.abs(np.array(served) - expected).max())
        print(f"{name}: scores differ by {error:.6f} at most; generate() takes {min(generating):.1f} s")
        for way, each in seconds.items():
            print(
                f"  {way:16} {spread([ANSWER_TOKENS / took for took in each], '{:.0f}')} tokens a second,",
                f"{spread(ratios(seconds['the plain pass'], each), '{:.1f}')}x plain,",
                f"{spread([min(generating) / took for took in each], '{:.0f}')}x generate()",
                flush=True,
            )


def main():
    with tempfile.TemporaryDirectory() as folder:
        engine = Command(Path(folder), "engine", SMOL, "--port", 0, "--device", "cpu")
        with contextlib.closing(engine):
            bench = Bench(engine.url)
            bench.compare("Short chats", "", CHATS)
            bench.compare(
                "A shared system prompt", bench.files.vocabulary.pieces(bench.text(1000)).decode(), 4
            )
            tokens, process = bench.text(LONG_TOKENS), psutil.Process(engine.process.pid)
            ask = ScoreRequest(SMOL, tokens[:100], tokens[100:])
            grown, took = timed(peak_growth, process, lambda: ours(engine.url, [ask], 1))
            print(
                f"{len(tokens):,} tokens: {took:.0f} s, and {grown / 1e6:.0f} MB more, their cache included"
            )


if __name__ == "__main__":
    main()
