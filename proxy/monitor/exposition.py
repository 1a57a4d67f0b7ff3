"""The ledger as Prometheus metrics."""

import itertools
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from proxy.ledger import Ledger
from proxy.metrics import METRICS, PREFIX, Metric, Tally

_QUEUE_GAUGES = {
    "queue_depth": ("pending", "Shadows that were selected and have not ended."),
    "queue_bytes": ("bytes", "The size of those shadows."),
    "queue_age_seconds": ("oldest_seconds", "How long the oldest of them has been queued."),
}


class LedgerCollector(Collector):
    def __init__(self, ledger: Ledger, *, queue_up: bool) -> None:
        self._ledger, self._queue_up = ledger, queue_up

    def collect(self) -> Iterator[Family]:
        for metric in METRICS:
            yield (_histogram if metric.buckets else _counter)(metric, self._ledger.tally)
        ledger = self._ledger
        yield GaugeMetricFamily(
            PREFIX + "open_requests", "Requests that are being relayed.", ledger.open_requests
        )
        yield GaugeMetricFamily(PREFIX + "relays", "Relays that are running.", ledger.relays)
        yield GaugeMetricFamily(PREFIX + "queue_up", "1 while the queue can be used.", self._queue_up)
        queues = ledger.queues()
        for name, (attribute, description) in _QUEUE_GAUGES.items():
            family = GaugeMetricFamily(PREFIX + name, description, labels=("route", "reference"))
            for queue in queues:
                family.add_metric((queue.pair.route, queue.pair.reference), getattr(queue, attribute))
            yield family


def _counter(metric: Metric, tally: Tally) -> Family:
    family = CounterMetricFamily(PREFIX + metric.name, metric.help, labels=metric.labels)
    for labels, (value,) in tally.rows(metric):
        family.add_metric(labels, value)
    return family


def _histogram(metric: Metric, tally: Tally) -> Family:
    # Not HistogramMetricFamily: it leaves out the count and the sum where a bucket is negative.
    family = Family(PREFIX + metric.name, metric.help, "histogram")
    bounds = [floatToGoString(bound) for bound in (*metric.buckets, float("inf"))]  # type: ignore[no-untyped-call]
    for values, (*counts, total) in tally.rows(metric):
        labels = dict(zip(metric.labels, values, strict=True))
        for bound, count in zip(bounds, itertools.accumulate(counts), strict=True):
            family.add_sample(f"{family.name}_bucket", labels | {"le": bound}, count)
        family.add_sample(f"{family.name}_count", labels, sum(counts))
        family.add_sample(f"{family.name}_sum", labels, total)
    return family
