"""The plain words that `explain` ends with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from backends.parameters import DRAW
from backends.sampling import Sampling
from proxy.evidence import Cause, Check
from proxy.messages import Reason, Result
from proxy.offline.explain.inquiry import Inquiry, OwnWay
from proxy.report.stages import written
from proxy.verdict.exact import describe_parameters
from proxy.verdict.rules import RULES
from proxy.verdict.single import assess
from proxy.verdict.verdict import State

_BECAUSE = {
    Reason.UNSUPPORTED_PARAMETER: "the reference cannot follow one of the request's parameters",
    Reason.UNSUPPORTED_CONTENT: "the reference cannot read media, parsed reasoning or tool calls",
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
        rows = list({row.name: row for each in evidence for row in each.parameters if row.differs}.values())
        if rows and "sampling" not in causes:
            sentences.append(f"Apart from that, {describe_parameters(rows)[0]}.")
        if set(causes) <= {"sampling", "stop", "decoding", "structure", "tokenizer"} and _model_agrees(
            results
        ):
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
    measured = greedy.evidence and {Check.GAP, Check.LOGPROBS} & greedy.evidence.readings.keys()
    if not measured and not (greedy.comparison and greedy.comparison.exact_match):
        return "the greedy answers differ, and the reference does not show whether by a near-tie"
    return None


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
        same = as_sent.comparison and as_sent.comparison.exact_match
        yield "Both find the same beams." if same else "The beams differ, as they do after any near-tie."
    elif not sampling.greedy:
        fits = (
            "The primary's draws fit the reference."
            if as_sent.reason is Reason.SCORED
            else "Whether the draws fit takes a reference that scores."
        )
        yield f"The request is sampled, so its text differs from run to run. {fits}"
    lead = (
        "Normalized, they agree: greedy on both sides, " if differing or inquiry.again[:1] != [greedy] else ""
    )
    finding = next(
        (each.finding for each in (greedy, as_sent) if each.finding and each.finding.parting), None
    )
    if finding and (parting := finding.parting):
        size = "" if parting.gap is None else f" ({parting.gap:.3f} nats)"
        rest = f"these differ only by a near-tie, at token {parting.position}{size}. "
        rest += "Rounding decides such a tie, and the texts then go their own ways."
    else:
        rest = "the two give the same answer, token for token."
    yield lead + rest if lead else rest[0].upper() + rest[1:]


def _differing(own_ways: Sequence[OwnWay]) -> Sequence[OwnWay]:
    return own_ways if len({habit(each.sampling) for each in own_ways}) > 1 else ()
