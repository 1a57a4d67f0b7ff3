"""The live controls, and which Driftline this is, as Prometheus metrics."""

import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from proxy.messages import Control
from proxy.metrics import PREFIX

VERSION = version("driftline")


class ControlCollector(Collector):
    def __init__(self, controls: Sequence[Control]) -> None:
        self._controls = controls

    def collect(self) -> Iterator[GaugeMetricFamily]:
        build = GaugeMetricFamily(PREFIX + "build_info", "Driftline's version.", labels=("version",))
        build.add_metric((VERSION,), 1)
        sample, paused, capturing = (
            GaugeMetricFamily(PREFIX + name, description, labels=("route", "reference"))
            for name, description in (
                ("sample_ratio", "The largest share of requests that is shadowed."),
                ("paused", "1 while shadowing is paused."),
                ("capturing", "1 while the content of findings is kept."),
            )
        )
        for control in self._controls:
            labels = control.pair.route, control.pair.reference
            sample.add_metric(labels, control.sample)
            paused.add_metric(labels, control.paused)
            capturing.add_metric(labels, time.time() < control.capture_until)
        yield from (build, sample, paused, capturing)
