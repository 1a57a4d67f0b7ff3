"""What a check has found so far, and whether that decides it."""

import time
from collections import Counter, defaultdict

from proxy.evidence import GRADED, Check, Evidence, Reading, Readings
from proxy.finding import Finding
from proxy.ledger import Ledger
from proxy.messages import Reason, Report, Result
from proxy.verdict.judge import Baselines, Judge
from proxy.verdict.oddity import TELLING_NATS, odd_readings
from proxy.verdict.rules import FORWARD
from proxy.verdict.verdict import Verdict

FINDINGS_KEPT = 3


class Tally:
    def __init__(self, model: str, baselines: Baselines) -> None:
        self.model = model
        self.judge = Judge(model, baselines, one_off=True)
        self.ledger = Ledger()
        self.reasons: Counter[Reason] = Counter()
        self.by_group: dict[str, Counter[str]] = defaultdict(Counter)
        self.unverified: list[str] = []
        self.verdict: Verdict = self.judge.verdict(time.time())
        self._worst: dict[Check, list[tuple[float, Finding]]] = defaultdict(list)

    def enter(self, result: Result, group: str) -> None:
        self.reasons[result.reason] += 1
        self.ledger.enter(Report("", results=[result]))
        odd = self._odd(result.evidence) if result.evidence else {}
        failed = [check for check in odd if check not in GRADED]
        checked = result.reason.outcome == "compared" or result.reason is Reason.NO_REFERENCE
        self.count(group, checked=checked, failed=bool(failed))
        if finding := result.finding:
            for check, reading in odd.items():
                kept = [*self._worst[check], (reading.value * max(len(finding.spans), 1), finding)]
                self._worst[check] = sorted(kept, key=lambda pair: -pair[0])[:FINDINGS_KEPT]
        self.judge.enter(result)
        self.verdict = self.judge.verdict(time.time())

    def count(self, group: str, *, checked: bool, failed: bool) -> None:
        self.by_group[group].update(sent=1, checked=int(checked), failed=int(failed))

    def enter_contrast(self, check: Check, reading: Reading) -> None:
        evidence = Evidence(at=time.time(), readings={check: reading})
        self.judge.observe(evidence, compared=True)
        self.verdict = self.judge.verdict(time.time())

    def wants_more_like(self, evidence: Evidence) -> bool:
        """Whether the exchange hints at a fault that has not been named yet."""
        named = {check for drift in self.verdict.drifts if not drift.rivals for check in drift.checks}
        hints = set(self._odd(evidence))
        if evidence.draws and not evidence.draws.greedy and max(evidence.draws.fits) > TELLING_NATS:
            hints.add(Check.SAMPLER)
        return bool(hints - named - (FORWARD if named & FORWARD else set()))

    @property
    def alarming(self) -> bool:
        """A severe drift has its cause. Nothing that more requests could find would matter more."""
        return any(drift.severity == "severe" and not drift.rivals for drift in self.verdict.drifts)

    @property
    def decided(self) -> bool:
        drifts = self.verdict.drifts
        if not drifts or any(drift.rivals for drift in drifts):
            return self.verdict.verdict == "ok"
        # A mild drift in one stage leaves open whether the model is right.
        return any(FORWARD.intersection(drift.checks) for drift in drifts) or not self.judge.assurance().doubt

    def has_finding(self, check: Check) -> bool:
        return bool(self._worst.get(check))

    def findings(self) -> list[Finding]:
        """The exchanges that show each drift best or, with none, those that failed a check all the same."""
        checks = [check for drift in self.verdict.drifts for check in drift.checks]
        checks = checks or [check for check in self._worst if check not in GRADED]
        return list({id(each): each for check in checks for _, each in self._worst[check]}.values())

    def _odd(self, evidence: Evidence) -> Readings:
        return odd_readings(self.judge.tolerances.readings(evidence), self.judge.tolerances)
