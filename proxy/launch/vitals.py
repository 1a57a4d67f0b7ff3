"""The admin port of a fleet's relay or worker: its readiness, and metrics about itself alone.

They have names of their own, because the monitor already exports the whole fleet's sums.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from prometheus_client.registry import Collector

from proxy import metrics
from proxy.metrics import PREFIX, Tally
from proxy.queue.fleet.publisher import Publisher
from proxy.queue.fleet.server import Server
from proxy.relay.asgi import Receive, Scope, Send, send_error, send_json


@dataclass(frozen=True)
class Vitals(Collector):
    role: str
    server: Server
    tally: Tally
    held: Callable[[], int]
    more: Callable[[], Iterable[Metric]] = tuple

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/metrics":
            headers = [(b"content-type", CONTENT_TYPE_PLAIN_0_0_4.encode())]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": generate_latest(self)})
        elif scope["path"] != "/readyz":
            await send_error(
                send, 404, f"this is a {self.role}; the page and the API are the monitor's", "not_found"
            )
        elif self.server.trouble:
            await send_error(send, 503, "the queue cannot be used", "queue_down")
        else:
            await send_json(send, 200, b'{"status":"ready"}', [])

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            PREFIX + "queue_up", "1 while the queue can be used.", not self.server.trouble
        )
        own = f"{PREFIX}{self.role}_"
        yield GaugeMetricFamily(own + "held_shadows", "Shadows in this process's hands.", self.held())
        ended = Counter[tuple[str, ...]]()
        for (_, *labels), (count,) in self.tally.rows(metrics.SHADOWS):
            ended[tuple(labels)] += int(count)
        shadows = CounterMetricFamily(
            own + "shadows", "Shadows that ended here.", labels=metrics.SHADOWS.labels[1:]
        )
        for labels_of_row, total in ended.items():
            shadows.add_metric(labels_of_row, total)
        yield shadows
        yield from self.more()


def relay_counters(publisher: Publisher) -> Iterator[Metric]:
    requests = sum(count for _, (count,) in publisher.ledger.tally.rows(metrics.REQUESTS))
    published = sum(publisher.issued.values())
    yield CounterMetricFamily(PREFIX + "relay_requests", "Requests that have ended here.", requests)
    yield CounterMetricFamily(PREFIX + "relay_published", "Exchanges sent to the queue.", published)
