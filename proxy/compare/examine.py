"""From a case, and what the reference made of it, to evidence."""

from collections.abc import Callable, Mapping

from backends.answer import Answer, Choice
from proxy.compare.case import Case
from proxy.compare.checks import decoding, stop, structure
from proxy.compare.checks.draw import ENDED
from proxy.compare.fits import is_sharp
from proxy.evidence import PASSED, Check, Evidence, Reading, Readings, TrafficClass
from proxy.messages import Comparison, Exchange

BYTES_PER_TOKEN = 4
# An early parting is spread over this many tokens, or chance would make it count for too much.
FEWEST_TOKENS = 8
# The evidence in going on where the reference ended. It holds while near-ties do that a fifth of the time.
OVERRUN_NATS = 1.6
# The same, where logprobs show that no rounding could have decided it.
CLEAR_GAP_NATS, CLEAR_OVERRUN_NATS = 2.0, 5.0

_WITHOUT_REFERENCE: Mapping[Check, Callable[[Case, Choice], Reading | None]] = {
    Check.STOP_STRING: stop.stop_string,
    Check.LENGTH_LIMIT: stop.length_limit,
    Check.EMPTY: stop.empty,
    Check.TEXT: decoding.text,
    Check.SPACES: decoding.spaces,
    Check.REPLACEMENT: decoding.replacement,
    Check.SPECIAL_TOKEN: decoding.special_token,
    Check.TOOL_CALL: structure.tool_call,
    Check.FORCED_CALL: structure.forced_call,
    Check.FORMAT: structure.json_format,
    Check.LOOP: structure.loop,
}


def examine(exchange: Exchange, case: Case) -> Evidence:
    """All that can be said with no reference. Of several choices, the worst counts."""
    readings: Readings = {}
    for check, read in _WITHOUT_REFERENCE.items():
        if found := [reading for choice in case.answer.choices if (reading := read(case, choice))]:
            readings[check] = max(found, key=lambda reading: reading.value)
    # Where the answer can be scored, the tokens themselves will say whether this is so.
    readings[Check.PARAMETERS] = Reading(any(row.differs for row in case.parameters.table))

    request, answer, sampling = case.request, case.answer, case.sampling
    seed = case.parameters.effective.seed
    seeded = not is_sharp(sampling) and seed not in (None, -1) and case.dialect.seed_repeats_ranks
    opening = next((text for role, text in request.texts if role == "user"), None)
    source = ("seed", seed) if seeded else ("chat", opening) if is_sharp(sampling) and opening else None
    said = [(choice.content, choice.reasoning, choice.tool_calls) for choice in answer.choices]
    return Evidence(
        at=exchange.ended_at,
        replica=exchange.replica,
        prompt_tokens=answer.usage.prompt_tokens or len(exchange.request.data) // BYTES_PER_TOKEN,
        streamed=exchange.streamed,
        traffic=_class_of(case),
        identity=exchange.digest(request.prompting, said, exchange.replica),
        source=source and exchange.digest(source),
        seeded=seeded,
        fingerprint=answer.fingerprint[:100],
        build=case.dialect.build(answer.fingerprint),
        parameters=case.parameters.table,
        readings=readings,
    )


def text_is_faithful(readings: Readings) -> bool:
    """Whether the served text still tells which tokens were drawn."""
    spoiling = (Check.TEXT, Check.SPACES, Check.SPECIAL_TOKEN)
    return not any(readings[check].value for check in spoiling if check in readings)


def read_logprobs(comparison: Comparison, case: Case) -> Readings:
    # Engines differ in whether they report from before or after a grammar's mask.
    if comparison.logprob_divergence is None or case.request.constrained:
        return {}
    return {Check.LOGPROBS: Reading(comparison.logprob_divergence)}


def read_generated(comparison: Comparison, case: Case, generated: Answer) -> Readings:
    """Two greedy answers share their context up to where they part, so the gap there is as in scoring."""
    readings = read_logprobs(comparison, case)
    if not comparison.greedy or not comparison.tokens or case.sampling.use_beam_search:
        return readings
    no_tie = (comparison.divergence_gap or 0) > CLEAR_GAP_NATS
    if comparison.overran:
        return readings | {Check.MISSED_END: Reading(CLEAR_OVERRUN_NATS if no_tie else OVERRUN_NATS)}
    if comparison.ended_early and no_tie:
        return readings | {Check.EARLY_END: Reading(1)}
    if comparison.exact_match and all(choice.finish_reason == "stop" for choice in case.answer.choices):
        readings |= {Check.MISSED_END: ENDED, Check.EARLY_END: PASSED}
    excused = not case.parameters.known and _avoided_a_repeat(comparison, case, generated.choices[0])
    gap = 0.0 if comparison.exact_match or excused else comparison.divergence_gap
    if gap is not None:
        readings[Check.GAP] = Reading(gap / max(comparison.tokens, FEWEST_TOKENS))
    return readings


def _avoided_a_repeat(comparison: Comparison, case: Case, generated: Choice) -> bool:
    """Then a penalty may be why they part, and the model's files, which are missing, may ask for one."""
    *shared, chosen = [token.piece for token in generated.tokens[: comparison.tokens]] or [b""]
    return chosen in shared or any(chosen in text.encode() for _, text in case.request.texts)


def _class_of(case: Case) -> TrafficClass:
    if case.answer.has_reasoning:
        return "reasoning"
    if any(choice.tool_calls for choice in case.answer.choices):
        return "tool"
    if case.sampling.use_beam_search:
        return "beam"
    return "constrained" if case.request.constrained else "greedy" if case.sampling.greedy else "sampled"
