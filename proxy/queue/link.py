"""Typed messages over a Unix socket: MessagePack, each behind its length."""

import asyncio
from pathlib import Path
from typing import Any, Self

import msgspec

from proxy.messages import Pair

# How a link ends when the process at its other end is gone, or not there yet.
BROKEN = (OSError, asyncio.IncompleteReadError)


class Hello(msgspec.Struct):
    """A link's first message. A worker names a pair; the monitor names none."""

    pair: Pair | None = None
    window: int = 0


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, path: Path, hello: Hello) -> Self:
        link = cls(*await asyncio.open_unix_connection(path))
        link.send(hello)
        return link

    def send(self, message: object) -> None:
        """Never waits. The buffer is bounded by the protocol: each side sends only what was asked for."""
        if not self._writer.is_closing():
            data = msgspec.msgpack.encode(message)
            self._writer.writelines((len(data).to_bytes(4), data))

    async def receive(self, shape: Any) -> Any:
        size = int.from_bytes(await self._reader.readexactly(4))
        return msgspec.msgpack.decode(await self._reader.readexactly(size), type=shape)

    def close(self) -> None:
        self._writer.transport.abort()
