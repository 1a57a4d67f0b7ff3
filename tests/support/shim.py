"""A small proxy in front of a real engine, which alters requests or answers on their way."""

import json

import httpx

from backends.events import event_data
from tests.support.scripted import DONE, Scripted, event


class Shim(Scripted):
    """`request(body)` and `answer(chunks)` edit in place. A whole answer is a list of one chunk.

    With `hide`, nothing tells which engine it is or how that is set up.
    """

    def __init__(self, upstream, request=None, answer=None, *, hide=False):
        self.upstream, self.request, self.answer = upstream, request, answer
        self.hide = hide
        super().__init__(self._relay, models=[])

    def choose(self):
        """The engine for the next request, and headers for its answer."""
        return self.upstream, ()

    def _relay(self, seen, wire):
        if not seen.target.startswith("/v1/"):
            if self.hide:
                return wire.reply({}, 404)
            reply = httpx.request(seen.method, self.upstream + seen.target, content=seen.body, headers=_JSON)
            return wire.reply(reply.json(), reply.status_code)
        body = seen.json
        if self.request:
            self.request(body)
        upstream, headers = self.choose()
        reply = httpx.post(upstream + seen.target, json=body, timeout=300)
        if reply.status_code != 200:
            return wire.reply(reply.json(), reply.status_code)
        streamed = body.get("stream")
        documents = event_data(reply.content) if streamed else [reply.content]
        chunks = [json.loads(document) for document in documents if document != b"[DONE]"]
        if self.answer:
            self.answer(chunks)
        for chunk in chunks if self.hide else ():
            chunk.pop("system_fingerprint", None)
        if streamed:
            return wire.stream([*map(event, chunks), DONE], headers)
        return wire.reply(chunks[0], headers=headers)


_JSON = {"Content-Type": "application/json"}


def messages(chunks):
    """The deltas of a stream, or the message of a whole answer."""
    return [
        choice.get("delta") or choice.get("message") or {} for chunk in chunks for choice in chunk["choices"]
    ]


def each_text(edit):
    def answer(chunks):
        for message in messages(chunks):
            if message.get("content"):
                message["content"] = edit(message["content"])

    return answer


def dropping(*fields):
    return lambda body: [body.pop(field, None) for field in fields]
