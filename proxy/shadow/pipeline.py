"""One shadow, from an exchange's bytes to its result."""

import asyncio
import contextlib
from dataclasses import dataclass

import msgspec
import structlog

from backends import errors
from backends.answer import Answer
from backends.embeddings import EmbedRequest
from backends.parameters import resolve
from backends.protocol import Backend, ServedModel
from backends.request import Request
from proxy.compare.case import Case
from proxy.compare.examine import examine
from proxy.compare.finding import add_prompts, lay_out
from proxy.config.settings import NO_REFERENCE, Route
from proxy.evidence import Check, Evidence, TrafficClass
from proxy.messages import Exchange, Reason, Result
from proxy.shadow.comparing import Shadow
from proxy.shadow.embedding import Embedding
from proxy.shadow.generating import per_token
from proxy.shadow.matching import match_adapter, match_model
from proxy.shadow.primary import Primary
from proxy.shadow.prompts import find_prompts
from proxy.shadow.reading import read_answer, read_embed_request, read_embeddings, read_request
from proxy.shadow.reference import Reference
from proxy.shadow.selftest import is_doubtful
from proxy.shadow.shelf import Shelf
from proxy.shadow.skip import Skip

MAX_ID_LENGTH = 200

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
    """Shadows one route's exchanges to one reference, or with none runs the checks that need none."""

    route: Route
    primary: Primary
    reference: Reference | None
    shelf: Shelf
    quoting: bool = False
    """Whether a check may quote where two prompts differ. Never while serving: that would reach the logs."""

    async def shadow(self, exchange: Exchange) -> Result:
        """Never raises: whatever happens is a result with a reason."""
        name = self.reference.settings.name if self.reference else NO_REFERENCE
        result = Result(exchange.model, name, Reason.INTERNAL_ERROR, exchange.id)
        log = structlog.get_logger().bind(id=exchange.id, model=result.model, reference=result.reference)
        try:
            await self._fill_patiently(result, exchange)
            log.info("comparison", **msgspec.to_builtins(result.comparison), **_failed(result.evidence))
        except Skip as skip:
            result.reason, failed = skip.reason, _failed(result.evidence)
            if skip.reason is Reason.OVER_BUDGET:  # Like sampling, it says nothing of the traffic.
                result.evidence = result.finding = None
            if self.reference or failed:
                log.info("shadow skipped", reason=result.reason.value, **failed)
        except errors.BackendError as error:
            result.reason = _FAILURES[type(error)]
            log.warning("shadow failed", reason=result.reason.value, cause=str(error))
        except Exception as error:
            result.evidence = None
            log.error("shadow failed", reason=result.reason.value, exc_info=error)
        if result.finding and result.evidence:
            result.finding.failed = result.evidence.failed
        return result

    async def _fill_patiently(self, result: Result, exchange: Exchange) -> None:
        fill = self._fill_embeddings if exchange.endpoint == "embeddings" else self._fill
        try:
            await fill(result, exchange)
        except errors.Unreachable:
            # It may be restarting. Shadows have no side effects, so asking once more is safe.
            if self.reference:
                self.reference.contact.forget()
            await fill(result, exchange)
        except errors.RateLimited as refusal:
            if refusal.retry_after is None:
                raise
            await fill(result, exchange)  # Its next turn comes after that time.

    async def _fill_embeddings(self, result: Result, exchange: Exchange) -> None:
        request = read_embed_request(exchange)
        self._accept(result, exchange, request)
        served = read_embeddings(exchange)
        primary = await self.primary.backend("")
        backend, model = await self._match(request.model, "", primary)
        assert self.reference
        result.evidence = _bare_evidence(exchange, "embedding")
        async with self.reference.turn():
            await Embedding(exchange, request, served, backend, model).fill(result, self.reference)
        result.evidence.build = primary.dialect.build("")

    async def _fill(self, result: Result, exchange: Exchange) -> None:
        request = read_request(exchange)
        answer = read_answer(exchange, request)
        result.completion_id = answer.id[:MAX_ID_LENGTH]
        result.primary_token_seconds = per_token(exchange.streaming_seconds, answer)
        if request.has_side_effects:
            raise Skip(Reason.SIDE_EFFECTS)
        self._accept(result, exchange, request)
        await self._examine(result, exchange, request, answer)

    def _accept(self, result: Result, exchange: Exchange, request: Request | EmbedRequest) -> None:
        self.primary.overhear(request.model, exchange.replica)
        if request.unmodelled:
            result.evidence = _bare_evidence(exchange, "unmodelled")
            raise Skip(Reason.UNSUPPORTED_PARAMETER)

    async def _examine(self, result: Result, exchange: Exchange, request: Request, answer: Answer) -> None:
        primary = await self.primary.backend(answer.fingerprint)
        obstacle: Exception = Skip(Reason.NO_REFERENCE)
        adapter, backend, model = primary.adapter_of(request), None, None
        try:
            backend, model = await self._match(request.model, adapter, primary)
        except (Skip, errors.BackendError) as error:
            obstacle = error  # The checks that need no reference still run.
        if adapter and model and exchange.model.rpartition(":")[2] != adapter:
            result.model = f"{exchange.model}:{adapter}"  # An adapter has a verdict of its own.

        case = await self._normalize(request, answer, primary, model)
        prompts = await find_prompts(case, self.primary, primary, quoting=self.quoting)
        result.evidence = evidence = examine(exchange, case)
        if prompts:
            evidence.prompt_tokens = len(prompts.own.tokens)
            evidence.readings |= prompts.readings
        if exchange.captured:
            result.finding = lay_out(case)
            if prompts:
                add_prompts(result.finding, prompts.own.tokens, prompts.shown, prompts.own.files.vocabulary)
        if not (self.reference and backend and model):
            raise obstacle
        may_score = self.reference.settings.mode == "auto"
        shadow = Shadow(
            case, prompts, evidence, backend, model, may_score, self.reference.tokens, result.finding
        )
        async with self.reference.turn():
            await self._ask(result, shadow, self.reference, primary)

    async def _match(self, name: str, adapter: str, primary: Backend) -> tuple[Backend, ServedModel]:
        if self.reference is None:
            raise Skip(Reason.NO_REFERENCE)
        backend = await self.reference.contact.backend()
        name = name or self.route.primary.model or ""
        match = match_adapter if adapter else match_model
        served, settings = self.primary.models(primary), self.reference.settings
        if model := match(adapter or name, served, backend.models, settings):
            return backend, model
        raise Skip(Reason.UNKNOWN_MODEL)

    async def _normalize(
        self, request: Request, answer: Answer, primary: Backend, model: ServedModel | None
    ) -> Case:
        name = request.model or self.route.primary.model or ""
        served = primary.models.get(name, ServedModel(name))
        # The reference's files first: the primary's may be the very thing that is wrong.
        files = await self.shelf.find([model.files if model else None, served.files])
        description = await self.primary.describe(primary, name)
        dialect = primary.dialect
        parameters = resolve(
            request, self.route.defaults, files.defaults if files else None, dialect, description
        )
        chain, context = description.chain or dialect.chain, description.context or served.context
        return Case(request, answer, parameters, files, dialect, chain, context)

    async def _ask(self, result: Result, shadow: Shadow, reference: Reference, primary: Backend) -> None:
        deadline, evidence = reference.settings.deadline, shadow.evidence
        try:
            async with reference.deadline():
                result.comparison, result.call = await shadow.compare(reference.experiments)
        except errors.Rejected:
            # It may refuse every token of the primary's because it has another model, or a broken one.
            evidence.self_test = await shadow.test_reference(reference.tester, doubt=True)
            raise
        scored = result.comparison.mode == "score"
        result.reason = Reason.SCORED if scored else Reason.GENERATED
        wanted = scored and Check.LOGPROBS not in evidence.readings
        if wanted and (again := await self.primary.replay(primary, shadow.case.request)):
            with contextlib.suppress(Skip, errors.BackendError, TimeoutError):
                await asyncio.wait_for(shadow.add_replay(again), deadline)
        doubt = is_doubtful(evidence.readings)
        evidence.self_test = await shadow.test_reference(reference.tester, doubt=doubt)


def _bare_evidence(exchange: Exchange, traffic: TrafficClass) -> Evidence:
    """So that the verdict knows what it has not seen."""
    return Evidence(at=exchange.ended_at, replica=exchange.replica, traffic=traffic)


def _failed(evidence: Evidence | None) -> dict[str, object]:
    return {"failed": failed} if evidence and (failed := evidence.failed) else {}
