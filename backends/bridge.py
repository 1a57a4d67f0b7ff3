"""A small server for engines that are only libraries: `python bridge.py LIBRARY MODEL --port PORT`.

They need old dependencies, so this runs in an interpreter of their own, and imports nothing of Driftline's.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import random
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Routes = dict[str, Callable[[Json], Json]]
# Beyond this, neural-speed needs its scratch memory sized by hand.
CONTEXT = 2048
_UNDERSTOOD = {
    "model", "messages", "prompt", "temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens",
    "seed", "n", "use_beam_search", "length_penalty", "stream", "stream_options", "return_token_ids",
    "logprobs", "top_logprobs", "user",
}  # fmt: skip


def with_guidance(options: argparse.Namespace) -> Routes:
    import guidance

    model = guidance.models.Transformers(options.model, echo=False)

    def choose(body: Json) -> Json:
        # As a string, since a bare text is searched for guidance's own tags.
        state = model + guidance.string(body["context"]) + guidance.select(body["endings"], name="ending")
        return {"choice": body["endings"].index(state["ending"])}

    return {"/choose": choose}


def with_lmql(options: argparse.Namespace) -> Routes:
    import lmql

    # Its link to the model belongs to the event loop that first used it.
    model, loop = lmql.model(f"local:{options.model}"), asyncio.new_event_loop()

    def choose(body: Json) -> Json:
        scored = loop.run_until_complete(model.score(body["context"], body["endings"]))
        return {"choice": body["endings"].index(scored.argmax())}

    choose({"context": "It is", "endings": [" day", " night"]})  # It loads the model on first use.
    return {"/choose": choose}


class NeuralSpeed:
    def __init__(self, options: argparse.Namespace) -> None:
        import transformers

        if not (options.weights and Path(options.weights).is_file()):
            raise SystemExit("--weights must name a GGUF or neural-speed file")
        self._options, self._weights = options, options.weights
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(options.model, trust_remote_code=False)
        self._type = transformers.AutoConfig.from_pretrained(
            options.model, trust_remote_code=False
        ).model_type
        if options.weight_dtype:
            self._quantize()
        self.complete({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})

    def complete(self, body: Json) -> Json:
        chat, tokenizer = "messages" in body, self._tokenizer
        prompt: Any = (
            tokenizer.apply_chat_template(body["messages"], add_generation_prompt=True)
            if chat
            else tokenizer.encode(body["prompt"])
        )
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or CONTEXT - len(prompt)
        if not 0 < limit <= CONTEXT - len(prompt):
            raise ValueError(f"the context is {CONTEXT} tokens")
        tokens = self._generate(prompt, self._settings(body) | {"max_new_tokens": limit})
        text = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        message = {"delta" if body.get("stream") else "message": {"role": "assistant", "content": text}}
        choice = {"index": 0, "finish_reason": "length" if len(tokens) >= limit else "stop"}
        ids = {"token_ids": tokens, "prompt_token_ids": prompt} if body.get("return_token_ids") else {}
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(tokens)}
        return {
            "id": uuid.uuid4().hex,
            "object": "chat.completion" + ".chunk" * bool(body.get("stream")) if chat else "text_completion",
            "created": int(time.time()),
            "model": self._options.model,
            "choices": [{**choice, **(message if chat else {"text": text}), **ids}],
            "usage": usage | {"total_tokens": sum(usage.values())},
        }

    def _settings(self, body: Json) -> Json:
        if unknown := body.keys() - _UNDERSTOOD:
            raise ValueError(f"`{min(unknown)}` is not supported")
        beams, temperature, seed = body.get("n", 1), body.get("temperature", 1.0), body.get("seed", -1)
        if beams > 1 and not body.get("use_beam_search"):
            raise ValueError("`n` is supported only as a number of beams")
        return {
            "do_sample": temperature > 0 and not body.get("use_beam_search"),
            "temperature": float(temperature or 1),
            "top_p": float(body.get("top_p", 1)),
            "top_k": max(body.get("top_k", 0), 0) or len(self._tokenizer),  # It takes 0 for 1.
            "repetition_penalty": 1.0,
            "seed": seed % 2**31 if seed >= 0 else random.getrandbits(31),
            "num_beams": beams,
            "length_penalty": float(body.get("length_penalty", 1)),
            "early_stopping": self._options.early_stopping,
            "ctx_size": CONTEXT,
            "n_batch": CONTEXT,
        }

    def _generate(self, prompt: list[int], settings: Json) -> list[int]:
        import neural_speed
        import torch

        model = neural_speed.Model()  # Its settings are fixed when it loads.
        model.init_from_bin(self._type, self._weights, **settings)
        tokens: list[int] = model.generate(torch.tensor([prompt]), ignore_prompt=True, **settings)[0]
        if not tokens:
            raise ValueError("neural-speed wrote nothing; it needs a prompt that begins with the BOS token")
        return tokens

    def _quantize(self) -> None:
        import neural_speed

        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, and goes with the process)
        target = f"/dev/fd/{self._file.fileno()}"
        settings = {
            name: getattr(self._options, name) for name in ("weight_dtype", "compute_dtype", "group_size")
        }
        neural_speed.Model().quant_model(self._type, self._weights, target, **settings)
        self._weights = target


def with_neural_speed(options: argparse.Namespace) -> Routes:
    return dict.fromkeys(("/v1/chat/completions", "/v1/completions"), NeuralSpeed(options).complete)


LIBRARIES = {"guidance": with_guidance, "lmql": with_lmql, "neural-speed": with_neural_speed}


def serve(options: argparse.Namespace) -> None:
    library = ThreadPoolExecutor(max_workers=1)  # None of them may be entered twice.
    routes = library.submit(LIBRARIES[options.library], options).result()
    card = {"id": options.model, "object": "model", "root": options.model, "owned_by": options.library}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._send({"data": [card]}) if self.path == "/v1/models" else self._refuse(404, "no such route")

        def do_POST(self) -> None:
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.path not in routes:
                return self._refuse(404, f"{options.library} has only {', '.join(routes)}")
            try:
                body = {name: value for name, value in json.loads(raw).items() if value is not None}
                reply = library.submit(routes[self.path], body).result()
            except Exception as error:  # The libraries have no errors of their own.
                return self._refuse(400, f"{type(error).__name__}: {error}")
            return self._send(reply, streamed=bool(body.get("stream")))

        def log_message(self, *_: Any) -> None:
            pass

        def _refuse(self, status: int, message: str) -> None:
            self._send({"error": {"message": message}}, status)

        def _send(self, reply: Json, status: int = 200, *, streamed: bool = False) -> None:
            data = (
                f"data: {json.dumps(reply)}\n\ndata: [DONE]\n\n" if streamed else json.dumps(reply)
            ).encode()
            self.send_response(status)
            self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer((options.host, options.port), Handler).serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("model")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--weights", type=os.path.expanduser)
    parser.add_argument("--weight-dtype", choices=("int4", "int8"))
    parser.add_argument("--compute-dtype", choices=("fp32", "int8"), default="int8")
    parser.add_argument("--group-size", type=int, default=32)
    parser.add_argument("--early-stopping", action="store_true")
    serve(parser.parse_args())


if __name__ == "__main__":
    main()
