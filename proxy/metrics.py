"""Every metric, and the tally that counts them.

A relay counts into a `Tally` and sends it on as a difference; the monitor adds those up. That keeps the
client's path at a dictionary look-up a metric, and makes the sums right with any number of relays.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from proxy.messages import Reason, Series

PREFIX = "driftline_"
PRIMARY = "primary"
"""The `backend` label of every route's primary."""
OTHER = "other"
"""The label for what has none of its own."""


@dataclass(frozen=True)
class Metric:
    name: str
    labels: tuple[str, ...]
    help: str
    buckets: tuple[float, ...] = ()
    """A histogram's upper bounds. A counter has none."""


_BACKEND = ("model", "backend")
_PAIR = ("model", "reference")
_KIND = (*_PAIR, "mode", "decoding")

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_TOKEN_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5)
_DELAYS = (0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1)
_NATS = (0, 0.0003, 0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_SIGNED_NATS = (-1, -0.5, -0.3, -0.2, -0.1, -0.05, 0, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, 5)
_POSITIONS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096)
_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_RATIOS = (0.25, 0.5, 0.8, 0.95, 1.05, 1.25, 2, 4)

REQUESTS = Metric("requests_total", (*_BACKEND, "endpoint"), "Requests to a backend that have ended.")
ERRORS = Metric("request_errors_total", (*_BACKEND, "error"), "Requests that ended badly.")
FIRST_TOKEN = Metric("time_to_first_token_seconds", _BACKEND, "Time to a stream's first bytes.", _SECONDS)
TOKEN_TIME = Metric(
    "request_time_per_output_token_seconds", _BACKEND, "A stream's mean time per token.", _TOKEN_SECONDS
)
DURATION = Metric("e2e_request_latency_seconds", _BACKEND, "Time to a completion's last byte.", _SECONDS)

ADDED = Metric("added_latency_seconds", (), "The relay's own time before an answer begins.", _DELAYS)
LAG = Metric("relay_lag_seconds", (), "How long work waits for a relay's attention.", _DELAYS)
RELAY_CPU = Metric("relay_cpu_seconds_total", (), "CPU time of the relays.")
REFUSALS = Metric("refused_requests_total", ("limit",), "Requests that a relay refused.")
STORE_ERRORS = Metric("store_errors_total", (), "Times that the store could not be read or written.")

SHADOWS = Metric("shadows_total", (*_PAIR, "outcome", "reason"), "Shadows that have ended.")
CHECKS = Metric("checks_total", (*_PAIR, "check", "result"), "Exchanges that passed or failed a check.")
FINDINGS = Metric("findings_total", (*_PAIR, "check"), "Exchanges that stood out in a check.")

COMPARISONS = Metric("comparisons_total", _KIND, "Shadows that were compared.")
TOKENS = Metric("compared_tokens_total", _KIND, "Answer tokens that were compared.")
TOP1_CHECKED = Metric("top1_checked_tokens_total", _KIND, "Tokens where both first choices are known.")
TOP1_AGREED = Metric("top1_agreed_tokens_total", _KIND, "Tokens where both first choices are the same.")
EXACT = Metric("exact_matches_total", _KIND, "Answers that the reference would have given too.")
FINISH_MISMATCHES = Metric("finish_reason_mismatches_total", _KIND, "Answers that ended for another reason.")
TOOL_MISMATCHES = Metric("tool_call_mismatches_total", _KIND, "Answers that called other tools.")
PROMPT_MISMATCHES = Metric("prompt_mismatches_total", _KIND, "Prompts that the primary read as other tokens.")

GAP = Metric("logprob_gap", _KIND, "A greedy answer's mean shortfall from the best logprob.", _NATS)
EXCESS = Metric(
    "excess_surprisal", _KIND, "A sampled answer's mean surprisal beyond the expected.", _SIGNED_NATS
)
DIFFERENCE = Metric("logprob_difference", _KIND, "An answer's mean absolute logprob difference.", _NATS)
DIVERGENCE = Metric("logprob_divergence", _KIND, "The bounded form of KL that verdicts use.", _NATS)
KL = Metric("kl_divergence", _KIND, "An answer's mean KL divergence over the reported tokens.", _NATS)
COSINE = Metric("cosine_distance", _KIND, "The mean cosine distance of an answer's embeddings.", _NATS)
FIRST_DIVERGENCE = Metric("first_divergence_tokens", _KIND, "Tokens before greedy answers part.", _POSITIONS)
DIVERGENCE_GAP = Metric("first_divergence_gap", _KIND, "The logprob gap where greedy answers part.", _NATS)
COMMON_PREFIX = Metric("common_prefix_ratio", _KIND, "The share of two answers before they part.", _SHARES)
SIMILARITY = Metric("edit_similarity_ratio", _KIND, "One less the normalized edit distance.", _SHARES)
LENGTH_RATIO = Metric("answer_length_ratio", _KIND, "The served length over the reference's.", _RATIOS)

METRICS = tuple(value for value in dict(vars()).values() if isinstance(value, Metric))


class Tally:
    """A counter's row is its value. A histogram's is a count for each bucket and for +Inf, then the sum."""

    def __init__(self) -> None:
        self._rows: dict[Series, list[float]] = {}

    def count(self, metric: Metric, labels: tuple[str, ...], amount: float = 1) -> None:
        (self._rows.get((metric.name, labels)) or self._new_row(metric, labels))[0] += amount

    def observe(self, metric: Metric, labels: tuple[str, ...], value: float) -> None:
        row = self._rows.get((metric.name, labels)) or self._new_row(metric, labels)
        row[bisect_left(metric.buckets, value)] += 1
        row[-1] += value

    def count_shadow(self, model: str, reference: str, reason: Reason, amount: int = 1) -> None:
        self.count(SHADOWS, (model, reference, reason.outcome, str(reason)), amount)

    @property
    def so_far(self) -> dict[Series, list[float]]:
        return self._rows

    def take(self) -> dict[Series, list[float]]:
        """Everything counted so far, which this tally then forgets."""
        rows, self._rows = self._rows, {}
        return rows

    def add(self, rows: dict[Series, list[float]]) -> None:
        for series, row in rows.items():
            known = self._rows.get(series)
            self._rows[series] = [a + b for a, b in zip(known, row, strict=True)] if known else row

    def rows(self, metric: Metric) -> Iterator[tuple[tuple[str, ...], list[float]]]:
        return ((labels, row) for (name, labels), row in self._rows.items() if name == metric.name)

    def _new_row(self, metric: Metric, labels: tuple[str, ...]) -> list[float]:
        row = self._rows[metric.name, labels] = [0.0] * (len(metric.buckets) + 2 if metric.buckets else 1)
        return row
