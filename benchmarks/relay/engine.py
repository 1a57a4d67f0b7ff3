"""A scripted engine that takes no time, so that a proxy is all there is to measure: `engine.py PORT [DELAY]`

`"pace": true` in a streamed request spaces its 64 chunks 20 ms apart.
"""

import asyncio
import functools
import json
import sys
from collections import Counter

import httptools
import uvloop

MODEL = "bench"
CHUNKS, PACE_SECONDS = 64, 0.02
_TEXT = (
    "The ferry leaves the harbour at nine and follows the coast north, past the old lighthouse and the salt "
    "marsh. It stops twice, once for the post and once for anyone who waves. Most people stay on deck even "
    "in rain, because the cabin smells of diesel. By noon it is tied up again, and the crew eat their lunch "
    "on the quay while they wait for the tide to turn."
)
WORDS = [" " * bool(n) + word for n, word in enumerate(_TEXT.split()[:CHUNKS])]
_HEAD = {"id": "chatcmpl-0123456789abcdef0123456789abcdef", "created": 1800000000, "model": MODEL}


def whole(document, kind=b"application/json"):
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s" % (kind, len(body), body)


def _chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def _event(word, finish_reason):
    choice = {"index": 0, "delta": {"content": word}, "logprobs": None, "finish_reason": finish_reason}
    return (
        b"data: %s\n\n"
        % json.dumps(_HEAD | {"object": "chat.completion.chunk", "choices": [choice]}).encode()
    )


_MESSAGE = {
    "index": 0,
    "message": {"role": "assistant", "content": "".join(WORDS)},
    "finish_reason": "length",
}
ANSWER = _HEAD | {"object": "chat.completion", "choices": [_MESSAGE]}
EVENTS = [*(_event(word, None) for word in WORDS[:-1]), _event(WORDS[-1], "length") + b"data: [DONE]\n\n"]
_STREAM = [*map(_chunk, EVENTS)]
_STREAM[0] = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n" + _STREAM[0]
)
_STREAM[-1] += _chunk(b"")
_REPLIES = {"whole": whole(ANSWER), "stream": b"".join(_STREAM)}
_MODELS = whole({"object": "list", "data": [{"id": MODEL, "object": "model"}]})


class Engine(asyncio.Protocol):
    def __init__(self, answered, delay=0):
        self.answered, self.delay = answered, float(delay)

    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)
        self.url, self.edges = b"", b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url, self.edges = url, b""

    def on_body(self, body):
        self.edges += body[:100] + body[-300:]  # The flags are outside the prompt.

    def on_message_complete(self):
        flags = self.edges.replace(b" ", b"")
        self.answered[self.url] += 1
        if self.url == b"/answered":
            self.transport.write(whole(self.answered[b"/v1/chat/completions"]))
        elif not self.url.endswith(b"completions"):
            self.transport.write(_MODELS)
        elif b'"pace":true' in flags:
            self.pace(0, asyncio.get_running_loop().time())
        elif self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.write, _REPLIES["whole"])
        else:
            self.transport.write(_REPLIES["stream" if b'"stream":true' in flags else "whole"])

    def write(self, data):
        if not self.transport.is_closing():
            self.transport.write(data)

    def pace(self, index, started):
        if not self.transport.is_closing():
            self.transport.write(_STREAM[index])
            if index + 1 < CHUNKS:
                due = started + (index + 1) * PACE_SECONDS
                asyncio.get_running_loop().call_at(due, self.pace, index + 1, started)


async def serve(port, protocol):
    server = await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", port, backlog=8192)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), functools.partial(Engine, Counter(), *sys.argv[2:])))
