import pytest

from backends.parameters import Parameter
from proxy.evidence import Check, Draws, Evidence, Reading, SelfTest
from proxy.hypotheses import HYPOTHESES, Hypothesis
from proxy.messages import Reason, Result
from proxy.verdict.alarm import STALE_SECONDS
from proxy.verdict.judge import Refused
from proxy.verdict.watch import MAX_REPLICAS
from tests.support.evidence import Trial

HEALTHY = {"gap": 0.001, "logprobs": 0.001}
BAD = {"gap": 0.2, "logprobs": 0.2}


@pytest.fixture
def trial():
    return Trial()


def test_silence_is_never_ok(trial):
    assert trial.verdict.verdict == trial.feed(5, **HEALTHY).verdict == "inconclusive"
    assert trial.feed(20, **HEALTHY).verdict == "ok"
    trial.now += STALE_SECONDS + 1
    assert trial.verdict.verdict == "inconclusive"


def test_ok_says_what_it_rules_out_and_what_it_did_not_verify(trial):
    verdict = trial.feed(30, gap=0.001)
    assert 0.001 < verdict.ruled_out["logprob_gap"] < 0.012
    assert "sampled answers" in verdict.unverified
    assert not verdict.calibrated


@pytest.mark.parametrize(("finer", "verdict"), [({}, "inconclusive"), (HEALTHY, "ok")])
def test_openings_that_leave_doubt_do_not_hold_up_what_logprobs_have_decided(trial, finer, verdict):
    for changed in (0, 0, 0, 1) * 5:
        trial.feed(opening=changed, **finer)
    assert trial.verdict.verdict == verdict


def test_a_gap_of_0_005_is_ok_and_one_of_0_03_is_drift():
    assert Trial().feed(2000, gap=0.005).verdict == "ok"
    assert Trial().feed(30, gap=0.03).verdict == "drift"


def test_a_drift_says_what_how_much_how_severe_for_whom_since_when_how_surely_and_what_next(trial):
    trial.feed(50, **HEALTHY)
    (drift,) = trial.feed(12, **BAD).drifts
    for words in (
        "other probabilities",
        "0.200",
        "severe",
        "100%",
        "2027-01-15T08:00:51Z",
        "confirmed",
        "Check",
    ):
        assert words in drift.sentence


def test_a_verdict_clears_after_the_fault_and_finds_it_again(trial):
    for _ in range(2):
        assert trial.feed(500, **BAD).causes == ["model"]
        assert trial.feed(30, **HEALTHY).verdict == "ok"


def test_a_rare_fault_is_found_stays_found_and_clears_within_300(trial):
    found = [
        trial.feed(19, corruption=0, **HEALTHY) and trial.feed(corruption=1, gap=0.9).causes
        for _ in range(30)
    ]
    assert found[10:] == [["unexplained"]] * 20
    assert trial.feed(300, corruption=0, **HEALTHY).verdict == "ok"


def test_wrong_weights_cannot_be_told_from_a_template_where_the_prompt_is_unseen(trial):
    (drift,) = trial.feed(20, prompt_length=None, **BAD).drifts
    assert drift.cause == "unexplained"
    assert {"template", "model"} <= set(drift.rivals)


@pytest.mark.parametrize(("altered", "others", "cause"), [(9, 1, "structure"), (3, 7, "model")])
def test_misfits_that_nearly_all_begin_in_a_calls_arguments_are_structure(trial, altered, others, cause):
    fits = [5.0 * (each.kind == "blur") for each in HYPOTHESES]
    for count, in_call in 2 * [(altered, True), (others, False)]:
        draws = Draws(True, 64, 0.07, fits, fits, altered_call=in_call)
        verdict = trial.feed(count, fields={"draws": draws}, gap=0.2)
    assert verdict.causes == [cause]


def test_a_wrong_prompt_is_not_reported_as_a_later_stage_too(trial):
    for _ in range(30):
        trial.feed(prompt_length=Reading(1, lengths=(40, 39)), **BAD)
        trial.feed(3, prompt_length=None, empty=1, **BAD)  # Streams with no usage.
    assert trial.verdict.causes == ["template"]


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [
        ([(40, 39), (55, 54)], "template"),
        ([(400, 280), (420, 300)], "template"),
        ([(600, 256), (900, 256), (40, 40)], "truncation"),
        ([(40, 42), (50, 50), (60, 61)], "tokenizer"),
    ],
)
def test_counts_alone_tell_the_prompts_causes_apart(trial, lengths, cause):
    for ours, theirs in lengths * 8:
        trial.feed(prompt_length=Reading(ours != theirs, lengths=(ours, theirs)))
    assert trial.verdict.causes == [cause]


def test_the_symptoms_of_a_bad_model_are_not_causes_of_their_own(trial):
    assert trial.feed(60, early_end=1, replacement=1, **BAD).causes == ["model"]


def test_one_bad_replica_of_four_is_named(trial):
    for replica in "abcd" * 15:
        trial.feed(fields={"replica": replica}, **(BAD if replica == "c" else HEALTHY))
    (drift,) = trial.verdict.drifts
    assert drift.where == {"replica": ["c"]}
    assert drift.share == pytest.approx(0.25, abs=0.03)


def test_no_replica_is_singled_out_when_all_are_bad(trial):
    for replica in "abcd" * 15:
        assert all(not drift.where for drift in trial.feed(fields={"replica": replica}, **BAD).drifts)


def test_a_fault_in_rare_long_prompts_is_not_drowned_by_the_short_ones(trial):
    for _ in range(12):
        trial.feed(60, **HEALTHY)
        trial.feed(fields={"prompt_tokens": 9000}, **BAD)
    assert trial.verdict.drifts[0].where == {"prompt_length": ["4,096 to 32,767 tokens"]}


def test_replicas_are_bounded(trial):
    for replica in range(3 * MAX_REPLICAS):
        trial.feed(fields={"replica": str(replica)}, **HEALTHY)
    assert len(trial.judge.watch.alarms[Check.GAP]) <= MAX_REPLICAS + 3


def test_one_odd_answer_repeated_a_thousand_times_raises_no_alarm(trial):
    assert trial.feed(1000, fields={"identity": -1}, gap=0.3).verdict == "inconclusive"
    assert Trial().feed(80, fields={"identity": -1}, gap=0.001).verdict == "ok"


def test_a_reference_that_is_down_or_broken_blames_nobody(trial):
    assert trial.feed(20, **BAD).verdict == "drift"
    assert "unreachable" in trial.feed(2, Reason.UNREACHABLE).summary
    verdict = trial.feed(50, fields={"self_test": SelfTest("ref 1", "it is broken")}, **BAD)
    assert (verdict.verdict, verdict.causes) == ("inconclusive", [])
    assert trial.feed(20, **HEALTHY).verdict == "ok"


def test_a_changed_primary_must_earn_its_ok_again(trial):
    trial.feed(50, **HEALTHY)
    assert trial.feed(fields={"fingerprint": "f2"}, **HEALTHY).verdict == "inconclusive"
    assert trial.feed(20, fields={"fingerprint": "f2"}, **HEALTHY).verdict == "ok"


def test_a_large_class_that_cannot_be_compared_is_inconclusive(trial):
    trial.feed(40, **HEALTHY)
    verdict = trial.feed(30, Reason.UNSUPPORTED_CONTENT, {"traffic": "reasoning"})
    assert verdict.verdict == "inconclusive"
    assert "reasoning" in verdict.summary


def test_the_same_build_on_both_sides_is_said(trial):
    assert "Both sides run vllm 1" in trial.feed(fields={"self_test": SelfTest("vllm 1")}, **HEALTHY).notes[0]


def test_a_baseline_tightens_the_tolerance_for_its_own_engines_only(trial):
    trial.feed(50, gap=0.001)
    trial.save_baseline()
    assert trial.verdict.calibrated
    assert trial.feed(60, gap=0.008).verdict == "drift"

    upgraded = Trial()
    upgraded.baselines.update(trial.baselines)
    verdict = upgraded.feed(60, fields={"build": "vllm 2"}, gap=0.008)
    assert (verdict.verdict, verdict.calibrated) == ("ok", False)


def test_a_fault_becomes_the_baseline_only_if_accepted_and_further_drift_still_alarms(trial):
    trial.feed(40, gap=0.05, logprobs=0.05)
    with pytest.raises(Refused, match="accept model"):
        trial.save_baseline()
    trial.save_baseline("model")
    assert trial.feed(300, gap=0.05, logprobs=0.05).verdict == "ok"
    assert trial.feed(30, gap=0.3, logprobs=0.3).causes == ["model"]


def test_an_accepted_template_passes_but_another_change_does_not(trial):
    custom, other = Reading(1, signatures=("a",)), Reading(1, signatures=("a", "b"))
    assert trial.feed(40, template=custom, **HEALTHY).causes == ["template"]
    trial.save_baseline("template")
    assert trial.feed(40, template=custom, **HEALTHY).verdict == "ok"
    assert trial.feed(10, template=other, **HEALTHY).causes == ["template"]


def test_replacing_a_bad_replica_clears_the_verdict_within_100_requests(trial):
    assert trial.feed(30, fields={"replica": "old"}, **BAD).verdict == "drift"
    assert trial.feed(100, fields={"replica": "new"}, **HEALTHY).verdict == "ok"


def test_an_alarm_on_traffic_that_has_ended_hides_no_later_fault(trial):
    trial.feed(30, fields={"prompt_tokens": 5000}, **BAD)
    trial.now += 86_400
    assert trial.feed(40, missed_end=5, **HEALTHY).causes == ["stop"]


def test_a_slow_references_results_count_from_when_they_arrive(trial):
    trial.lag = 1799
    trial.feed(30, **BAD)
    assert trial.judge.verdict(trial.now + trial.lag + 60).verdict == "drift"


@pytest.mark.parametrize("kind", ["reasoning", "unreadable"])
def test_it_is_not_ok_while_most_traffic_yields_no_measure(trial, kind):
    assert trial.feed(30, **HEALTHY).verdict == "ok"
    for _ in range(60):
        if kind == "reasoning":
            trial.feed(reason=Reason.GENERATED, fields={"traffic": "reasoning"})
        else:
            trial.judge.enter(Result("m", "r", Reason.UNREADABLE_ANSWER))
    assert trial.verdict.verdict == "inconclusive"
    assert f"mostly {kind} requests" in trial.verdict.summary


def test_a_missed_end_of_turn_can_be_accepted(trial):
    assert trial.feed(40, missed_end=5, **HEALTHY).causes == ["stop"]
    trial.save_baseline("stop")
    assert trial.feed(40, missed_end=5, **HEALTHY).verdict == "ok"


def test_rare_corrupt_answers_do_not_count_against_the_model(trial):
    for _ in range(40):
        trial.feed(9, corruption=0, **HEALTHY)
        trial.feed(corruption=1, gap=1.0)
    assert [drift.checks for drift in trial.verdict.drifts] == [["corruption"]]


def test_a_bad_replica_that_gets_all_the_streams_is_not_taken_for_a_decoding_fault(trial):
    for _ in range(15):
        trial.feed(3, fields={"replica": "a"}, **HEALTHY)
        trial.feed(fields={"replica": "b", "streamed": True}, **BAD)
    assert [(each.cause, each.where) for each in trial.verdict.drifts] == [("model", {"replica": ["b"]})]


def test_a_cause_is_named_though_a_busy_worker_tries_the_hypotheses_on_few_exchanges():
    trial, narrower = Trial(), [5.0 * (each == Hypothesis("top_k", 5)) for each in HYPOTHESES]
    table = (Parameter("top_k", None, 0, "api", 0, "assumed"),)
    for number in range(6000):
        fits = [] if number % 400 else narrower
        fields = {"draws": Draws(False, 64, 1, fits, [0.0] * len(fits), -12, 60), "parameters": table}
        evidence = Evidence(at=trial.now + number / 1000, identity=number, source=7, seeded=True, **fields)
        evidence.readings, evidence.self_test = {Check.SAMPLER: Reading(-0.2)}, SelfTest("ref")
        trial.judge.enter(Result("m", "r", Reason.SCORED, evidence=evidence))
    assert sum(record.was_tried for record in trial.judge.records) < 5
    assert trial.verdict.causes == ["sampling"]
