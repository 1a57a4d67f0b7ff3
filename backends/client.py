"""Driftline's own calls to one server: with its key, bounded in size, and failing as `BackendError`."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

import aiohttp
import msgspec

from backends import errors
from backends.transport import EngineResponse, open_session, tcp_connector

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
        self._url = url
        self._headers = {"User-Agent": "driftline", "Content-Type": "application/json"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._session = open_session(tcp_connector(ca_bundle))

    async def get(self, path: str) -> Reply:
        return await self._call("GET", path, None)

    async def post(self, path: str, body: object) -> Reply:
        return await self._call("POST", path, msgspec.json.encode(body))

    async def close(self) -> None:
        await self._session.close()

    async def _call(self, method: str, path: str, data: bytes | None) -> Reply:
        started = time.perf_counter()
        try:
            async with self._session.request(
                method, self._url + path, data=data, headers=self._headers, allow_redirects=False
            ) as response:
                if refusal := _refusal(response.status, path):
                    if isinstance(refusal, errors.Rejected | errors.ServerError):
                        refusal.said = (await response.content.read(MAX_QUOTED_BYTES)).decode(
                            errors="replace"
                        )
                    raise refusal
                body = bytearray(await response.content.readany())
                first_byte = time.perf_counter()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise errors.BadAnswer(f"a reply of over {MAX_REPLY_BYTES >> 20} MiB")
        except aiohttp.ClientConnectorError as error:
            raise errors.Unreachable(str(error)) from error
        except aiohttp.ClientResponseError as error:
            raise errors.BadAnswer("a reply that is not HTTP") from error
        except aiohttp.ClientError as error:
            raise errors.Unreachable(f"the connection broke ({type(error).__name__})") from error
        streamed = cast(EngineResponse, response).streamed
        return Reply(bytes(body), streamed, first_byte - started, time.perf_counter() - started)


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
