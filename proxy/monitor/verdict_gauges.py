"""Verdicts as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from proxy.metrics import PREFIX
from proxy.monitor.judges import Judges
from proxy.verdict.rules import MEANS
from proxy.verdict.verdict import STATES


def _gauge(name: str, description: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(PREFIX + name, description, labels=("model", "reference", *labels))


class VerdictCollector(Collector):
    def __init__(self, judges: Judges) -> None:
        self._judges = judges

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state = _gauge("verdict", "1 for the current verdict, 0 for the others.", "verdict")
        share = _gauge("drift_share_ratio", "The share of traffic that a drift affects.", "cause", "severity")
        since = _gauge("drift_start_time_seconds", "When a drift began.", "cause")
        replica = _gauge("replica_drift", "1 for a replica that a drift is confined to.", "cause", "replica")
        tolerance = _gauge("tolerance", "The mean that a check tolerates.", "check")
        calibrated = _gauge("calibrated", "1 where a baseline applies.")
        engine = _gauge("engine_info", "The engine and version on each side.", "side", "build")
        for pair, verdict in self._judges.verdicts().items():
            for side, build in zip(
                ("primary", "reference"), self._judges.by_pair[pair].key()[1:], strict=True
            ):
                if build:
                    engine.add_metric((*pair, side, build), 1)
            for each in STATES:
                state.add_metric((*pair, each), each == verdict.verdict)
            calibrated.add_metric(pair, verdict.calibrated)
            for check in sorted(MEANS):
                tolerance.add_metric((*pair, check), self._judges.by_pair[pair].tolerances.limits[check])
            for drift in verdict.drifts:
                share.add_metric((*pair, drift.cause, drift.severity), drift.share)
                since.add_metric((*pair, drift.cause), drift.onset)
                for name in drift.where.get("replica", ()):
                    replica.add_metric((*pair, drift.cause, name), 1)
        yield from (state, share, since, replica, tolerance, calibrated, engine)
