"""A route's model files, loaded once and off the event loop."""

import asyncio
import time
from collections.abc import Iterable

import structlog

from backends.errors import ModelFilesError
from backends.model.files import ModelFiles
from backends.model.loading import load_model_files
from proxy.config.settings import Route

LOAD_SECONDS = 60
RETRY_SECONDS = 300
MAX_MODELS = 16


class Shelf:
    def __init__(self, route: Route) -> None:
        self.problem: str | None = None
        """Why the last load failed."""
        self._route = route
        self._loads: dict[str, tuple[float, asyncio.Task[ModelFiles | None]]] = {}

    async def find(self, roots: Iterable[str | None]) -> ModelFiles | None:
        """The files that the route names, else those of the first root that has any."""
        for root in [self._route.model] if self._route.model else filter(None, roots):
            if files := await self._files_of(root):
                return files
        return None

    async def _files_of(self, root: str) -> ModelFiles | None:
        started, load = self._loads.pop(root, (0.0, None))
        now = time.monotonic()
        if load is None or (load.done() and load.result() is None and now > started + RETRY_SECONDS):
            started, load = now, asyncio.create_task(self._load(root))
        self._loads[root] = started, load
        if len(self._loads) > MAX_MODELS:
            del self._loads[next(iter(self._loads))]
        if not load.done():
            await asyncio.wait([load], timeout=max(started + LOAD_SECONDS - now, 0))
        return load.result() if load.done() else None

    async def _load(self, root: str) -> ModelFiles | None:
        route, self.problem = self._route, None
        try:
            return await asyncio.to_thread(
                load_model_files, root, route.revision, route.chat_template, route.chat_template_kwargs
            )
        except ModelFilesError as error:
            self.problem = str(error)
            advice = "scoring needs them; name a repository or folder with --model"
            structlog.get_logger().warning("no model files", cause=str(error), advice=advice)
            return None


class EmptyShelf(Shelf):
    async def find(self, roots: Iterable[str | None]) -> None:
        return None
