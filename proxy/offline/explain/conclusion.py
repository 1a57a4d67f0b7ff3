"""The plain words that `explain` ends with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from backends.parameters import DRAW
from backends.sampling import Sampling
from proxy.evidence import Cause, Check
from proxy.messages import Reason, Result
from proxy.offline.explain.inquiry import Inquiry, OwnWay
from proxy.report.stages import written
from proxy.verdict.exact import describe_parameters, differing_parameters
from proxy.verdict.rules import RULES
from proxy.verdict.single import NEAR_TIE_NATS, assess
from proxy.verdict.verdict import State

# After a near-tie, two searches end in other texts that are about as likely.
BEAM_NATS = 0.15
_APART_FROM_THE_MODEL = frozenset({"sampling", "stop", "decoding", "structure", "tokenizer"})
_BECAUSE = {
    Reason.UNSUPPORTED_PARAMETER: "the reference cannot follow one of the request's parameters",
    Reason.UNSUPPORTED_CONTENT: "the reference cannot read its media, or rebuild its reasoning or tool calls",
    Reason.HIDDEN_REASONING: "the model reasons here, and the answer leaves that out",
    Reason.TOO_LARGE: "the prompt does not fit the reference's context",
    Reason.UNKNOWN_MODEL: "the reference has no such model",
    Reason.REJECTED: "the reference refuses the request",
    Reason.TIMEOUT: "the reference missed its `deadline`",
}
_CUT = (
    "The length limit fell inside a character that takes several tokens, so an answer's last character is "
    "broken or missing. That is no fault of the engine: raise `max_tokens`."
)


@dataclass
class Conclusion:
    verdict: State
    sentences: list[str]
    causes: list[Cause] = field(default_factory=list)


def conclude(inquiry: Inquiry, *, interrupted: bool) -> Conclusion:
    results = inquiry.results
    evidence = [result.evidence for result in results if result.evidence]
    if problem := next((each.self_test.problem for each in evidence if each.self_test), None):
        return Conclusion(
            "inconclusive", [f"Not comparable, because the reference fails its self-test: {problem}."]
        )
    found = assess(evidence, max((each.finding.widest_gap for each in results if each.finding), default=0))
    causes = [fault.cause for fault in found.faults]
    if found.faults:
        sentences = [f"The primary {each.claim}. {each.certainty}. {each.next_step}" for each in found.faults]
        conclusion = Conclusion("drift", sentences, causes)
        rows = differing_parameters(evidence)
        if rows and "sampling" not in causes:
            sentences.append(f"Apart from that, {describe_parameters(rows)[0]}.")
        if _APART_FROM_THE_MODEL.issuperset(causes) and _model_agrees(results):
            sentences.append("The model itself agrees with the reference.")
    elif interrupted or not (inquiry.as_sent and inquiry.greedy):
        conclusion = Conclusion("inconclusive", ["Interrupted. No fault had been found by then."])
    elif obstacle := _obstacle(inquiry.as_sent, inquiry.greedy, inquiry):
        conclusion = Conclusion("inconclusive", [f"Not comparable, because {obstacle}."])
    elif found.doubts:
        doubts = "; ".join(found.doubts)
        conclusion = Conclusion(
            "inconclusive", [f"One request cannot decide: {doubts}. `driftline check` can."]
        )
    else:
        conclusion = Conclusion("ok", list(_agreement(inquiry, inquiry.as_sent, inquiry.greedy)))
    findings = [each.finding for each in results if each.finding]
    if any(each.cut_character and each.answer == findings[0].answer for each in findings):
        conclusion.sentences.append(_CUT)
    return conclusion


def habit(sampling: Sampling) -> str:
    """How an engine picks its tokens, and how many."""
    names = [
        name for name in DRAW if getattr(sampling, name) != getattr(Sampling(), name) or name == "temperature"
    ]
    values = [
        f"{name} {written(getattr(sampling, name))}"
        for name in names
        if "penalty" in name or not sampling.greedy
    ]
    if sampling.use_beam_search:
        way = f"searches with {sampling.n} beams"
    else:
        way = " with ".join(filter(None, ["is greedy" if sampling.greedy else "samples", ", ".join(values)]))
    return way + (
        f", for up to {sampling.max_tokens} tokens" if sampling.max_tokens else ", with no length limit"
    )


def _obstacle(as_sent: Result, greedy: Result, inquiry: Inquiry) -> str | None:
    if unmodelled := inquiry.request.unmodelled:
        return f"`{unmodelled[0]}` changes the answer in a way that Driftline does not model"
    for result in (as_sent, greedy):
        if result.reason.outcome != "compared":
            return _BECAUSE.get(result.reason, f"the shadow ended as `{result.reason}`")
    if not all(map(_is_same_or_near_tie, _greedy_answers(inquiry, as_sent, greedy))):
        return "the greedy answers differ, and the reference does not show that a near-tie is why"
    shortfall = inquiry.beam_shortfall
    if (
        inquiry.intended.use_beam_search
        and not _is_same(as_sent)
        and (shortfall is None or shortfall > BEAM_NATS)
    ):
        known = "cannot be scored" if shortfall is None else f"is {shortfall:.2f} nats a token less likely"
        return f"the beams differ, and the primary's {known}"
    return None


def _greedy_answers(inquiry: Inquiry, as_sent: Result, greedy: Result) -> list[Result]:
    return [greedy, inquiry.shown or as_sent] if inquiry.was_greedy else [greedy]


def _is_same(result: Result) -> bool:
    return bool(result.comparison and result.comparison.exact_match)


def _is_same_or_near_tie(result: Result) -> bool:
    """A wider gap is for `assess` to weigh, where there is a reading of it."""
    gap = result.comparison.divergence_gap if result.comparison else None
    weighed = result.evidence is not None and Check.GAP in result.evidence.readings
    return _is_same(result) or (gap is not None and (gap <= NEAR_TIE_NATS or weighed))


def _model_agrees(results: Sequence[Result]) -> bool:
    readings = (each.evidence.readings for each in results if each.evidence)
    values = [each[Check.LOGPROBS].value for each in readings if Check.LOGPROBS in each]
    return bool(values) and max(values) <= RULES[Check.LOGPROBS].tolerance


def _agreement(inquiry: Inquiry, as_sent: Result, greedy: Result) -> Iterator[str]:
    sampling, differing = inquiry.intended, _differing(inquiry.own_ways)
    if differing:
        yield (
            "The defaults differ: "
            + ", while ".join(f"{each.engine} {habit(each.sampling)}" for each in differing)
            + "."
        )
    if sampling.use_beam_search:
        yield (
            "Both find the same beams." if _is_same(as_sent) else "The beams differ, but are about as likely."
        )
    elif not sampling.greedy:
        fits = (
            "The primary's draws fit the reference."
            if as_sent.reason is Reason.SCORED
            else "Whether the draws fit takes a reference that scores."
        )
        yield f"The request is sampled, so its text differs from run to run. {fits}"
    lead = "Normalized, they agree: greedy on both sides, " if differing or not inquiry.was_greedy else ""
    answers = _greedy_answers(inquiry, as_sent, greedy)
    if parted := next((each.comparison for each in answers if not _is_same(each)), None):
        rest = f"these differ only by a near-tie, at token {parted.first_divergence} "
        rest += f"({parted.divergence_gap:.3f} nats). Rounding decides such a tie, and the texts then part."
    else:
        rest = "the two give the same answer, token for token."
    yield lead + rest if lead else rest[0].upper() + rest[1:]


def _differing(own_ways: Sequence[OwnWay]) -> Sequence[OwnWay]:
    return own_ways if len({habit(each.sampling) for each in own_ways}) > 1 else ()
