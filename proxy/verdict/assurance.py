"""With no alarm ringing: is there enough evidence to say `ok`, and for what?"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.evidence import Check
from proxy.verdict import bounds
from proxy.verdict.baseline import Tolerances
from proxy.verdict.explanation import Record
from proxy.verdict.numbers import counted
from proxy.verdict.watch import ALL, parts_of

FEWEST_EXCHANGES = 16
RECENT = 200
LARGE_SHARE = 1 / 3
MEASURES = {
    Check.GAP: ("logprob_gap", "greedy answers"),
    Check.LOGPROBS: ("logprob_divergence", "logprobs"),
    Check.SAMPLER: ("excess_surprisal", "sampled answers"),
    Check.OPENING: ("changed_openings", "the openings of answers"),
    Check.COSINE: ("cosine_distance", "embeddings"),
}
# A reference may answer these anew, and so compare them, and still measure nothing.
_TO_BE_MEASURED = ("greedy", "reasoning", "tool", "beam")
_ALSO_VERIFIABLE = {
    "prompts": {Check.TEMPLATE, Check.PROMPT_LENGTH},
    "stop strings": {Check.STOP_STRING},
    "characters of several tokens": {Check.REPLACEMENT},
    "tool calls": {Check.TOOL_CALL, Check.FORCED_CALL},
    "JSON formats": {Check.FORMAT},
}


@dataclass
class Assurance:
    doubt: str | None = None
    """Why it is not `ok`."""
    ruled_out: dict[str, float] = field(default_factory=dict)
    unverified: list[str] = field(default_factory=list)


def assure(records: Sequence[Record], tolerances: Tolerances) -> Assurance:
    assurance = Assurance()
    judged = [record for record in records if not MEASURES.keys().isdisjoint(record.readings)]
    for check, (measure, traffic) in MEASURES.items():
        having = [record for record in judged if check in record.readings]
        if (bound := _bound(check, having, tolerances.limits[check])) is not None:
            assurance.ruled_out[measure] = float(f"{bound:.2g}")
            continue
        if check is Check.OPENING and "logprob_gap" in assurance.ruled_out:
            continue  # The finer measure has decided.
        if having or check not in (Check.OPENING, Check.COSINE):
            assurance.unverified.append(traffic)
        if len(having) >= LARGE_SHARE * len(judged) > 0:
            assurance.doubt = (
                f"{len(having)} exchanges are not yet enough to show that {traffic} are within tolerance."
            )
    if [*assurance.ruled_out] == ["changed_openings"]:
        assurance.unverified.append("fine changes to the model, which only logprobs would show")
    if [*assurance.ruled_out] == ["excess_surprisal"]:
        assurance.unverified.append(
            "fine changes to the model, which sampled text shows only after hundreds of answers"
        )
    exercised = {check for record in records for check in record.readings}
    assurance.unverified += [name for name, checks in _ALSO_VERIFIABLE.items() if not checks & exercised]
    if [*assurance.ruled_out] == ["cosine_distance"] and exercised <= {Check.COSINE, Check.VECTORS}:
        assurance.unverified = []  # An embedding model has none of the rest.
    if len(judged) < FEWEST_EXCHANGES or not (assurance.ruled_out or assurance.doubt):
        assurance.doubt = f"Too little evidence: {counted(len(judged), 'exchange')} could be judged so far."

    recent = records[-RECENT:]
    missed = list(filter(_is_missed, recent))
    if len(missed) >= max(LARGE_SHARE * len(recent), 1):
        share = len(missed) / len(recent)
        assurance.doubt = (
            f"{share:.0%} of recent exchanges could not be compared, mostly {_kind_of(missed, recent)}."
        )
    elif missed:
        assurance.unverified.append(f"some {_kind_of(missed, recent)}")
    return assurance


def _is_missed(record: Record) -> bool:
    if record.evidence.traffic in _TO_BE_MEASURED:
        return MEASURES.keys().isdisjoint(record.readings)
    return not record.compared and Check.FORMAT not in record.readings


def _bound(check: Check, records: Sequence[Record], tolerance: float) -> float | None:
    if not records:
        return None
    if check is Check.SAMPLER:
        return bounds.excess_within([draws for r in records if (draws := r.evidence.draws)], tolerance)
    return bounds.mean_below([record.readings[check].value for record in records], tolerance)


def _kind_of(missed: Sequence[Record], recent: Sequence[Record]) -> str:
    compared = {part for record in recent if not _is_missed(record) for part in parts_of(record.evidence)}
    unseen = Counter(
        part.value
        for r in missed
        for part in parts_of(r.evidence)
        if part.dimension == "prompt_length" and part not in compared
    )
    if ALL in compared and unseen.total() > len(missed) / 2:
        return f"prompts of {unseen.most_common(1)[0][0]}"
    return Counter(record.evidence.traffic for record in missed).most_common(1)[0][0] + " requests"
