"""The verdict on one model and reference, from the results of its shadows."""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from proxy.evidence import Cause, Check, Evidence, Readings, TrafficClass
from proxy.messages import Reason, Result
from proxy.verdict.alarm import STALE_SECONDS
from proxy.verdict.assurance import RECENT, Assurance, assure
from proxy.verdict.baseline import ANY_NAME, ENOUGH_TO_TIGHTEN, Baseline, Tolerances, measure, tolerances_of
from proxy.verdict.drifts import find_drifts
from proxy.verdict.explanation import Record
from proxy.verdict.memory import Memory
from proxy.verdict.notes import assurance_sentence, notes_on, telling_parameters
from proxy.verdict.rules import NEED_THE_REFERENCE, PROMPT
from proxy.verdict.verdict import Verdict, timestamp
from proxy.verdict.watch import Watch

REMEMBERED = 1500
REMEMBERED_TRIALS = 120
FAILURES_TO_BE_DOWN = 2
KNOWN_FINGERPRINTS = 32
# These leave no evidence, and are not chosen at random as sampling does.
_UNSEEN: dict[Reason, TrafficClass] = {
    Reason.UNREADABLE_REQUEST: "unreadable",
    Reason.UNREADABLE_ANSWER: "unreadable",
    Reason.TOO_LARGE: "oversized",
    Reason.SIDE_EFFECTS: "side-effect",
}

Baselines = Callable[[tuple[str, str, str]], Baseline | None]


class Refused(Exception):
    """A baseline cannot be made now. The message says why."""


class Judge:
    def __init__(self, model: str, baselines: Baselines, *, one_off: bool = False) -> None:
        self.memory = Memory(Watch(one_off=one_off))
        self.records: deque[Record] = deque(maxlen=REMEMBERED)
        self.tolerances = Tolerances()
        self._model = model
        self._baselines = baselines

    def resume(self, memory: Memory, records: Iterable[Record]) -> None:
        self.memory = memory
        self.records = deque(records, REMEMBERED)
        self.look_up_tolerances()

    def enter(self, result: Result, pairs: int = 1, now: float = 0) -> Readings:
        """Gives the readings that counted. `pairs` is how many judges share the one false alarm a year."""
        memory, reason = self.memory, result.reason
        compared = reason.outcome == "compared"
        if compared or reason.shows_it_is_down:
            memory.failures, memory.last_reason = 0 if compared else memory.failures + 1, reason
        elif reason is Reason.NO_REFERENCE:
            memory.last_reason = reason
        if evidence := result.evidence:
            self._note_engines(evidence)
            memory.lag = max(now - evidence.at, 0)
            return self.observe(evidence, pairs, compared=compared)
        if (traffic := _UNSEEN.get(reason)) and self.records:
            self._record(Record(Evidence(at=self.records[-1].evidence.at, traffic=traffic), {}, False))
        return {}

    def observe(self, evidence: Evidence, pairs: int = 1, *, compared: bool) -> Readings:
        void = self._void_checks()
        readings = {c: each for c, each in self.tolerances.readings(evidence).items() if c not in void}
        readings = self.watch.observe(evidence, readings, self.tolerances, pairs)
        self._record(Record(evidence, readings, compared))
        return readings

    @property
    def watch(self) -> Watch:
        return self.memory.watch

    @property
    def self_test_problem(self) -> str | None:
        return self.memory.self_test.problem if self.memory.self_test else None

    def verdict(self, now: float) -> Verdict:
        blind = self._why_blind(now)
        ringing = [
            (check, part, alarm)
            for check, part, alarm in self.watch.each()
            if alarm.ringing
            and self._is_fresh(alarm.last_at, now)
            and not (blind and check in NEED_THE_REFERENCE)
        ]
        drifts = find_drifts(self.watch, ringing, self.records, self.tolerances, self.memory.tried)
        assurance = self.assurance()
        building = [
            check for check, _, a in self.watch.each() if a.building and self._is_fresh(a.last_at, now)
        ]
        mounting = f"Evidence of drift is mounting in the `{building[0]}` check." if building else None
        doubt = blind or mounting or assurance.doubt
        verdict = Verdict(
            verdict="drift" if drifts else "inconclusive" if doubt else "ok",
            causes=[drift.cause for drift in drifts],
            summary=" ".join(drift.sentence for drift in drifts) or doubt or "",
            drifts=drifts,
            calibrated=self.tolerances.baseline is not None,
            accepted=self.tolerances.accepted,
            unverified=assurance.unverified,
        )
        if verdict.verdict == "ok":
            verdict.ruled_out = assurance.ruled_out
            verdict.summary = assurance_sentence(verdict)
        recent = [record.evidence for record in self._since_last_change()[-RECENT // 10 :]]
        verdict.parameters = telling_parameters(recent)
        verdict.notes = [*notes_on(verdict, recent, self.memory)]
        return verdict

    def assurance(self) -> Assurance:
        return assure(self._since_last_change(), self.tolerances)

    def baseline(self, now: float, accept: Collection[Cause] = ()) -> Baseline:
        """What the recent traffic measured, as the new normal."""
        verdict = self.verdict(now)
        if unaccepted := [cause for cause in verdict.causes if cause not in accept]:
            raise Refused(f"the verdict is drift; fix or accept {', '.join(unaccepted)} first")
        if verdict.verdict == "inconclusive" or self._why_blind(now):
            raise Refused(f"the verdict is inconclusive: {self._why_blind(now) or verdict.summary}")
        onset = self._onset()
        evidence = [record.evidence for record in self._since_last_change() if record.evidence.at >= onset]
        if len(evidence) < ENOUGH_TO_TIGHTEN:
            missing = ENOUGH_TO_TIGHTEN - len(evidence)
            raise Refused(f"a baseline needs {ENOUGH_TO_TIGHTEN} exchanges; try again after {missing} more")
        earlier = self.tolerances.baseline
        signatures = set(earlier.template_signatures if earlier else ())
        for each in evidence if "template" in verdict.causes else ():
            signatures.update(*(reading.signatures for reading in each.readings.values()))
        model, primary, reference = self.key()
        return Baseline(
            model=model,
            primary=primary,
            reference=reference,
            saved_at=timestamp(now),
            levels=measure(evidence),
            accepted=tuple(sorted({*self.tolerances.accepted, *verdict.causes})),
            template_signatures=tuple(sorted(signatures)),
        )

    def recalibrate(self) -> None:
        """Start again from the baseline that has just been saved."""
        onset = self._onset()
        self.look_up_tolerances()
        self.watch.forget(Check)
        kept = [record for record in self.records if record.evidence.at >= onset]
        self.records.clear()
        self.memory.tried = []
        for each in kept:
            self._record(replace(each, readings=self.tolerances.readings(each.evidence)))

    def look_up_tolerances(self) -> None:
        model, primary, reference = self.key()
        baseline = self._baselines((model, primary, reference)) or self._baselines(
            (ANY_NAME, primary, reference)
        )
        if baseline is not self.tolerances.baseline:
            self.tolerances = tolerances_of(baseline) if baseline else Tolerances()

    def _record(self, record: Record) -> None:
        memory = self.memory
        if len(self.records) == REMEMBERED and (oldest := self.records[0]).evidence.draws:
            if oldest.was_tried:
                memory.tried = (
                    [*memory.tried, oldest][-REMEMBERED_TRIALS:] if memory.thinned else memory.tried[1:]
                )
            memory.thinned = not oldest.was_tried
        self.records.append(record)
        self.memory.recorded += 1

    def _onset(self) -> float:
        ringing = (alarm.onset for *_, alarm in self.watch.each() if alarm.ringing)
        return 0 if self.watch.one_off else min(ringing, default=0)

    def _is_fresh(self, at: float, now: float) -> bool:
        """Time in the backlog of a slow reference does not count."""
        return self.watch.one_off or now - self.memory.lag - at < STALE_SECONDS

    def _note_engines(self, evidence: Evidence) -> None:
        memory = self.memory
        # Some engines leave the fingerprint out of streams.
        if evidence.fingerprint or not memory.primary:
            memory.primary = evidence.build
        if evidence.fingerprint and evidence.fingerprint not in memory.fingerprints:
            memory.changed_at = evidence.at if memory.fingerprints and not self.watch.one_off else 0
            memory.fingerprints = [*memory.fingerprints, evidence.fingerprint][-KNOWN_FINGERPRINTS:]
        if (test := evidence.self_test) and test != memory.self_test:
            # What a broken or another reference said is no evidence about the primary.
            memory.changed_at = evidence.at if memory.self_test else memory.changed_at
            memory.self_test = test
            self.watch.forget(NEED_THE_REFERENCE | self._void_checks())
        self.look_up_tolerances()

    def _void_checks(self) -> frozenset[Check]:
        if self.memory.self_test is None:
            return NEED_THE_REFERENCE
        # The model's files usually come from the reference too.
        return NEED_THE_REFERENCE | PROMPT if self.memory.self_test.problem else frozenset()

    def key(self) -> tuple[str, str, str]:
        test = self.memory.self_test
        return self._model, self.memory.primary, f"{test.build} {test.model}".strip() if test else ""

    def _since_last_change(self) -> list[Record]:
        cleared, changed = self.watch.healthy_since, self.memory.changed_at
        return [
            record
            for record in self.records
            if record.evidence.at > cleared and record.evidence.at >= changed
        ]

    def _why_blind(self, now: float) -> str | None:
        """Why nothing can be said now that depends on the reference."""
        if self.memory.last_reason is Reason.NO_REFERENCE:
            return "There is no reference, so only the checks that need none are run."
        if self.memory.failures >= FAILURES_TO_BE_DOWN:
            return f"The reference is failing ({self.memory.last_reason})."
        if self.self_test_problem:
            return f"The reference fails its self-test: {self.self_test_problem}."
        if self.records and not self._is_fresh(self.records[-1].evidence.at, now):
            return f"Nothing has been compared for {STALE_SECONDS // 60} minutes."
        return None
