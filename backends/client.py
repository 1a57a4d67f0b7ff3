"""Driftline's own calls to one server: with its key, bounded in size, and failing as `BackendError`."""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from aiohttp.http import HttpProcessingError

from backends import errors
from backends.transport import BROKEN, Origin, Response, Unconnected

T = TypeVar("T")

# vLLM scores the prompt too, at about 2 KB a token.
MAX_REPLY_BYTES = 128 * 1024 * 1024
MAX_QUOTED_BYTES = 400


@dataclass(frozen=True)
class Reply:
    body: bytes
    streamed: bool
    first_byte_seconds: float
    seconds: float

    def read(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise errors.BadAnswer("not the JSON that the API describes") from error


class Client:
    def __init__(self, url: str, key: str | None = None, ca_bundle: Path | None = None) -> None:
        self._origin = Origin(url, ca_bundle)
        self._headers = [("User-Agent", "driftline"), ("Content-Type", "application/json")]
        if key:
            self._headers.append(("Authorization", f"Bearer {key}"))

    async def get(self, path: str) -> Reply:
        return await self._call("GET", path, b"")

    async def post(self, path: str, body: object) -> Reply:
        return await self._call("POST", path, msgspec.json.encode(body))

    async def close(self) -> None:
        await self._origin.close()

    async def _call(self, method: str, path: str, data: bytes) -> Reply:
        started = time.perf_counter()
        try:
            with contextlib.closing(await self._origin.send(method, path, self._headers, data)) as response:
                if refusal := _refusal(response.status, path):
                    if isinstance(refusal, errors.Rejected | errors.ServerError):
                        refusal.said = (await response.body.read(MAX_QUOTED_BYTES)).decode(errors="replace")
                    wait = response.headers.get("Retry-After", "")
                    if isinstance(refusal, errors.RateLimited) and re.fullmatch(r"[0-9]+(\.[0-9]+)?", wait):
                        refusal.retry_after = float(wait)
                    raise refusal
                return await _read(response, started)
        except Unconnected as error:
            raise errors.Unreachable(str(error)) from error
        except HttpProcessingError as error:
            raise errors.BadAnswer("a reply that is not HTTP") from error
        except BROKEN as error:
            raise errors.Unreachable(f"the connection broke ({type(error).__name__})") from error


async def _read(response: Response, started: float) -> Reply:
    first = await response.body.readany()
    first_byte, rest = time.perf_counter(), bytearray()
    while not response.body.at_eof():
        rest += await response.body.readany()
        if len(rest) > MAX_REPLY_BYTES:
            raise errors.BadAnswer(f"a reply of over {MAX_REPLY_BYTES >> 20} MiB")
    return Reply(first + rest, response.streamed, first_byte - started, time.perf_counter() - started)


def _refusal(status: int, path: str) -> errors.BackendError | None:
    # The body is left out of every message, because engines quote the request in their errors.
    said = f"HTTP {status} from {path}"
    if status in (401, 403):
        return errors.Unauthorized(f"{said}: the key is missing or wrong; name its variable with key_env")
    if status == 429:
        return errors.RateLimited(said)
    if status in (502, 503):
        return errors.Unreachable(said)
    if status >= 500:
        return errors.ServerError(said)
    if status >= 400:
        return errors.Rejected(said)
    if status >= 300:
        return errors.BadAnswer(f"{said}: redirects are not followed")
    return None
