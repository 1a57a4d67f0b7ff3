"""Promise 5, where it takes more requests than a socket carries in a test."""

import asyncio
import json

import numpy as np
import pytest
from prometheus_client import generate_latest

from backends.engines.transformers import pack_scores, unpack_scores
from backends.errors import BadAnswer
from backends.scores import ScoreRequest, Scores
from proxy.config.settings import Settings
from proxy.evidence import Evidence
from proxy.ledger import Ledger
from proxy.messages import Report
from proxy.metrics import Tally
from proxy.monitor.exposition import LedgerCollector
from proxy.monitor.splits import MAX_PARTS, Splits
from proxy.queue.backlog import Backlog
from proxy.relay.app import Destination, Relay
from proxy.relay.asgi import ClientLink
from proxy.relay.handoff import Tap
from proxy.relay.intake import Intake
from proxy.relay.permission import Permission
from proxy.relay.upstream import Passage


class ServesAnything:
    async def forward(self, *_):
        return Passage(None, ClientLink(), 0, status=200)


def test_100_000_model_names_and_paths_neither_grow_the_metrics_nor_crowd_out_the_real_model():
    settings, tally, ledger = (
        Settings(routes={"default": {"primary": "http://p"}}, sample=0),
        Tally(),
        Ledger(),
    )
    tap = Tap(Backlog(settings.controls()[0], tally), Permission(settings, None))
    relay = Relay({"default": Destination(ServesAnything(), [tap])}, Intake(1, 1), tally)

    async def request(path, model):
        async def receive():
            return {"type": "http.request", "body": json.dumps({"model": model}).encode(), "more_body": False}

        await relay({"method": "POST", "path": path, "headers": []}, receive, None)

    async def flood(numbers, real):
        for number in numbers:
            await request(f"/{number}" + "/chat/completions" * (number % 2), f"made-up-{number}")
            if not number % 200:
                await request("/v1/chat/completions", real)
        ledger.enter(Report("relay", tally.take()))
        return generate_latest(LedgerCollector(ledger, queue_up=True)).decode()

    early = asyncio.run(flood(range(2000), "real"))
    late = asyncio.run(flood(range(2000, 100_000), "real"))
    assert early.count("\n") == late.count("\n")
    assert 'model="added-later"' in asyncio.run(flood(range(100_000, 102_000), "added-later"))


def test_replicas_that_come_and_go_do_not_grow_the_metrics():
    splits = Splits()
    for number in range(1000):
        splits.enter(("m", "r"), Evidence(at=0, replica=f"pod-{number}"), is_finding=False)
    assert len(next(splits.collect()).samples) == MAX_PARTS


@pytest.mark.parametrize("value", [np.nan, np.inf, 3.0])
def test_scores_that_are_no_logprobs_are_refused(value):
    def through_the_wire(logprob):
        scores = Scores(np.array([-1.0]), np.array([1]), np.array([[5]]), np.array([[logprob]]))
        return unpack_scores(pack_scores(scores)).checked(ScoreRequest("m", [1], [5]))

    assert through_the_wire(-1.0).ids.tolist() == [[5]]
    with pytest.raises(BadAnswer):
        through_the_wire(value)
