"""Reaching a backend for one command. Unlike in `serve`, one that cannot be used ends it, with the cause."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from backends import errors
from backends.client import Client
from backends.lookup import recognise
from backends.protocol import Backend, ServedModel
from backends.spec import Child
from proxy.config.settings import BackendSettings
from proxy.errors import StartError
from proxy.launch.engines import PROBE_SECONDS, ChildEngine
from proxy.shadow.contact import RECOGNISE_SECONDS


@dataclass(frozen=True)
class Side:
    role: str
    settings: BackendSettings
    client: Client
    backend: Backend

    def __str__(self) -> str:
        engine = self.backend.dialect.name
        return self.settings.spec + f" ({engine})" * (engine not in self.settings.spec)

    def model(self, likely: Callable[[Mapping[str, ServedModel]], ServedModel | None]) -> ServedModel:
        """The one that was named, else the likely one, else its only one."""
        models, name = self.backend.models, self.settings.model
        served = ", ".join([*models][:8]) + ", ..." * (len(models) > 8)
        if name:
            listed = {name, f"{name}:latest"} & models.keys()
            if models and self.backend.dialect.lists_all_models and not listed:
                raise self.error(f"wrong model name {name!r}; it serves {served}")
            return models.get(name, ServedModel(name))
        if model := likely(models):
            return model
        if len({each.root or each.name for each in models.values()}) > 1:
            raise self.error(f'it serves {served}; name the model, as in "{self.settings.spec} model=NAME"')
        return next(iter(models.values()), ServedModel(""))

    def error(self, cause: str) -> StartError:
        return StartError(f"{self.role} {self.settings.spec}: {cause}")


def cause_of(error: errors.BackendError | TimeoutError) -> str:
    """Which of the URL, the key and the model name is wrong, as far as a failure tells."""
    match error:
        case errors.Unreachable():
            return f"cannot be reached; check the URL ({error})"
        case errors.BadAnswer():
            return f"is no OpenAI-compatible server; check the URL ({error})"
        case errors.Rejected() if "HTTP 404" in str(error) or "HTTP 405" in str(error):
            wrong = "model name" if "model" in error.said.lower() else "URL"
            return f"wrong {wrong} ({error}: {error.said.strip()})"
        case errors.BackendError():
            return in_its_words(error)
    return "gave no answer in time"


def in_its_words(error: errors.BackendError) -> str:
    return f"{error}: {error.said.strip()}" if error.said else str(error)


@contextlib.contextmanager
def blaming(side: Side) -> Iterator[None]:
    try:
        yield
    except (errors.BackendError, TimeoutError) as error:
        raise side.error(cause_of(error)) from error


@contextlib.asynccontextmanager
async def reach(backends: Sequence[tuple[str, BackendSettings]]) -> AsyncIterator[list[Side]]:
    """Each backend, with its role. Servers are asked first, so that a wrong URL shows before any start."""
    async with contextlib.AsyncExitStack() as stack:
        children = {
            settings.launch_line: ChildEngine(settings, target, essential=True)
            for _, settings in backends
            if isinstance(target := settings.target, Child)
        }
        urls = {line: child.url for line, child in children.items()}

        async def meet(role: str, settings: BackendSettings) -> Side:
            client = Client(settings.url(urls), settings.key, settings.ca_bundle)
            stack.push_async_callback(client.close)
            try:
                backend = await asyncio.wait_for(recognise(client, settings.target.engine), RECOGNISE_SECONDS)
            except (errors.BackendError, TimeoutError) as error:
                raise StartError(f"{role} {settings.spec}: {cause_of(error)}") from error
            return Side(role, settings, client, backend)

        met = [None if each.launch_line in urls else await meet(role, each) for role, each in backends]
        for child in children.values():
            stack.push_async_callback(child.stop)
        running = [child.start() for child in children.values()]
        while not all(child.listening for child in children.values()):
            for failed in (await asyncio.wait(running, timeout=PROBE_SECONDS))[0]:
                failed.result()
        yield [side or await meet(*backend) for side, backend in zip(met, backends, strict=True)]
