"""Divergence by replica, prompt length and delivery, as Prometheus metrics."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from proxy.evidence import Check, Evidence
from proxy.metrics import PREFIX
from proxy.monitor.journal import CHARTED
from proxy.monitor.setups import Names
from proxy.verdict.watch import MAX_REPLICAS, Part, parts_of

# The other dimensions have fewer than ten parts in all.
MAX_PARTS = MAX_REPLICAS + 10


@dataclass
class _Sums:
    exchanges: int = 0
    findings: int = 0
    by_check: dict[Check, list[float]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    """How many readings, their sum above 0, and their sum below. Counters may only grow."""


def _counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
    labels = ("model", "reference", "dimension", "part", *labels)
    return CounterMetricFamily(f"{PREFIX}part_{name}_total", description, labels=labels)


class Splits(Collector):
    def __init__(self) -> None:
        self.by_pair: dict[Names, dict[Part, _Sums]] = defaultdict(dict)

    def enter(self, names: Names, evidence: Evidence, *, is_finding: bool) -> None:
        parts = self.by_pair[names]
        values = [(check, evidence.readings[check].value) for check in CHARTED if check in evidence.readings]
        for part in parts_of(evidence):
            sums = parts[part] = parts.pop(part) if part in parts else _Sums()
            sums.exchanges += 1
            sums.findings += is_finding
            for check, value in values:
                row = sums.by_check[check]
                row[0] += 1
                row[1 if value >= 0 else 2] += abs(value)
        if len(parts) > MAX_PARTS:
            del parts[next(part for part in parts if part.dimension == "replica")]

    def collect(self) -> Iterator[CounterMetricFamily]:
        exchanges = _counter("exchanges", "Exchanges that were checked.")
        findings = _counter("findings", "Exchanges that stood out.")
        by_check = (
            _counter("readings", "Readings of a graded check.", "check"),
            _counter("divergence_above", "The sum of those readings that are above 0.", "check"),
            _counter("divergence_below", "The size of those that are below 0.", "check"),
        )
        for names, parts in self.by_pair.items():
            for part, sums in parts.items():
                exchanges.add_metric((*names, *part), sums.exchanges)
                findings.add_metric((*names, *part), sums.findings)
                for check, row in sums.by_check.items():
                    for family, value in zip(by_check, row, strict=True):
                        family.add_metric((*names, *part, check.value), value)
        yield from (exchanges, findings, *by_check)
