"""One reference, with all that limits how it is asked."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from backends.errors import RateLimited, TimedOut
from proxy.config.settings import ReferenceSettings
from proxy.messages import Reason
from proxy.queue.interface import Pool
from proxy.shadow.breaker import Breaker
from proxy.shadow.budget import UNLIMITED, Budget
from proxy.shadow.contact import Contact
from proxy.shadow.experiments import Experiments
from proxy.shadow.selftest import SelfTester
from proxy.shadow.skip import Skip

LONGEST_REST_SECONDS = 60


@dataclass
class Reference:
    settings: ReferenceSettings
    contact: Contact
    tester: SelfTester = field(default_factory=SelfTester)
    experiments: Experiments = field(default_factory=Experiments)
    breaker: Breaker | None = None
    pool: Callable[[str], Pool | None] = lambda _: None
    slots: asyncio.Semaphore = field(init=False)
    tokens: Budget = field(init=False)
    shadows: Budget = field(init=False)
    _resting_until: float = 0

    def __post_init__(self) -> None:
        self.slots = asyncio.Semaphore(self.settings.concurrency)
        self.tokens = Budget(self.settings.tokens_per_minute or UNLIMITED, pool=self.pool("tokens"))
        self.shadows = Budget(self.settings.requests_per_minute or UNLIMITED, pool=self.pool("requests"))

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Raises Skip if the reference is not to be asked now."""
        async with self.slots:
            while (rest := self._resting_until - time.monotonic()) > 0:  # noqa: ASYNC110  (it may be extended)
                await asyncio.sleep(rest)
            await self._share_budgets()
            if not (self.tokens.has_room() and self.shadows.spend()):
                raise Skip(Reason.OVER_BUDGET)
            try:
                with self.breaker.attempt() if self.breaker else contextlib.nullcontext():
                    yield
            except RateLimited as refusal:
                self._resting_until = time.monotonic() + min(refusal.retry_after or 0, LONGEST_REST_SECONDS)
                raise
            finally:
                await self._share_budgets()

    async def _share_budgets(self) -> None:
        await self.tokens.share()
        await self.shadows.share()

    @contextlib.asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.settings.deadline):
                yield
        except TimeoutError as error:
            raise TimedOut(f"no answer within the deadline of {self.settings.deadline:g} s") from error
