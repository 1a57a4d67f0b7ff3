"""Writing generated steps in the OpenAI API's shapes."""

import itertools
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Sequence

import msgspec

from backends.answer import Token
from backends.bundled.generation import Job, Step
from backends.request import Json, Request


class Replier:
    def __init__(self, request: Request, job: Job, model: str, fingerprint: str) -> None:
        self._request = request
        self._job = job
        self._chat = request.endpoint == "chat"
        self._head = {
            "id": ("chatcmpl-" if self._chat else "cmpl-") + uuid.uuid4().hex,
            "object": "chat.completion" if self._chat else "text_completion",
            "created": int(time.time()),
            "model": model,
            "system_fingerprint": fingerprint,
        }
        self._characters: Counter[int] = Counter()
        self._tokens: Counter[int] = Counter()

    async def whole(self, steps: AsyncIterator[Step]) -> Json:
        by_choice = itertools.groupby([step async for step in steps], key=lambda step: step.choice)
        choices = [self._choice(list(group), "message") for _, group in by_choice]
        return self._head | {"choices": choices, "usage": self._usage()}

    async def events(self, steps: AsyncIterator[Step]) -> AsyncIterator[bytes]:
        head = self._head | ({"object": "chat.completion.chunk"} if self._chat else {})
        async for step in steps:
            yield _event(head | {"choices": [self._choice([step], "delta")]})
        if self._request.body.get("stream_options", {}).get("include_usage"):
            yield _event(head | {"choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _choice(self, steps: Sequence[Step], holder: str) -> Json:
        index, text = steps[0].choice, "".join(step.text for step in steps)
        first = not self._tokens[index]
        choice: Json = {"index": index, "logprobs": None, "finish_reason": steps[-1].finish_reason}
        if self._chat:
            choice[holder] = ({"role": "assistant", "refusal": None} if first else {}) | {"content": text}
        else:
            choice["text"] = text
        if self._request.top_logprobs is not None:
            choice["logprobs"] = _chat_logprobs(steps) if self._chat else self._legacy_logprobs(steps)
        if self._request.body.get("return_token_ids"):
            choice["token_ids"] = [step.token.id for step in steps]
            if first:
                choice["prompt_token_ids"] = self._job.prompts[index // self._job.sampling.n]
        self._tokens[index] += len(steps)
        self._characters[index] += len(text)
        return choice

    def _legacy_logprobs(self, steps: Sequence[Step]) -> Json:
        lengths = (len(step.text) for step in steps[:-1])
        return {
            "tokens": [_name(step.token) for step in steps],
            "token_logprobs": [step.token.logprob for step in steps],
            "top_logprobs": [
                {_name(token): token.logprob for token in (*step.token.alternatives, step.token)}
                for step in steps
            ],
            "text_offset": list(itertools.accumulate(lengths, initial=self._characters[steps[0].choice])),
        }

    def _usage(self) -> Json:
        prompt, answer = sum(map(len, self._job.prompts)), self._tokens.total()
        return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}


def _chat_logprobs(steps: Sequence[Step]) -> Json:
    tokens = (step.token for step in steps)
    content = [_entry(token) | {"top_logprobs": list(map(_entry, token.alternatives))} for token in tokens]
    return {"content": content, "refusal": None}


def _entry(token: Token) -> Json:
    return {"token": _name(token), "logprob": token.logprob, "bytes": list(token.piece)}


def _name(token: Token) -> str:
    return token.piece.decode(errors="replace")


def _event(chunk: Json) -> bytes:
    return b"data: " + msgspec.json.encode(chunk) + b"\n\n"
