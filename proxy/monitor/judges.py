"""The judges of all pairs, and their current verdicts."""

import time
from collections.abc import Collection

import structlog

from proxy.evidence import Cause
from proxy.messages import Result
from proxy.monitor.baselines import BaselineFile
from proxy.verdict.judge import Judge, Refused
from proxy.verdict.verdict import Verdict

Names = tuple[str, str]
"""A model and a reference."""

# A verdict also ages while nothing happens.
RECONSIDER_SECONDS = 10


class Judges:
    def __init__(self, file: BaselineFile) -> None:
        self.by_pair: dict[Names, Judge] = {}
        self.file = file
        self._verdicts: dict[Names, Verdict] = {}
        self._good_until: dict[Names, float] = {}

    def enter(self, result: Result) -> None:
        names = result.model, result.reference
        if names not in self.by_pair and result.evidence:
            self.by_pair[names] = Judge(result.model, lambda key: self.file.baselines.get(key))
        if judge := self.by_pair.get(names):
            judge.enter(result, pairs=len(self.by_pair), now=time.time())
            self._good_until[names] = 0

    def verdicts(self) -> dict[Names, Verdict]:
        now = time.time()
        for names, judge in self.by_pair.items():
            if now > self._good_until[names]:
                self._announce(names, judge.verdict(now))
                self._good_until[names] = now + RECONSIDER_SECONDS
        return self._verdicts

    def save_baselines(
        self, model: str | None, reference: str | None, accept: Collection[Cause]
    ) -> dict[Names, str | None]:
        """For each pair that was meant: why it was refused, or None."""
        outcomes: dict[Names, str | None] = {}
        baselines = {}
        for names, judge in self.by_pair.items():
            if model in (None, names[0]) and reference in (None, names[1]):
                try:
                    baselines[names], outcomes[names] = judge.baseline(time.time(), accept), None
                except Refused as refusal:
                    outcomes[names] = str(refusal)
        if baselines:
            self.file.save(baselines.values())
        for names, baseline in baselines.items():
            self.by_pair[names].recalibrate()
            self._good_until[names] = 0
            structlog.get_logger().info(
                "baseline saved", model=names[0], reference=names[1], accepted=baseline.accepted
            )
        return outcomes

    def _announce(self, names: Names, verdict: Verdict) -> None:
        before, self._verdicts[names] = self._verdicts.get(names), verdict
        if before is None or (before.verdict, before.causes) != (verdict.verdict, verdict.causes):
            log = structlog.get_logger().bind(model=names[0], reference=names[1])
            say = log.warning if verdict.verdict == "drift" else log.info
            say("verdict", verdict=verdict.verdict, causes=verdict.causes, summary=verdict.summary)
