"""Driftline's own questions to the primary. All are budgeted, and a failure only means less is known."""

import asyncio
import math
import time
from collections.abc import Awaitable, Mapping
from typing import TypeVar

from backends.answer import Answer
from backends.client import Client
from backends.description import Description
from backends.errors import BackendError
from backends.lookup import ENGINES, dialect_of
from backends.protocol import Backend, ServedModel
from backends.request import Request
from proxy.config.settings import Route
from proxy.queue.interface import Pool
from proxy.shadow.budget import Budget
from proxy.shadow.contact import Contact

T = TypeVar("T")

METADATA_SECONDS = 5
REPLAY_SECONDS = 120
DESCRIPTION_LIFE_SECONDS = 10
QUESTIONS_PER_MINUTE = 600
FAILURES_TO_REST = 3
REST_SECONDS = 60
DISTRUST_SECONDS = 600


def replay_budget(route: Route, pool: Pool | None = None) -> Budget:
    return Budget(route.replays_per_minute * (route.evidence == "replay"), pool=pool)


class Primary:
    def __init__(
        self, contact: Contact, client: Client, route: Route, replays: Budget, *, present: bool = True
    ) -> None:
        """A primary that is not `present` is known from logged answers alone."""
        self._contact = contact
        self._client = client
        self._engine = route.primary.target.engine
        self._questions = Budget(QUESTIONS_PER_MINUTE * present)
        self._replays = replays if present else Budget(0)
        self._served: dict[str, ServedModel] = {}
        self._replica: str | None = None
        self._several_until = math.inf if route.replica_header else -math.inf
        self._descriptions: dict[str, Description] = {}
        self._described_at = -math.inf
        self._failures: dict[str, int] = {}
        self._resting_until: dict[str, float] = {}

    def overhear(self, model: str, replica: str) -> None:
        """Learn from an exchange that it has served."""
        if len(self._served) < 2:
            self._served[model] = ServedModel(model)
        if self._replica not in (None, replica):
            self._several_until = max(self._several_until, time.monotonic() + DISTRUST_SECONDS)
        self._replica = replica

    @property
    def is_one_replica(self) -> bool:
        """Otherwise a question may reach another replica than the one that answered."""
        return time.monotonic() > self._several_until

    def models(self, backend: Backend) -> Mapping[str, ServedModel]:
        """Where it lists none, enough of those that it has served to tell one from several."""
        return backend.models or self._served

    async def backend(self, fingerprint: str) -> Backend:
        try:
            backend = await self._contact.backend()
        except BackendError:
            backend = None  # Typically it wants a key that only clients have.
        overheard = self._engine or dialect_of(fingerprint).name
        if backend and overheard in (backend.dialect.name, "openai"):
            return backend
        return ENGINES[overheard](self._client, backend.models if backend else {})

    async def describe(self, backend: Backend, model: str) -> Description:
        if time.monotonic() > self._described_at + DESCRIPTION_LIFE_SECONDS:
            self._descriptions, self._described_at = {}, time.monotonic()
        if model not in self._descriptions and self._may_ask("describe", self._questions):
            self._descriptions[model] = await self._ask("describe", backend.describe(model)) or Description()
        return self._descriptions.get(model, Description())

    async def render(self, backend: Backend, request: Request) -> list[int] | str | None:
        if not self._may_ask("render", self._questions):
            return None
        return await self._ask("render", backend.render(request))

    def distrust_rendering(self) -> None:
        """What it shows has turned out not to be what it reads."""
        self._resting_until["render"] = time.monotonic() + DISTRUST_SECONDS

    async def replay(self, backend: Backend, request: Request) -> Answer | None:
        await self._replays.share()
        if not self.is_one_replica or not self._may_ask("replay", self._replays):
            return None
        return await self._ask("replay", backend.replay(request), REPLAY_SECONDS)

    def _may_ask(self, kind: str, budget: Budget) -> bool:
        return time.monotonic() > self._resting_until.get(kind, -math.inf) and budget.spend()

    async def _ask(self, kind: str, question: Awaitable[T], seconds: float = METADATA_SECONDS) -> T | None:
        try:
            answer = await asyncio.wait_for(question, seconds)
        except (BackendError, TimeoutError):
            self._failures[kind] = self._failures.get(kind, 0) + 1
            if self._failures[kind] >= FAILURES_TO_REST:
                self._resting_until[kind] = time.monotonic() + REST_SECONDS
            return None
        self._failures[kind] = 0
        return answer
