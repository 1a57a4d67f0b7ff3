"""Everything that is asked of the two sides about one request."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from backends import errors
from backends.description import Description
from backends.engines.transformers import Transformers, as_plain_library
from backends.model.files import ModelFiles
from backends.parameters import Parameters, resolve
from backends.protocol import GenerateRequest, can_score
from backends.request import Request, request_of
from backends.sampling import Chain, Sampling
from backends.scores import ScoreRequest
from proxy.compare.generated import text_of
from proxy.errors import StartError
from proxy.evidence import Check
from proxy.finding import Finding
from proxy.messages import Reason, Result
from proxy.offline.asking import ANSWER_SECONDS, Asker, as_greedy, limited, shortened
from proxy.offline.check.probes import as_completion, prose
from proxy.offline.pairing import Pairing
from proxy.offline.sides import blaming
from proxy.offline.tasks import together
from proxy.shadow.primary import METADATA_SECONDS

ANSWER_TOKENS = 128
# One sampled answer cannot show a wrong sampler. Colder ones than this mostly repeat each other.
MORE_DRAWS, DRAW_TOKENS, COLDEST_TO_REDRAW = 7, 64, 0.5
FEWEST_TOKENS = 24
_CONTROL = prose("harbours", 0) | {"temperature": 0, "max_tokens": 48}
_NOT_AGAIN = ("best_of", "seed", "stream", "stream_options")


class OwnWay(msgspec.Struct, frozen=True):
    """What an engine does with the request when nothing is normalized."""

    engine: str
    sampling: Sampling
    answer: str | None = None


@dataclass
class Inquiry:
    request: Request
    intended: Sampling = field(default_factory=Sampling)
    as_sent: Result | None = None
    again: list[Result] = field(default_factory=list)
    """The same request, with logprobs where they can be had."""
    greedy: Result | None = None
    """With chance taken out, which leaves the model itself."""
    control: Result | None = None
    """The logprobs for a standard prompt, where the answer is too short to tell weights apart."""
    beam_shortfall: float | None = None
    """Where the beams differ: how much less likely the reference finds the primary's, in nats a token."""
    own_ways: list[OwnWay] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def results(self) -> list[Result]:
        every = [self.as_sent, *self.again, self.greedy, self.control]
        return list({id(each): each for each in every if each}.values())

    @property
    def was_greedy(self) -> bool:
        return self.intended.greedy and not self.intended.use_beam_search

    @property
    def shown(self) -> Result | None:
        """The answer to the request as it was sent, with logprobs if the same text came again with them."""
        text = self.as_sent and self.as_sent.finding and self.as_sent.finding.answer
        return next(
            (each for each in self.again if each.finding and each.finding.answer == text), self.as_sent
        )

    async def carry_out(self, pairing: Pairing, progress: Callable[[str], None]) -> None:
        asker, reference = pairing.primary, pairing.second

        async def shadow(request: Request, *, evidence: bool = True) -> Result:
            with blaming(asker.side):
                exchange = (await asker.ask(request, evidence=evidence)).exchange
            return await pairing.shadow(exchange)

        parameters = await _parameters(self.request, asker, pairing)
        self.intended, request = parameters.intended, self.request
        if not parameters.effective.max_tokens:
            request = limited(request, ANSWER_TOKENS)
            self.notes.append(f"No length limit applies, so `max_tokens` was set to {ANSWER_TOKENS}.")
        if request.has_side_effects:
            raise StartError(
                "the request would have the server store, fetch or run something, so it is not sent"
            )
        progress("Asking the primary, and the reference about its answer")
        self.as_sent = await shadow(request, evidence=False)
        served = self.as_sent.finding.answer if self.as_sent.finding else None
        self.own_ways.append(
            OwnWay(f"the primary ({asker.side.backend.dialect.name})", parameters.effective, served)
        )

        progress("Asking again, for logprobs")
        sampling = self.intended
        if self.was_greedy:
            self.again.append(await shadow(request))
            self.greedy = self.again[0]
        else:
            body = {name: value for name, value in request.body.items() if name not in _NOT_AGAIN}
            self.greedy = await shadow(as_greedy(request_of(body)))
            if not sampling.greedy and self.as_sent.reason is Reason.SCORED:
                shorter = shortened(request_of(body | {"n": 1}), DRAW_TOKENS)
                count = MORE_DRAWS if sampling.temperature >= COLDEST_TO_REDRAW else 1
                self.again += await together(shadow(shorter) for _ in range(count))

        if sampling.use_beam_search and self.as_sent.finding and pairing.files:
            self.beam_shortfall = await _beam_shortfall(self.as_sent.finding, reference, pairing.files)
        if self.greedy.comparison and self.greedy.comparison.tokens < FEWEST_TOKENS:
            standard = _CONTROL if request.endpoint == "chat" else as_completion(_CONTROL)
            if evidence := (control := await shadow(request_of(standard))).evidence:
                evidence.readings = {c: each for c, each in evidence.readings.items() if c is Check.LOGPROBS}
                evidence.draws, evidence.parameters, control.finding, self.control = None, (), None, control
                self.notes.append("The answer is short, so the model was also compared on a standard prompt.")

        progress("Asking each engine on its own defaults")
        bundled = [each for each in (reference, asker) if each.side.backend.dialect is Transformers.dialect]
        if reference not in bundled:
            self.own_ways.append(await _as_server(self.request, request, reference, pairing))
        if bundled and pairing.files:
            self.own_ways.append(await _as_library(self.request, bundled[0], pairing.files))


async def _beam_shortfall(finding: Finding, reference: Asker, files: ModelFiles) -> float | None:
    scorer, prompt = reference.side.backend, [token for span in finding.model_prompt for token in span.ids]
    texts = (finding.reference_answer or "", finding.answer)
    beams = [files.vocabulary.encode_continuation(text.rstrip("\ufffd").encode()) for text in texts]
    if can_score(scorer) and prompt and all(beams):
        with contextlib.suppress(errors.BackendError, TimeoutError):
            asks = (ScoreRequest(reference.model, prompt, beam, served_only=True) for beam in beams)
            own, served = await asyncio.wait_for(together(map(scorer.score, asks)), ANSWER_SECONDS)
            return float((own.served.sum() - served.served.sum()) / max(map(len, beams)))
    return None


async def _as_server(request: Request, bounded: Request, reference: Asker, pairing: Pairing) -> OwnWay:
    sampling, text = (await _parameters(request, reference, pairing)).effective, None
    with contextlib.suppress(errors.BackendError, TimeoutError):
        text = text_of((await reference.ask(bounded)).answer.choices[0])
    return OwnWay(f"the reference ({reference.side.backend.dialect.name})", sampling, text)


async def _as_library(request: Request, bundled: Asker, files: ModelFiles) -> OwnWay:
    """People compare with `model.generate()`, whose defaults are not those of any server."""
    sampling, text = as_plain_library(request, files), None
    asking = bundled.side.backend.generate(GenerateRequest(bundled.served, request, sampling, Chain()))
    with contextlib.suppress(errors.BackendError, errors.NotHonoured, TimeoutError):
        text = text_of((await asyncio.wait_for(asking, ANSWER_SECONDS)).answer.choices[0])
    return OwnWay("plain transformers", sampling, text)


async def _parameters(request: Request, asker: Asker, pairing: Pairing) -> Parameters:
    backend, description = asker.side.backend, Description()
    with contextlib.suppress(errors.BackendError, TimeoutError):
        description = await asyncio.wait_for(backend.describe(asker.model), METADATA_SECONDS)
    defaults = pairing.files.defaults if pairing.files else None
    return resolve(request, pairing.pipeline.route.defaults, defaults, backend.dialect, description)
