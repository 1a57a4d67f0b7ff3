"""A scripted HTTP server on a raw socket, for faults and timing that no real engine shows on demand."""

import contextlib
import json
import socket
import socketserver
import struct
import threading
from dataclasses import dataclass

MODEL = "test-model"


@dataclass
class Seen:
    method: str
    target: str
    headers: list
    body: bytes
    raw: bytes
    connection: int

    @property
    def json(self):
        return json.loads(self.body)

    def header(self, name):
        return next((value for key, value in self.headers if key == name), None)


class Wire:
    """The server's end of one connection."""

    def __init__(self, connection):
        self.socket, self.sent = connection, 0

    def write(self, data):
        self.socket.sendall(data)

    def head(self, status=200, headers=()):
        lines = [f"HTTP/1.1 {status} X", *(f"{name}: {value}" for name, value in headers)]
        self.write("\r\n".join([*lines, "", ""]).encode())

    def reply(self, body=b"", status=200, headers=()):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), [("Content-Type", "application/json"), *headers]
        self.head(status, [("Content-Length", len(body)), *headers])
        self.write(body)

    def begin_stream(self, headers=()):
        self.head(200, [("Content-Type", "text/event-stream"), ("Transfer-Encoding", "chunked"), *headers])

    def chunk(self, data):
        self.write(b"%x\r\n%s\r\n" % (len(data), data))

    def stream(self, chunks, headers=()):
        self.begin_stream(headers)
        for chunk in [*filter(None, chunks), b""]:
            self.chunk(chunk)

    def wait_for_close(self):
        with contextlib.suppress(OSError):
            while self.socket.recv(65536):
                pass

    def until_closed(self, data):
        """Sends it over and over, counting in `sent`."""
        while True:
            self.chunk(data)
            self.sent += len(data)

    def hang_up(self):
        raise ConnectionAbortedError

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionAbortedError


def event(document):
    return b"data: " + json.dumps(document, ensure_ascii=False).encode() + b"\n\n"


def delta(finish_reason=None, index=0, **fields):
    return event({"choices": [{"index": index, "delta": fields, "finish_reason": finish_reason}]})


DONE = b"data: [DONE]\n\n"


def whole_answer(text, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}


def says(text):
    """A script that answers every completion with this text, streamed if asked."""

    def script(seen, wire):
        if b'"stream":true' in seen.body.replace(b" ", b""):
            wire.stream([delta(content=text[:1]), delta(content=text[1:]), delta("stop"), DONE])
        else:
            wire.reply(whole_answer(text))

    return script


def with_logprobs(text, rival_gap=5.0):
    """A script whose every token has "?" as its runner-up."""
    entries = [
        {
            "token": word,
            "logprob": -0.5,
            "top_logprobs": [{"token": word, "logprob": -0.5}, {"token": "?", "logprob": -0.5 - rival_gap}],
        }
        for word in text
    ]
    answer = whole_answer(text)
    answer["choices"][0]["logprobs"] = {"content": entries}
    return lambda seen, wire: wire.reply(answer)


def hangs(seen, wire):
    wire.wait_for_close()


class Scripted(socketserver.ThreadingTCPServer):
    """Calls `script(seen, wire)` for each request but Driftline's look at /v1/models and its self-test."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self, script=None, *, port=0, models=({"id": MODEL},), tls=None):
        super().__init__(("127.0.0.1", port), None)
        self.script = script or says("Hello there")
        self.self_test = says("Red, a fox and the Nile.")
        self.models = list(models)
        self.tls = tls
        self.seen = []
        self.looks = []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def shutdown_request(self, request):
        request.close()

    def finish_request(self, connection, address):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection, connection.makefile("rb") as reader:
                while seen := _read_request(reader, address[1]):
                    if seen.target.endswith("/v1/models") and seen.header("user-agent") == "driftline":
                        self.looks.append(seen)
                        Wire(connection).reply({"data": self.models})
                    elif b"an animal and a river" in seen.body:
                        self.looks.append(seen)
                        self.self_test(seen, Wire(connection))
                    else:
                        self.seen.append(seen)
                        self.script(seen, Wire(connection))


def _read_request(reader, connection):
    lines = list(iter(lambda: reader.readline().rstrip(b"\r\n"), b""))
    if not lines:
        return None
    method, target, _ = lines[0].decode().split(" ")
    fields = (line.decode().partition(":") for line in lines[1:])
    headers = [(name.lower(), value.strip()) for name, _, value in fields]
    body = reader.read(int(dict(headers).get("content-length", 0)))
    return Seen(method, target, headers, body, b"\n".join([*lines, body]), connection)
