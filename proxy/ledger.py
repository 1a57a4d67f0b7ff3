"""The sum of all reports."""

from msgspec.structs import replace

from proxy import metrics
from proxy.evidence import GRADED
from proxy.messages import Call, Comparison, Pair, QueueState, Reason, Report, Result
from proxy.metrics import Tally

_COUNTED = {
    metrics.TOKENS: "tokens",
    metrics.TOP1_CHECKED: "top1_checked",
    metrics.TOP1_AGREED: "top1_agreed",
    metrics.EXACT: "exact_match",
    metrics.FINISH_MISMATCHES: "finish_mismatch",
    metrics.TOOL_MISMATCHES: "tool_mismatch",
    metrics.PROMPT_MISMATCHES: "prompt_mismatch",
}
_OBSERVED = {
    metrics.GAP: "gap",
    metrics.EXCESS: "excess_surprisal",
    metrics.DIFFERENCE: "logprob_difference",
    metrics.DIVERGENCE: "logprob_divergence",
    metrics.KL: "kl",
    metrics.COSINE: "cosine_distance",
    metrics.FIRST_DIVERGENCE: "first_divergence",
    metrics.DIVERGENCE_GAP: "divergence_gap",
    metrics.COMMON_PREFIX: "common_prefix",
    metrics.SIMILARITY: "edit_similarity",
    metrics.LENGTH_RATIO: "length_ratio",
}


class Ledger:
    def __init__(self) -> None:
        self.tally = Tally()
        self._held: dict[str, Report] = {}
        """What each relay last said that it holds."""

    @property
    def open_requests(self) -> int:
        return sum(report.open_requests for report in self._held.values())

    @property
    def relays(self) -> int:
        return sum(report.relays for report in self._held.values())

    def enter(self, report: Report) -> None:
        self.tally.add(report.counts)
        for result in report.results:
            self._enter_result(result)
        if not report.lost:
            self._held[report.relay] = replace(report, counts={}, results=[])
        elif last := self._held.pop(report.relay, None):
            for queue in (queue for queue in last.queues if queue.pending):
                self.tally.count_shadow(metrics.OTHER, queue.pair.reference, Reason.RELAY_LOST, queue.pending)

    def queues(self) -> list[QueueState]:
        """Each pair's queue, over all relays."""
        totals: dict[Pair, QueueState] = {}
        for queue in (queue for report in self._held.values() for queue in report.queues):
            total = totals.setdefault(queue.pair, QueueState(queue.pair, 0, 0, 0.0))
            total.pending += queue.pending
            total.bytes += queue.bytes
            total.oldest_seconds = max(total.oldest_seconds, queue.oldest_seconds)
        return list(totals.values())

    def _enter_result(self, result: Result) -> None:
        self.tally.count_shadow(result.model, result.reference, result.reason)
        if result.primary_token_seconds is not None:
            self.tally.observe(
                metrics.TOKEN_TIME, (result.model, metrics.PRIMARY), result.primary_token_seconds
            )
        backend = (result.model, result.reference)
        if result.reason.outcome in ("compared", "failed") and result.reason is not Reason.CIRCUIT_OPEN:
            self.tally.count(metrics.REQUESTS, (*backend, "shadow"))
            if result.reason.outcome == "failed":
                self.tally.count(metrics.ERRORS, (*backend, result.reason.value))
        for check, reading in result.evidence.readings.items() if result.evidence else ():
            if check not in GRADED:
                self.tally.count(
                    metrics.CHECKS, (*backend, check.value, "failed" if reading.value else "passed")
                )
        if result.call:
            self._enter_call(backend, result.call)
        if result.comparison:
            self._enter_comparison(backend, result.comparison)

    def _enter_call(self, backend: tuple[str, str], call: Call) -> None:
        self.tally.observe(metrics.DURATION, backend, call.seconds)
        if call.first_token_seconds is not None:
            self.tally.observe(metrics.FIRST_TOKEN, backend, call.first_token_seconds)
        if call.token_seconds is not None:
            self.tally.observe(metrics.TOKEN_TIME, backend, call.token_seconds)

    def _enter_comparison(self, pair: tuple[str, str], comparison: Comparison) -> None:
        labels = (*pair, comparison.mode, "greedy" if comparison.greedy else "sampled")
        self.tally.count(metrics.COMPARISONS, labels)
        for metric, name in _COUNTED.items():
            if (amount := getattr(comparison, name)) is not None:
                self.tally.count(metric, labels, amount)
        for metric, name in _OBSERVED.items():
            if (value := getattr(comparison, name)) is not None:
                self.tally.observe(metric, labels, value)
