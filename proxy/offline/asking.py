"""Making a backend answer, as a client would, within a budget of tokens."""

import asyncio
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
FAILURE_PAUSE = 1
# On the low side, so that an estimate is on the high side.
BYTES_PER_TOKEN = 3
TEMPLATE_TOKENS = 40
_OF_A_DRAW = ("top_p", "top_k", "min_p", "seed", "use_beam_search", "length_penalty", "best_of")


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
    return request if request.sent.get("max_tokens") else request_of(request.body | {"max_tokens": tokens})


def shortened(request: Request, tokens: int) -> Request:
    """With a limit of at most that, under whichever name the request has for it."""
    name = "max_completion_tokens" if "max_completion_tokens" in request.body else "max_tokens"
    return request_of(request.body | {name: min(request.sent.get("max_tokens") or tokens, tokens)})


def as_greedy(request: Request) -> Request:
    """Without what shapes a draw, too: on TGI, a top_p brings chance back in."""
    body = {name: value for name, value in request.body.items() if name not in _OF_A_DRAW}
    return request_of(body | {"temperature": 0, "n": 1})


def exchange_of(request: Request, answer: bytes, model: str, *, streamed: bool) -> Exchange:
    body = Body(msgspec.json.encode(request.body))
    return Exchange(
        "", model, request.endpoint, body, Body(answer), streamed, time.time(), replica="", captured=True
    )


class Asker:
    def __init__(self, side: Side, served: ServedModel, budget: int | None = None) -> None:
        self.side = side
        self.served = served
        self.model = served.name
        self.spent = 0
        self._budget = budget
        self._gives_evidence = True
        self._limit_name = "max_tokens"

    async def ask(self, request: Request, *, evidence: bool = False) -> Asked:
        """With `evidence`, also for logprobs and ids, where it gives them."""
        if not (evidence and self._gives_evidence):
            return await self._send(request.body)
        try:
            return await self._send(request.body | self.side.backend.ask_for_evidence(request))
        except (errors.Rejected, errors.ServerError) as error:
            asked = await self._send(request.body)
            # llama.cpp refuses logprobs only beside tools.
            self._gives_evidence = "tools" in request.body or isinstance(error, errors.ServerError)
            return asked

    async def greet(self) -> bool:
        """Have it write one token, so that a wrong key or name shows now. False if it cannot chat."""
        chat = {"messages": [{"role": "user", "content": "Hello"}]}
        # Some hosted models take only the limit's newer name, and a base model has no chat template.
        ways = (("max_tokens", chat), ("max_completion_tokens", chat), ("max_tokens", {"prompt": "Hello"}))
        refusals = []
        with blaming(self.side):
            for limit_name, body in ways:
                self._limit_name = limit_name
                try:
                    await self._send(body | {"max_tokens": 1})
                except errors.Rejected as refusal:
                    refusals.append(refusal)
                else:
                    return body is chat
            raise refusals[0]

    async def _send(self, body: Json) -> Asked:
        body = {self._limit_name if name == "max_tokens" else name: value for name, value in body.items()}
        request = request_of(body | ({"model": self.side.backend.address(self.served)} if self.model else {}))
        for pause in RATE_LIMIT_PAUSES:
            try:
                return await self._send_once(request)
            except errors.RateLimited as refusal:
                await asyncio.sleep(min(refusal.retry_after or pause, max(RATE_LIMIT_PAUSES)))
            except (errors.Unreachable, errors.ServerError):  # Once may be load, and says nothing.
                await asyncio.sleep(FAILURE_PAUSE)
                break
        return await self._send_once(request)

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
        except TimeoutError as error:
            raise errors.TimedOut(f"no answer within {ANSWER_SECONDS} s") from error
        answer = parse_answer(reply.body, streamed=reply.streamed)
        if not answer.finished:
            raise errors.BadAnswer("an empty or unfinished answer")
        if answer.usage.prompt_tokens and answer.usage.completion_tokens:
            self.spent += answer.usage.prompt_tokens + answer.usage.completion_tokens - cost
        return Asked(exchange_of(request, reply.body, self.model, streamed=reply.streamed), answer)
