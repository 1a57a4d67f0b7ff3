"""The ledger as `/api/status`."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import get_args

import msgspec

from backends.request import Json
from proxy import metrics
from proxy.evidence import Cause
from proxy.ledger import Ledger
from proxy.messages import Outcome
from proxy.metrics import Metric, Tally
from proxy.verdict.verdict import Verdict, worst

_MEANS = {
    "logprob_gap": metrics.GAP,
    "excess_surprisal": metrics.EXCESS,
    "logprob_difference": metrics.DIFFERENCE,
    "logprob_divergence": metrics.DIVERGENCE,
    "kl_divergence": metrics.KL,
    "first_divergence_gap": metrics.DIVERGENCE_GAP,
    "edit_similarity": metrics.SIMILARITY,
}


def shadow_counts(ledger: Ledger) -> dict[str, int]:
    outcomes = dict.fromkeys(get_args(Outcome), 0)
    for (*_, outcome, _), (count,) in ledger.tally.rows(metrics.SHADOWS):
        outcomes[outcome] += int(count)
    return outcomes | {"pending": sum(queue.pending for queue in ledger.queues())}


def status(ledger: Ledger, verdicts: Mapping[tuple[str, str], Verdict]) -> Json:
    reasons: dict[tuple[str, str], Counter[str]] = defaultdict(
        Counter, {pair: Counter() for pair in verdicts}
    )
    for (model, reference, _, reason), (count,) in ledger.tally.rows(metrics.SHADOWS):
        reasons[model, reference][reason] += int(count)
    causes = {cause for verdict in verdicts.values() for cause in verdict.causes}
    return {
        "verdict": worst(verdicts.values()),
        "causes": [cause for cause in get_args(Cause) if cause in causes],
        "shadows": shadow_counts(ledger),
        "pairs": [
            {
                "model": pair[0],
                "reference": pair[1],
                **(msgspec.structs.asdict(verdicts[pair]) if pair in verdicts else {}),
                "reasons": counts,
                "figures": figures_of(ledger.tally, pair),
            }
            for pair, counts in sorted(reasons.items())
        ],
    }


def figures_of(tally: Tally, pair: tuple[str, str]) -> Json:
    def rows(metric: Metric, decoding: str | None = None) -> list[list[float]]:
        return [
            row for labels, row in tally.rows(metric) if labels[:2] == pair and decoding in (None, labels[-1])
        ]

    def total(metric: Metric, decoding: str | None = None) -> float:
        return sum(row[-1] for row in rows(metric, decoding))

    shares = {
        "top1_agreement": (total(metrics.TOP1_AGREED), total(metrics.TOP1_CHECKED)),
        "greedy_exact_match": (total(metrics.EXACT, "greedy"), total(metrics.COMPARISONS, "greedy")),
    }
    means = {
        name: (total(metric), sum(sum(row[:-1]) for row in rows(metric))) for name, metric in _MEANS.items()
    }
    figures = {name: part / whole for name, (part, whole) in (shares | means).items() if whole}
    return {"compared_tokens": int(total(metrics.TOKENS)), **figures}
