"""One reference, with all that limits how it is asked."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from backends.errors import TimedOut
from proxy.config.settings import ReferenceSettings
from proxy.messages import Reason
from proxy.shadow.breaker import Breaker
from proxy.shadow.budget import UNLIMITED, Budget
from proxy.shadow.contact import Contact
from proxy.shadow.experiments import Experiments
from proxy.shadow.selftest import SelfTester
from proxy.shadow.skip import Skip


@dataclass
class Reference:
    settings: ReferenceSettings
    contact: Contact
    tester: SelfTester = field(default_factory=SelfTester)
    experiments: Experiments = field(default_factory=Experiments)
    breaker: Breaker | None = None
    slots: asyncio.Semaphore = field(init=False)
    tokens: Budget = field(init=False)

    def __post_init__(self) -> None:
        self.slots = asyncio.Semaphore(self.settings.concurrency)
        self.tokens = Budget(self.settings.tokens_per_minute or UNLIMITED)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Raises Skip if the reference is not to be asked now."""
        async with self.slots:
            if not self.tokens.has_room():
                raise Skip(Reason.OVER_BUDGET)
            with self.breaker.attempt() if self.breaker else contextlib.nullcontext():
                yield

    @contextlib.asynccontextmanager
    async def deadline(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.settings.deadline):
                yield
        except TimeoutError as error:
            raise TimedOut(f"no answer within the deadline of {self.settings.deadline:g} s") from error
