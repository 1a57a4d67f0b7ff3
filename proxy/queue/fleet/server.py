"""The way to Redis: with bounded waits, no silent retries, and only while it keeps nothing on disk."""

import asyncio
import contextlib
import math
import ssl
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import structlog
from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from proxy.errors import StartError
from proxy.queue.fleet import scripts

CONNECT_SECONDS, REPLY_SECONDS = 2, 5
RETRY_SECONDS = 0.25
VET_SECONDS = TROUBLE_SECONDS = 1
LOG_SECONDS = 10
_PASSING = ("BUSY", "MISCONF")
_ALLOW = "or pass --allow-persistent-queue"
_HIDES = f"cannot tell whether Redis writes prompts to disk; allow CONFIG GET, {_ALLOW}"
_PERSISTS = f'Redis would write prompts to disk; start it with --save "" --appendonly no, {_ALLOW}'


class Down(Exception):
    """Redis cannot be used now. The message says why."""


class _Unfit(Exception):
    pass


class Server:
    def __init__(self, url: str, password: str | None, ca_bundle: Path | None, *, may_persist: bool) -> None:
        trust: dict[str, Any] = {"ssl_ca_certs": str(ca_bundle)} if ca_bundle else {}
        self.redis: Any = Redis.from_url(
            url,
            password=password,
            protocol=2,
            socket_connect_timeout=CONNECT_SECONDS,
            socket_timeout=REPLY_SECONDS,
            retry=Retry(NoBackoff(), 0),
            max_connections=10_000,
            **trust,
        )
        self.write_though_full = self.redis.register_script(scripts.SMALL_WRITE)
        self._may_persist = may_persist
        self._cause = "it has not answered yet"
        self._worked_at = self._failed_at = self._vetted_at = self._logged_at = -math.inf

    @property
    def trouble(self) -> str | None:
        """A failure shows for a moment longer, since a full Redis fails at only some of its work."""
        return None if self._worked_at > self._failed_at + TROUBLE_SECONDS else self._cause

    async def refuse_if_unfit(self) -> None:
        """Stops a start for what only the operator can mend. A Redis that is down must not do that."""
        try:
            await asyncio.wait_for(self._vet(), CONNECT_SECONDS)
        except (_Unfit, TypeError, exceptions.AuthenticationError, exceptions.ResponseError) as error:
            if not str(error).startswith(_PASSING):
                raise StartError(f"queue: {error}") from error
        except (exceptions.RedisError, OSError) as error:
            if isinstance(error.__context__, ssl.SSLCertVerificationError):
                raise StartError(f"queue: {error} (name its certificate with queue_ca_bundle)") from error
        finally:
            await self.redis.aclose()

    @contextlib.asynccontextmanager
    async def use(self, *, for_content: bool = False) -> AsyncIterator[Any]:
        """Raises Down. Content is added only while Redis keeps nothing, and taken out in any case."""
        try:
            if for_content and time.monotonic() > self._vetted_at + VET_SECONDS:
                await self._vet()
            yield self.redis
        except (_Unfit, exceptions.RedisError, OSError) as error:
            self._cause = str(error)[:200] or "no answer"
            self._failed_at, self._vetted_at = time.monotonic(), -math.inf
            if self._failed_at > self._logged_at + LOG_SECONDS:
                self._logged_at = self._failed_at
                structlog.get_logger().warning("cannot use the queue", cause=self._cause)
            raise Down(self._cause) from error
        self._worked_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def try_to_use(self) -> AsyncIterator[Any]:
        """For work that will be done again anyway. A failure ends the block, and shows as `trouble`."""
        with contextlib.suppress(Down):
            async with self.use() as redis:
                yield redis

    async def _vet(self) -> None:
        await (self.redis.ping() if self._may_persist else self._refuse_persistence())
        self._vetted_at = time.monotonic()

    async def _refuse_persistence(self) -> None:
        try:
            config = await self.redis.config_get("save", "appendonly")
        except exceptions.ResponseError as error:
            if str(error).startswith(_PASSING):
                raise
            raise _Unfit(_HIDES) from error
        if config.get("save") != "" or config.get("appendonly") != "no":
            raise _Unfit(_PERSISTS)
