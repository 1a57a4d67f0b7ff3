"""A real engine with none of its time: `memo.py PORT URL` asks it once for each request, and then repeats."""

import asyncio
import functools
import sys

import httptools
import httpx
import uvloop

from benchmarks.relay.engine import serve, whole


class Memo(asyncio.Protocol):
    def __init__(self, engine, known):
        self.engine, self.known = engine, known

    def connection_made(self, transport):
        self.transport, self.parser = transport, httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.url, self.body = url, b""

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        if (self.url, self.body) not in self.known:
            method, kind = self.parser.get_method().decode(), {"Content-Type": "application/json"}
            reply = self.engine.request(method, self.url.decode(), content=self.body, headers=kind)
            self.known[self.url, self.body] = whole(reply.content, reply.headers["content-type"].encode())
        self.transport.write(self.known[self.url, self.body])


if __name__ == "__main__":
    protocol = functools.partial(Memo, httpx.Client(base_url=sys.argv[2], timeout=300), {})
    uvloop.run(serve(int(sys.argv[1]), protocol))
