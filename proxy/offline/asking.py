"""Making a backend answer, as a client would, within a budget of tokens."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

import msgspec

from backends import errors
from backends.answer import Answer
from backends.protocol import ServedModel
from backends.request import PATHS, Json, Request, request_of
from backends.wire import parse_answer
from proxy.messages import Body, Exchange
from proxy.offline.sides import Side, blaming

ANSWER_SECONDS = 600
RATE_LIMIT_PAUSES = (1, 2, 4, 8, 16, 32)
# On the low side, so that an estimate is on the high side.
BYTES_PER_TOKEN = 3
TEMPLATE_TOKENS = 40


class OutOfBudget(Exception):
    pass


@dataclass(frozen=True)
class Asked:
    exchange: Exchange
    answer: Answer


def estimated_tokens(request: Request) -> int:
    prompt = len(msgspec.json.encode(request.prompting)) // BYTES_PER_TOKEN + TEMPLATE_TOKENS
    choices = request.sent.get("n", 1) * max(len(request.prompts), 1)
    return int(prompt + choices * (request.sent.get("max_tokens") or 0))


def limited(request: Request, tokens: int) -> Request:
    """With a length limit, so that a primary that never stops cannot hold a command up."""
    unlimited = request.endpoint == "chat" and not request.sent.get("max_tokens")
    return request_of(request.body | {"max_tokens": tokens}) if unlimited else request


def exchange_of(request: Request, answer: bytes, model: str, *, streamed: bool) -> Exchange:
    body = Body(msgspec.json.encode(request.body))
    return Exchange("", model, request.endpoint, body, Body(answer), streamed, time.time(), replica="")


class Asker:
    def __init__(self, side: Side, served: ServedModel, budget: int | None = None) -> None:
        self.side = side
        self.served = served
        self.model = served.name
        self.spent = 0
        self._budget = budget
        self._gives_evidence = True

    async def ask(self, request: Request, *, evidence: bool = False) -> Asked:
        """With `evidence`, also for logprobs and ids, where it gives them."""
        body = request.body
        if evidence and self._gives_evidence:
            with contextlib.suppress(errors.Rejected):
                return await self._send(body | self.side.backend.ask_for_evidence(request))
            asked = await self._send(body)
            # llama.cpp refuses logprobs only beside tools.
            self._gives_evidence = "tools" in body
            return asked
        return await self._send(body)

    async def greet(self) -> bool:
        """Have it write one token, so that a wrong key or name shows now. False if it cannot chat."""
        with blaming(self.side):
            try:
                await self._send({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1})
            except errors.Rejected as refusal:
                try:  # A base model has no chat template.
                    await self._send({"prompt": "Hello", "max_tokens": 1})
                except errors.Rejected:
                    raise refusal from None
                return False
        return True

    async def _send(self, body: Json) -> Asked:
        body = body | ({"model": self.model} if self.model else {})
        for pause in RATE_LIMIT_PAUSES:
            try:
                return await self._send_once(request_of(body))
            except errors.RateLimited:
                await asyncio.sleep(pause)
        return await self._send_once(request_of(body))

    async def _send_once(self, request: Request) -> Asked:
        cost = estimated_tokens(request)
        if self._budget is not None and self.spent + cost > self._budget:
            raise OutOfBudget
        self.spent += cost
        try:
            reply = await asyncio.wait_for(
                self.side.client.post(PATHS[request.endpoint], request.body), ANSWER_SECONDS
            )
        except (errors.Rejected, errors.RateLimited):
            self.spent -= cost
            raise
        answer = parse_answer(reply.body, streamed=reply.streamed)
        if not answer.finished:
            raise errors.BadAnswer("an empty or unfinished answer")
        if answer.usage.prompt_tokens and answer.usage.completion_tokens:
            self.spent += answer.usage.prompt_tokens + answer.usage.completion_tokens - cost
        return Asked(exchange_of(request, reply.body, self.model, streamed=reply.streamed), answer)
