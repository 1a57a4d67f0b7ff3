"""One shadow, from an exchange's bytes to its result."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field

import msgspec
import structlog

from backends import errors
from backends.answer import Answer
from backends.lookup import dialect_of
from backends.parameters import intended
from backends.protocol import Backend, Scorer
from backends.request import Request
from proxy.compare.generated import compare_generated
from proxy.config.settings import ReferenceSettings, Route
from proxy.messages import Call, Exchange, Reason, Result
from proxy.shadow.case import Case
from proxy.shadow.contact import Contact
from proxy.shadow.generating import generate_case
from proxy.shadow.matching import match_model
from proxy.shadow.reading import read_answer, read_request
from proxy.shadow.scoring import score_case
from proxy.shadow.shelf import Shelf
from proxy.shadow.skip import Skip

_FAILURES: dict[type[errors.BackendError], Reason] = {
    errors.Unreachable: Reason.UNREACHABLE,
    errors.TimedOut: Reason.TIMEOUT,
    errors.Unauthorized: Reason.UNAUTHORIZED,
    errors.RateLimited: Reason.RATE_LIMITED,
    errors.Rejected: Reason.REJECTED,
    errors.ServerError: Reason.REFERENCE_ERROR,
    errors.BadAnswer: Reason.BAD_ANSWER,
}


@dataclass
class Pipeline:
    """Shadows one route's exchanges to one reference."""

    route: Route
    settings: ReferenceSettings
    primary: Contact
    reference: Contact
    shelf: Shelf
    _slots: asyncio.Semaphore = field(init=False)

    def __post_init__(self) -> None:
        self._slots = asyncio.Semaphore(self.settings.concurrency)

    async def warm_up(self) -> None:
        """Meet the reference and load the model's files before the first exchange needs them."""
        with contextlib.suppress(errors.BackendError):
            models = (await self.reference.backend()).models.values()
            await self.shelf.find([model.root for model in models][:1])

    async def shadow(self, exchange: Exchange) -> Result:
        """Never raises: whatever happens is a result with a reason."""
        result = Result(exchange.model, self.settings.name, Reason.INTERNAL_ERROR)
        log = structlog.get_logger().bind(id=exchange.id, model=result.model, reference=result.reference)
        try:
            await self._fill(result, exchange)
            log.info("comparison", **msgspec.to_builtins(result.comparison))
        except Skip as skip:
            result.reason = skip.reason
            log.info("shadow skipped", reason=result.reason.value)
        except errors.BackendError as error:
            result.reason = _FAILURES[type(error)]
            log.warning("shadow failed", reason=result.reason.value, cause=str(error))
        except Exception as error:
            log.error("shadow failed", reason=result.reason.value, exc_info=error)
        return result

    async def _fill(self, result: Result, exchange: Exchange) -> None:
        request, answer = read_request(exchange), read_answer(exchange)
        result.primary_token_seconds = _per_token(exchange.streaming_seconds, answer)
        if request.has_side_effects:
            raise Skip(Reason.SIDE_EFFECTS)
        if request.unmodelled:
            raise Skip(Reason.UNSUPPORTED_PARAMETER)
        async with self._slots:
            try:
                await self._ask(result, request, answer)
            except errors.Unreachable:
                # It may be restarting. Shadows have no side effects, so asking once more is safe.
                self.reference.forget()
                await self._ask(result, request, answer)

    async def _ask(self, result: Result, request: Request, answer: Answer) -> None:
        backend = await self.reference.backend()
        case = await self._normalize(request, answer, backend)
        try:
            async with asyncio.timeout(self.settings.deadline):
                await self._compare(result, case, backend)
        except TimeoutError as error:
            raise errors.TimedOut(f"no answer within the deadline of {self.settings.deadline:g} s") from error

    async def _normalize(self, request: Request, answer: Answer, reference: Backend) -> Case:
        try:
            primary = await self.primary.backend()
            dialect, served = primary.dialect, primary.models
        except errors.BackendError:
            # Typically it wants a key that only clients have.
            dialect, served = dialect_of(answer.fingerprint), {}
        name = request.model or self.route.primary.model or ""
        model = match_model(name, served, reference.models, self.settings)
        if model is None:
            raise Skip(Reason.UNKNOWN_MODEL)
        # The reference's files first: the primary's may be the very thing that is wrong.
        files = await self.shelf.find([model.root, served[name].root if name in served else None])
        sampling = intended(request, self.route.defaults, files.defaults if files else {})
        return Case(request, answer, sampling, dialect.chain, model, files)

    async def _compare(self, result: Result, case: Case, backend: Backend) -> None:
        if self.settings.mode == "auto" and case.files and isinstance(backend, Scorer):
            started = time.perf_counter()
            try:
                result.comparison = await score_case(case, case.files, backend)
            except Skip as skip:
                if skip.reason not in (Reason.UNSUPPORTED_PARAMETER, Reason.UNSUPPORTED_CONTENT):
                    raise
            else:
                result.reason, result.call = Reason.SCORED, Call(time.perf_counter() - started)
                return
        generation = await generate_case(case, backend)
        vocabulary = case.files.vocabulary if case.files else None
        result.comparison = compare_generated(case.answer, generation.answer, case.sampling, vocabulary)
        first = generation.first_byte_seconds
        streaming = None if first is None else generation.seconds - first
        result.reason = Reason.GENERATED
        result.call = Call(generation.seconds, first, _per_token(streaming, generation.answer))


def _per_token(streaming_seconds: float | None, answer: Answer) -> float | None:
    return streaming_seconds / (answer.longest - 1) if streaming_seconds and answer.longest > 1 else None
