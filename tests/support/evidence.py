"""Made-up evidence, for testing verdicts without any engine."""

import itertools

from proxy.evidence import Check, Evidence, Reading, SelfTest
from proxy.messages import Reason, Result
from proxy.verdict.judge import Judge

START = 1_800_000_000.0


class Trial:
    """A judge, a clock that ticks once an exchange, and the baselines that were saved."""

    def __init__(self):
        self.baselines = {}
        self.judge = Judge("m", self.baselines.get)
        self.now = START
        self.lag = 0
        self._identities = itertools.count()

    def feed(self, count=1, reason=Reason.SCORED, fields=(), **readings):
        """Readings are by check, as a value or a `Reading`. The prompt is right unless they say otherwise."""
        for _ in range(count):
            self.now += 1
            given = {"prompt_length": 0} | readings
            read = {
                Check(name): v if isinstance(v, Reading) else Reading(v)
                for name, v in given.items()
                if v is not None
            }
            usual = {
                "identity": next(self._identities),
                "fingerprint": "f1",
                "build": "vllm 1",
                "self_test": SelfTest("ref 1"),
            }
            evidence = Evidence(at=self.now, readings=read, **usual | dict(fields))
            self.judge.enter(Result("m", "r", reason, evidence=evidence), now=self.now + self.lag)
        return self.verdict

    @property
    def verdict(self):
        return self.judge.verdict(self.now)

    def save_baseline(self, *accept):
        baseline = self.judge.baseline(self.now, accept)
        self.baselines[baseline.key] = baseline
        self.judge.recalibrate()
