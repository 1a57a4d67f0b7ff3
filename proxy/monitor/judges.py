"""The judges of all pairs, and their current verdicts."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from proxy.evidence import Cause, Check
from proxy.messages import Result
from proxy.monitor.setups import Names
from proxy.store.baselines import Key
from proxy.store.judges import RETIRED_SECONDS
from proxy.verdict.baseline import Baseline
from proxy.verdict.judge import Judge, Refused
from proxy.verdict.oddity import stands_out
from proxy.verdict.opinions import with_second_opinion
from proxy.verdict.rules import MEANS
from proxy.verdict.verdict import Verdict
from proxy.verdict.watch import is_within

# A verdict also ages while nothing happens.
RECONSIDER_SECONDS = 10


class Standing(NamedTuple):
    """Of one exchange."""

    measured: bool = False
    """Its tokens were held against those of a reference that is fit to judge."""
    check: Check | None = None
    """The one that it stands out in."""
    drift: Cause | None = None
    """The drift that this is part of."""


class Judges:
    def __init__(self, announce: Callable[[Names, Verdict], None]) -> None:
        self.by_pair: dict[Names, Judge] = {}
        self.baselines: dict[Key, Baseline] = {}
        self._announce = announce
        self._verdicts: dict[Names, Verdict] = {}
        self._good_until: dict[Names, float] = {}

    def of(self, names: Names) -> Judge:
        if names not in self.by_pair:
            self.by_pair[names] = Judge(names[0], lambda key: self.baselines.get(key))
        self._good_until[names] = 0
        return self.by_pair[names]

    def enter(self, result: Result) -> Standing:
        names, evidence = (result.model, result.reference), result.evidence
        if not evidence and names not in self.by_pair:
            return Standing()
        judge = self.of(names)
        readings = judge.enter(result, pairs=len(self.by_pair), now=time.time())
        if not evidence:
            return Standing()
        known = self._verdicts[names].drifts if names in self._verdicts else ()
        drifts = [drift for drift in known if is_within(evidence, drift.where)]
        causes = {check: drift.cause for drift in drifts for check in drift.symptoms}
        check = stands_out(readings, evidence.draws, judge.tolerances, causes)
        return Standing(not MEANS.isdisjoint(readings), check, causes.get(check) if check else None)

    def verdicts(self) -> dict[Names, Verdict]:
        now = time.time()
        for names, judge in list(self.by_pair.items()):
            if judge.records and judge.records[-1].evidence.at < now - RETIRED_SECONDS:
                del self.by_pair[names]
                self._verdicts.pop(names, None)
            elif now > self._good_until[names]:
                self._verdicts[names] = judge.verdict(now)
                self._good_until[names] = now + RECONSIDER_SECONDS
                self._announce(names, self._verdicts[names])
        return {
            names: with_second_opinion(verdict, self._others(names)) if verdict.drifts else verdict
            for names, verdict in self._verdicts.items()
        }

    def _others(self, names: Names) -> dict[str, Verdict]:
        pairs = self._verdicts.items()
        return {each[1]: verdict for each, verdict in pairs if each[0] == names[0] and each != names}

    def matching(self, model: str | None, reference: str | None) -> list[Names]:
        return [
            names for names in self.by_pair if model in (None, names[0]) and reference in (None, names[1])
        ]

    def measure(self, pairs: Iterable[Names], accept: Collection[Cause]) -> dict[Names, Baseline | Refused]:
        outcomes: dict[Names, Baseline | Refused] = {}
        for names in pairs:
            try:
                outcomes[names] = self.by_pair[names].baseline(time.time(), accept)
            except Refused as refusal:
                outcomes[names] = refusal
        return outcomes

    def use(self, baselines: Mapping[Key, Baseline]) -> None:
        if baselines != self.baselines:
            self.baselines = dict(baselines)
            for names in self.by_pair:
                self.of(names).look_up_tolerances()
